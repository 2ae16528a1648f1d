"""The outcome of `compare`, as JSON and in words."""

import dataclasses
from typing import Any

from rl_service.evaluation import statistics
from rl_service.evaluation.conduct import conduct_json
from rl_service.evaluation.scoreboard import Group, Scoreboard
from rl_service.evaluation.statistics import FEWEST_SEEDS
from rl_service.reports import text
from rl_service.reports.requirements import conduct_rows, outcome, restlessness, shortfall
from rl_service.reports.tables import MET, NOT_MET, Rows, aligned, interval, number

FORMAT_VERSION = 1
_LONGEST_NAME = 40  # in a terminal's table; longer ones are listed above it
_WIDEST_HEADER = 70  # of all names side by side; beyond it, columns go by their places


class Comparison(Scoreboard):
    """A scoreboard whose groups are ranked, the best first."""

    @property
    def verdict(self) -> str:
        """Which ranks first; and how the first that is a run's does on the user's own terms."""
        leader = self.leader
        name = "It" if leader is self.groups[0] else leader.name
        moves = restlessness(leader.restless)
        aside = f" {name} {moves}, against {self.reference.name}." * bool(moves)
        if judged := self.outcome(leader):
            judged = f" {name} has {judged[0].lower()}{judged[1:]}"
        return self.order + aside + judged

    def outcome(self, group: Group) -> str:
        """Whether it passed, and why. Nothing, if the plant file requires nothing."""
        if not group.requirements:
            return ""
        if not self.baseline:
            return outcome(group.requirements, None, "")
        is_better = group.against(self.baseline).sign > 0
        return outcome(group.requirements, is_better, self.baseline.name)

    @property
    def order(self) -> str:
        best, *others = self.groups
        if best.mean_return is None:
            return "No policy finished an episode without a fault."
        if not others:
            return f"{best.name} has a mean return of {number(best.mean_return)}."
        if not (self.is_paired or self.has_one_scenario):
            return "No verdict, and the order says nothing: they did not meet the same episodes."
        second, match = others[0], best.against(others[0])
        if second.is_misfit:
            return f"No verdict: {match.obstacle}."
        lead = f"{best.name} ranks first, ahead of {second.name}"
        if best.standing.compliance > second.standing.compliance:
            return f"{lead}, since it meets more of the requirements."
        if best.standing.soundness > second.standing.soundness:
            return f"{lead}, since it met fewer faults."
        if best.standing.restraint > second.standing.restraint:
            return f"{lead}, since it breaks the limits less often."
        lead += f" by {number(best.mean_return - (second.mean_return or 0))}"
        if (portion := best.gain_share(second)) is not None:
            lead += f" ({portion:.1%})"
        if match.obstacle or not match.difference:
            return f"{lead}, but there is no verdict: {match.obstacle}."
        ends = f"95% interval {interval(match.difference.ci95, '+')}"
        cause = "is more than" if match.sign > 0 else "may be"
        if best.is_anecdote or second.is_anecdote:
            return (
                f"{lead}. For these weights, that {cause} the luck of the episodes ({ends}); there "
                "are too few seeds to tell whether new runs would rank so."
            )
        return f"{lead}, which {cause} luck ({ends})."

    @property
    def caveats(self) -> list[str]:
        reasons = dict.fromkeys(
            group.bias or f"Too few seeds: an interval over seeds takes {FEWEST_SEEDS} in a group."
            for group in self.groups
            if group.is_anecdote
        )
        limit = "So what is said of those runs holds for these weights, and not for their options."
        notes = [" ".join([*reasons, limit])] if reasons else []
        return notes + text.caveats(self)

    @property
    def shortfalls(self) -> list[str]:
        """Of the groups whose outcome is not in the verdict."""
        others = (group for group in self.groups if group is not self.leader)
        return [f"{g.name}: {unmet}." for g in others if (unmet := shortfall(g.requirements))]

    def ranking_rows(self, has_names: bool = True) -> Rows:
        """Without the columns that no group has a figure for."""
        reference = self.reference
        rows = [
            [
                "",
                "Requirements",
                "Seeds",
                "Faults",
                "Mean return",
                "95% interval",
                "IQM",
                "Each seed",
            ]
        ]
        rows[0] += [f"Less the {'first' if reference.runs else 'baseline'}", "95% interval", "Over"]
        has_faults = any(group.faults for group in self.groups)
        for place, group in enumerate(self.groups, start=1):
            match = group.against(reference)
            gap = None if group is reference else match.difference
            seeds = group.means if group.is_anecdote and len(group.runs) > 1 else []
            luck = "seeds and episodes" if match.over_seeds else "episodes"
            rows.append(
                [
                    f"{place}." + f" {group.name}" * has_names,
                    _compliance(group),
                    str(len(group.runs) or "-"),
                    str(group.faults) if has_faults else "-",
                    number(group.mean_return),
                    interval(group.ci95),
                    number(group.iqm if group.is_sample else None),
                    "; ".join(map(number, seeds)) or "-",
                    number(gap.mean if gap else None, "+"),
                    interval(gap.ci95 if gap else None, "+"),
                    luck if gap and gap.ci95 else "-",
                ]
            )
        columns = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
        return list(map(list, zip(*columns, strict=True)))

    def chance_rows(self) -> Rows:
        """Only the header, unless some groups have seeds enough."""
        table = [[ours.chance_to_beat(theirs) for theirs in self.groups] for ours in self.groups]
        rows = [["Share of wins against", *self.keys]]
        for key, shares in zip(self.keys, table, strict=True):
            if any(share is not None for share in shares):
                rows.append([key, *("-" if p is None else f"{p:.0%}" for p in shares)])
        return rows

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **self.conditions(),
            "repeated_episodes": sorted(self.everyone[0].repeats),
            "same_starts": self.is_paired,
            "verdict": self.verdict,
            "warnings": self.caveats,
            "groups": [self._describe(group) for group in self.groups],
        }

    def __str__(self) -> str:
        fits = max(len(group.name) for group in self.groups) <= _LONGEST_NAME
        key = [] if fits else [f"{n + 1}. {group.name}" for n, group in enumerate(self.groups)]
        figures = [text.header(self), *conduct_rows(self), *text.measure_rows(self)[1:]]
        tables = [self.ranking_rows(has_names=fits), self.chance_rows(), figures]
        if sum(map(len, self.keys)) > _WIDEST_HEADER:
            places = {name: f"{n + 1}." for n, name in enumerate(self.keys)}
            for rows in tables[1:]:
                rows[0] = [places.get(cell, cell) for cell in rows[0]]
        blocks = [aligned(rows) for rows in tables if len(rows) > 2 or rows is tables[0]]
        closing = "\n".join([*self.shortfalls, *self.caveats, self.verdict])
        return "\n\n".join(["\n".join([text.setting(self), *key]), *blocks, closing])

    def _describe(self, group: Group) -> dict[str, Any]:
        match = group.against(self.reference)
        gap = None if group is self.reference else match.difference
        return {
            "name": group.name,
            "runs": list(map(str, group.runs)),
            "mean_return": group.mean_return,
            "means": [each.mean_return for each in group.scores],
            "iqm": group.iqm,
            "ci95": group.ci95,
            "iqm_ci95": statistics.interval_of_iqm(group.means) if group.is_sample else None,
            "difference": gap and dataclasses.asdict(gap) | {"over_seeds": match.over_seeds},
            "chance_to_beat": [group.chance_to_beat(other) for other in self.groups],
            "faults": group.faults,
            **conduct_json(group.limits, group.amounts, group.fallback_steps),
            "requirements": [each.to_json() for each in group.requirements],
            "passed": self.has_passed(group),
            "info": group.info,
            "info_range": group.extremes,
            "train_steps": [each.train_step for each in group.scores],
            "strengths": [each.strength for each in group.scores],
            "returns": [each.returns for each in group.scores],
        }


def _compliance(group: Group) -> str:
    if not group.requirements:
        return "-"
    return MET if all(each.met for each in group.requirements) else NOT_MET
