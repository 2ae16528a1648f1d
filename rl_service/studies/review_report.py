"""The report of `evaluate --logs`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rl_service.evaluation.logs.departures import CHATTERS, FAR, JUMPS, RUSHES, SATURATES
from rl_service.evaluation.logs.survey import LOGGED, POLICY, RECORDED
from rl_service.reports.charts import (
    Chart,
    Look,
    baseline_look,
    chart,
    draw_course,
    frame_range,
    run_look,
    time_axis,
)
from rl_service.reports.page import BAD, GOOD, UNSURE, Figure, Report, Section, Status, command_line
from rl_service.reports.tables import counted, listed, number, share, with_unit
from rl_service.studies.review_result import SIDES, UNFAMILIAR, Review

_MOST_ACTIONS = 8
_LOOKS = {LOGGED: baseline_look(), POLICY: run_look(0), RECORDED: run_look(1)}
_LABELS = {LOGGED: "Logged", **SIDES}
_HABITS = {
    FAR: "goes far from what was done",
    JUMPS: "goes far from what was done",
    SATURATES: "saturates",
    RUSHES: "presses on its rate limit",
    CHATTERS: "chatters",
}

Lines = Mapping[str, tuple[np.ndarray, Look]]  # by label


def review_report(result: Review, checkpoint: int | None, plant: Any) -> Report:
    options: list[tuple[str, Any]] = [("run_dir", result.policy.path), ("logs", result.logs)]
    options += [("checkpoint", checkpoint)]
    options += [("strength", None if checkpoint is None else result.policy.strength)]
    about = "In each action's units. The offset is proposed minus logged."
    return Report(
        title="A policy against logs",
        subtitle=f"{result.setting}.",
        status=_status(result),
        figures=_figures(result),
        checks=result.check_rows() if result.checks else None,
        verdict=result.headline,
        caveats=result.caveats,
        sections=[
            _close_up(result),
            _over_time(result),
            Section("Each action", about, result.action_rows()) if result.departures else None,
        ],
        command=command_line("evaluate", [*options, ("plant", plant)]),
    )


def _status(result: Review) -> Status:
    kinds = {concern["kind"] for concern in result.concerns}
    if not result.departures:
        return Status("Nothing to judge", UNSURE, "No step has a proposal.")
    if not kinds:
        return Status("Close to what was done", GOOD, "These logs give no cause for concern.")
    if kinds == {UNFAMILIAR}:
        note = "It stays close to what was done, but was not trained on conditions like these."
        return Status("Outside its training", UNSURE, note)
    habits = dict.fromkeys(words for kind, words in _HABITS.items() if kind in kinds)
    note = f"It {listed(list(habits))}. Logs cannot show what that would do to the plant."
    return Status("Not shown to be safe", BAD, note)


def _worst_first(result: Review) -> list[int]:
    def badness(column: int) -> tuple[int, float]:
        x = result.departures[column]
        return len(x.concerns), x.mean / ((x.action.high - x.action.low) or 1)

    return sorted(range(len(result.departures)), key=badness, reverse=True)[:_MOST_ACTIONS]


def _figures(result: Review) -> list[Figure]:
    figures = []
    for x in (result.departures[column] for column in _worst_first(result)[:1]):
        mean, most = (with_unit(number(each), x.action.unit) for each in (x.mean, x.max))
        figures.append(Figure(f"Distance of {x.action.name}", mean, f"on average; at most {most}"))
    return [*figures, Figure("Unlike its training", share(result.unfamiliar_share), "of the steps")]


def _close_up(result: Review) -> Section | None:
    if not (columns := _worst_first(result)):
        return None
    close_up = result.survey.close_up
    steps = np.arange(len(close_up.actions[LOGGED]))
    charts = [_actions(result, column, close_up.actions, steps, "then") for column in columns]
    about = f"The {counted(len(steps), 'step')} from step {close_up.start + 1:,} of the logs."
    return Section("Where it departs most", about, charts=charts)


def _over_time(result: Review) -> Section:
    survey, charts = result.survey, []
    steps, look = survey.distances.starts, _LOOKS[result.source]
    levels = {name: outline.mean for name, outline in survey.levels.items()}
    for column in _worst_first(result):
        lines = {
            "Mean": (survey.distances.mean[:, column], look._replace(dashes=())),
            "Largest": (survey.distances.highest[:, column], Look(look.colour, (1.5, 1.5), 0.9)),
        }
        caption = f"Distance of {result.terms.actions[column].label}"
        charts.append(_chart(result, caption, steps, lines, lambda axes: axes.set_ylim(bottom=0)))
        charts.append(_actions(result, column, levels, steps))
    if result.training_steps:
        lines = {"Share of the steps": (survey.unfamiliarity.mean[:, 0], run_look(0))}
        charts.append(_chart(result, "Steps unlike its training", steps, lines, _frame_shares))
    stride = survey.distances.stride
    about = f"Each point sums up {stride:,} steps. " * (stride > 1)
    about += "Episodes are laid end to end, so gaps in the logs are not shown."
    return Section("Over the whole of the logs", about, charts=charts)


def _actions(
    result: Review,
    column: int,
    actions: Mapping[str, np.ndarray],
    steps: np.ndarray,
    start: str = "the start",
) -> Chart:
    action = result.terms.actions[column]
    sides = [*reversed(result.sides), LOGGED]
    lines = {_LABELS[side]: (actions[side][:, column], _LOOKS[side]) for side in sides}
    frame = functools.partial(frame_range, low=action.low, high=action.high)
    return _chart(result, action.label, steps, lines, frame, start)


def _chart(
    result: Review,
    caption: str,
    steps: np.ndarray,
    lines: Lines,
    frame: Callable[[Axes], object],
    start: str = "the start",
) -> Chart:
    period = result.terms.period
    clock = steps * (period or 1)

    def draw(axes: Axes) -> None:
        unit = time_axis(axes, clock[-1], start if period else None, f"Steps since {start}")
        for values, look in lines.values():
            draw_course(axes, clock / unit, values, look)
        frame(axes)

    return chart(caption, draw, [(label, look) for label, (_, look) in lines.items()])


def _frame_shares(axes: Axes) -> None:
    axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
