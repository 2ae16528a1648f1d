"""The report of `evaluate`."""

from typing import Any

from matplotlib.axes import Axes

from rl_service.reports import text
from rl_service.reports.charts import chart, colour, draw_strips
from rl_service.reports.page import Report, Section, command_line
from rl_service.reports.sections import legend_of, shared_sections, strips
from rl_service.reports.tables import interval
from rl_service.studies.evaluate_result import Evaluation


def evaluation_report(result: Evaluation) -> Report:
    return Report(
        title=f"Evaluation on {result.env.env}",
        subtitle=text.setting(result.board),
        verdict=result.headline,
        caveats=result.caveats,
        sections=[_returns(result), *shared_sections(result.board)],
        command=_command(result),
    )


def _command(result: Evaluation) -> str:
    """Spelt out, so that it names the same weights after the run has trained on."""
    options: list[tuple[str, Any]] = [("policy", result.policy), ("checkpoint", result.train_step)]
    options += [("strength", result.strength)]
    if other := result.baseline:
        options += [("baseline", other.policy), ("baseline_checkpoint", other.train_step)]
    elif result.env.controller:
        options += [("baseline", "none")]
    options += [("episodes", len(result.traces)), ("seed", result.seed)]
    return command_line("evaluate", [*options, *result.board.settings.options()])


def _returns(result: Evaluation) -> Section:
    board, rows = result.board, result.return_rows()
    ends = [board.sample(group)[1] for group in board.groups]
    after_mean = [row[0] for row in rows].index("Mean return") + 1
    rows.insert(after_mean, ["  95% interval", *map(interval, ends)])
    charts = [strips(board, "Return of an episode")]
    about = "Higher is better. A dot is an episode, and a diamond the mean"
    about += ", with its 95% interval." if any(ends) else "."
    if result.difference and result.gains:
        sample = result.gains, result.difference.ci95

        def draw_gains(axes: Axes) -> None:
            draw_strips(axes, ["Policy minus baseline"], [colour(2)], [sample])
            axes.axhline(0, color=axes.spines["left"].get_edgecolor(), linewidth=0.8)

        charts.append(chart("Difference, episode by episode", draw_gains))
        about += (
            " Both met the same episodes, so the verdict rests on the differences. It covers the "
            "luck of the episodes, and not that of training."
        )
    return Section("Returns", about, legend_of(board), rows, charts)
