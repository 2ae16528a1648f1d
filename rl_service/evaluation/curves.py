"""Learning curves of one or many runs. Runs that differ only in their seed share a line."""

import glob
import io
import json
import logging
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_service.config.text import read_yaml
from rl_service.errors import DamageError, UsageError
from rl_service.storage.files import write_atomically

log = logging.getLogger(__name__)

X_AXES = {"env_steps": "Environment steps", "train_step": "Train steps (gradient updates)"}
SMOOTHING_EPISODES = 10
_FORMATS = ("png", "svg", "pdf")
_RETURN_KEYS = {"eval": "mean_return", "episode": "return"}
_TRAINING_RETURN = f"training return, mean of the last {SMOOTHING_EPISODES} episodes"


@dataclass(frozen=True, eq=False)
class Curve:
    """One run's returns."""

    settings: dict[str, Any]  # its config without the seed, nested keys joined by dots
    steps: np.ndarray
    returns: np.ndarray
    evaluated: bool  # otherwise the returns are those of training episodes, smoothed


def plot_runs(run_dirs: Iterable[Path], output: Path, x_axis: str = "env_steps") -> None:
    """Writes one image, with a panel for each environment. Runs may still be training."""
    image_format = output.suffix.lower().removeprefix(".")
    if image_format not in _FORMATS or output.is_dir():
        raise UsageError(f"The output must be a .png, .svg or .pdf file, not {output}.")
    curves = []
    for run_dir in {path.resolve(): path for path in _expand(run_dirs)}.values():
        if curve := read_curve(run_dir, x_axis):
            curves.append(curve)
        else:
            log.warning("%s has no evaluation or finished episode yet.", run_dir)
    if not curves:
        raise UsageError("There is nothing to plot until a run has finished an episode.")
    image = io.BytesIO()
    draw_curves(curves, x_axis).savefig(image, format=image_format, dpi=130)
    write_atomically(output, image.getvalue())


def read_curve(run_dir: Path, x_axis: str = "env_steps") -> Curve | None:
    """Evaluation returns if the run has any, else smoothed episode returns, else None."""
    if x_axis not in X_AXES:
        raise UsageError(f"The x axis must be {' or '.join(X_AXES)}, not {x_axis!r}.")
    if not (run_dir / "config.yaml").is_file():
        raise UsageError(f"{run_dir} is not a run folder: it has no config.yaml.")
    points = _read_returns(run_dir / "metrics.jsonl", x_axis)
    if not any(points.values()):
        return None
    steps, returns = np.array(points["eval"] or points["episode"]).T
    if not points["eval"]:
        returns = _trailing_mean(returns, SMOOTHING_EPISODES)
    newest_at_its_step = np.append(steps[1:] != steps[:-1], True)
    settings = dict(_flatten(read_yaml(run_dir / "config.yaml")))
    settings.pop("seed", None)
    return Curve(
        settings, steps[newest_at_its_step], returns[newest_at_its_step], bool(points["eval"])
    )


def draw_curves(curves: Sequence[Curve], x_axis: str = "env_steps") -> Figure:
    # Returns of different environments are not on one scale.
    panels = _group(curves, [curve.settings.get("env") for curve in curves])
    groups = [_group(panel, [(c.settings, c.evaluated) for c in panel]) for panel in panels]
    heights = [4.5 + 0.22 * len(panel) for panel in groups]  # room for the legend
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid.flat, groups, strict=True):
        _draw_panel(axes, panel)
        axes.set_xlabel(X_AXES[x_axis])
    return figure


def _expand(patterns: Iterable[Path]) -> Iterator[Path]:
    """The runs that each pattern matches. The shell does not expand `--run_dir=runs/*`."""
    for pattern in patterns:
        configs = [] if pattern.exists() else sorted(glob.glob(str(pattern / "config.yaml")))
        yield from [Path(config).parent for config in configs] or [pattern]


def _read_returns(path: Path, x_axis: str) -> dict[str, list[tuple[float, float]]]:
    points: dict[str, list[tuple[float, float]]] = {event: [] for event in _RETURN_KEYS}
    if not path.exists():
        return points
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
                if (event := record["event"]) in points:
                    step, value = float(record[x_axis]), float(record[_RETURN_KEYS[event]])
                    if math.isfinite(value):
                        points[event].append((step, value))
            except (ValueError, KeyError, TypeError):
                if not line.endswith(b"\n"):  # the trainer is still writing it
                    break
                raise DamageError(
                    f"Line {number} of {path} is not a metrics record. Leave this run out, or "
                    "plot a copy without that line."
                ) from None
    return points


def _trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), window)


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _group(curves: Sequence[Curve], keys: list[Any]) -> list[list[Curve]]:
    """By equal keys, which need not be hashable, in order of first appearance."""
    groups: dict[int, list[Curve]] = {}
    for curve, key in zip(curves, keys, strict=True):
        groups.setdefault(keys.index(key), []).append(curve)
    return list(groups.values())


def _draw_panel(axes: Axes, groups: list[list[Curve]]) -> None:
    leaders = [group[0] for group in groups]
    mixed = len({leader.evaluated for leader in leaders}) > 1
    colours = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    for index, (group, label) in enumerate(zip(groups, _labels(leaders), strict=True)):
        notes = [f"{len(group)} seeds: mean and range"] if len(group) > 1 else []
        dashed = mixed and not group[0].evaluated
        if dashed:
            notes.append(_TRAINING_RETURN)
        label = textwrap.fill(f"{label} ({'; '.join(notes)})" if notes else label, width=110)
        _draw_group(axes, group, label, colours(index % colours.N), "--" if dashed else "-")

    evaluated = any(leader.evaluated for leader in leaders)
    axes.set_ylabel("Mean evaluation return" if evaluated else _TRAINING_RETURN.capitalize())
    axes.set_title(f"Learning on {leaders[0].settings.get('env')}", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    legend = axes.legend(loc="upper left", bbox_to_anchor=(0, -0.13), frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _labels(curves: Sequence[Curve]) -> list[str]:
    """For each curve, the settings in which it differs from any other."""
    differing = [
        key
        for key in dict.fromkeys(key for curve in curves for key in curve.settings)
        if any(curve.settings.get(key) != curves[0].settings.get(key) for curve in curves)
    ]
    return [
        ", ".join(f"{key}={_shown(curve.settings.get(key))}" for key in differing or ["agent"])
        for curve in curves
    ]


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)


def _draw_group(axes: Axes, group: list[Curve], label: str, colour: Any, style: str) -> None:
    # A mean over whichever runs got that far would jump when one of them ends. So it covers the
    # steps that all have, and beyond those each run is a thin line of its own.
    first, last = max(c.steps[0] for c in group), min(c.steps[-1] for c in group)
    steps = np.unique(np.concatenate([curve.steps for curve in group]))
    steps = steps[(first <= steps) & (steps <= last)]
    returns = np.array([np.interp(steps, curve.steps, curve.returns) for curve in group])
    marker = "o" if len(steps) <= 30 else ""
    axes.plot(steps, returns.mean(axis=0), marker + style, color=colour, markersize=3, label=label)
    if len(group) > 1:
        low, high = returns.min(axis=0), returns.max(axis=0)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
    for curve in group:
        if curve.steps[0] < first or curve.steps[-1] > last:
            axes.plot(curve.steps, curve.returns, style, color=colour, alpha=0.5, linewidth=0.7)
