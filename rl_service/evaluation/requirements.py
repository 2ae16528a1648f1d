"""Whether a policy meets what the plant file requires: its `limits`, and its `no_worse`."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from rl_service.envs.plant import Limit
from rl_service.evaluation.conduct import Breach
from rl_service.evaluation.results import Scores
from rl_service.evaluation.terms import TRAVEL, Quantity

_ROUNDING = 1e-6  # so that a policy that does just what its baseline does is no worse
# Far more is twice as far, and by enough to notice: this much of the action's range a step.
_FAR_MORE, _NOTICEABLE = 2, 0.002


def ceiling(baseline: float, margin: float) -> float:
    """The margin is a share of the baseline's size, so it loosens a figure below zero too."""
    return baseline + margin * abs(baseline)


def is_no_worse(value: float | None, baseline: float | None, margin: float) -> bool:
    if value is None or baseline is None:
        return False
    return value <= ceiling(baseline, margin + _ROUNDING)


def is_far_more(travel: float, baseline: float, span: float) -> bool:
    """`span` is the action's range, times the steps that the travel is over."""
    return travel >= _FAR_MORE * baseline and travel - baseline > _NOTICEABLE * span


class Pair(NamedTuple):
    """A policy's figure and its baseline's, as means over the episodes that both finished."""

    of: Quantity
    value: float | None
    baseline: float | None

    @classmethod
    def measured(cls, measure: str, of: Quantity, ours: Scores, theirs: Scores | None) -> "Pair":
        sides = [each.once(each.amount(measure, of.name)) for each in (ours, theirs) if each]
        shared = [both for both in zip(*sides, strict=True) if None not in both]
        means = [*map(fmean, zip(*shared, strict=True)), None, None]
        return cls(of, *means[:2])

    @property
    def change(self) -> float | None:
        """As a share of the baseline's size."""
        if self.value is None or not self.baseline:
            return None
        return (self.value - self.baseline) / abs(self.baseline)


@dataclasses.dataclass(frozen=True)
class KeepsLimit:
    kind: ClassVar[str] = "limit"

    limit: Limit
    breach: Breach
    reason: str | None = None  # why it cannot be met, whatever its figures

    @property
    def name(self) -> str:
        return self.limit.name

    @property
    def overshoot(self) -> float:
        return 1.0 if self.reason else self.breach.overshoot(self.limit.share)

    @property
    def met(self) -> bool:
        return not self.overshoot

    @property
    def severity(self) -> tuple[float, float, float]:
        worst = -math.inf if self.breach.worst is None else self.limit.excess(self.breach.worst)
        return self.overshoot, self.breach.share or 0.0, float(worst)

    def to_json(self) -> dict[str, Any]:
        ends = {"min": self.limit.min, "max": self.limit.max}
        return {
            **_head(self),
            "unit": self.limit.unit,
            **{key: end if math.isfinite(end) else None for key, end in ends.items()},
            "allowed_share": self.limit.share,
            "checked_steps": self.breach.checked_steps,
            **self.breach.to_json(),
        }


@dataclasses.dataclass(frozen=True)
class NoWorse:
    """Each part has to meet it on its own, since their units differ."""

    kind: ClassVar[str] = "no_worse"

    name: str
    margin: float
    parts: Sequence[Pair]
    reason: str | None = None

    def is_met_by(self, part: Pair) -> bool:
        return not self.reason and is_no_worse(part.value, part.baseline, self.margin)

    def allowed(self, part: Pair) -> float | None:
        return None if part.baseline is None else ceiling(part.baseline, self.margin)

    @property
    def met(self) -> bool:
        return all(map(self.is_met_by, self.parts))

    @property
    def severity(self) -> tuple[float, ...]:
        changes = (part.change for part in self.parts if part.change is not None)
        return not self.met, max(changes, default=0.0)

    def to_json(self) -> dict[str, Any]:
        parts = [
            {"name": part.of.name, "met": self.is_met_by(part), "unit": part.of.unit}
            | {"value": part.value, "baseline": part.baseline, "allowed": self.allowed(part)}
            for part in self.parts
        ]
        return {**_head(self), "margin": self.margin, "parts": parts}


Requirement = KeepsLimit | NoWorse


def requirements_of(scores: Scores, baseline: Scores | None) -> list[Requirement]:
    """One for each line of the plant file's `limits` and `no_worse`."""
    terms, requirements = scores.terms, list[Requirement]()
    unfinished = None if scores.whole else "no episode was finished without a fault"
    for limit in terms.limits:
        breach = scores.limits[limit.name]
        unchecked = None if breach.checked_steps else "no step had a good value of it"
        if 0 < breach.checked_steps < sum(scores.lengths) / 2:
            unchecked = "most steps had no good value of it"
        requirements.append(KeepsLimit(limit, breach, unfinished or unchecked))
    for name, margin in terms.no_worse.items():
        parts = [Pair.measured(name, of, scores, baseline) for of in terms.parts(name)]
        requirements.append(NoWorse(name, margin, parts, _why_not_compared(parts, baseline)))
    return requirements


def far_more_travel(scores: Scores, baseline: Scores) -> list[Pair]:
    """The actions that it moves far more than its baseline does, the most restless first."""
    steps = scores.mean_length or 0
    pairs = [Pair.measured(TRAVEL, action, scores, baseline) for action in scores.terms.actions]

    def extra(pair: Pair) -> float:
        span = (pair.of.high - pair.of.low) * steps
        if pair.value is None or pair.baseline is None or not span:
            return 0.0
        return (pair.value - pair.baseline) / span * is_far_more(pair.value, pair.baseline, span)

    return sorted(filter(extra, pairs), key=extra, reverse=True)


def _why_not_compared(parts: Sequence[Pair], baseline: Scores | None) -> str | None:
    if not baseline:
        return "there is no baseline to hold it against (add --baseline)"
    if baseline.misfit:
        return "the baseline's actions seem to be in other units"
    if any(part.value is None for part in parts):
        return "no episode that both finished has a figure for it"
    return None


def _head(requirement: Requirement) -> dict[str, Any]:
    return {key: getattr(requirement, key) for key in ("name", "met", "kind", "reason")}
