"""The report of `compare`."""

from collections.abc import Iterable
from typing import Any

from rl_service.reports import text
from rl_service.reports.first_screen import first_screen
from rl_service.reports.page import Report, Section, command_line
from rl_service.reports.requirements import shortfall
from rl_service.reports.run_groups import differing, shown
from rl_service.reports.sections import shared_sections, strips
from rl_service.studies.compare_result import Comparison


def comparison_report(result: Comparison, asked: Iterable[tuple[str, Any]]) -> Report:
    """`asked` has the options that chose the baselines and the weights."""
    as_given = sorted(result.groups, key=lambda group: group.number)  # which decides the colours
    options: list[tuple[str, Any]] = [("run_dir", run) for group in as_given for run in group.runs]
    options += [*asked, ("episodes", result.episodes), ("seed", result.seed)]
    own = _shortfalls(result), _wins(result)
    return Report(
        title=f"Comparison on {result.settings.spec.env}",
        subtitle=text.setting(result),
        **first_screen(result),
        verdict=result.verdict,
        caveats=result.caveats,
        sections=[_ranking(result), *shared_sections(result, *own), _settings(result)],
        command=command_line("compare", [*options, *result.settings.options()]),
    )


def _ranking(result: Comparison) -> Section:
    unit = "seed" if result.has_seeds else "episode"
    about = "Requirements rank first, and then the return. " * bool(result.leader.requirements)
    about += "A higher return is better. "
    if any(group.is_sample for group in result.groups):
        about += "The IQM is the mean of the middle half of a group's seeds. "
    about += f"The charts have a dot for each {unit}, and the mean with any interval over {unit}s."
    charts = [strips(result, "Return")]
    return Section("Ranking", about, result.ranking_rows(), charts)


def _shortfalls(result: Comparison) -> Section | None:
    rows = [[g.name, unmet] for g in result.groups if (unmet := shortfall(g.requirements))]
    title = "Requirements that are not met"
    return Section(title, rows=[["", "Why"], *rows], is_prose=True) if rows else None


def _wins(result: Comparison) -> Section | None:
    about = "Of all pairs of a run from the row's group and one from the column's."
    return Section("Wins", about, rows=rows) if len(rows := result.chance_rows()) > 1 else None


def _settings(result: Comparison) -> Section | None:
    places = {group.name: group.settings for group in result.groups if group.runs}
    rows = [
        [key, *shown(key, [each.get(key) for each in places.values()])]
        for key in differing(list(places.values()))
    ]
    return Section("What sets the groups apart", rows=[["", *places], *rows]) if rows else None
