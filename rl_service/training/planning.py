"""From the options as given to those that a run trains with, and what it refuses on the way."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rl_service.collection.simulators import Simulators
from rl_service.config.agents import Task
from rl_service.config.given import given_values
from rl_service.config.options import convert, fields_of
from rl_service.config.resume import merge_with_stored, refuse_changes
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.train import (
    BACKENDS,
    TrainConfig,
    check_consistent,
    stored_values,
    with_one_budget,
)
from rl_service.envs.answers import EnvTraits
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.machine import memory_limit
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.policies.trained import require_fit
from rl_service.replay.samplers.base import sampler_name
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.files import format_size
from rl_service.storage.upgrade import as_laid_out_now, stored_options
from rl_service.training import threads
from rl_service.training.evaluations.allowance import Allowance
from rl_service.training.evaluations.trigger import held_out
from rl_service.workers.worker import Placement

log = logging.getLogger(__name__)

_PACE = (
    "env_steps",
    "warmup_steps",
    "num_envs",
    "collect_steps_per_iteration",
    "updates_per_iteration",
)
_IMAGE_SIDE = 16


class Standing(NamedTuple):
    """How far a run has come."""

    env_steps: int = 0
    train_step: int = 0
    warmup_done: int = 0
    collected: int = 0
    updated: int = 0

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Standing":
        in_this_round = len(checkpoint.parts.get("collector", {}).get("stepped", ()))
        only_recorded = checkpoint.summary.get("live", {}).get("only_recorded", 0)
        spent = checkpoint.summary["env_steps"] - in_this_round - only_recorded
        clock = spent, checkpoint.train_step
        loop = checkpoint.parts.get("loop", {})
        place = {name: loop[name] for name in cls._fields if name in loop}
        is_saved = checkpoint.parts["config"]["save_replay"]  # or the warm-up is to come again
        return cls(*clock, **place | ({} if is_saved else {"warmup_done": 0}))


def resolve(config: TrainConfig, folder: Path, last: Checkpoint | None) -> TrainConfig:
    """The options that were given, over those that the run has stored. Needs no TensorFlow."""
    config = with_one_budget(config)
    if last:
        config = _merged(config, folder, last)
    check_consistent(config)
    sampler_name(config.replay_sampler)
    chosen: dict[str, Any] = {"intra_op_threads": threads.choose_intra_op_threads(config)}
    if config.env == NO_SIMULATOR:
        chosen["eval_interval"] = 0
    if config.overlap == "auto":
        chosen["overlap"] = "on" if config.collect_steps_per_iteration == 1 else "off"
    return dataclasses.replace(config, **chosen)


def changes_any(config: TrainConfig, last: Checkpoint) -> bool:
    """Whether a stored option differs. One that the checkpoint lacks counts as it behaved."""
    stored = merge_with_stored(TrainConfig, stored_options(last.parts, last.summary, {}), {})
    return stored_values(stored) != stored_values(config)


def check_budget(config: TrainConfig, starter: int) -> None:
    """For a new run. Refuses `env_steps` that no choice of defaults could make room in."""
    least: dict[str, Any] = {"warmup_steps": 0, "n_step": 1}
    given = given_values(config)
    config = dataclasses.replace(config, **{k: least[k] for k in least.keys() - given.keys()})
    if not config.env_steps or _with_train_steps(config, Standing(warmup_done=starter)).train_steps:
        return
    warmup = _warming(config, starter)
    causes = ("warmup_steps", "n_step", "num_envs", "collect_steps_per_iteration")
    flags = " or ".join(f"--{name}" for name in causes if getattr(config, name) > 1)
    raise UsageError(
        f"env_steps is {config.env_steps:,}, which leaves no iteration after a warm-up of "
        f"{warmup:,}. Raise it{f', or lower {flags}' if flags else ''}."
    )


def with_agent_defaults(
    config: TrainConfig,
    agent: Any,
    spaces: Spaces,
    episode_steps: int | None,
    starter: int,
    inherited: Mapping[str, Any] = {},
) -> TrainConfig:
    """For a new run, which begins with `starter` steps, and perhaps networks, from elsewhere."""
    given = given_values(config).keys()
    share = config.imagined_share if "imagined_share" in given else None
    # Defaults depend on the budget, and that on the pace of updates, which can change twice.
    for _ in range(3):
        task = _task(config, spaces, episode_steps, starter, inherited)
        defaults = agent.defaults(dataclasses.replace(task, imagined_share=share))
        if "hidden_sizes" in given:  # which is for the critics too
            defaults.pop("critic_hidden_sizes", None)
        defaults |= _within_budget(config, defaults, starter)
        config = dataclasses.replace(config, **{k: defaults[k] for k in defaults.keys() - given})
        config = _with_train_steps(config, Standing(warmup_done=starter))
    budget, envs = config.env_steps or 0, config.num_envs
    if episode_steps and episode_steps <= budget < episode_steps * envs:
        log.warning(
            "Each of %d environments gets %s steps, so none reaches the end of its episode of %s. "
            "Use --num_envs=1, or --env_steps=%d.",
            *(envs, f"{budget // envs:,}", f"{episode_steps:,}", episode_steps * envs),
        )
    return config


def with_stretched_schedules(
    config: TrainConfig, agent: Any, spaces: Spaces, last: Checkpoint, given: Mapping[str, Any]
) -> TrainConfig:
    """A learning rate that the agent laid out over the old budget is laid out over the new one."""

    def usual(options: TrainConfig) -> Any:
        rate = agent.defaults(_task(options, spaces, None)).get("learning_rate")
        return rate and convert(fields_of(TrainConfig)["learning_rate"], rate)

    before = dataclasses.replace(config, train_steps=last.parts["config"]["train_steps"])
    is_raised = config.train_steps > before.train_steps
    rate = as_laid_out_now(config.agent, config.learning_rate)
    if not is_raised or "learning_rate" in given or rate != usual(before):
        return config
    log.info("The learning rate now falls over the new budget.")
    return dataclasses.replace(config, learning_rate=usual(config))


def check_fit(config: TrainConfig, spaces: Spaces) -> None:
    """Refuses networks and batches that the machine cannot hold, and warns of images."""
    chain = Chain(spaces, spec_for(config))
    inputs, needed = chain.input_size + chain.actions.code_size, 0
    for hidden in (config.hidden_sizes, *[config.critic_hidden_sizes or config.hidden_sizes] * 2):
        weights = sum(n * m for n, m in zip((inputs, *hidden), hidden, strict=False))
        rows = config.batch_size * (1 + sum(chain.actions.choices))
        needed += 4 * (8 * weights + 3 * rows * (inputs + sum(hidden)))  # copies of each, roughly
    if needed > (memory := memory_limit()):
        raise UsageError(
            f"An update needs about {format_size(needed)} of memory, and there is "
            f"{format_size(memory)}. Lower --hidden_sizes or --batch_size."
        )
    for leaf in spaces.observation.leaves:
        if sum(side >= _IMAGE_SIDE for side in leaf.shape) >= 2:
            log.warning(
                "The observation %s looks like an image, and is flattened into %s inputs, which "
                "learns poorly. A full buffer will take %s.",
                f"{leaf.name} {leaf.shape}".strip(),
                f"{math.prod(leaf.shape):,}",
                format_size(8 * chain.input_size * config.replay_capacity),
            )


def evaluation_episode_steps(config: TrainConfig, spaces: Spaces, traits: EnvTraits) -> int | None:
    """Their declared limit. Makes the simulator once if it differs, so that a mistake shows now."""
    if not config.eval_env_kwargs or config.eval_interval == 0:
        return traits.max_episode_steps
    try:
        one = dataclasses.replace(Placement.of(config), num_envs=1)
        with contextlib.closing(Simulators(held_out(config), one)) as envs:
            require_fit(spaces, envs.spaces, "The policy", "--eval_env_kwargs")
            return envs.traits.max_episode_steps
    except UsageError as error:
        raise UsageError(str(error).replace("--env_kwargs", "--eval_env_kwargs")) from None


def check_early_finish(config: TrainConfig, episode_steps: int | None, starter: int) -> None:
    """For a new run. Refuses to wait for evaluations that it has no room for."""
    if config.eval_interval or (config.stop_at_return is None and not config.patience):
        return
    if config.controller:
        raise UsageError(
            "stop_at_return and patience need evaluations along the way, and a run with a "
            "controller keeps them all for its concluding trial. Set --eval_interval."
        )
    budget = config.env_steps or config.train_steps
    if config.collect_steps_per_iteration and not config.env_steps:
        budget = _warming(config, starter) + _steps_for_updates(config)
    allowance = Allowance(config, budget, length=episode_steps or 0, is_declared=True)
    if episode_steps and not allowance.grant(config.train_steps).episodes:
        raise UsageError(
            f"stop_at_return and patience need evaluations along the way, and with episodes of "
            f"{episode_steps:,} steps none fits in a quarter of the budget. Set --eval_interval."
        )


def _merged(config: TrainConfig, folder: Path, last: Checkpoint) -> TrainConfig:
    given = given_values(config)
    stored = stored_options(last.parts, last.summary, given)
    if "agent" not in stored:
        raise UsageError(
            f"{folder} is not a training run. Use another --run_dir, with "
            f"--starter_buffer={folder} to begin from its steps."
        )
    for name, undecided in (("intra_op_threads", 0), ("overlap", "auto"), ("env_steps", None)):
        if given.get(name) == undecided:  # which means "choose", and the run has chosen
            given.pop(name, None)
    if "controller" in given and bool(given["controller"]) != bool(stored.get("controller")):
        refuse_changes([("controller", stored.get("controller"), given["controller"])])
    if "train_steps" in given:  # perhaps an older command, repeated after the run was extended
        given |= {"train_steps": max(config.train_steps, last.train_step), "env_steps": None}
    config = merge_with_stored(TrainConfig, stored, given)
    planned = _with_train_steps(config, Standing.of(last))
    is_new_pace = any(getattr(config, name) != stored.get(name) for name in _PACE)
    # Otherwise it can only fall, as when a divergence took train steps back but no simulator step.
    return planned if is_new_pace or planned.train_steps < config.train_steps else config


def _with_train_steps(config: TrainConfig, now: Standing) -> TrainConfig:
    """The whole iterations that `env_steps` leaves room for, as train steps."""
    if not (config.env_steps and config.collect_steps_per_iteration):
        return config
    envs = config.num_envs
    warming = _warming(config, now.warmup_done)
    left = config.env_steps - now.env_steps - warming + now.collected * envs
    iterations = left // (config.collect_steps_per_iteration * envs)
    goal = now.train_step - now.updated + iterations * config.updates_per_iteration
    return dataclasses.replace(config, train_steps=max(goal, now.train_step))


def _warming(config: TrainConfig, done: int) -> int:
    """The simulator steps that the warm-up has yet to take."""
    # A first item takes `n_step` steps, so even a warm-up of none is that long.
    warmup = max(config.warmup_steps, 0 if done else config.n_step * config.num_envs)
    return math.ceil(max(warmup - done, 0) / config.num_envs) * config.num_envs


def _within_budget(
    config: TrainConfig, defaults: Mapping[str, Any], starter: int
) -> dict[str, int]:
    """The defaults that lengthen the warm-up, cut to leave half of `env_steps` for learning."""
    if not config.env_steps:
        return {}
    rounds = config.env_steps // config.num_envs
    spare = max(min(rounds // 2, rounds - config.collect_steps_per_iteration), 0)
    most = {"warmup_steps": starter + spare * config.num_envs, "n_step": max(spare, 1)}
    return {name: min(defaults.get(name, getattr(TrainConfig, name)), most[name]) for name in most}


def _steps_for_updates(config: TrainConfig) -> int:
    steps = config.collect_steps_per_iteration * config.num_envs
    return config.train_steps * steps // config.updates_per_iteration


def _task(
    config: TrainConfig,
    spaces: Spaces,
    episode_steps: int | None,
    starter: int = 0,
    inherited: Mapping[str, Any] = {},
) -> Task:
    steps = config.collect_steps_per_iteration * config.num_envs
    env_steps = config.env_steps or _steps_for_updates(config)
    facts = spaces.action.size, episode_steps, steps, env_steps, config.train_steps
    is_by_age = config.replay_sampler in ("uniform", "recent")
    return Task(
        *facts,
        config.num_envs,
        relabels_goals=config.replay_sampler == "hindsight",
        inherited=inherited,
        may_favour_recent=not starter and config.replay_backend in BACKENDS,
        has_switches=bool(spaces.action.is_choice.any()),
        is_plain=bool(steps and is_by_age and not (config.controller or config.plant)),
    )
