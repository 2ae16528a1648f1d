"""What `evaluate`, `compare` and `tune` all say of a scoreboard, on a terminal and in a report."""

import operator
from collections.abc import Callable, Sequence

from rl_service.evaluation.measures import is_amount, mean_of
from rl_service.evaluation.results import Scores, Values
from rl_service.evaluation.scoreboard import Scoreboard
from rl_service.evaluation.statistics import spread
from rl_service.evaluation.terms import Quantity
from rl_service.reports.tables import Rows, counted, difference_cells, number

_HEADINGS = {"sum": "Mean total an episode", "mean": "Mean a step", "last": "At the last step"}
_EXTREMES = {"Lowest at any step": ("mean",), "Highest at any step": ("mean", "sum")}
_ONE_SCENARIO = (
    "All episodes were alike, so the simulator seems to ignore its seed. They count as one "
    "scenario, and there is no confidence interval. Have reset() use its seed."
)
_OTHER_EPISODES = (
    "The simulator began an episode differently for each policy, although the seed was the same, "
    "so a difference may be its own doing. Have reset() use its seed."
)


def setting(board: Scoreboard) -> str:
    episodes, cost = counted(board.episodes, "episode"), board.simulator_steps
    where = f"{board.settings.spec.env}, seed {board.seed}"
    return f"{episodes} of {where}: {counted(cost, 'simulator step')} in all"


def header(board: Scoreboard) -> list[str]:
    return ["", *board.keys, *(["Difference", "95% interval"] if board.duel else [])]


def return_rows(board: Scoreboard) -> Rows:
    groups, duel = board.groups, board.duel

    def row(name: str, figure: Callable[[list[float]], float | None]) -> list[str]:
        return [name, *(number(figure(g.returns) if g.returns else None) for g in groups)]

    difference = gap_cells(board, lambda scores: scores.returns) if duel else []
    faults = ["Episodes ended by a fault", *(str(group.faults) for group in groups)]
    lengths = (mean_of(each.mean_length for each in group.scores) for group in groups)
    return [
        header(board),
        *([faults] if any(group.faults for group in groups) else []),
        ["Mean return", *(number(group.mean_return) for group in groups), *difference],
        row("  standard deviation", spread),
        row("  minimum", min),
        row("  maximum", max),
        ["Mean length", *map(number, lengths)],
    ]


def gap_cells(
    board: Scoreboard, values: Callable[[Scores], Values], has_share: bool = True
) -> list[str]:
    """The last two cells of a row, if the board has them."""
    if not (duel := board.duel):
        return []
    share = duel.share_in(values) if has_share else None
    return difference_cells(duel.difference_in(values), share)


def measures(board: Scoreboard) -> dict[str, str]:
    """Each name, with the statistic that says most of it."""
    flags = {name for each in board.everyone for name in each.flags}

    def telling(name: str) -> str:
        if name in board.terms.no_worse:
            return "sum"
        return "last" if name in flags else "sum" if is_amount(name) else "mean"

    return {name: telling(name) for group in board.groups for name in group.info}


def measure_rows(board: Scoreboard) -> Rows:
    """That statistic and the mean, and how far a level ranged. The JSON has them all."""
    rows, telling, groups = [header(board)], measures(board), board.groups
    units = {limit.name: limit.unit for limit in board.terms.limits}
    labels = {name: f"  {Quantity(name, units.get(name, '')).label}" for name in telling}
    for statistic, heading in _HEADINGS.items():
        names = [name for name, its in telling.items() if statistic in (its, "mean")]
        rows += [[heading]] if names else []
        for name in names:
            values = [number(group.info.get(name, {}).get(statistic)) for group in groups]
            is_shared = all(name in each.info for each in board.everyone)
            by_episode = operator.methodcaller("measure", name, statistic)
            gap = gap_cells(board, by_episode, statistic == "sum") if is_shared else []
            rows.append([labels[name], *values, *gap])
    extremes = [group.extremes for group in groups]
    for end, (heading, kinds) in enumerate(_EXTREMES.items()):
        names = [name for name, its in telling.items() if its in kinds]
        rows += [[heading]] if names else []
        for name in names:
            ends = (each[name][end] if name in each else None for each in extremes)
            rows.append([labels[name], *map(number, ends)])
    return rows


def caveats(board: Scoreboard) -> list[str]:
    """All that limits what the episodes show."""
    notes = []
    if board.has_one_scenario:
        notes.append(_ONE_SCENARIO)
    elif not board.is_paired:
        notes.append(_OTHER_EPISODES)
    if repeats := len(board.everyone[0].repeats):
        notes.append(
            f"The simulator gave only {board.episodes - repeats:,} different episodes, so "
            f"each counts once, without the {counted(repeats, 'repeat')}."
        )
    for group in board.groups:
        name, runs = group.name, group.scores
        if behind := max(each.steps_behind for each in runs):
            notes.append(
                f"{name} has a run that went on for {counted(behind, 'simulator step')} after its "
                "newest checkpoint, so these weights are not that run's result."
            )
        if fallen := sum(each.fell_back for each in runs):
            which = name if len(runs) == 1 else f"In {fallen} of {len(runs)} runs, {name}"
            notes.append(
                f"{which} fell back to its controller, and so acts as that does; inspect says why. "
                "To score the correction all the same, evaluate it with --strength=1."
            )
        if misfit := next((each.misfit for each in runs if each.misfit), None):
            notes.append(
                f"{name} seems to act in other units than the simulator's: {misfit}. Convert its "
                "actions; or, if it is meant to saturate so, clip them in its own code."
            )
        if group.faults:
            notes.append(_fault_note(name, runs))
    if most := max(group.fallback_steps for group in board.groups):
        notes.append(
            f"A policy left up to {counted(most, 'step')} to the fallback, for a bad reading or a "
            "controller that had no action. A bad reading counts in no limit and no tracking error."
        )
    return notes


def _fault_note(subject: str, runs: Sequence[Scores]) -> str:
    traces, price = [trace for run in runs for trace in run.traces], runs[0].fault_reward
    reasons = [trace.fault for trace in traces if trace.fault]
    fate = "are in no mean" if price is None else f"end with a reward of {price:g}"
    fate += ", though the limits that they broke count" * bool(runs[0].terms.limits)
    return (
        f"{subject} met a fault in {len(reasons):,} of {counted(len(traces), 'episode')}, which "
        f"{fate}. The first: {reasons[0]}."
    )
