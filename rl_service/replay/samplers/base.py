"""Which items a batch is made of, and the choice of a sampler."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rl_service.config.text import suggest
from rl_service.errors import UsageError
from rl_service.replay.backends.base import ReplayBackend
from rl_service.replay.plug_in import plug_in
from rl_service.storage.state import State

_BUILT_IN = ("uniform", "recent", "prioritized", "hindsight")


class Sample(NamedTuple):
    """Each part has one entry for each item drawn."""

    items: np.ndarray
    keys: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    weights: np.ndarray | None = None  # in the critics' loss

    def completed(self, held: int) -> "Sample":
        """With the probabilities and weights of a uniform draw, where it has none."""
        ones = np.ones(len(self.items), np.float32)
        return self._replace(
            probabilities=ones / held if self.probabilities is None else self.probabilities,
            weights=ones if self.weights is None else self.weights,
        )


@runtime_checkable
class Sampler(Protocol):
    """Stands between the log and a backend's table, and is built as `Class(table, capacity)`.

    Set the class attribute `needs_priorities = True` to use the table as a `PrioritizedBackend`.
    """

    def add(self, items: np.ndarray, keys: np.ndarray) -> None:
        """Puts items in the table. Keys count up by one, and an item keeps its key on a resume."""

    def sample(self, batch_size: int, seed: int) -> Sample:
        """Never called on an empty table."""

    def clear(self) -> None:
        """Empties the table, and forgets its items."""


@runtime_checkable
class AdaptiveSampler(Sampler, Protocol):
    """One that is told how far off the learner was. Its samples must have keys."""

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        """Keys may repeat, or be those of items evicted since."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None:
        """Follows the refill, which may have brought fewer items than were held, or newer ones."""


class UniformSampler:
    def __init__(self, table: ReplayBackend, capacity: int) -> None:
        self._table = table

    def add(self, items: np.ndarray, keys: np.ndarray) -> None:
        self._table.add(items)

    def sample(self, batch_size: int, seed: int) -> Sample:
        return Sample(self._table.sample(batch_size, seed))

    def clear(self) -> None:
        self._table.clear()


def sampler_name(choice: str | type) -> str:
    if isinstance(choice, type):
        return f"{choice.__module__}:{choice.__qualname__}"
    if not isinstance(choice, str):
        raise UsageError(f"The sampler must be a name or a class, not an instance: {choice!r}.")
    if choice not in _BUILT_IN and ":" not in choice:
        raise UsageError(
            f"replay_sampler is '{choice}', but must be {', '.join(_BUILT_IN)} or module:Class."
            + suggest(choice, _BUILT_IN)
        )
    return choice


def build_sampler(name: str, kind: Any, table: ReplayBackend, capacity: int) -> Sampler:
    contract = "A sampler is built as Class(table, capacity) and has add, sample, clear."
    sampler = plug_in(name, lambda: kind(table, capacity), Sampler, contract)
    if hasattr(sampler, "update_priorities") and not isinstance(sampler, AdaptiveSampler):
        raise UsageError(
            f"{name} has update_priorities, so it needs state_dict and load_state_dict too, or a "
            "resume would lose what it was told."
        )
    return sampler
