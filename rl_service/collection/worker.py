"""Where an environment runs. Every kind of worker holds one `EnvHost` and calls its methods."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol

from rl_service.config.simulator import SimulatorOptions, check_simulator
from rl_service.envs.factory import EnvSpec
from rl_service.envs.host import EnvFault, typed_answer
from rl_service.errors import RlServiceError, RunError, UsageError
from rl_service.simulator import server
from rl_service.simulator.errors import Fault, Refusal
from rl_service.simulator.host import EnvHost
from rl_service.simulator.importing import OwnFolder


class WorkerLost(RunError):
    """The worker died, or did not answer in time. Its environment is gone."""


class Worker(Protocol):
    def submit(self, method: str, *arguments: Any) -> None:
        """Starts a call of an `EnvHost` method. Never raises; one call is under way at a time."""

    def result(self) -> Any:
        """Waits for that call. Raises WorkerLost, or the `RlServiceError` that the host raised."""

    def restart(self) -> None:
        """Replaces the worker, lost or not, with one that has a new environment."""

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

    def is_inline(self, spec: EnvSpec) -> bool:
        return self.worker_type == "inline" and not spec.python


def checked_placement(placement: Placement, **changes: int) -> Placement:
    """Holds a placement to the rules that `train` has for the same options."""
    values: dict[str, Any] = asdict(placement) | changes
    options = SimulatorOptions(**values)
    check_simulator(options)
    return Placement.of(options)


def raised(kind: str, content: Any, spec: EnvSpec) -> RlServiceError:
    """The error for an answer of the simulator's side that is not a result."""
    if kind == server.FAULT:
        return EnvFault(content)
    message, traceback = content
    if spec.python and traceback:  # our own RL_SERVICE_DEBUG does not reach that far
        message += f"\nIn {spec.python}:\n{traceback}"
    return UsageError(message)


class InlineWorker:
    """In the trainer's own process: the least overhead, and no protection from a crash or hang."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._host: EnvHost | None = None
        self._folder = OwnFolder()

    def submit(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def result(self) -> Any:
        method, arguments = self._call
        try:
            with self._folder:
                self._host = self._host or EnvHost(*host_arguments(self._spec))
                return typed_answer(method, getattr(self._host, method)(*arguments))
        except (Fault, Refusal) as error:
            raise raised(*server.failure(error), self._spec) from error.__cause__

    def restart(self) -> None:
        self.close()
        self._folder = OwnFolder()

    def close(self) -> None:
        host, self._host = self._host, None
        if host:
            with self._folder:
                host.close()


def host_arguments(spec: EnvSpec) -> tuple[Any, ...]:
    return spec.env, spec.kwargs, spec.renders
