"""The one rule by which `evaluate`, `compare` and `tune` call one side better than another."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rl_service.evaluation.measures import STATISTICS
from rl_service.evaluation.repeats import are_one_scenario
from rl_service.evaluation.results import Scores, Values
from rl_service.evaluation.starts import same_starts
from rl_service.evaluation.statistics import (
    FEWEST_EPISODES,
    Difference,
    paired_difference,
    share_of,
)


class Standing(NamedTuple):
    """Ranks groups, trials and a run's evaluations. Higher is better, and the first field leads."""

    fits: bool  # its actions are in the simulator's units
    compliance: int  # fewer requirements that are not met
    soundness: float  # fewer faults, since a mean leaves their episodes out
    restraint: float  # limits that are broken on fewer steps beyond their shares
    mean_return: float


def standing(
    mean_return: float | None,
    faults: float = 0,
    fits: bool = True,
    overshoots: Collection[float] = (),
    worse_in: int = 0,
) -> Standing:
    """`overshoots` has one for each limit, and `worse_in` counts the unmet `no_worse`."""
    unmet = sum(map(bool, overshoots)) + worse_in
    mean = -math.inf if mean_return is None else mean_return
    return Standing(fits, -unmet, -faults, -sum(overshoots), mean)


@dataclasses.dataclass(frozen=True)
class Match:
    """Each side is one policy, or several runs that are averaged."""

    ours: Sequence[Scores]
    theirs: Sequence[Scores]
    over_seeds: bool = False  # the runs stand for their options; or else for their weights alone

    @functools.cached_property
    def difference(self) -> Difference | None:
        return self.difference_in(lambda scores: scores.returns)

    @property
    def gains(self) -> list[float]:
        """Ours minus theirs, in each episode that all met and finished."""
        ours, theirs = self._shared(lambda scores: scores.returns)
        return (ours.mean(axis=0) - theirs.mean(axis=0)).tolist() if self._is_paired else []

    def share_in(self, values: Callable[[Scores], Values]) -> float | None:
        """The difference as a share of their figure, where that means something."""
        difference = self.difference_in(values)
        return share_of(
            difference.mean if difference else None, self._shared(values)[1].ravel().tolist()
        )

    def difference_in(self, values: Callable[[Scores], Values]) -> Difference | None:
        """On the episodes for which everyone has a value."""
        ours, theirs = self._shared(values)
        if not ours.size:
            return None
        difference = paired_difference(ours, theirs, self.over_seeds)
        return dataclasses.replace(difference, ci95=None) if self._flaw else difference

    @functools.cached_property
    def measure_differences(self) -> dict[str, dict[str, Difference]]:
        """By measure and statistic, for the measures that everyone has."""
        return {
            name: {
                each: difference
                for each in STATISTICS
                if (difference := self.difference_in(operator.methodcaller("measure", name, each)))
            }
            for name in self.ours[0].info
            if all(name in each.info for each in self._everyone)
        }

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why there is no verdict, whatever the interval."""
        if self._flaw:
            return self._flaw
        if (count := self._shared(lambda scores: scores.returns)[0].shape[1]) < FEWEST_EPISODES:
            is_short = count < len(self.ours[0].traces)
            which = f", and only {count} were different and finished by all" * is_short
            return f"that takes {FEWEST_EPISODES} episodes or more{which}"
        ours, theirs = (fmean(each.faults for each in side) for side in (self.ours, self.theirs))
        if self.difference and self.difference.sign * (ours - theirs) > 0:
            return "the one with the higher mean return has also more faults"
        return None

    @property
    def sign(self) -> int:
        """+1 if ours is better, -1 if it is worse, and 0 if that cannot be told."""
        return 0 if self.obstacle or not self.difference else self.difference.sign

    @property
    def _everyone(self) -> list[Scores]:
        return [*self.ours, *self.theirs]

    @functools.cached_property
    def _flaw(self) -> str | None:
        """What would make any interval mislead."""
        for each in self._everyone:
            if each.misfit:
                return f"the actions of {each.policy} seem to be in other units"
        if are_one_scenario([each.whole for each in self._everyone]):
            return "all episodes are one scenario"
        return None if self._is_paired else "they did not meet the same episodes"

    @property
    def _is_paired(self) -> bool:
        return same_starts(*(each.starts for each in self._everyone))

    def _shared(self, values: Callable[[Scores], Values]) -> list[np.ndarray]:
        table = np.array([each.once(values(each)) for each in self._everyone], float)
        return np.split(table[:, np.isfinite(table).all(axis=0)], [len(self.ours)])
