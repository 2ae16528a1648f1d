"""The report of `tune`."""

import functools
import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from rl_service.config.private import is_private, shareable
from rl_service.reports.charts import Chart, Look, chart, draw_strips, run_look
from rl_service.reports.curves import X_AXES
from rl_service.reports.first_screen import first_screen
from rl_service.reports.page import Report, Section, command_line
from rl_service.reports.sections import returns, shared_sections
from rl_service.studies.study import BEST
from rl_service.studies.trials import COMPLETE, Trial
from rl_service.studies.tune_result import Findings

_WINNER = run_look(0)._replace(width=2.4)
_COMPLETE, _GIVEN_UP = Look("#4b5563", (), 0.9), Look("#9aa3b2", (1.5, 1.5), 0.9)
_MOST_OPTIONS, _MOST_CHOICES = 8, 10


def study_report(findings: Findings) -> Report:
    study, baseline, board = findings.study, findings.baseline, findings.board
    options = [(k, shareable(v) if is_private(k) else v) for k, v in study.shared.items()]
    options += [("search", f"{key}={each.shareable(key)}") for key, each in study.space.items()]
    options += [("trials", len(study.trials)), ("seeds", study.seeds)]
    options += [("baseline", baseline and baseline.name), ("episodes", findings.fresh.episodes)]
    own = _influences(findings), _trials(findings), returns(board)
    return Report(
        title=f"Tuning on {findings.fresh.settings.spec.env}",
        subtitle=findings.cost,
        **first_screen(board),
        verdict=findings.verdict,
        caveats=findings.caveats,
        sections=[_winner(findings), *shared_sections(board, *own)],
        command=command_line("tune", [*options, ("study_dir", study.folder.name)]),
    )


def _winner(findings: Findings) -> Section:
    study = findings.study
    rows = [[key, str(value)] for key, value in study.shareable_options(findings.winner).items()]
    folder = Path(study.folder.name)
    weights = [(folder / run, step) for run, step in findings.checkpoints]
    rows += [["Checkpoint", f"{run}, train step {step:,}"] for run, step in weights]
    confirm = [("config", folder / BEST), ("seed", study.seed + study.seeds)]
    export = [
        ("run_dir", weights[0][0]),
        ("checkpoint", weights[0][1]),
        ("output", "policy.tflite"),
    ]
    commands = [command_line("train", confirm)]
    about = f"{BEST} has these options and the rest. Next, confirm them on a seed that did not "
    if findings.passed:
        commands.append(command_line("export-policy", export))
        about += "choose them, or export the weights that were scored here."
    else:
        about += "choose them. These weights have not passed, so do not ship them as they are."
    about += " The commands are for the folder that holds the study's."
    return Section("The winner", about, [["", ""], *rows], commands=commands, is_prose=True)


def _influences(findings: Findings) -> Section:
    study = findings.study
    rows = [
        [each.option, "clear" if each.is_clear else "may be luck", f"{each.share:.0%}", each.best]
        for each in findings.influences
    ]
    header = ["", "Effect", "Of the ranking", "Best at"]
    keys = [each.option for each in findings.influences] or study.space
    varied = [key for key in keys if len({trial.draws[key] for trial in study.trials}) > 1]
    charts = [_scores_by(findings, key) for key in varied[:_MOST_OPTIONS]]
    about = findings.what_mattered
    about += " The share is how much of the trials' order an option alone explains." * bool(rows)
    return Section("Which options mattered", about, [header, *rows] if rows else None, charts)


def _scores_by(findings: Findings, key: str) -> Chart:
    dimension = findings.study.space[key].shareable(key)
    scored = [(t.draws[key], t.score, t) for t in findings.study.trials if t.score is not None]

    def draw_choices(axes: Axes) -> None:
        drawn = sorted({draw for draw, _, _ in scored})[:_MOST_CHOICES]
        names = [str(dimension.value(each)) for each in drawn]
        looks = [_WINNER if each == findings.winner.draws[key] else _COMPLETE for each in drawn]
        samples = [([score for draw, score, _ in scored if draw == x], None) for x in drawn]
        draw_strips(axes, names, [look.colour for look in looks], samples)

    def draw_range(axes: Axes) -> None:
        for draw, score, trial in scored:
            axes.plot(draw, score, **_marker(findings, trial))
        if dimension.kind != "linear":
            axes.set_xscale("log")
            decades = math.log10(dimension.values[1] / dimension.values[0])
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades <= 2 else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()

    return chart(f"Score by {key}", draw_choices if dimension.kind == "choices" else draw_range)


def _trials(findings: Findings) -> Section:
    trials, look = findings.study.trials, functools.partial(_look, findings)

    def draw_scores(axes: Axes) -> None:
        for trial in trials:
            if trial.score is not None:
                axes.plot(trial.number, trial.score, **_marker(findings, trial))
        axes.set_xlabel("Trial")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))

    def draw_courses(axes: Axes) -> None:
        for trial in reversed(findings.study.ranked):
            scored = [each for each in trial.runs[0].evaluations if each["mean_return"] is not None]
            points = ([each[key] for each in scored] for key in ("env_steps", "mean_return"))
            axes.plot(*points, marker="o", markersize=2, **look(trial).line)
        axes.set_xlabel(X_AXES["env_steps"])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    legend = [("Winner", _WINNER), ("Complete", _COMPLETE), ("Given up", _GIVEN_UP)]
    return Section(
        "Trials",
        "A score is the best of a trial's evaluations, on the episodes that chose the winner. In "
        "the charts of scores the winner is a star, and a trial that was given up is hollow.",
        findings.trial_rows(),
        [chart("Score", draw_scores), chart("Evaluations of the first seed", draw_courses, legend)],
    )


def _look(findings: Findings, trial: Trial) -> Look:
    return (
        _WINNER if trial is findings.winner else _COMPLETE if trial.state == COMPLETE else _GIVEN_UP
    )


def _marker(findings: Findings, trial: Trial) -> dict[str, Any]:
    look = _look(findings, trial)
    shape = (
        {"marker": "*", "markersize": 12} if look is _WINNER else {"marker": "o", "markersize": 5}
    )
    return shape | {"color": look.colour, "fillstyle": "none" if look is _GIVEN_UP else "full"}
