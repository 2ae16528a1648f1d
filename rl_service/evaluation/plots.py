"""An evaluation's plots, each with the policy beside the baseline."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rl_service.envs.spaces import FlatSpace
from rl_service.evaluation.results import Evaluation, Scores

_MOST_ACTIONS = 12
_WIDTH = 9  # inches
_COLOURS = {"Policy": "tab:blue", "Baseline": "tab:orange"}


def write_plots(
    result: Evaluation, actions: FlatSpace, action_names: Sequence[str] | None, folder: Path
) -> None:
    with rc_context({"text.parse_math": False, "axes.formatter.useoffset": False}):
        figures = {
            "actions": draw_actions(result, actions, action_names),
            "rewards": draw_rewards(result),
            "cumulative_reward": draw_cumulative_reward(result),
            "returns": draw_returns(result),
        }
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png", dpi=110)


def draw_actions(result: Evaluation, space: FlatSpace, names: Sequence[str] | None) -> Figure:
    if not names or len(names) != space.size:
        names = list(_default_names(space))
    shown = min(space.size, _MOST_ACTIONS)
    subject = "Actions" if shown == space.size else f"The first {shown} of {space.size} actions"
    figure, panels = _figure(result, f"{subject} in the first episode", shown)
    for column, axes in enumerate(panels):
        _draw_steps(axes, result, column)
        low, high = float(space.low[column]), float(space.high[column])
        margin = 0.04 * (high - low) or 1.0
        axes.set_ylim(low - margin, high + margin)
        axes.set_ylabel(textwrap.fill(names[column], 22))
    for axes in panels[:-1]:
        axes.set_xlabel("")
    return _with_legend(figure)


def draw_rewards(result: Evaluation) -> Figure:
    figure, (axes,) = _figure(result, "Rewards in the first episode")
    _draw_steps(axes, result, None)
    axes.set_ylabel("Reward a step")
    return _with_legend(figure)


def draw_cumulative_reward(result: Evaluation) -> Figure:
    count = len(result.traces)
    detail = f", mean and middle half of {count} episodes" if count > 1 else ""
    figure, (axes,) = _figure(result, f"Cumulative reward{detail}")
    longest = max(max(scores.lengths) for scores, _ in _sides(result))
    steps = np.unique(np.linspace(0, longest, 2000).round().astype(int))
    for scores, style in _sides(result):
        # An episode that has ended keeps its return, so the curve ends at the mean return.
        sums = [np.cumsum([0.0, *trace.rewards]) for trace in scores.traces]
        curves = np.array([each[np.minimum(steps, len(each) - 1)] for each in sums])
        axes.plot(steps, curves.mean(axis=0), **style)
        band = np.quantile(curves, [0.25, 0.75], axis=0)
        axes.fill_between(steps, *band, color=style["color"], alpha=0.15, linewidth=0)
    axes.set(xlabel="Step", ylabel="Cumulative reward")
    return _with_legend(figure)


def draw_returns(result: Evaluation) -> Figure:
    figure, panels = _figure(result, "Return of each episode", 2 if result.baseline else 1)
    for scores, style in _sides(result):
        panels[0].plot(scores.returns, "o", markersize=4, **style)
    panels[0].set_ylabel("Return")
    if result.baseline and result.difference:
        axes, difference = panels[1], result.difference
        gains = np.subtract(result.returns, result.baseline.returns)
        axes.plot(gains, "o", markersize=4, color="dimgrey")
        axes.axhline(0, color="black", linewidth=0.8)
        axes.axhline(difference.mean, color="tab:green", label="Mean difference, with 95% interval")
        if difference.ci95:
            axes.axhspan(*difference.ci95, color="tab:green", alpha=0.2, linewidth=0)
        axes.set_ylabel("Policy minus baseline")
    panels[-1].set_xlabel("Episode")
    return _with_legend(figure)


def _figure(result: Evaluation, title: str, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(_WIDTH, max(4.2, 1.4 + 1.9 * rows)), layout="constrained")
    figure.suptitle(textwrap.fill(f"{title}: {result.env.env}", 90))
    panels = list(figure.subplots(rows, sharex=True, squeeze=False).flat)
    for axes in panels:
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return figure, panels


def _with_legend(figure: Figure) -> Figure:
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(handles=entries.values(), loc="outside lower left", frameon=False, fontsize=9)
    return figure


def _sides(result: Evaluation) -> Iterator[tuple[Scores, dict]]:
    for role, scores in zip(_COLOURS, (result, result.baseline), strict=True):
        if scores:
            name = scores.policy if len(scores.policy) <= 80 else f"...{scores.policy[-77:]}"
            step = "" if scores.train_step is None else f" at train step {scores.train_step:,}"
            yield scores, {"label": f"{role}: {name}{step}", "color": _COLOURS[role]}


def _draw_steps(axes: Axes, result: Evaluation, action: int | None) -> None:
    """One action of the first episode, or else its rewards, against the clock if there is one."""
    sides = [(scores.traces[0], style) for scores, style in _sides(result)]
    clocks = [hours for trace, _ in sides if (hours := trace.hours()) is not None]
    timed = len(clocks) == len(sides) and min(hours[-1] for hours in clocks) >= 2
    for index, (trace, style) in enumerate(sides):
        values = trace.rewards if action is None else [each[action] for each in trace.actions]
        x = clocks[index] if timed else np.arange(len(values))
        marker = "o" if len(values) < 3 else ""
        axes.step(x, values, marker + "-", where="post", linewidth=1.1, **style)
    axes.set_xlabel("Step")
    if timed:
        axes.set_xlabel(f"Hours since {sides[0][0].times[0][:16].replace('T', ' ')}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 1.2, 2, 2.4, 3, 6, 10]))


def _default_names(space: FlatSpace) -> Iterator[str]:
    for leaf in space.leaves:
        count = leaf.columns.stop - leaf.columns.start
        for index in range(count):
            yield (leaf.name or "action") + f"[{index}]" * (count > 1)
