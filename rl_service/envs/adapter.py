"""What an environment of any framework looks like from inside the product."""

from typing import Any, NamedTuple, Protocol

from rl_service.envs.spaces import Spaces


class RawStep(NamedTuple):
    observation: Any
    reward: Any
    discount: Any
    terminated: bool
    truncated: bool
    info: Any


class Adapter(Protocol):
    spaces: Spaces
    action_names: list[str] | None

    def reset(self, seed: int) -> tuple[Any, Any]:
        """Returns the observation and the info."""

    def step(self, action: Any) -> RawStep: ...

    def get_state(self) -> Any:
        """Raises if the environment, or a wrapper around it, cannot give its whole state."""

    def set_state(self, state: Any, steps_taken: int) -> None:
        """Called after a reset."""

    def close(self) -> None: ...
