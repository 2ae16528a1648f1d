"""The report of `evaluate`."""

from typing import Any

from rl_service.reports import text
from rl_service.reports.first_screen import first_screen
from rl_service.reports.page import Report, command_line
from rl_service.reports.sections import returns, shared_sections
from rl_service.studies.evaluate_result import Evaluation


def evaluation_report(result: Evaluation) -> Report:
    board = result.board
    sides = [f"{group.role}: {group.scores[0].label}." for group in board.groups]
    return Report(
        title=f"Evaluation on {result.env.env}",
        subtitle=" ".join([*sides, f"{text.setting(board)}."]),
        **first_screen(board),
        verdict=result.conclusion,
        caveats=result.caveats,
        sections=shared_sections(board, returns(board)),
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
