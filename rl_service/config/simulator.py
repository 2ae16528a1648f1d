"""The options that say which simulator runs, and where."""

import dataclasses
import functools
from typing import Any

from rl_service.config.options import OnResume, convert_all, option, same_option
from rl_service.errors import UsageError

# ruff: noqa: RUF009 (these calls return dataclass fields)
NO_SIMULATOR = "none"  # as `env`, in a run that has only logs or a live plant
_GUARDED = OnResume.GUARDED
_simulator = functools.partial(option, group="Simulator")
_workers = functools.partial(option, group="Workers")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatorOptions:
    env: str = _simulator(
        "Pendulum-v1",
        "A Gymnasium id, or module:callable returning an environment of Gymnasium, Gym, TF-Agents "
        "or dm_env. An offline run needs none.",
        on_resume=_GUARDED,
    )
    env_kwargs: dict[str, Any] = _simulator(
        {}, "Keyword arguments for the environment, as JSON.", on_resume=_GUARDED
    )
    env_python: str | None = _simulator(
        None, "The Python that runs the simulator, or its environment's folder. Implies workers."
    )
    controller: str | dict[str, Any] | None = _simulator(
        None,
        "What runs the plant today, to learn a correction to: a schedule's YAML file, "
        'module:callable, or external if the simulator gives it as info["controller_action"].',
        on_resume=_GUARDED,
    )
    plant: str | dict[str, Any] | None = _simulator(
        None, "A YAML file of the plant's names, units, guards and limits; see docs/plant.md."
    )
    max_episode_steps: int | None = _simulator(
        None, "Cut episodes off here, as truncated.", minimum=1, on_resume=_GUARDED
    )
    ends_are_time_limits: bool | None = _simulator(
        None,
        "Bootstrap through every termination, or through none. Unless given, through those at the "
        "declared limit or always at one length.",
        on_resume=_GUARDED,
    )
    env_discount: bool = _simulator(
        True,
        "Apply the simulator's own discount as well as gamma. A termination is 0 either way.",
        on_resume=_GUARDED,
    )
    max_env_faults: int = _simulator(
        0,
        "Faults (an exception, a value that is not finite) to survive, each by ending its episode.",
        minimum=0,
    )
    fault_reward: float | None = _simulator(
        None,
        "Store a faulting step as a termination with this reward, so that the agent avoids it.",
        minimum=-1e30,
        maximum=1e30,
        on_resume=_GUARDED,
    )
    env_restore: str = _simulator(
        "auto", "How a running episode comes back.", choices=("auto", "replay", "restart")
    )
    num_envs: int = _workers(1, "Environments stepped side by side.", minimum=1, maximum=1024)
    worker_type: str = _workers(
        "inline", "Where environments run.", choices=("inline", "process", "ray")
    )
    ray_address: str | None = _workers(None, "HOST:PORT of the Ray cluster to join.")
    env_timeout: float = _workers(
        600.0, "Seconds before a silent process or Ray worker is replaced; 0 is never.", minimum=0
    )

    def __post_init__(self) -> None:
        convert_all(self)


_same = functools.partial(same_option, SimulatorOptions)
_unset = functools.partial(_same, default=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GivenSimulator:
    """For commands that may take their simulator from a run: None is as the run has it.

    Where it runs is this command's own affair, so those options keep their defaults.
    """

    env: str | None = _unset("env")
    env_kwargs: dict[str, Any] | None = _unset("env_kwargs")
    env_python: str | None = _unset("env_python")
    controller: str | dict[str, Any] | None = _unset("controller")
    plant: str | dict[str, Any] | None = _unset("plant")
    max_episode_steps: int | None = _unset("max_episode_steps")
    ends_are_time_limits: bool | None = _unset("ends_are_time_limits")
    env_discount: bool | None = _unset("env_discount")
    max_env_faults: int | None = _unset("max_env_faults")
    fault_reward: float | None = _unset("fault_reward")
    worker_type: str = _same("worker_type")
    ray_address: str | None = _same("ray_address")
    env_timeout: float = _same("env_timeout")

    def __post_init__(self) -> None:
        convert_all(self)


def check_simulator(config: SimulatorOptions) -> None:
    """The checks that span options."""
    if config.worker_type == "ray" and not config.ray_address:
        raise UsageError("worker_type=ray joins a running cluster. Add --ray_address=HOST:PORT.")
    if config.fault_reward is not None and not config.max_env_faults:
        raise UsageError(
            "fault_reward is for faults that are survived, and none would be. Add "
            "--max_env_faults, such as --max_env_faults=1000."
        )
