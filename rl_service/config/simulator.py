"""The options that say which simulator runs, and where."""

import dataclasses
from typing import Any

from rl_service.config.options import OnResume, convert_all, option
from rl_service.errors import UsageError

_GUARDED = OnResume.GUARDED


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatorOptions:
    env: str = option(
        "Pendulum-v1",
        "A Gymnasium id, or module:callable returning a Gymnasium or TF-Agents environment.",
        on_resume=_GUARDED,
    )
    env_kwargs: dict[str, Any] = option(
        {}, "Keyword arguments for the environment, as JSON.", on_resume=_GUARDED
    )
    env_restore: str = option(
        "auto", "How a running episode comes back.", choices=("auto", "replay", "restart")
    )
    num_envs: int = option(1, "Environments stepped side by side.", minimum=1, maximum=1024)
    worker_type: str = option(
        "inline", "Where environments run.", choices=("inline", "process", "ray")
    )
    ray_address: str | None = option(None, "HOST:PORT of the Ray cluster to join.")
    env_timeout: float = option(
        600.0, "Seconds before a silent process or Ray worker is replaced; 0 is never.", minimum=0
    )

    def __post_init__(self) -> None:
        convert_all(self)


def check_simulator(config: SimulatorOptions) -> None:
    """The checks that span options."""
    if config.worker_type == "ray" and not config.ray_address:
        raise UsageError("worker_type=ray joins a running cluster. Add --ray_address=HOST:PORT.")
