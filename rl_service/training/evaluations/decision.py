"""Whether a run's policy keeps its correction, or falls back to the controller."""

import dataclasses
import functools
import math
from statistics import fmean, stdev

from rl_service.evaluation.conduct import breaches_in
from rl_service.evaluation.results import Scores
from rl_service.evaluation.starts import same_starts
from rl_service.evaluation.statistics import share_of, student
from rl_service.storage.state import State

_CONFIDENCE = 0.85  # one-sided, and low: a gain forgone costs less than a loss that is shipped
_LONE_LOSS = 0.01  # of the controller's return, where one pair leaves no spread to judge by
_STRAY = 0.002  # of the steps: a difference in breaches as small as this is luck, in a short trial


def arm_of(scores: Scores) -> State:
    """All that a trial keeps of one side."""
    arm: State = {"returns": scores.returns, "lengths": scores.lengths, "starts": scores.starts}
    return arm | ({"limit_steps": scores.limit_steps} if scores.terms.limits else {})


@dataclasses.dataclass(frozen=True)
class PairedTrial:
    """The weights of one train step and the controller, on the same episodes."""

    train_step: int
    policy: State
    controller: State  # which may have met further episodes

    @functools.cached_property
    def pairs(self) -> list[tuple[float, float]]:
        """The returns of the episodes that both finished without a fault."""
        return [pair for pair in self._both("returns") if None not in pair]

    @property
    def differences(self) -> list[float]:
        return [ours - theirs for ours, theirs in self.pairs]

    @property
    def gain(self) -> float | None:
        return fmean(self.differences) if self.pairs else None

    @property
    def same_episodes(self) -> bool:
        """Not so if the simulator ignores its seed."""
        return same_starts(self.policy["starts"], self.controller["starts"])

    @property
    def shows_a_gain(self) -> bool:
        """On episodes that differ, luck is most of the difference, so that has to stand out."""
        if self.gain is None or self.same_episodes:
            return (self.gain or 0) > 0
        return len(self.pairs) > 1 and self.gain > self.margin

    @property
    def extra_faults(self) -> int:
        return sum((ours is None) - (theirs is None) for ours, theirs in self._both("returns"))

    @property
    def extra_early_ends(self) -> int:
        return sum((ours < theirs) - (ours > theirs) for ours, theirs in self._both("lengths"))

    @functools.cached_property
    def limits(self) -> dict[str, State]:
        """For each that was checked for both: the share of steps on which each side broke it."""
        steps, count = self.policy.get("limit_steps", {}), len(self.policy["returns"])
        theirs = breaches_in(self.controller.get("limit_steps", {}), count)
        return {
            name: {"policy": ours.share, "controller": theirs[name].share}
            | {"allowed_share": steps[name]["allowed_share"]}
            for name, ours in breaches_in(steps).items()
            if ours.checked_steps and name in theirs and theirs[name].checked_steps
        }

    @property
    def breaks_more(self) -> bool:
        """Whether the policy breaks a limit beyond its share, and more than the controller does."""
        limits = self.limits.values()
        return any(x["policy"] > max(x["allowed_share"], x["controller"]) + _STRAY for x in limits)

    @property
    def keeps_more(self) -> bool:
        """Whether the policy keeps every limit, where the controller breaks one."""
        policy, controller = (
            any(x[side] > x["allowed_share"] + stray for x in self.limits.values())
            for side, stray in (("policy", 0), ("controller", _STRAY))
        )
        return controller and not policy

    @property
    def margin(self) -> float:
        """How far below zero the mean may lie before it counts as a loss."""
        if (count := len(self.pairs)) == 1:
            return _LONE_LOSS * abs(self.pairs[0][1])
        return student(count - 1, _CONFIDENCE) * stdev(self.differences) / math.sqrt(count)

    def figures(self) -> State:
        controller = [theirs for _, theirs in self.pairs]
        return {
            "episodes": len(self.policy["returns"]),
            "pairs": len(self.pairs),
            "same_episodes": self.same_episodes,
            "gain": self.gain,
            "gain_share": share_of(self.gain, controller),
            "controller_return": fmean(controller) if controller else None,
            "differences": self.differences,
            "extra_faults": self.extra_faults,
            "extra_early_ends": self.extra_early_ends,
            **({"limits": self.limits} if self.limits else {}),
        }

    def _both(self, name: str) -> list[tuple[float, float]]:
        return list(zip(self.policy[name], self.controller[name], strict=False))


def decide(estimate: float | None, trial: PairedTrial | None) -> tuple[bool, str]:
    """Whether to fall back, and the reason's name. `estimate` is the agent's own, of its gain."""
    gain = trial.gain if trial else None
    has_failed = trial and (
        trial.extra_faults > 0 or (trial.extra_early_ends > 0 and (gain or -1) < 0)
    )
    if trial and trial.breaks_more:
        return True, "breaks_limits"
    if trial and trial.keeps_more and not has_failed:
        return False, "keeps_limits"
    if trial and gain is not None and gain + trial.margin < 0:
        return True, "loss"
    if has_failed:
        return True, "failures"
    if trial and trial.shows_a_gain:
        return False, "trial"
    if estimate is not None and estimate > 0:
        return False, "estimate"
    return (False, "untested") if estimate is None and gain is None else (True, "no_gain")


def decision_of(estimate: float | None, trial: PairedTrial | None) -> State:
    """With its evidence, as checkpoints and `--json` have it."""
    falls_back, reason = decide(estimate, trial)
    figures = trial.figures() if trial else None
    return {"falls_back": falls_back, "reason": reason, "expected_gain": estimate, "trial": figures}
