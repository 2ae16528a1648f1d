"""The outcome of a comparison, as Python values, as JSON and in words."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.evaluation import wording
from rl_service.evaluation.excerpt import Excerpt
from rl_service.evaluation.measures import Summary, averaged, mean_of
from rl_service.evaluation.results import Scores
from rl_service.evaluation.rules import Rules
from rl_service.evaluation.settings import Settings
from rl_service.evaluation.statistics import (
    FEWEST_FOR_A_VERDICT,
    Difference,
    Interval,
    interval_of_mean,
)
from rl_service.evaluation.tables import Rows, aligned, counted, interval, number
from rl_service.studies import over_seeds
from rl_service.studies.over_seeds import FEWEST_SEEDS

FORMAT_VERSION = 1
_LONGEST_NAME = 40  # in a terminal's table; longer ones are listed above it


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only in their seed; or a baseline, which has no runs and one score."""

    name: str
    scores: list[Scores]
    runs: Sequence[Path] = ()
    settings: Settings = field(default_factory=dict)
    first: Excerpt | None = None

    @property
    def means(self) -> list[float]:
        """One a run, but for a run that finished no episode."""
        return [each.mean_return for each in self.scores if each.mean_return is not None]

    @property
    def mean_return(self) -> float | None:
        return mean_of(self.means)

    @property
    def iqm(self) -> float | None:
        return float(over_seeds.interquartile_mean(self.means)) if self.means else None

    @functools.cached_property
    def ci95(self) -> Interval | None:
        return interval_of_mean(self.means)

    @property
    def faults(self) -> int:
        return sum(each.faults for each in self.scores)

    @functools.cached_property
    def info(self) -> Summary:
        return averaged([each.info for each in self.scores if each.whole])

    @property
    def standing(self) -> tuple[float, float]:
        """Faults count first unless they have a price, since a mean leaves their episodes out."""
        unpriced = self.faults if self.scores[0].fault_reward is None else 0
        mean = self.mean_return
        return -unpriced / len(self.scores), -math.inf if mean is None else mean

    def chance_to_beat(self, other: "Group") -> float | None:
        if other is self or not (self.means and other.means):
            return None
        return over_seeds.chance_to_beat(self.means, other.means)


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]  # the best first
    rules: Rules
    episodes: int
    seed: int

    @property
    def reference(self) -> Group:
        """What the others are measured against: the best baseline, or else the best group."""
        return next((group for group in self.groups if not group.runs), self.groups[0])

    @property
    def has_one_scenario(self) -> bool:
        return any(each.identical_episodes for group in self.groups for each in group.scores)

    def difference(self, ours: Group, theirs: Group) -> Difference | None:
        """On the episodes that every run of both has a return for."""
        a, b = (np.array([each.returns for each in g.scores], float) for g in (ours, theirs))
        shared = np.flatnonzero(np.isfinite(np.vstack([a, b])).all(axis=0))
        if ours is theirs or not len(shared):
            return None
        difference = over_seeds.group_difference(a[:, shared], b[:, shared])
        is_one_draw = self.has_one_scenario and len(a) == len(b) == 1
        return dataclasses.replace(difference, ci95=None) if is_one_draw else difference

    @property
    def setting(self) -> str:
        return f"{counted(self.episodes, 'episode')} of {self.rules.spec.env}, seed {self.seed}"

    @property
    def verdict(self) -> str:
        best, *others = self.groups
        if best.mean_return is None:
            return "No policy finished an episode without a fault."
        if not others:
            return f"{best.name} has a mean return of {number(best.mean_return)}."
        lead = f"{best.name} ranks first, ahead of {others[0].name}"
        if best.standing[0] > others[0].standing[0]:
            return f"{lead}, since it met fewer faults."
        gap = self.difference(best, others[0])
        lead += f" by {number(best.mean_return - (others[0].mean_return or 0))}"
        if any(0 < len(group.runs) < FEWEST_SEEDS for group in (best, others[0])):
            return f"{lead}, but there are too few seeds to tell that from luck."
        if self.episodes < FEWEST_FOR_A_VERDICT or self.has_one_scenario:
            return f"{lead}, but there are too few different episodes to tell that from luck."
        ends = f"95% interval {interval(gap.ci95 if gap else None, '+')}"
        is_clear = gap and gap.sign > 0
        return f"{lead}, which {'is more than' if is_clear else 'may be'} luck ({ends})."

    @property
    def seed_caveats(self) -> list[str]:
        fewest = min((len(group.runs) for group in self.groups if group.runs), default=FEWEST_SEEDS)
        note = (
            f"Too few seeds: a group has {fewest}, and an interval over seeds takes {FEWEST_SEEDS} "
            "or more to be trusted. One seed gives none. Train with more seeds."
        )
        return [note] if fewest < FEWEST_SEEDS else []

    @property
    def episode_caveats(self) -> list[str]:
        notes = [wording.fault_note(each.name, each.scores) for each in self.groups if each.faults]
        if self.has_one_scenario:
            notes.append(
                "All episodes were identical, so the simulator seems to ignore its seed, and this "
                "holds for one scenario only. Have reset() use its seed."
            )
        return notes

    def ranking_rows(self, has_names: bool = True) -> Rows:
        has_faults, reference = any(g.faults for g in self.groups), self.reference
        against = "the baseline" if not reference.runs else "the first"
        rows = [["", "Seeds", *["Faults"] * has_faults, "Mean return", "95% interval", "IQM"]]
        rows[0] += [f"Less {against}", "95% interval"] * (len(self.groups) > 1)
        for place, group in enumerate(self.groups, start=1):
            row = [f"{place}." + f" {group.name}" * has_names, str(len(group.runs) or "-")]
            row += [str(group.faults)] * has_faults
            row += [number(group.mean_return), interval(group.ci95), number(group.iqm)]
            if gap := self.difference(group, reference):
                row += [number(gap.mean, "+"), interval(gap.ci95, "+")]
            rows.append(row)
        return rows

    def chance_rows(self) -> Rows:
        rows = [["Chance to beat", *(f"{n + 1}." for n in range(len(self.groups)))]]
        for place, group in enumerate(self.groups, start=1):
            chances = map(group.chance_to_beat, self.groups)
            rows.append([f"{place}.", *("-" if p is None else f"{p:.0%}" for p in chances)])
        return rows

    def measures(self) -> list[tuple[str, str]]:
        """Each name, with the statistic that says most of it."""
        flags = {name for group in self.groups for each in group.scores for name in each.flags}
        names = dict.fromkeys(name for group in self.groups for name in group.info)
        return [(name, wording.telling(name in flags)[0]) for name in names]

    def measure_rows(self) -> Rows:
        rows = [["", *(f"{n + 1}." for n in range(len(self.groups)))]]
        for statistic, heading in wording.HEADINGS.items():
            names = [name for name, its in self.measures() if its == statistic]
            rows += [[heading]] if names else []
            for name in names:
                values = (group.info.get(name, {}).get(statistic) for group in self.groups)
                rows.append([f"  {name}", *map(number, values)])
        return rows

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "env": self.rules.spec.env,
            "env_kwargs": self.rules.spec.kwargs,
            "seed": self.seed,
            "episode_seeds": [trace.seed for trace in self.groups[0].scores[0].traces],
            "verdict": self.verdict,
            "warnings": self.seed_caveats + self.episode_caveats,
            "groups": [self._describe(group) for group in self.groups],
        }

    def __str__(self) -> str:
        fits = max(len(group.name) for group in self.groups) <= _LONGEST_NAME
        key = [] if fits else [f"{n + 1}. {group.name}" for n, group in enumerate(self.groups)]
        tables = [self.ranking_rows(has_names=fits), self.chance_rows(), self.measure_rows()]
        blocks = ["\n".join(aligned(rows)) for rows in tables if len(rows) > 2 or rows is tables[0]]
        closing = "\n".join([*self.seed_caveats, *self.episode_caveats, self.verdict])
        return "\n\n".join(["\n".join([self.setting, *key]), *blocks, closing])

    def _describe(self, group: Group) -> dict[str, Any]:
        gap = self.difference(group, self.reference)
        return {
            "name": group.name,
            "runs": list(map(str, group.runs)),
            "mean_return": group.mean_return,
            "iqm": group.iqm,
            "ci95": group.ci95,
            "iqm_ci95": over_seeds.interval_of_iqm(group.means),
            "difference": gap and dataclasses.asdict(gap),
            "chance_to_beat": [group.chance_to_beat(other) for other in self.groups],
            "faults": group.faults,
            "info": group.info,
            "train_steps": [each.train_step for each in group.scores],
            "returns": [each.returns for each in group.scores],
        }
