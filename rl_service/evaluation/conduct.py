"""How a policy treated the plant: the limits that it broke, how far it moved, how it tracked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rl_service.envs.answers import Outcome
from rl_service.envs.plant import Limit, Plant
from rl_service.envs.plant.file import BUILT_IN_MEASURES
from rl_service.envs.spaces import LARGEST, numbers_in
from rl_service.evaluation.terms import TRACKING_ERROR, TRAVEL, Terms
from rl_service.policies.base import StepContext

Amounts = dict[str, dict[str, float]]  # by what `no_worse` can name, then by its part
# By limit: its `allowed_share`, and for each episode the steps `broken` and those `checked`.
LimitSteps = Mapping[str, Mapping[str, Any]]


class Breach(NamedTuple):
    """How one limit fared. A step with a bad reading is not checked."""

    broken_steps: int = 0
    checked_steps: int = 0
    worst: float | None = None  # the value nearest to the limit, or furthest past it

    @classmethod
    def pooled(cls, limit: Limit, parts: Iterable[Sequence[Any]]) -> "Breach":
        broken, checked, worst = zip(cls(), *parts, strict=True)
        values = (each for each in worst if each is not None)
        return cls(sum(broken), sum(checked), max(values, key=limit.excess, default=None))

    @property
    def share(self) -> float | None:
        return self.broken_steps / self.checked_steps if self.checked_steps else None

    def overshoot(self, allowed_share: float) -> float:
        """How far its share is above that. A limit that was never checked is as bad as any."""
        return 1.0 if self.share is None else max(self.share - allowed_share, 0.0)

    def to_json(self) -> dict[str, Any]:
        return {"broken_steps": self.broken_steps, "share": self.share, "worst": self.worst}


def breaches_in(steps: LimitSteps, episodes: int | None = None) -> dict[str, Breach]:
    """On the first so many episodes."""
    return {
        name: Breach(sum(each["broken"][:episodes]), sum(each["checked"][:episodes]))
        for name, each in steps.items()
    }


def overshoots_in(steps: LimitSteps, episodes: int | None = None) -> dict[str, float]:
    return {
        name: breach.overshoot(steps[name]["allowed_share"])
        for name, breach in breaches_in(steps, episodes).items()
    }


def mean_amounts(samples: Sequence[Amounts]) -> Amounts:
    """Each is a mean over the samples that have it."""
    gathered: dict[str, dict[str, list[float]]] = {}
    for measure, parts in (item for sample in samples for item in sample.items()):
        for part, value in parts.items():
            gathered.setdefault(measure, {}).setdefault(part, []).append(value)
    return {name: {k: fmean(v) for k, v in parts.items()} for name, parts in gathered.items()}


def conduct_json(
    limits: Mapping[str, Breach], amounts: Amounts, fallback_steps: int
) -> dict[str, Any]:
    return {
        "limits": {name: breach.to_json() for name, breach in limits.items()},
        **{measure: amounts.get(measure, {}) for measure in (TRAVEL, TRACKING_ERROR)},
        "fallback_steps": fallback_steps,
    }


class ConductMeter:
    """Follows one episode. It judges what each step led to, since no policy chooses its start."""

    def __init__(self, plant: Plant, terms: Terms) -> None:
        self._plant, self._terms = plant, terms
        self.fallback_steps = 0
        self._breaches = [Breach()] * len(plant.limits)
        self._excesses = [-math.inf] * len(plant.limits)
        self._last: np.ndarray | None = None
        self._travel = np.zeros(len(terms.actions))
        self._errors, self._tracked = np.zeros((2, len(plant.tracks)))
        self._totals = {name: 0.0 for name in plant.no_worse if name not in BUILT_IN_MEASURES}
        self._totalled: set[str] = set()

    def step(self, before: StepContext, action: np.ndarray, outcome: Outcome) -> None:
        action = action.astype(np.float64)
        if self._last is not None:
            self._travel += np.abs(action - self._last)
        self._last = action
        if self._plant.has_file:
            self.fallback_steps += bool(self._plant.why_fall_back(before.observation, before.info))
            self._check_limits(outcome)
            self._track(outcome.observation)
            self._add_up(outcome.info)

    @property
    def breaches(self) -> dict[str, list[Any]]:
        both = zip(self._terms.limits, self._breaches, strict=True)
        return {limit.name: list(breach) for limit, breach in both}

    @property
    def amounts(self) -> Amounts:
        """Without those that no step had."""
        moved = zip(self._terms.actions, self._travel.tolist(), strict=True)
        tracked = zip(self._terms.parts(TRACKING_ERROR), self._errors, self._tracked, strict=True)
        names = zip(self._plant.no_worse, self._terms.no_worse, strict=False)
        return {
            TRAVEL: {action.name: travel for action, travel in moved},
            TRACKING_ERROR: {x.name: float(total / count) for x, total, count in tracked if count},
            **{shown: {shown: self._totals[own]} for own, shown in names if own in self._totalled},
        }

    def _check_limits(self, outcome: Outcome) -> None:
        values = self._plant.limited(outcome.observation, outcome.info)
        for index, (limit, value) in enumerate(zip(self._plant.limits, values, strict=True)):
            if np.isnan(value):
                continue
            value = np.clip(value, -LARGEST, LARGEST)  # since JSON has no infinity
            excess, (broken, checked, worst) = float(limit.excess(value)), self._breaches[index]
            if excess > self._excesses[index]:
                self._excesses[index], worst = excess, float(value)
            self._breaches[index] = Breach(broken + (excess > 0), checked + 1, worst)

    def _track(self, observation: np.ndarray) -> None:
        if self._plant.tracks:
            good = np.where(self._plant.is_valid(observation), observation, np.nan).astype(float)
            errors = np.abs([track.error(good) for track in self._plant.tracks])
            self._errors += np.nan_to_num(errors)
            self._tracked += ~np.isnan(errors)

    def _add_up(self, info: Mapping[str, Any]) -> None:
        numbers = numbers_in(info) if self._totals else {}
        for name in self._totals:
            if not math.isnan(value := numbers.get(name, math.nan)):
                self._totals[name] += min(max(value, -float(LARGEST)), float(LARGEST))
                self._totalled.add(name)
