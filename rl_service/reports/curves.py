"""Learning curves of one or many runs. Runs that differ only in their seed share a line."""

import contextlib
import io
import json
import logging
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_service.config.private import Secrets
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.text import read_yaml, suggest
from rl_service.errors import DamageError, UsageError
from rl_service.evaluation.measures import STATISTICS, is_amount
from rl_service.reports.charts import COLOURS, drawing
from rl_service.reports.run_groups import (
    Settings,
    find_runs,
    grouped,
    labels,
    reconciled,
    settings_of,
)
from rl_service.storage.files import write_atomically
from rl_service.storage.lag import newest_with_lag
from rl_service.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

X_AXES = {"env_steps": "Simulator steps", "train_step": "Train steps (gradient updates)"}
SMOOTHING_EPISODES = 10
DEFAULT_MEASURES, MOST_PLOTTED = 6, 24
_FORMATS = ("png", "svg", "pdf")
_RETURN_KEYS = {"eval": "mean_return", "episode": "return"}
_TRAINING_RETURN = f"training return, mean of the last {SMOOTHING_EPISODES} episodes"
_RETURN = ""  # among the names of measures, which are NAME:STATISTIC

Points = tuple[np.ndarray, np.ndarray]  # steps and values


@dataclass(frozen=True, eq=False)
class Curve:
    """One run's returns and measures."""

    settings: Settings
    steps: np.ndarray
    returns: np.ndarray
    evaluated: bool  # otherwise the values are those of training episodes, smoothed
    measures: dict[str, Points]  # by NAME:STATISTIC
    faults: int  # of its evaluations, whose means leave those episodes out
    episodes: int = SMOOTHING_EPISODES  # the fewest that a point is the mean of


def plot_runs(
    run_dirs: Iterable[Path],
    output: Path,
    x_axis: str = "env_steps",
    measures: Sequence[str] | None = None,
) -> None:
    """Writes one image, with panels for each environment. Runs may still be training."""
    image_format, output = output.suffix.lower().removeprefix("."), output.absolute()
    if image_format not in _FORMATS or output.is_dir():
        raise UsageError(f"The output must be a .png, .svg or .pdf file, not {output}.")
    curves = []
    for run_dir in find_runs(run_dirs):
        if (run := RunFolder(run_dir)).is_run():
            with contextlib.suppress(DamageError):
                newest_with_lag(run)[1].warn()
        if curve := read_curve(run_dir, x_axis):
            curves.append(curve)
        else:
            log.warning("%s has no evaluation or finished episode yet.", run_dir)
    if not curves:
        raise UsageError("There is nothing to plot until a run has finished an episode.")
    image = io.BytesIO()
    with drawing():
        figure = draw_curves(curves, x_axis, _chosen(measures, curves))
        figure.savefig(image, format=image_format, dpi=130)
    write_atomically(output, image.getvalue())


def read_curve(run_dir: Path, x_axis: str = "env_steps") -> Curve | None:
    """From evaluations if the run has any, else from training episodes, smoothed; else None."""
    if x_axis not in X_AXES:
        raise UsageError(f"The x axis must be {' or '.join(X_AXES)}, not {x_axis!r}.")
    if not (run_dir / "config.yaml").is_file():
        raise UsageError(f"{run_dir} is not a run folder: it has no config.yaml.")
    series: dict[str, dict[str, list[tuple[float, float]]]] = {"eval": {}, "episode": {}}
    faults, counts = 0, []
    for event, step, values, its_faults, count in _read_events(run_dir / "metrics.jsonl", x_axis):
        faults += its_faults
        counts += [count] if count else []
        for name, value in values.items():
            series[event].setdefault(name, []).append((step, value))
    evaluated = _RETURN in series["eval"]
    chosen = series["eval" if evaluated else "episode"]
    if _RETURN not in chosen:
        return None
    settings = settings_of(read_yaml(run_dir / "config.yaml"))
    shown = Secrets.of(settings).name
    points = {shown(name): _points(each, smooth=not evaluated) for name, each in chosen.items()}
    episodes = min(counts, default=SMOOTHING_EPISODES) if evaluated else SMOOTHING_EPISODES
    return Curve(settings, *points.pop(_RETURN), evaluated, points, faults, episodes)


def draw_curves(
    curves: Sequence[Curve], x_axis: str = "env_steps", measures: Sequence[str] = ()
) -> Figure:
    panels: list[tuple[list[list[Curve]], str]] = []
    meant = reconciled([curve.settings for curve in curves])
    curves = [replace(curve, settings=its) for curve, its in zip(curves, meant, strict=True)]
    # Returns of different environments are not on one scale.
    for alike in grouped(curves, [curve.settings.get("env") for curve in curves]):
        groups = grouped(alike, [(curve.settings, curve.evaluated) for curve in alike])
        present = [name for name in measures if any(name in curve.measures for curve in alike)]
        panels += [(groups, name) for name in (_RETURN, *present)]
    heights = [2.2 if name else 4.5 + 0.22 * len(groups) for groups, name in panels]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (groups, name) in zip(grid.flat, panels, strict=True):
        _draw_panel(axes, groups, name)
        is_live = x_axis == "env_steps" and groups[0][0].settings.get("env") == NO_SIMULATOR
        axes.set_xlabel("Plant steps" if is_live else X_AXES[x_axis])
    return figure


