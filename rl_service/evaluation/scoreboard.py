"""Groups of policies that met the same episodes: what `evaluate`, `compare` and `tune` judge."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_service.config.private import shareable
from rl_service.envs.plant import Plant
from rl_service.evaluation import statistics
from rl_service.evaluation.conduct import Amounts, Breach, mean_amounts
from rl_service.evaluation.episode_columns import EpisodeColumns
from rl_service.evaluation.measures import Extremes, Summary, averaged, mean_of, widest
from rl_service.evaluation.recording import Recording
from rl_service.evaluation.repeats import are_one_scenario
from rl_service.evaluation.requirements import (
    KeepsLimit,
    NoWorse,
    Pair,
    Requirement,
    far_more_travel,
    requirements_of,
)
from rl_service.evaluation.results import Scores
from rl_service.evaluation.settings import EvalSettings
from rl_service.evaluation.starts import same_starts
from rl_service.evaluation.statistics import FEWEST_SEEDS, Interval
from rl_service.evaluation.terms import Terms
from rl_service.evaluation.verdict import Match, Standing, standing


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only in their seed; or one policy, which need be no run's."""

    name: str
    scores: Sequence[Scores] = ()  # one a run, once a `Runner` has scored it
    runs: Sequence[Path] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    recordings: Sequence[Recording | None] = ()  # likewise, for as long as the report takes
    bias: str = ""  # why its runs are no fair draws from what its options give, however many
    role: str = ""  # such as Policy or Baseline, where groups are not known by their names
    baseline: Scores | None = None  # what `no_worse` holds it against
    is_baseline: bool = False
    number: int = 0  # among the baselines, or among the others, in the order that they were given

    @property
    def key(self) -> str:
        """What heads its column."""
        return self.role or self.name

    @property
    def title(self) -> str:
        """Within a sentence."""
        if self.scores[0].is_controller and self.role:
            return "the controller"
        return f"the {self.role.lower()}" if self.role else self.name

    @property
    def is_sample(self) -> bool:
        """Whether its runs speak for its options, and not just for their own weights."""
        return len(self.means) >= FEWEST_SEEDS and not self.bias

    @property
    def is_anecdote(self) -> bool:
        """A baseline is neither, since it has no luck of training."""
        return bool(self.runs) and not self.is_sample

    @property
    def is_misfit(self) -> bool:
        return any(each.misfit for each in self.scores)

    @property
    def means(self) -> list[float]:
        """One a run, but for a run that finished no episode."""
        return [each.mean_return for each in self.scores if each.mean_return is not None]

    @property
    def mean_return(self) -> float | None:
        return mean_of(self.means)

    @property
    def returns(self) -> list[float]:
        """Of all its runs' episodes that are in a mean."""
        return [x for each in self.scores for x in each.once(each.returns) if x is not None]

    @property
    def worst_episode(self) -> tuple[int, int]:
        """Its run's index and its number: by the limits broken, then a fault, then the return."""
        badness = {
            (run, number): (trace.broken_steps, bool(trace.fault), -trace.total_reward)
            for run, scores in enumerate(self.scores)
            for number, trace in enumerate(scores.traces)
            if trace.length
        }
        return max(badness, key=badness.__getitem__, default=(0, 0))

    @property
    def extremes(self) -> Extremes:
        return widest(trace.extremes for each in self.scores for trace in each.distinct)

    @property
    def iqm(self) -> float | None:
        return statistics.interquartile_mean(self.means) if self.means else None

    @functools.cached_property
    def ci95(self) -> Interval | None:
        return statistics.interval_of_mean(self.means, FEWEST_SEEDS) if self.is_sample else None

    @property
    def faults(self) -> int:
        return sum(each.faults for each in self.scores)

    @functools.cached_property
    def info(self) -> Summary:
        return averaged([each.info for each in self.scores if each.whole])

    @functools.cached_property
    def limits(self) -> dict[str, Breach]:
        return {
            limit.name: Breach.pooled(limit, (each.limits[limit.name] for each in self.scores))
            for limit in self.scores[0].terms.limits
        }

    @functools.cached_property
    def amounts(self) -> Amounts:
        return mean_amounts([each.amounts for each in self.scores])

    @property
    def fallback_steps(self) -> int:
        return sum(each.fallback_steps for each in self.scores)

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        """Each as its worst run has it, since any one of them may be the one that is shipped."""
        by_run = [requirements_of(each, self.baseline) for each in self.scores]
        severity = operator.attrgetter("severity")
        return [max(alike, key=severity) for alike in zip(*by_run, strict=True)]

    @property
    def restless(self) -> list[Pair]:
        """The actions that a run moves far more than the baseline does."""
        if not self.baseline or self.baseline.misfit:
            return []
        by_run = (far_more_travel(each, self.baseline) for each in self.scores)
        return max(by_run, key=lambda pairs: (len(pairs), [pair.value for pair in pairs]))

    @property
    def standing(self) -> Standing:
        """Faults that have a price are in the mean already."""
        unpriced = self.faults if self.scores[0].fault_reward is None else 0
        return standing(
            self.mean_return,
            unpriced / len(self.scores),
            not self.is_misfit,
            [each.overshoot for each in self.requirements if isinstance(each, KeepsLimit)],
            sum(not each.met for each in self.requirements if isinstance(each, NoWorse)),
        )

    def against(self, other: "Group") -> Match:
        both = self, other
        over_seeds = any(g.is_sample for g in both) and not any(g.is_anecdote for g in both)
        return Match(self.scores, other.scores, over_seeds)

    def gain_share(self, other: "Group") -> float | None:
        """Its lead, as a share of the other's return, where that means something."""
        return self.against(other).share_in(lambda scores: scores.returns)

    def chance_to_beat(self, other: "Group") -> float | None:
        match = self.against(other)
        if other is self or not match.over_seeds or match.obstacle:
            return None
        return statistics.chance_to_beat(self.means, other.means)


