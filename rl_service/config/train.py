"""Every option of a training run."""

import dataclasses
import re
from pathlib import Path
from typing import Any, Self

from rl_service.config.options import (
    OnResume,
    check_names,
    fields_of,
    option,
    plain,
    rules_of,
)
from rl_service.config.schedule import Schedule
from rl_service.config.simulator import SimulatorOptions, check_simulator
from rl_service.config.text import suggest
from rl_service.errors import UsageError

INIT_PARTS = ("actor", "critic", "optimizers", "normalizer", "rnd", "replay")

_FIXED, _GUARDED, _ONCE = OnResume.FIXED, OnResume.GUARDED, OnResume.ONCE


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(SimulatorOptions):
    """The options of `train`, converted and checked on construction.

    An option that is left out takes the run's stored value when resuming, else its default.
    """

    agent: str = option("sac", "The algorithm.", choices=("sac", "ddpg", "td3"), on_resume=_FIXED)
    run_dir: str | None = option(
        None, "The run's folder; runs/AGENT-ENV-seedSEED if unset.", on_resume=OnResume.UNSTORED
    )
    seed: int = option(0, "Every random draw derives from it.", minimum=0, on_resume=_GUARDED)

    train_steps: int = option(20_000, "Train up to this many gradient updates.", minimum=0)
    warmup_steps: int = option(
        1_000,
        "Random steps before the first update. Steps in a starter buffer count.",
        minimum=0,
        on_resume=_GUARDED,
    )
    collect_steps_per_iteration: int = option(
        1, "Steps in each environment an iteration; 0 is offline.", minimum=0, on_resume=_GUARDED
    )
    updates_per_iteration: int = option(1, "Updates an iteration.", minimum=1, on_resume=_GUARDED)

    batch_size: int = option(256, "Transitions an update.", minimum=1, on_resume=_GUARDED)
    hidden_sizes: tuple[int, ...] = option(
        (256, 256), "Layer widths of the actor and critics.", minimum=1, on_resume=_FIXED
    )
    learning_rate: Schedule = option(
        Schedule.parse(1e-3), "Adam's step size, or a schedule.", minimum=0, on_resume=_GUARDED
    )
    gamma: float = option(0.99, "The discount a step.", minimum=0, maximum=1, on_resume=_GUARDED)
    tau: float = option(
        0.005, "How far targets move an update.", above=0, maximum=1, on_resume=_GUARDED
    )
    n_step: int = option(1, "Steps in a return.", minimum=1, maximum=1000, on_resume=_FIXED)
    reward_scale: float = option(
        1.0, "Multiplies rewards for learning, not for reporting.", above=0, on_resume=_GUARDED
    )
    initial_temperature: float = option(
        1.0, "SAC: the entropy weight before tuning.", above=0, on_resume=_GUARDED
    )
    target_entropy: float | None = option(
        None, "SAC: the entropy aimed at; minus the action count if unset.", on_resume=_GUARDED
    )
    exploration_noise: Schedule = option(
        Schedule.parse(0.1),
        "DDPG, TD3: the noise's deviation on actions in [-1, 1], or a schedule.",
        minimum=0,
        on_resume=_GUARDED,
    )
    noise_type: str = option(
        "gaussian",
        "DDPG, TD3: independent noise, or Ornstein-Uhlenbeck.",
        choices=("gaussian", "ou"),
        on_resume=_GUARDED,
    )
    normalize_observations: bool = option(
        False, "Standardise observations by their running mean and variance.", on_resume=_FIXED
    )
    rnd_weight: Schedule = option(
        Schedule.parse(0),
        "Weight of the Random Network Distillation bonus, or a schedule.",
        minimum=0,
        on_resume=_GUARDED,
    )
    bc_weight: Schedule = option(
        Schedule.parse(0),
        "Weight of the behaviour-cloning term, or a schedule. TD3+BC's alpha 2.5 is 0.4 here.",
        minimum=0,
        on_resume=_GUARDED,
    )

    replay_backend: str = option("auto", "auto, reverb, tf_uniform or module:Class.")
    replay_capacity: int = option(1_000_000, "The newest steps kept.", minimum=1)
    save_replay: bool = option(True, "Keep replay in checkpoints. If not, a resume warms up anew.")
    starter_buffer: str | None = option(
        None, "A buffer or run folder whose steps are copied in.", on_resume=_ONCE
    )
    init_from: str | None = option(None, "A run to take --init_parts from.", on_resume=_ONCE)
    init_parts: tuple[str, ...] = option(
        (),
        "What to take from --init_from; actor, critic and normalizer if unset.",
        choices=INIT_PARTS,
        on_resume=_ONCE,
    )

    log_interval: int = option(1_000, "Train steps between train metrics; 0 is never.", minimum=0)
    eval_interval: int = option(5_000, "Train steps between evaluations; 0 is never.", minimum=0)
    eval_episodes: int = option(10, "Episodes an evaluation.", minimum=1)
    export_interval: int = option(
        50_000, "Train steps between policy exports; there is also one at the end.", minimum=0
    )
    checkpoint_interval: int = option(
        5_000, "Train steps between checkpoints; there is also one at every stop.", minimum=0
    )
    checkpoint_seconds: float = option(
        300.0, "Also checkpoint after this long without one; 0 is never.", minimum=0
    )
    keep_checkpoints: int = option(3, "Checkpoints and policy exports kept.", minimum=1)
    record_episodes: bool = option(False, "Write collected episodes to RUN/episodes/.")

    intra_op_threads: int = option(
        0, "Threads within an op, which affect rounding; 0 picks a number and stores it.", minimum=0
    )
    inter_op_threads: int = option(0, "Ops run at once; 0 follows the cores.", minimum=0)

    allow_config_change: bool = option(
        False, "Resume although a learning option has changed.", on_resume=OnResume.UNSTORED
    )
    drop_damaged_replay: bool = option(
        False, "Resume without the steps in damaged replay files.", on_resume=OnResume.UNSTORED
    )

    def __new__(cls, **given: Any) -> Self:
        check_names(cls, given, "TrainConfig")
        config = super().__new__(cls)
        object.__setattr__(config, "_given", frozenset(given))
        return config

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden_sizes:
            raise UsageError("hidden_sizes is empty, but needs a layer or more, such as 256,256.")


def given_values(config: TrainConfig) -> dict[str, Any]:
    """The options that were set, as opposed to left at their defaults."""
    given = vars(config)["_given"]
    return {name: getattr(config, name) for name in fields_of(config) if name in given}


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
    check_backend_name(config.replay_backend)
    check_simulator(config)


def check_backend_name(name: str) -> None:
    known = ("auto", "reverb", "tf_uniform")
    if name not in known and ":" not in name:
        raise UsageError(
            f"replay_backend is '{name}', but must be {', '.join(known)} or module:Class."
            + suggest(name, known)
        )
