"""Where an environment runs. Every kind of worker holds one `EnvHost` and calls its methods."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol

from rl_service.config.simulator import SimulatorOptions, check_simulator
from rl_service.envs.factory import EnvSpec
from rl_service.envs.host import EnvHost
from rl_service.errors import RunError


class WorkerLost(RunError):
    """The worker died, or did not answer in time. Its environment is gone."""


class Worker(Protocol):
    def submit(self, method: str, *arguments: Any) -> None:
        """Starts a call of an `EnvHost` method. Never raises; one call is under way at a time."""

    def result(self) -> Any:
        """Waits for that call. Raises WorkerLost, or the `RlServiceError` that the host raised."""

    def restart(self) -> None:
        """Replaces a lost worker with one that has a new environment."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Placement:
    """How many environments there are, and where."""

    num_envs: int = 1
    worker_type: str = "inline"
    ray_address: str | None = None
    env_timeout: float = 600.0

    @classmethod
    def of(cls, options: Any) -> "Placement":
        return cls(options.num_envs, options.worker_type, options.ray_address, options.env_timeout)


def checked_placement(placement: Placement, **changes: int) -> Placement:
    """Holds a placement to the rules that `train` has for the same options."""
    options = SimulatorOptions(**asdict(placement) | changes)
    check_simulator(options)
    return Placement.of(options)


class InlineWorker:
    """In the trainer's own process: the least overhead, and no protection from a crash or hang."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.restart()

    def submit(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def result(self) -> Any:
        method, arguments = self._call
        return getattr(self._host, method)(*arguments)

    def restart(self) -> None:
        self._host = EnvHost(self._spec)

    def close(self) -> None:
        self._host.close()
