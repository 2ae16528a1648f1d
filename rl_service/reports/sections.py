"""The sections that the reports of `evaluate`, `compare` and `tune` all have.

A new one is a function from a `Scoreboard` to a `Section`, listed in `shared_sections`. One that
only one command has goes in that command's list, in studies/*_report.py.
"""

import logging
from pathlib import Path

from matplotlib.axes import Axes

from rl_service.errors import RlServiceError
from rl_service.evaluation.scoreboard import Scoreboard
from rl_service.reports import text
from rl_service.reports.charts import BAND, Chart, chart, draw_strips
from rl_service.reports.curves import X_AXES, Curve, draw_seeds, read_curve
from rl_service.reports.page import Section
from rl_service.reports.requirements import conduct_rows
from rl_service.reports.series import series_of
from rl_service.reports.tables import counted, interval
from rl_service.reports.worst_episode import WorstEpisode

log = logging.getLogger(__name__)

_MOST_MEASURES = 12
_CAPTIONS = {"sum": "total of an episode", "mean": "mean a step", "last": "at the last step"}


def shared_sections(board: Scoreboard, *own: Section | None) -> list[Section | None]:
    """A command's `own` follow the worst episode."""
    worst = WorstEpisode(board)
    return [
        worst.course(),
        *own,
        conduct(board),
        measures(board),
        worst.readings(),
        learning(board),
    ]


def strips(board: Scoreboard, caption: str, name: str = "", statistic: str = "") -> Chart:
    """Each group's values of a measure, or else its returns."""
    series = series_of(board)
    keys, colours = [each.group.key for each in series], [each.look.colour for each in series]
    samples = [board.sample(each.group, name, statistic) for each in series]
    return chart(caption, lambda axes: draw_strips(axes, keys, colours, samples))


def returns(board: Scoreboard) -> Section:
    """Of one group, and its baseline if it has one."""
    rows, ends = text.return_rows(board), [board.sample(group)[1] for group in board.groups]
    if any(ends):
        after_mean = [row[0] for row in rows].index("Mean return") + 1
        rows.insert(after_mean, ["  95% interval", *map(interval, ends)])
    charts = [strips(board, "Mean return of a seed" if board.has_seeds else "Return of an episode")]
    about = f"Higher is better. A dot is {'a seed' if board.has_seeds else 'an episode'}, and a "
    about += "diamond the mean" + (", with its 95% interval." if any(ends) else ".")
    if (duel := board.duel) and duel.difference and duel.gains:
        ours = series_of(board)[0]
        sample, name = (duel.gains, duel.difference.ci95), f"{ours.group.key} minus baseline"

        def draw_gains(axes: Axes) -> None:
            draw_strips(axes, [name], [ours.look.colour], [sample])
            axes.axvline(0, ymax=0.55, color="black", linewidth=0.8)

        charts.append(chart("Difference, episode by episode", draw_gains))
        about += (
            " Both met the same episodes, so the verdict rests on the differences. It covers the "
            "luck of the episodes, and not that of training."
        )
    return Section("Returns", about, rows, charts)


def conduct(board: Scoreboard) -> Section | None:
    about = "Travel is the sum of an action's changes from step to step."
    if board.terms.limits and board.has_seeds:
        about += (
            " A group's steps are those of all its seeds; its worst seed decides a requirement."
        )
    rows = conduct_rows(board)
    return Section("On the plant", about, [text.header(board), *rows]) if rows else None


def measures(board: Scoreboard) -> Section | None:
    charts = [
        strips(board, f"{name}: {_CAPTIONS[statistic]}", name, statistic)
        for name, statistic in list(text.measures(board).items())[:_MOST_MEASURES]
    ]
    about = "The numbers and flags in the simulator's info, in its own units. A flag is 0 or 1."
    return Section("Measures", about, text.measure_rows(board), charts) if charts else None


def learning(board: Scoreboard) -> Section | None:
    """Over the range of the verdict's own episodes, which shows how much of a height is luck."""
    series = series_of(board)
    curves = [[c for c in map(_curve, one.group.runs) if c and len(c.steps) > 1] for one in series]
    if not any(curves):
        return None
    evaluated = any(curve.evaluated for each in curves for curve in each)
    curves = [[curve for curve in each if curve.evaluated == evaluated] for each in curves]
    judged = board.leader.returns

    def draw(axes: Axes) -> None:
        for one, each in zip(series, curves, strict=True):
            if each:
                draw_seeds(axes, [(c.steps, c.returns) for c in each], **one.look.line)
        if judged:
            axes.axhspan(min(judged), max(judged), color=BAND.colour, linewidth=0, zorder=0)
        axes.set_xlabel(X_AXES["env_steps"])

    fewest = min(curve.episodes for each in curves for curve in each)
    point = f"the mean of {counted(fewest, 'episode')}" if fewest > 1 else "a single episode"
    point += "" if evaluated else " of training, with exploration"
    about = (
        f"This shows the trend, and is no part of the verdict. A point is {point}, under other "
        "conditions than the verdict's, so its height says how hard those were too."
    )
    if any(len(each) > 1 for each in curves):
        about += " A coloured band spans the seeds."
    if faults := sum(curve.faults for each in curves for curve in each):
        about += f" Episodes that ended in a fault are left out: {faults:,}."
    caption = "Mean evaluation return" if evaluated else "Training return, smoothed"
    legend = [one.legend for one, each in zip(series, curves, strict=True) if each]
    legend += [(f"Range of the verdict's episodes ({board.leader.key})", BAND)] * bool(judged)
    return Section("Learning", about, charts=[chart(caption, draw, legend)])


def _curve(run: Path) -> Curve | None:
    try:
        return read_curve(run)
    except RlServiceError as error:  # no reason to withhold an evaluation
        log.warning("The report has no learning curve of %s. %s", run, error)
        return None