def draw_seeds(axes: Axes, runs: Sequence[Points], **look: Any) -> None:
    """The mean of some runs, and their range."""
    # A mean over whichever runs got that far would jump when one of them ends. So it covers the
    # steps that all have, and beyond those each run is a thin line of its own.
    first, last = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    steps = np.unique(np.concatenate([x for x, _ in runs]))
    steps = steps[(first <= steps) & (steps <= last)]
    values = np.array([np.interp(steps, *run) for run in runs])
    marker = "o" if len(steps) <= 30 else ""
    axes.plot(steps, values.mean(axis=0), marker=marker, markersize=3, **look)
    if len(runs) > 1:
        low, high = values.min(axis=0), values.max(axis=0)
        axes.fill_between(steps, low, high, color=look["color"], alpha=0.2, linewidth=0)
    for x, y in runs:
        if x[0] < first or x[-1] > last:
            axes.plot(x, y, color=look["color"], alpha=0.5, linewidth=0.7)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _chosen(asked: Sequence[str] | None, curves: Sequence[Curve]) -> list[str]:
    known = list(dict.fromkeys(name for curve in curves for name in curve.measures))
    names = [name.removesuffix(":sum") for name in known if name.endswith(":sum")]
    if asked is None:
        if len(names) > DEFAULT_MEASURES:
            log.info("Plotting %d of %d measures. See --measures.", DEFAULT_MEASURES, len(names))
        asked = [name + ":mean" * (not is_amount(name)) for name in names[:DEFAULT_MEASURES]]
    if len(asked) > MOST_PLOTTED:
        raise UsageError(f"--measures takes at most {MOST_PLOTTED} names. Make several plots.")
    for name in asked:
        if name not in known and name not in names:
            hint = suggest(name, names + known) or f" They have {', '.join(names) or 'none'}."
            raise UsageError(f"These runs have no measure '{name}'.{hint}")
    return [f"{name}:sum" if name in names else name for name in asked]


def _read_events(
    path: Path, x_axis: str
) -> Iterator[tuple[str, float, dict[str, float], int, int]]:
    """Of each evaluation and episode: kind, step, finite values, faults and count of returns."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
                if (event := record["event"]) in _RETURN_KEYS:
                    values = {_RETURN: record[_RETURN_KEYS[event]]}
                    for name, figures in record.get("info", {}).items():
                        values |= {f"{name}:{each}": figures[each] for each in STATISTICS}
                    finite = {k: v for k, v in values.items() if v is not None and math.isfinite(v)}
                    counts = int(record.get("faults", 0)), len(record.get("returns", ()))
                    yield event, float(record[x_axis]), finite, *counts
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
                if not line.endswith(b"\n"):  # the trainer is still writing it
                    break
                raise DamageError(
                    f"Line {number} of {path} is not a metrics record. Leave this run out, or "
                    "plot a copy without that line."
                ) from None


def _points(pairs: list[tuple[float, float]], smooth: bool) -> Points:
    steps, values = np.array(pairs, np.float64).T
    if smooth:
        sums = np.convolve(values, np.ones(SMOOTHING_EPISODES))[: len(values)]
        values = sums / np.minimum(np.arange(1, len(values) + 1), SMOOTHING_EPISODES)
    newest_at_its_step = np.append(steps[1:] != steps[:-1], True)
    return steps[newest_at_its_step], values[newest_at_its_step]


def _draw_panel(axes: Axes, groups: list[list[Curve]], measure: str) -> None:
    leaders = [group[0] for group in groups]
    mixed = len({leader.evaluated for leader in leaders}) > 1
    colours = ListedColormap(COLOURS) if len(groups) <= len(COLOURS) else colormaps["tab20"]
    names = labels([leader.settings for leader in leaders])
    for index, (group, label) in enumerate(zip(groups, names, strict=True)):
        notes = [f"{len(group)} seeds: mean and range"] if len(group) > 1 else []
        if dashed := mixed and not group[0].evaluated:
            notes.append(_TRAINING_RETURN)
        if faults := sum(curve.faults for curve in group):
            notes.append(f"without the episodes that ended in a fault: {faults:,}")
        label = textwrap.fill(f"{label} ({'; '.join(notes)})" if notes else label, width=110)
        runs = [c.measures.get(measure) if measure else (c.steps, c.returns) for c in group]
        if present := list(filter(None, runs)):
            colour = colours(index % colours.N)
            draw_seeds(axes, present, ls="--" if dashed else "-", color=colour, label=label)
    axes.grid(alpha=0.3)
    if measure:
        name, _, statistic = measure.rpartition(":")
        axes.set_title(f"{name:.80} ({statistic} in an episode)", fontsize=10, loc="left")
        return
    evaluated = any(leader.evaluated for leader in leaders)
    axes.set_ylabel("Mean evaluation return" if evaluated else _TRAINING_RETURN.capitalize())
    env = leaders[0].settings.get("env")
    axes.set_title(f"Learning on {'the plant' if env == NO_SIMULATOR else env}")
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.13), frameon=False, fontsize=9)
