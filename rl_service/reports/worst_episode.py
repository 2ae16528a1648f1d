"""A report's charts of the episode that went worst, with the limits and set points on them."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rl_service.evaluation.episode_columns import Column, EpisodeColumns
from rl_service.evaluation.scoreboard import Group, Scoreboard
from rl_service.reports.charts import (
    LIMIT,
    SET_POINT,
    Chart,
    baseline_look,
    chart,
    draw_course,
    draw_limit,
    frame_range,
    time_axis,
)
from rl_service.reports.page import Section
from rl_service.reports.requirements import bounds
from rl_service.reports.series import Series
from rl_service.reports.tables import counted, number

_MOST_JUDGED, _MOST_ACTIONS, _MOST_READINGS = 24, 12, 12

Row = tuple[Column, ...]  # the same column of each side


class WorstEpisode:
    """The leader's, beside the same episode of the group that it is held against."""

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self._run, self._number = board.leader.worst_episode
        sides = [(board.leader, self._run), *([(board.rival, 0)] if board.rival else [])]
        found = [(_series(board, g), board.columns(g, run, self._number)) for g, run in sides]
        self._sides = [(series, episode) for series, episode in found if episode and found[0][1]]

    def course(self) -> Section | None:
        """What is judged, and what the policy did."""
        if not self._sides:
            return None
        judged, actions = self._rows("judged"), self._rows("actions")
        rows = [*judged[:_MOST_JUDGED], *actions[:_MOST_ACTIONS]]
        charts = [*map(self._chart, rows), self._chart(tuple(e.rewards for _, e in self._sides))]
        left_out = len(judged) + len(actions) - len(rows)
        about = self._why() + f" {counted(left_out, 'more chart')} did not fit." * bool(left_out)
        return Section("The worst episode", about, charts=charts)

    def readings(self) -> Section | None:
        """Those that the policy changed come first. The rest are conditions that both sides met."""
        if not (self._sides and (rows := self._rows("readings"))):
            return None
        rows.sort(key=_is_shared)
        charts = [self._chart(row) for row in rows[:_MOST_READINGS]]
        notes = [f"The first {_MOST_READINGS} of {len(rows):,}."] * (len(rows) > _MOST_READINGS)
        if any(map(_is_shared, rows[:_MOST_READINGS])):
            notes.append("Those that are the same on both sides come last.")
        return Section("The worst episode's other readings", " ".join(notes), charts=charts)

    def _rows(self, kind: str) -> list[Row]:
        return list(zip(*(getattr(each, kind) for _, each in self._sides), strict=True))

    def _why(self) -> str:
        leader, rival = self._board.leader, self._board.rival
        scores = leader.scores[self._run]
        trace = scores.traces[self._number]
        which = f"Episode {self._number + 1} of {self._board.episodes:,}"
        which += f", by {scores.policy}" * (len(leader.scores) > 1 or not leader.role)
        if broken := trace.broken_steps:
            why = f"it broke limits most often, {counted(broken, 'time')}"
        else:
            why = "it ended in a fault" if trace.fault else "it had the lowest return"
        ours = scores.returns[self._number]
        theirs = rival.scores[0].returns[self._number] if rival else None
        figures = "" if ours is None else f" Its return was {number(ours)}"
        if rival and figures and theirs is not None:
            figures += f", against {number(theirs)} for {rival.title}"
        return f"{which}: {why}.{figures}{'.' * bool(figures)}"

    def _chart(self, row: Row) -> Chart:
        ours, sides = row[0], self._sides[:1] if _is_shared(row) else self._sides
        legend = [series.legend for series, _ in sides]
        if len(sides) < len(self._sides):
            legend = [("The same on both sides", legend[0][1])]
        legend += [("Set point", SET_POINT)] * (ours.target is not None)
        legend += [(f"Limit: {bounds(ours.limit)}", LIMIT)] if ours.limit else []
        return chart(ours.name, functools.partial(_draw, sides=sides, row=row), legend)


def _series(board: Scoreboard, group: Group) -> Series:
    """Of two lines the leader's is the solid one. Each keeps its colour."""
    look = Series.of(group).look
    dashes = () if group is board.leader else look.dashes or baseline_look().dashes
    return Series(group, look._replace(dashes=dashes))


def _is_shared(row: Row) -> bool:
    return len(row) > 1 and np.array_equal(row[0].values, row[1].values, equal_nan=True)


def _draw(axes: Axes, sides: Sequence[tuple[Series, EpisodeColumns]], row: Row) -> None:
    episodes, ours = [episode for _, episode in sides], row[0]
    clocks = [each.seconds for each in episodes if each.seconds is not None]
    start = episodes[0].start if len(clocks) == len(episodes) else None
    if start is None:
        clocks = [np.arange(len(each.rewards.values) + 1) for each in episodes]
    unit = time_axis(axes, max(clock[-1] for clock in clocks), start)
    is_held = ours.bounds or ours.is_discrete
    style = "steps-post" if is_held else "default"
    for order, ((series, _), clock, column) in enumerate(zip(sides, clocks, row, strict=False)):
        draw_course(axes, clock / unit, column.values, series.look, ds=style, zorder=3 - order / 2)
    if ours.target is not None:
        draw_course(axes, clocks[0] / unit, ours.target, SET_POINT, zorder=4)
    if ours.limit:
        draw_limit(axes, ours.limit)
    if ours.bounds:
        frame_range(axes, *ours.bounds)
    if ours.is_discrete:
        axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
