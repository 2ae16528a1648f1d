"""The outcome of an evaluation, as Python values, as JSON and as a table."""

import dataclasses
import functools
import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rl_service.envs.factory import EnvSpec
from rl_service.evaluation.statistics import (
    FEWEST_FOR_A_VERDICT,
    Difference,
    paired_difference,
    spread,
)
from rl_service.evaluation.tally import Trace

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Scores:
    """How one policy did. Lists have one entry an episode."""

    policy: str
    train_step: int | None
    traces: list[Trace] = field(repr=False)

    @property
    def returns(self) -> list[float]:
        return [trace.total_reward for trace in self.traces]

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)

    @property
    def lengths(self) -> list[int]:
        return [len(trace.rewards) for trace in self.traces]

    @property
    def info_totals(self) -> dict[str, list[float]]:
        """Each numeric `info` value, summed over the steps of each episode."""
        names = dict.fromkeys(name for trace in self.traces for name in trace.totals)
        totals = {name: [trace.totals.get(name, 0.0) for trace in self.traces] for name in names}
        # A placeholder such as the largest float overflows, and JSON has no infinity.
        return {name: each for name, each in totals.items() if all(abs(x) < 1e150 for x in each)}

    def to_json(self) -> dict[str, Any]:
        return {
            "policy": self.policy,
            "train_step": self.train_step,
            "returns": self.returns,
            "mean_return": self.mean_return,
            "std_return": spread(self.returns),
            "min_return": min(self.returns),
            "max_return": max(self.returns),
            "lengths": self.lengths,
            "mean_length": fmean(self.lengths),
            "info_totals": self.info_totals,
            "mean_info_totals": {name: fmean(each) for name, each in self.info_totals.items()},
        }


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    """The policy's scores, and the baseline's on the same episodes if there was one."""

    env: EnvSpec
    seed: int
    baseline: Scores | None = None

    @functools.cached_property
    def difference(self) -> Difference | None:
        return paired_difference(self.returns, self.baseline.returns) if self.baseline else None

    @functools.cached_property
    def info_differences(self) -> dict[str, Difference]:
        ours, theirs = self.info_totals, self.baseline.info_totals if self.baseline else {}
        return {
            name: paired_difference(ours[name], theirs[name]) for name in ours if name in theirs
        }

    @property
    def same_starts(self) -> bool:
        """Whether both met the same first observations, as they do if `reset` obeys its seed."""
        theirs = self.baseline.traces if self.baseline else self.traces
        return all(a.start == b.start for a, b in zip(self.traces, theirs, strict=True))

    @property
    def verdict(self) -> str | None:
        """better, worse or inconclusive; None without a baseline."""
        if not self.difference:
            return None
        sign = self.difference.sign if len(self.traces) >= FEWEST_FOR_A_VERDICT else 0
        return {1: "better", -1: "worse", 0: "inconclusive"}[sign]

    def to_json(self) -> dict[str, Any]:
        document = {
            "format_version": FORMAT_VERSION,
            "env": self.env.env,
            "env_kwargs": self.env.kwargs,
            "seed": self.seed,
            "episode_seeds": [trace.seed for trace in self.traces],
            **super().to_json(),
        }
        if self.baseline and self.difference:
            document["baseline"] = self.baseline.to_json()
            document["difference"] = {
                **dataclasses.asdict(self.difference),
                "verdict": self.verdict,
                "same_starts": self.same_starts,
                "info_totals": {k: dataclasses.asdict(d) for k, d in self.info_differences.items()},
            }
        return document

    def __str__(self) -> str:
        sides = {"Policy": self, "Baseline": self.baseline} if self.baseline else {"Policy": self}
        count = len(self.traces)
        lines = [f"{count} episode{'s' * (count > 1)} of {self.env.env}, seed {self.seed}"]
        for role, side in sides.items():
            step = "" if side.train_step is None else f" at train step {side.train_step:,}"
            lines.append(f"{role + ':':10}{side.policy}{step}")
        lines += ["", *_aligned(self._rows(sides))]
        return "\n".join([*lines, "", self._conclusion()] if self.baseline else lines)

    def _rows(self, sides: dict[str, Any]) -> list[list[str]]:
        figures = [Scores.to_json(side) for side in sides.values()]

        def row(name: str, key: str, difference: Difference | None = None) -> list[str]:
            return [name, *(_number(each[key]) for each in figures), *_cells(difference)]

        rows = [
            ["", *sides, *(["Difference", "95% interval"] if self.baseline else [])],
            row("Mean return", "mean_return", self.difference),
            row("  standard deviation", "std_return"),
            row("  minimum", "min_return"),
            row("  maximum", "max_return"),
            row("Mean length", "mean_length"),
        ]
        totals = [each["mean_info_totals"] for each in figures]
        if names := dict.fromkeys(name for each in totals for name in each):
            rows.append(["Mean total an episode"])
        for name in names:
            values = [_number(each.get(name)) for each in totals]
            rows.append([f"  {name}", *values, *_cells(self.info_differences.get(name))])
        return rows

    def _conclusion(self) -> str:
        theirs = self.baseline.returns if self.baseline else []
        wins = sum(a > b for a, b in zip(self.returns, theirs, strict=True))
        record = f"It has the higher return in {wins} of {len(theirs)} episodes."
        if self.verdict != "inconclusive":
            return f"The policy is {self.verdict} than the baseline. {record}"
        if len(theirs) < FEWEST_FOR_A_VERDICT:
            return f"No verdict: that takes {FEWEST_FOR_A_VERDICT} episodes or more."
        return f"No verdict on the policy: the interval includes zero. {record}"


def _cells(difference: Difference | None) -> list[str]:
    if not difference:
        return []
    interval = " to ".join(_number(end, "+") for end in difference.ci95 or ())
    return [_number(difference.mean, "+"), interval or "-"]


def _number(value: float | None, sign: str = "") -> str:
    """Two decimals, or as many as it takes to show three digits."""
    if value is None:
        return "-"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:{sign}.2e}"
    decimals = max(2, 2 - math.floor(math.log10(abs(value)))) if value else 2
    return f"{value:{sign},.{decimals}f}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
