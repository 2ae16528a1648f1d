"""What a report says before anything else: passed or not, the gain, and each requirement."""

from typing import Any

from rl_service.evaluation.scoreboard import Scoreboard
from rl_service.reports.page import BAD, GOOD, UNSURE, Figure, Status
from rl_service.reports.requirements import requirement_rows
from rl_service.reports.tables import counted, gain, interval, number, with_unit

_NOTHING_REQUIRED = "Only the return is judged: no plant file gives limits or no_worse."


def first_screen(board: Scoreboard) -> dict[str, Any]:
    """Those fields of a `Report`, for the board's leader."""
    requirements = board.leader.requirements
    return {
        "status": _status(board),
        "figures": _figures(board),
        "checks": requirement_rows(requirements) if requirements else None,
    }


def _status(board: Scoreboard) -> Status | None:
    leader, baseline = board.leader, board.baseline
    sign = leader.against(baseline).sign if baseline else 0
    who = "" if leader.role else f"{leader.name}: "
    if requirements := leader.requirements:
        met = sum(each.met for each in requirements)
        note = f"{who}{met} of {counted(len(requirements), 'requirement')} met"
        if baseline:
            words = {1: "above", -1: "below", 0: "not shown to be above"}[sign]
            note += f", and the return is {words} that of {baseline.title}"
        if board.has_passed(leader):
            return Status("Passed", GOOD, f"{note}.")
        return Status("Not passed", BAD, f"{note}.")
    if not baseline:
        return None
    if sign > 0 and leader.restless:
        return Status("A higher return, with far more movement", UNSURE, who + _NOTHING_REQUIRED)
    word, tone = {1: ("Passed", GOOD), -1: ("Not passed", BAD), 0: ("No verdict", UNSURE)}[sign]
    return Status(word, tone, who + _NOTHING_REQUIRED)


def _figures(board: Scoreboard) -> list[Figure]:
    leader, rival = board.leader, board.rival
    if not (rival and (difference := leader.against(rival).difference)):
        _, ends = board.sample(leader)
        note = f"95% interval {interval(ends)}" if ends else ""
        return [Figure("Mean return", number(leader.mean_return), note)]
    ends = difference.ci95
    note = f"95% interval {interval(ends, '+')}" if ends else "These episodes give no interval"
    amount = gain(difference.mean, leader.gain_share(rival))
    figures = [Figure(f"Gain an episode over {rival.title}", amount, note)]
    for pair in leader.restless[:1]:
        ours, theirs = (with_unit(number(x), pair.of.unit) for x in (pair.value, pair.baseline))
        figures.append(Figure(f"Travel of {pair.of.name}", ours, f"an episode, against {theirs}"))
    return figures
