"""How far proposals depart from the logged actions, and whether that is a cause for concern."""

import collections
import dataclasses
from typing import Any

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.evaluation.logs.blocks import Block
from rl_service.evaluation.requirements import is_far_more
from rl_service.evaluation.terms import Quantity, Terms

FAR, JUMPS, SATURATES, RUSHES, CHATTERS = "far", "jumps", "saturates", "rushes", "chatters"
# Shares of an action's range. Between the two, near is half of the logged action's own deviation.
_ALWAYS_NEAR, _NEVER_NEAR = 0.01, 0.05
JUMP, _AT_THE_END = 0.25, 0.01
MOST_JUMPS, MOST_EXTRA_SHARE = 0.01, 0.1  # shares of the steps


@dataclasses.dataclass(frozen=True)
class Habits:
    """Of one side, on the steps that had a proposal."""

    saturated_share: float | None  # at an end of the range; None for a switch
    rate_limited_share: float | None  # a whole `max_change` from the last logged action
    travel: float | None  # a step


@dataclasses.dataclass(frozen=True)
class Departure:
    """Of one action, in its units."""

    action: Quantity
    mean: float
    max: float
    bias: float  # proposed minus logged
    near: float  # the largest `mean` that counts as close
    jump_share: float | None  # of the steps, on which it is `JUMP` of its range away
    proposed: Habits
    logged: Habits

    @property
    def concerns(self) -> list[str]:
        def exceeds(ours: float | None, theirs: float | None) -> bool:
            return (ours or 0) > (theirs or 0) + MOST_EXTRA_SHARE

        ours, theirs, span = self.proposed, self.logged, self.action.high - self.action.low
        found = {
            FAR: self.mean > self.near,
            JUMPS: (self.jump_share or 0) > MOST_JUMPS,
            SATURATES: exceeds(ours.saturated_share, theirs.saturated_share),
            RUSHES: exceeds(ours.rate_limited_share, theirs.rate_limited_share),
            CHATTERS: is_far_more(ours.travel or 0, theirs.travel or 0, span),
        }
        return [name for name, is_so in found.items() if is_so]


class DepartureMeter:
    """Keeps only sums, each with a value for every action."""

    def __init__(self, plant: Plant, terms: Terms) -> None:
        self._plant, self._terms = plant, terms
        self._low, self._high = np.array([plant.action_low, plant.action_high], np.float64)
        self._sums: dict[str, Any] = collections.defaultdict(float)
        self._max = np.zeros(len(terms.actions))
        self.steps = self._pairs = 0  # those with a proposal; and with one just before, too

    def add(self, block: Block, proposals: np.ndarray) -> None:
        logged, span = block.rows["action"].astype(np.float64), self._high - self._low
        has = np.isfinite(proposals).all(axis=1)
        paired = np.flatnonzero(block.follows & has & np.roll(has, 1))
        gaps = (proposals - logged)[has]
        self.steps, self._pairs = self.steps + len(gaps), self._pairs + len(paired)
        self._max = np.maximum(self._max, np.abs(gaps).max(axis=0, initial=0))
        terms = {"distance": np.abs(gaps), "bias": gaps, "jumps": np.abs(gaps) > JUMP * span}
        terms |= {"level": logged[has] - self._low, "square": (logged[has] - self._low) ** 2}
        for side, actions in (("proposed", proposals), ("logged", logged)):
            room = np.minimum(actions[has] - self._low, self._high - actions[has])
            strides = np.abs(actions[paired] - logged[paired - 1])
            terms[f"{side} saturated"] = room <= _AT_THE_END * span
            terms[f"{side} rate limited"] = strides >= (1 - _AT_THE_END) * self._plant.max_change
            terms[f"{side} travel"] = np.abs(actions[paired] - actions[paired - 1])
        for name, values in terms.items():
            self._sums[name] += values.sum(axis=0)

    def finish(self) -> list[Departure]:
        """None at all, if no step had a proposal."""
        return [self._departure(n) for n in range(len(self._terms.actions)) if self.steps]

    def _departure(self, column: int) -> Departure:
        def mean(name: str, count: int = self.steps) -> float:
            return float(self._sums[name][column] / count)

        action = self._terms.actions[column]
        is_amount = not self._plant.spaces.action.is_choice[column]
        has_rate = self._pairs and np.isfinite(self._plant.max_change[column])
        proposed, logged = (
            Habits(
                mean(f"{side} saturated") if is_amount else None,
                mean(f"{side} rate limited", self._pairs) if has_rate else None,
                mean(f"{side} travel", self._pairs) if self._pairs else None,
            )
            for side in ("proposed", "logged")
        )
        span = action.high - action.low
        deviation = max(mean("square") - mean("level") ** 2, 0) ** 0.5
        return Departure(
            action,
            mean=mean("distance"),
            max=float(self._max[column]),
            bias=mean("bias"),
            near=min(max(deviation / 2, _ALWAYS_NEAR * span), _NEVER_NEAR * span),
            jump_share=mean("jumps") if is_amount else None,
            proposed=proposed,
            logged=logged,
        )
