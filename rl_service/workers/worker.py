"""Where an environment runs. Every kind of worker holds one `EnvHost` and calls its methods."""

import contextlib
import weakref
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from rl_service.config.private import unquoted
from rl_service.config.simulator import SimulatorOptions, check_simulator
from rl_service.envs.answers import EnvFault, typed_answer
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RlServiceError, RunError, UsageError
from rl_service.signals import LEAST_PATIENCE_SECONDS, GaveUp, Wait
from rl_service.simulator import server
from rl_service.simulator.errors import Fault, Refusal
from rl_service.simulator.host import EnvHost
from rl_service.simulator.importing import WorkingFolder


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
        return EnvFault(unquoted(content, spec.kwargs))
    message, traceback = content
    if spec.python and traceback:  # our own RL_SERVICE_DEBUG does not reach that far
        message += f"\nIn {spec.python}:\n{traceback}"
    return UsageError(unquoted(message, spec.kwargs))


class InlineWorker:
    """In the trainer's own process: the least overhead, and no protection from a crash.

    Its `rivals` may drive the same plant, so it has an environment only while they have none.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        self.has_been_made = self.is_closed = False
        self.rivals: weakref.WeakSet[InlineWorker] = weakref.WeakSet()
        self._host: EnvHost | None = None
        self._folder = WorkingFolder()
        self._has_given_way = False

    def submit(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def result(self) -> Any:
        method, arguments = self._call
        if self._has_given_way and method in ("step", "snapshot"):
            raise WorkerLost("it gave way to another instance, which may drive the same plant")
        if not self._host:
            for rival in self.rivals:
                rival.give_way()
        try:
            with self._folder:
                self._host = self._host or EnvHost(*host_arguments(self.spec))
                self.has_been_made = True
                self._has_given_way &= method not in ("reset", "restore")
                return typed_answer(method, getattr(self._host, method)(*arguments))
        except (Fault, Refusal) as error:
            raise raised(*server.failure(error), self.spec) from error.__cause__

    def restart(self) -> None:
        self._close_host()
        self._folder = WorkingFolder()

    def give_way(self) -> None:
        """Closes the environment. An episode that was running is lost, as in a crash."""
        self.restart()
        self._has_given_way = True

    def close(self) -> None:
        self.is_closed = True
        self._close_host()

    def _close_host(self) -> None:
        host, self._host = self._host, None
        if host:
            wait = Wait(lambda: "the environment's close()", LEAST_PATIENCE_SECONDS / 4)
            with contextlib.suppress(GaveUp), self._folder, wait:
                host.close()


def host_arguments(spec: EnvSpec) -> tuple[Any, ...]:
    return spec.env, spec.kwargs, spec.renders, spec.coded_controller, spec.plant is not None