@dataclass(frozen=True)
class Scoreboard:
    groups: list[Group]
    settings: EvalSettings
    episodes: int
    seed: int
    plant: Plant | None = None

    @property
    def everyone(self) -> list[Scores]:
        return [each for group in self.groups for each in group.scores]

    @property
    def terms(self) -> Terms:
        return self.everyone[0].terms

    @property
    def baseline(self) -> Group | None:
        """The one that all are held against."""
        return next((each for each in self.groups if each.scores[0] is each.baseline), None)

    @property
    def leader(self) -> Group:
        """The one that is judged: the first that is no baseline."""
        return next(group for group in self.groups if not group.is_baseline)

    @property
    def rival(self) -> Group | None:
        """What the leader is shown beside: the baseline, or else the next group."""
        return self.baseline or next((g for g in self.groups if g is not self.leader), None)

    def columns(self, group: Group, run: int, number: int) -> EpisodeColumns | None:
        recording = group.recordings[run] if group.recordings else None
        if self.plant and recording and (episode := recording.read(number)):
            return EpisodeColumns.of(episode, self.plant, self.terms)
        return None

    def has_passed(self, group: Group) -> bool:
        """Whether it meets every requirement and, if there is a baseline, is better than that."""
        is_better = not self.baseline or group.against(self.baseline).sign > 0
        is_scored = group.mean_return is not None
        return is_scored and is_better and all(each.met for each in group.requirements)

    @property
    def keys(self) -> list[str]:
        return [group.key for group in self.groups]

    @property
    def reference(self) -> Group:
        """What the others are measured against: the best baseline, or else the best group."""
        return self.baseline if self.baseline and not self.baseline.is_misfit else self.groups[0]

    @functools.cached_property
    def duel(self) -> Match | None:
        """The policy against its baseline, if the groups have those roles."""
        return self.leader.against(self.baseline) if self.baseline and self.leader.role else None

    @functools.cached_property
    def has_one_scenario(self) -> bool:
        """An interval would then say nothing of other conditions, so there is none."""
        return are_one_scenario([each.whole for each in self.everyone])

    @property
    def is_paired(self) -> bool:
        """Whether all met the same first observations, as they do if `reset` obeys its seed."""
        return same_starts(*(each.starts for each in self.everyone))

    @property
    def simulator_steps(self) -> int:
        return sum(each.steps_taken for each in self.everyone)

    @property
    def has_seeds(self) -> bool:
        return any(len(group.runs) > 1 for group in self.groups)

    def sample(
        self, group: Group, name: str = "", statistic: str = ""
    ) -> tuple[list[float], Interval | None]:
        """A measure, or else the return, and the interval of its mean.

        There is a value a seed if any group has several, and otherwise a value an episode.
        """
        values: Sequence[float | None]
        if name and name not in group.info:
            values = []
        elif not self.has_seeds:
            (only,) = group.scores
            values = only.once(only.measure(name, statistic) if name else only.returns)
        elif name:
            values = [each.info.get(name, {}).get(statistic) for each in group.scores]
        else:
            values = group.means
        sample = [value for value in values if value is not None]
        if group.is_sample:
            return sample, statistics.interval_of_mean(sample, FEWEST_SEEDS)
        has_none = self.has_seeds or self.has_one_scenario
        return sample, None if has_none else statistics.interval_of_mean(sample)

    def conditions(self) -> dict[str, Any]:
        """What was run, as JSON."""
        return {
            "env": self.settings.spec.env,
            "env_kwargs": shareable(self.settings.spec.kwargs),
            "seed": self.seed,
            "episode_seeds": [trace.seed for trace in self.everyone[0].traces],
            "simulator_steps": self.simulator_steps,
        }
