"""How the plant fared under one policy, in the terms of its plant file."""

import collections
import contextlib
import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_service.envs.answers import Outcome
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, numbers_in
from rl_service.policies.base import StepContext


class Conduct:
    """Counts are of steps; by reading, action or limit."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        readings, actions = plant.spaces.observation.size, plant.spaces.action.size
        self.steps = self.fallbacks = 0
        self.lowest, self.highest = np.full((2, readings), np.nan)  # of valid readings
        self.invalid, self.first_invalid = np.zeros(readings, int), np.zeros(readings)
        self.out_of_range, self.too_fast = np.zeros((2, actions), int)
        self.broken = np.zeros(len(plant.limits), int)
        self.worst = np.full(len(plant.limits), np.nan)
        self.info_counts: collections.Counter[str] = collections.Counter()  # of finite numbers
        self.info_ranges: dict[str, tuple[float, float]] = {}
        self.periods: collections.Counter[float] = collections.Counter()  # by info["time"]

    def note(
        self, before: StepContext, asked: np.ndarray, last: np.ndarray | None, outcome: Outcome
    ) -> None:
        """`last` is the action of the step before, if there was one."""
        self.steps += 1
        self._note_readings(before.observation)
        if self._plant.why_fall_back(before.observation, before.info):
            self.fallbacks += 1
        else:
            held = np.clip(asked, self._plant.action_low, self._plant.action_high)
            self.out_of_range += held != asked
            if last is not None:
                self.too_fast += np.abs(held - last) > self._plant.max_change
        self._note_limits(outcome)
        self._note_info(before.info, outcome.info)

    def _note_readings(self, observation: np.ndarray) -> None:
        is_valid = self._plant.is_valid(observation)
        np.copyto(self.first_invalid, observation, where=~is_valid & (self.invalid == 0))
        self.invalid += ~is_valid
        valid = np.where(is_valid, observation, np.nan)
        self.lowest, self.highest = np.fmin(self.lowest, valid), np.fmax(self.highest, valid)

    def _note_limits(self, outcome: Outcome) -> None:
        values = self._plant.limited(outcome.observation, outcome.info)
        for at, (limit, value) in enumerate(zip(self._plant.limits, values, strict=True)):
            if np.isfinite(value):
                self.broken[at] += limit.excess(value) > 0
                if not limit.excess(self.worst[at]) >= limit.excess(value):
                    self.worst[at] = value

    def _note_info(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        for name, value in numbers_in(after).items():
            if name != CONTROLLER_ACTION and math.isfinite(value):
                low, high = self.info_ranges.get(name, (value, value))
                self.info_ranges[name] = min(low, value), max(high, value)
                self.info_counts[name] += 1
        with contextlib.suppress(KeyError, TypeError, ValueError):  # Few simulators have a clock.
            start, end = (datetime.datetime.fromisoformat(x["time"]) for x in (before, after))
            self.periods[(end - start).total_seconds()] += 1

    @property
    def period(self) -> float | None:
        """The usual one, in seconds, by the simulator's own clock."""
        usual = max(self.periods, key=self.periods.__getitem__, default=0)
        return usual if usual > 0 else None
