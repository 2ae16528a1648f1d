"""The plant file's requirements, and how a policy treated the plant, in words and as tables."""

import math
import operator
from collections.abc import Iterator, Sequence

from rl_service.envs.plant import Limit
from rl_service.envs.plant.quantities import percent
from rl_service.evaluation.requirements import KeepsLimit, NoWorse, Pair, Requirement
from rl_service.evaluation.scoreboard import Scoreboard
from rl_service.evaluation.terms import TRACKING_ERROR, TRAVEL
from rl_service.reports.tables import (
    MET,
    NOT_MET,
    Rows,
    counted,
    listed,
    number,
    share,
    with_unit,
)
from rl_service.reports.text import gap_cells

_HEADINGS = {TRACKING_ERROR: "Mean tracking error", TRAVEL: "Travel an episode"}
_MOST_NAMED = 3


def bounds(limit: Limit) -> str:
    low, high = (f"{end:.10g}" for end in (limit.min, limit.max))
    if math.isinf(limit.min) or math.isinf(limit.max):
        words = f"at most {high}" if math.isinf(limit.min) else f"at least {low}"
    else:
        words = f"from {low} to {high}"
    return with_unit(words, limit.unit)


def requirement_rows(requirements: Sequence[Requirement]) -> Rows:
    rows = [["Requirement", "Result", "Found", "Allowed"]]
    for each in requirements:
        rows += [_limit_row(each)] if isinstance(each, KeepsLimit) else _no_worse_rows(each)
    return rows


def shortfall(requirements: Sequence[Requirement]) -> str:
    """Those that are not met, as the end of a sentence; or nothing."""
    clauses = [clause for each in requirements if not each.met for clause in _clauses(each)]
    more = [f"and {len(clauses) - _MOST_NAMED} more"] * (len(clauses) > _MOST_NAMED)
    return "; ".join(clauses[:_MOST_NAMED] + more)


def outcome(requirements: Sequence[Requirement], is_better: bool | None, rival: str) -> str:
    """Passed or not, and why. `is_better` is None with no baseline."""
    if unmet := shortfall(requirements):
        return f"Not passed: {unmet}."
    count = len(requirements)
    few = {1: "the one requirement is met", 2: "both requirements are met"}
    met = few.get(count, f"all {count} requirements are met")
    if is_better is False:
        return f"Not passed: {met}, but the return is not shown to be above that of {rival}."
    return f"Passed: {met}."


def restlessness(pairs: Sequence[Pair]) -> str:
    """Such as "moves valve 12 times as far"; or nothing."""

    def moves(pair: Pair) -> str:
        if pair.value and pair.baseline:
            ratio = pair.value / pair.baseline
            return f"{pair.of.name} {ratio:,.{int(ratio < 10)}f} times as far"
        travel = with_unit(number(pair.value), pair.of.unit)
        return f"{pair.of.name} by {travel} an episode where that holds it still"

    others = len(pairs) - _MOST_NAMED
    more = [f"{counted(others, 'other action')} far more"] * (others > 0)
    return f"moves {listed([*map(moves, pairs[:_MOST_NAMED]), *more])}" if pairs else ""


def conduct_rows(board: Scoreboard) -> Rows:
    """To go under `text.header`."""
    groups, terms, rows = board.groups, board.terms, Rows()
    for limit in terms.limits:
        breaches = [group.limits[limit.name] for group in groups]
        rows += [
            [f"Limit: {limit.name} {bounds(limit)}"],
            ["  steps that broke it", *(f"{each.broken_steps:,}" for each in breaches)],
            ["  share of the steps", *(share(each.share) for each in breaches)],
            ["  worst value", *(number(each.worst) for each in breaches)],
        ]
    for measure, heading in _HEADINGS.items():
        rows += [[heading]] if terms.parts(measure) else []
        for part in terms.parts(measure):
            values = [number(group.amounts.get(measure, {}).get(part.name)) for group in groups]
            by_episode = operator.methodcaller("amount", measure, part.name)
            rows.append([f"  {part.label}", *values, *gap_cells(board, by_episode)])
    if any(group.fallback_steps for group in groups):
        rows.append(["Steps left to the fallback", *(f"{g.fallback_steps:,}" for g in groups)])
    return rows


def _limit_row(requirement: KeepsLimit) -> list[str]:
    limit, breach = requirement.limit, requirement.breach
    steps = f"{breach.broken_steps:,} of {counted(breach.checked_steps, 'step')}"
    found = f"broken on {share(breach.share)} ({steps})" if breach.broken_steps else "never broken"
    found += f"; worst {with_unit(number(breach.worst), limit.unit)}"
    return [
        f"{limit.name} {bounds(limit)}",
        MET if requirement.met else NOT_MET,
        requirement.reason or found,
        f"broken on {percent(limit.share)} of steps" if limit.share else "never broken",
    ]


def _no_worse_rows(requirement: NoWorse) -> Rows:
    rows = []
    for part in requirement.parts:
        found, most, theirs = (
            with_unit(number(each), part.of.unit)
            for each in (part.value, requirement.allowed(part), part.baseline)
        )
        margin = f" plus {percent(requirement.margin)}" * bool(requirement.margin)
        allowed = f"the baseline's{margin}"
        if part.baseline is not None:
            allowed = f"{most}: the baseline's" + f" {theirs}{margin}" * bool(margin)
        change = "" if part.change is None else f" ({part.change:+,.1%})"
        result = MET if requirement.is_met_by(part) else NOT_MET
        name = _subject(requirement, part) + " an episode" * (requirement.name != TRACKING_ERROR)
        rows.append([name, result, requirement.reason or found + change, allowed])
    return rows


def _subject(requirement: NoWorse, part: Pair) -> str:
    if requirement.name in _HEADINGS:
        return f"{requirement.name.replace('_', ' ')} of {part.of.name}"
    return requirement.name


def _clauses(requirement: Requirement) -> Iterator[str]:
    if requirement.reason:
        yield f"{requirement.name} cannot be judged, since {requirement.reason}"
    elif isinstance(requirement, KeepsLimit):
        limit = requirement.limit
        yield (
            f"the limit on {limit.name} ({bounds(limit)}) is broken on "
            f"{share(requirement.breach.share)} of steps"
            + f", where {percent(limit.share)} is allowed"
            * bool(limit.share)
        )
    else:
        for part in requirement.parts:
            if requirement.is_met_by(part):
                continue
            subject = _subject(requirement, part)
            if part.change is None:
                found = with_unit(number(part.value), part.of.unit)
                yield f"{subject} is {found}, where the baseline's is zero"
            else:
                allowed = f", where {percent(requirement.margin)} is allowed"
                above = f"{subject} is {share(part.change)} above the baseline's"
                yield above + allowed * bool(requirement.margin)
