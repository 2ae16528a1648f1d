"""How one policy did, as Python values and as JSON."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rl_service.evaluation.conduct import Amounts, Breach, LimitSteps, conduct_json, mean_amounts
from rl_service.evaluation.measures import STATISTICS, Summary, averaged, mean_of, value_of, widest
from rl_service.evaluation.repeats import are_copies
from rl_service.evaluation.statistics import spread
from rl_service.evaluation.terms import TRACKING_ERROR, TRAVEL, Terms
from rl_service.evaluation.traces import Trace

Values = Sequence[float | None]  # one an episode


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Lists have one entry an episode.

    An episode that ended in a fault has None for its values, and is in no mean: the return of a
    part would flatter a policy that crashes a costly plant early. It does have a return if the
    user puts a price on faults, as `fault_reward`. A repeat has its values, and is in no mean.

    The limits that such an episode broke count all the same, since they may be why it ended.
    """

    policy: str
    train_step: int | None
    steps_behind: int = 0  # simulator steps that its run took after its newest checkpoint
    strength: float | None = None  # of its correction, if it is a run's with a controller
    fell_back: bool = False  # that is 0 by its run's own decision
    is_controller: bool = False
    traces: list[Trace] = field(repr=False)
    terms: Terms = field(default_factory=Terms, repr=False)
    fault_reward: float | None = None
    repeats: frozenset[int] = frozenset()  # the episodes that are copies of earlier ones
    misfit: str = ""  # what shows that its actions are in other units than the simulator's

    @property
    def label(self) -> str:
        step = "" if self.train_step is None else f" at train step {self.train_step:,}"
        strength = "" if self.strength in (None, 1) else f", strength {self.strength:g}"
        return self.policy + step + strength

    @property
    def returns(self) -> list[float | None]:
        if (price := self.fault_reward) is None:
            return [None if trace.fault else trace.total_reward for trace in self.traces]
        return [trace.total_reward + (price if trace.fault else 0) for trace in self.traces]

    @property
    def mean_return(self) -> float | None:
        return mean_of(self.once(self.returns))

    @property
    def lengths(self) -> list[int]:
        return [trace.length for trace in self.traces]

    @property
    def steps_taken(self) -> int:
        """A step that ended in a fault was taken too."""
        return sum(trace.length + bool(trace.fault and trace.start) for trace in self.traces)

    @property
    def starts(self) -> list[str]:
        return [trace.start for trace in self.traces]

    @property
    def mean_length(self) -> float | None:
        return mean_of(trace.length for trace in self.whole)

    @property
    def whole(self) -> list[Trace]:
        return [each for n, each in enumerate(self.traces) if not (each.fault or n in self.repeats)]

    @property
    def distinct(self) -> list[Trace]:
        return [each for number, each in enumerate(self.traces) if number not in self.repeats]

    @functools.cached_property
    def limits(self) -> dict[str, Breach]:
        return {
            x.name: Breach.pooled(x, (t.breaches.get(x.name, Breach()) for t in self.distinct))
            for x in self.terms.limits
        }

    @property
    def limit_steps(self) -> LimitSteps:
        def counts(name: str, index: int) -> list[Any]:
            return [trace.breaches.get(name, Breach())[index] for trace in self.traces]

        return {
            x.name: {"allowed_share": x.share}
            | {"broken": counts(x.name, 0), "checked": counts(x.name, 1)}
            for x in self.terms.limits
        }

    @functools.cached_property
    def amounts(self) -> Amounts:
        return mean_amounts([trace.amounts for trace in self.whole])

    @property
    def travel(self) -> dict[str, float]:
        """By action: the sum of its absolute changes in an episode."""
        return self.amounts.get(TRAVEL, {})

    @property
    def tracking_error(self) -> dict[str, float]:
        """By reading: its mean absolute error."""
        return self.amounts.get(TRACKING_ERROR, {})

    @property
    def fallback_steps(self) -> int:
        return sum(trace.fallback_steps for trace in self.distinct)

    @property
    def faults(self) -> int:
        return sum(bool(trace.fault) for trace in self.traces)

    @functools.cached_property
    def info(self) -> Summary:
        """The sum, mean and last value of each number and flag, averaged over the episodes."""
        return averaged([trace.info for trace in self.whole])

    @functools.cached_property
    def flags(self) -> set[str]:
        return {name for trace in self.whole for name in trace.flags}

    def measure(self, name: str, statistic: str) -> list[float | None]:
        return [None if t.fault else value_of(t.info, name, statistic) for t in self.traces]

    def amount(self, measure: str, part: str) -> list[float | None]:
        return [None if t.fault else t.amounts.get(measure, {}).get(part) for t in self.traces]

    def once(self, values: Values) -> list[float | None]:
        """With None for each repeat."""
        return [None if number in self.repeats else each for number, each in enumerate(values)]

    def to_json(self) -> dict[str, Any]:
        returns = [each for each in self.once(self.returns) if each is not None]
        correction = {"strength": self.strength, "fell_back": self.fell_back}
        return {
            "policy": self.policy,
            "train_step": self.train_step,
            "steps_behind": self.steps_behind,
            **({} if self.strength is None else correction),
            "returns": self.returns,
            "mean_return": self.mean_return,
            "std_return": spread(returns),
            "min_return": min(returns, default=None),
            "max_return": max(returns, default=None),
            "lengths": self.lengths,
            "mean_length": self.mean_length,
            **conduct_json(self.limits, self.amounts, self.fallback_steps),
            "info": self.info,
            "info_range": widest(trace.extremes for trace in self.distinct),
            "episode_info": {
                name: {each: self.measure(name, each) for each in STATISTICS} for name in self.info
            },
            "identical_episodes": are_copies(self.whole),
            "repeated_episodes": sorted(self.repeats),
            "faults": self.faults,
            "fault_details": [
                {"episode": number, "steps": trace.length, "error": trace.fault}
                for number, trace in enumerate(self.traces)
                if trace.fault
            ],
        }
