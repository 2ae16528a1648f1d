"""Every option of a training run."""

# ruff: noqa: RUF009 (each of those calls returns a dataclass field)

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_service.config.agents import AGENTS, AgentOptions
from rl_service.config.given import RemembersGiven, given_values, set_last
from rl_service.config.options import OnResume, fields_of, option, plain, rules_of
from rl_service.config.simulator import NO_SIMULATOR, SimulatorOptions, check_simulator
from rl_service.config.text import suggest
from rl_service.errors import UsageError

INIT_PARTS = ("actor", "critic", "optimizers", "normalizer", "rnd", "replay")
BUDGETS = ("env_steps", "train_steps")
_NOT_FOR_REFINE = ("tau", "horizon_ramp", "max_gradient_norm", "exploration_noise", "noise_type")
BACKENDS = ("auto", "reverb", "tf_uniform")
MOST_LAYERS = 64
EVAL_EPISODES = 10
CONTROLLER_ENV_STEPS = 10_000
# These decide neither what a run learns nor how it is scored.
INCIDENTAL = (
    *("env_python", "worker_type", "ray_address", "env_timeout", "inter_op_threads"),
    *("log_interval", "export_interval", "checkpoint_interval", "checkpoint_seconds"),
    *("keep_checkpoints", "record_episodes", "journal"),
)

