"""Updates, and everything that happens every so many of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rl_service.errors import Stopped
from rl_service.storage.state import State


class Updatable(Protocol):
    train_step: int

    def update(self) -> None: ...


@dataclass(frozen=True)
class Trigger:
    """Fires once at each multiple of `interval`, or never if that is 0."""

    name: str
    interval: int
    fire: Callable[[], None]


class Learner:
    """Drives every trigger off the one `train_step`, in the order given."""

    def __init__(self, model: Updatable, triggers: Sequence[Trigger]) -> None:
        self._model = model
        self._triggers = [trigger for trigger in triggers if trigger.interval]
        self._due: list[Trigger] = []

    @property
    def has_due(self) -> bool:
        """Whether a trigger of this train step has yet to start."""
        return bool(self._due)

    def update(self) -> None:
        self._model.update()
        self._due = self.triggers_at(self._model.train_step)

    def triggers_at(self, train_step: int) -> list[Trigger]:
        return [trigger for trigger in self._triggers if train_step % trigger.interval == 0]

    def fire_due_triggers(self) -> None:
        while self._due:
            trigger = self._due.pop(0)
            try:
                trigger.fire()
            except Stopped:
                self._due.insert(0, trigger)  # a stop mid-evaluation; the resume does it again
                raise

    def state_dict(self) -> State:
        return {"due": [trigger.name for trigger in self._due]}

    def load_state_dict(self, state: State) -> None:
        self._due = [trigger for trigger in self._triggers if trigger.name in state["due"]]
