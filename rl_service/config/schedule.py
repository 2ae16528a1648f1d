"""Values that change with the train step."""

import math
from dataclasses import dataclass
from typing import Literal

from rl_service.config.spelling import refuse_grouped

_FORMS = "a number, linear:FROM:TO:STEPS or step:BEFORE:AFTER:AT_STEP"


@dataclass(frozen=True)
class Schedule:
    """A pure function of the step, so a resume has nothing to restore but the step."""

    kind: Literal["constant", "linear", "step"]
    start: float
    end: float
    steps: int = 1

    @classmethod
    def parse(cls, written: object) -> "Schedule":
        if isinstance(written, Schedule):
            return written
        kind, *numbers = (part.strip() for part in str(written).lower().split(":"))
        if len(numbers) == 3:
            refuse_grouped(numbers[-1])
        try:
            values = [float(number) for number in numbers or [kind]]
        except ValueError:
            raise ValueError(_FORMS) from None
        if not all(map(math.isfinite, values)):
            raise ValueError("finite")
        match kind, values:
            case _, [value] if not numbers:
                return cls("constant", value, value)
            case ("linear" | "step") as shape, [start, end, steps] if steps >= 1 and steps % 1 == 0:
                return cls(shape, start, end, int(steps))
        raise ValueError(f"{_FORMS}, with a whole number of steps")

    @property
    def ramp(self) -> tuple[int, int]:
        """When the value leaves `start`, and how many steps it takes to reach `end`."""
        return (self.steps - 1, 1) if self.kind == "step" else (0, self.steps)

    @property
    def is_zero(self) -> bool:
        return self.start == self.end == 0

    def value(self, step: int) -> float:
        begin, length = self.ramp
        share = min(max((step - begin) / length, 0.0), 1.0)
        return self.end if share == 1 else self.start + share * (self.end - self.start)

    def written(self) -> float | str:
        """The form that `parse` reads."""
        if self.kind == "constant":
            return self.start
        return f"{self.kind}:{self.start}:{self.end}:{self.steps}"
