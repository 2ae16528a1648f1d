"""Everything that happens every so many train steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rl_service.errors import RunError, Stopped
from rl_service.learning.errors import Diverged
from rl_service.storage.state import State


class Clock(Protocol):
    @property
    def train_step(self) -> int: ...

    def settle(self) -> None:
        """Returns once the state is that of `train_step`."""


@dataclass(frozen=True)
class Trigger:
    """Fires once at each multiple of `interval`, or never if that is 0."""

    name: str
    interval: int
    fire: Callable[[], None]


class Triggers:
    """Drives every trigger off the one `train_step`, in the order given."""

    def __init__(self, clock: Clock, triggers: Sequence[Trigger]) -> None:
        self._clock = clock
        self._triggers = [trigger for trigger in triggers if trigger.interval]
        self._step = clock.train_step  # the one that `_due` is of
        self._due: list[Trigger] = []

    @property
    def due(self) -> list[Trigger]:
        """Those of this train step that have yet to start."""
        if (step := self._clock.train_step) != self._step:
            self._step, self._due = step, [t for t in self._triggers if step % t.interval == 0]
        return self._due

    def room(self, most: int) -> int:
        """How many updates may run before a trigger has to fire."""
        step = self._clock.train_step
        return (
            0
            if self.due
            else min([most, *(-step % t.interval or t.interval for t in self._triggers)])
        )

    def fire(self) -> None:
        while self.due:
            self._clock.settle()
            trigger = self._due.pop(0)
            try:
                trigger.fire()
            except Diverged:
                raise
            except (Stopped, RunError):
                self._due.insert(0, trigger)  # an evaluation was cut short; the resume carries on
                raise

    def state_dict(self) -> State:
        return {"due": [trigger.name for trigger in self.due]}

    def load_state_dict(self, state: State) -> None:
        """After the clock's own."""
        self._step = self._clock.train_step
        self._due = [trigger for trigger in self._triggers if trigger.name in state["due"]]