_FIXED, _GUARDED, _ONCE = OnResume.FIXED, OnResume.GUARDED, OnResume.ONCE
_run = functools.partial(option, group="The run")
_collecting = functools.partial(option, group="Steps and updates", on_resume=_GUARDED)
_replay = functools.partial(option, group="Replay and warm starts")
_evaluation = functools.partial(option, group="Evaluation")
_saving = functools.partial(option, group="Saving")
_machine = functools.partial(option, group="The machine")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Which run it is, its budget, and how that is divided into steps and updates."""

    agent: str = _run(
        "sac",
        "The algorithm; refine if there is a --controller. Without one, frugal needs the fewest "
        "simulator steps. Offline, imitate if the logs never varied. Each has its own defaults.",
        choices=AGENTS,
        on_resume=_FIXED,
    )
    run_dir: str | None = _run(
        None, "The run's folder; runs/AGENT-ENV-seedSEED if unset.", on_resume=OnResume.UNSTORED
    )
    seed: int = _run(0, "Every random draw derives from it.", minimum=0, on_resume=_GUARDED)
    env_steps: int | None = _run(
        None,
        "The budget in simulator steps, warm-up included, in place of --train_steps. With a "
        f"--controller and neither, {CONTROLLER_ENV_STEPS:,}.",
        minimum=1,
    )
    train_steps: int = _run(20_000, "The budget in gradient updates.", minimum=0)
    max_hours: float | None = _run(
        None,
        "Checkpoint and leave with status 75 after this long.",
        above=0,
        on_resume=OnResume.UNSTORED,
    )
    allow_config_change: bool = _run(
        False, "Resume although a learning option has changed.", on_resume=OnResume.UNSTORED
    )

    warmup_steps: int = _collecting(
        1_000,
        "Random simulator steps before the first update; if unset, at most half of --env_steps. A "
        "starter buffer's count.",
        minimum=0,
    )
    short_episodes: int = _collecting(
        0, "How many of the first episodes are truncated at --short_episode_steps.", minimum=0
    )
    short_episode_steps: int = _collecting(200, "The length of those episodes.", minimum=1)
    collect_steps_per_iteration: int = _collecting(
        1, "Simulator steps in each environment an iteration; 0 is offline.", minimum=0
    )
    updates_per_iteration: int = _collecting(1, "Updates an iteration.", minimum=1)
    overlap: str = _collecting(
        "auto",
        "On: an iteration's updates run while its steps are taken, and see replay as it was before "
        "them. Off: steps, then updates. auto is on with one step in each environment.",
        choices=("auto", "on", "off"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions(RunOptions, SimulatorOptions):
    """With the budget that evaluations are fitted to, and the simulator that they run on."""

    eval_interval: int | None = _evaluation(
        None,
        "Train steps between evaluations; 0 is never. If unset, they add at most a quarter of the "
        "budget.",
        minimum=0,
    )
    eval_episodes: int | None = _evaluation(
        None,
        f"Episodes an evaluation. If unset, {EVAL_EPISODES}, or fewer to fit that quarter.",
        minimum=1,
        maximum=100_000,
    )
    eval_env_kwargs: dict[str, Any] = _evaluation(
        {}, "Laid over --env_kwargs for evaluation, to test in conditions that training never saw."
    )
    stop_at_return: float | None = _evaluation(
        None, "Finish early once an evaluation's mean return reaches this."
    )
    patience: int | None = _evaluation(
        None, "Finish early after this many evaluations without a new best.", minimum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(EvaluationOptions, AgentOptions, RunOptions, SimulatorOptions, RemembersGiven):
    """The options of `train`, converted and checked on construction.

    An option that is left out takes the run's stored value when resuming. In a new run it takes
    the agent's own default if there is one, and else the one shown here.
    """

    replay_backend: str = _replay("auto", "auto, reverb, tf_uniform or module:Class.")
    replay_capacity: int = _replay(1_000_000, "The newest simulator steps kept.", minimum=1)
    replay_sampler: str = _replay(
        "uniform",
        "How batches are drawn: uniform, recent, prioritized, hindsight or module:Class.",
        on_resume=_GUARDED,
    )
    starter_buffer: str | None = _replay(
        None, "A buffer or run folder whose steps are copied in.", on_resume=_ONCE
    )
    init_from: str | None = _replay(None, "A run to take --init_parts from.", on_resume=_ONCE)
    init_parts: tuple[str, ...] = _replay(
        (),
        "What to take from --init_from; actor, critic and normalizer if unset.",
        choices=INIT_PARTS,
        on_resume=_ONCE,
    )

    log_interval: int = _saving(1_000, "Train steps between train metrics; 0 is never.", minimum=0)
    export_interval: int = _saving(
        50_000, "Train steps between policy exports; there is also one at the end.", minimum=0
    )
    checkpoint_interval: int = _saving(
        5_000, "Train steps between checkpoints; there is also one at every stop.", minimum=0
    )
    checkpoint_seconds: float = _saving(
        300.0, "Also checkpoint after this long without one; 0 is never.", minimum=0
    )
    keep_checkpoints: int = _saving(3, "Checkpoints and policy exports kept.", minimum=1)
    save_replay: bool = _saving(True, "Keep replay in checkpoints. If not, a resume warms up anew.")
    journal: bool = _saving(
        True, "Write every simulator step down as it returns. --nosave_replay turns this off."
    )
    record_episodes: bool = _saving(False, "Write collected episodes to RUN/episodes/.")
    drop_damaged_replay: bool = _saving(
        False, "Resume without the steps in damaged replay files.", on_resume=OnResume.UNSTORED
    )

    intra_op_threads: int = _machine(
        0,
        "Threads within an op, which affect rounding; 0 picks a number and stores it.",
        minimum=0,
        maximum=1024,
    )
    inter_op_threads: int = _machine(
        0, "Ops run at once; 0 follows the cores.", minimum=0, maximum=1024
    )

    def __post_init__(self, _given: object) -> None:  # type: ignore[override]
        super().__post_init__()
        given = given_values(self).keys()
        if "agent" not in given:
            object.__setattr__(self, "agent", "refine" if self.controller else RunOptions.agent)
        if self.controller and self.collect_steps_per_iteration and given.isdisjoint(BUDGETS):
            object.__setattr__(self, "env_steps", CONTROLLER_ENV_STEPS)
        for name in ("hidden_sizes", "critic_hidden_sizes"):
            sizes = getattr(self, name)
            if sizes is not None and not 1 <= len(sizes) <= MOST_LAYERS:
                found = f"has {len(sizes)} layers" if sizes else "is empty"
                raise UsageError(
                    f"{name} {found}, but needs from 1 to {MOST_LAYERS}, such as 256,256."
                )


def overlay(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Options over those of a preset. A budget in either unit replaces one in the other."""
    has_budget = any(given.get(name) is not None for name in BUDGETS)
    return {k: v for k, v in base.items() if not (has_budget and k in BUDGETS)} | dict(given)


def with_one_budget(config: TrainConfig) -> TrainConfig:
    """For the options as given. The budget that `dataclasses.replace` set last wins."""
    given = given_values(config)
    if not (config.env_steps and "train_steps" in given):
        return config
    if not (older := set(BUDGETS) - set_last(config, BUDGETS)):
        raise UsageError("env_steps and train_steps are two ways to give the budget. Choose one.")
    return TrainConfig(**{name: value for name, value in given.items() if name not in older})


def stored_values(config: Any) -> dict[str, Any]:
    """The options that a run remembers, as plain values."""
    return {
        name: plain(getattr(config, name))
        for name, field in fields_of(config).items()
        if rules_of(field).on_resume is not OnResume.UNSTORED
    }


def run_dir_of(config: TrainConfig) -> Path:
    if config.run_dir:
        return Path(config.run_dir).expanduser()
    return Path("runs", re.sub(r"[^\w.-]+", "_", f"{config.agent}-{config.env}-seed{config.seed}"))


def check_consistent(config: TrainConfig) -> None:
    """The checks that span options. On a resume they wait until stored values are merged in."""
    if config.init_parts and not config.init_from:
        raise UsageError("init_parts needs a run to take them from. Add --init_from=RUN.")
    if config.starter_buffer and "replay" in config.init_parts:
        raise UsageError("starter_buffer and init_parts=replay both fill the buffer. Choose one.")
    if config.collect_steps_per_iteration == 0 and not config.save_replay:
        raise UsageError("An offline run could not resume without replay. Drop --nosave_replay.")
    if config.collect_steps_per_iteration == 0 and config.env_steps:
        raise UsageError("An offline run takes no simulator steps. Give --train_steps instead.")
    if (config.stop_at_return is not None or config.patience) and config.eval_interval == 0:
        raise UsageError("stop_at_return and patience need evaluations. Set --eval_interval.")
    if config.env == NO_SIMULATOR and (
        config.eval_interval or config.patience or config.stop_at_return is not None
    ):
        raise UsageError("Evaluations need a simulator. Give --env, or drop the options for them.")
    check_backend_name(config.replay_backend)
    check_simulator(config)
    _check_refinement(config)


def _check_refinement(config: TrainConfig) -> None:
    is_refine = config.agent == "refine"
    if is_refine and not config.controller:
        raise UsageError(
            "agent=refine improves on a controller. Add --controller, or use --agent=frugal."
        )
    if config.reach != AgentOptions.reach and not config.controller:
        raise UsageError("reach bounds a correction to a controller. Add --controller, or drop it.")
    if config.move_penalty and not is_refine:
        raise UsageError(
            f"move_penalty is for refine, and {config.agent} would ignore it. Use --agent=refine "
            "with a --controller, or drop it."
        )
    if config.imagined_share and config.agent in AGENTS.keys() - {"frugal"}:
        raise UsageError(
            f"imagined_share is for frugal, and {config.agent} would ignore it. Use "
            "--agent=frugal, or drop it."
        )
    if config.increments and (config.agent != "imitate" or config.controller):
        raise UsageError("increments is for --agent=imitate with no --controller. Drop it.")
    beyond = {
        "n_step above 1": config.n_step > 1,
        f"replay_sampler={config.replay_sampler}": config.replay_sampler.lower() != "uniform",
        "rnd_weight": config.rnd_weight.start or config.rnd_weight.end,
        "bc_weight": config.bc_weight.start or config.bc_weight.end,
        **{name: getattr(config, name) != getattr(AgentOptions, name) for name in _NOT_FOR_REFINE},
    }
    asked = [name for name, is_asked in beyond.items() if is_asked]
    if config.agent == "imitate" and asked:
        raise UsageError(
            f"imitate only copies the logged actions, and cannot use {' or '.join(asked)}. Drop "
            "that, or name another --agent."
        )
    if is_refine and asked:
        raise UsageError(
            f"refine replays stretches of steps through a model, and cannot use "
            f"{' or '.join(asked)}. Drop that, or use --agent=frugal."
        )


def check_backend_name(name: str) -> None:
    if name not in BACKENDS and ":" not in name:
        raise UsageError(
            f"replay_backend is '{name}', but must be {', '.join(BACKENDS)} or module:Class."
            + suggest(name, BACKENDS)
        )
