"""How charts look and are drawn. A report's are small, so that they fit a phone."""

import base64
import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator

from rl_service.envs.plant import Limit
from rl_service.evaluation.statistics import Interval

_MOST_POINTS, _MOST_DOTS, _MOST_TICKS = 1_500, 300, 8
_PLAIN_TEXT: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.useoffset": False,
}
_STYLE = {
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # or the same figures would give another file each time
    "lines.scale_dashes": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 6),
}
# Red is kept for limits, and grey for baselines.
COLOURS = ("#1f6fb4", "#e07000", "#2a9140", "#8e5bbf", "#0f9fb0", "#c2529f", "#8c564b", "#8f9000")
_DASHES = ((), (7, 2, 1.5, 2), (1.5, 1.5), (10, 2), (5, 2, 1.5, 2, 1.5, 2))
# The longest span in each unit, the unit in seconds, and the ticks that a clock has.
_TIME_UNITS = (
    (180, "Seconds", 1, ()),
    (3 * 3600, "Minutes", 60, (1, 2, 5, 10, 15, 30)),
    (8 * 86400, "Hours", 3600, (1, 2, 3, 6, 12, 24)),
    (math.inf, "Days", 86400, (1, 2, 7, 14, 28)),
)


class Look(NamedTuple):
    """Of a line. Two never differ in colour alone, since a printer may have none."""

    colour: str
    dashes: tuple[float, ...] = ()
    width: float = 1.5

    @property
    def line(self) -> dict[str, Any]:
        style = (0, self.dashes) if self.dashes else "-"
        return {"color": self.colour, "linestyle": style, "linewidth": self.width}


LIMIT, SET_POINT = Look("#cf222e", (), 2.4), Look("#111111", (1, 2), 1.2)
BAND = Look("#dfe3ea", (), 9)
Legend = Sequence[tuple[str, Look]]


def run_look(index: int) -> Look:
    return Look(COLOURS[index % len(COLOURS)], _DASHES[index % len(_DASHES)])


def baseline_look(index: int = 0) -> Look:
    return Look("#7c8594", (4 + 4 * index, 2 + index), 1.1)


@dataclass(frozen=True)
class Chart:
    caption: str
    source: str  # a data: URL
    legend: Legend = ()  # its own, so that no page break comes between them


@contextlib.contextmanager
def drawing(style: Any = ()) -> Iterator[None]:
    """Users' text stays text, whatever their matplotlibrc says and whatever the font lacks."""
    with rc_context(_PLAIN_TEXT | dict(style)), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def chart(caption: str, draw: Callable[[Axes], object], legend: Legend = ()) -> Chart:
    image = io.BytesIO()
    with drawing(_STYLE):
        figure = Figure(figsize=(4.4, 2.3))
        axes = figure.add_axes((0.14, 0.2, 0.82, 0.73))
        axes.grid(alpha=0.3)
        draw(axes)
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(image, format="svg", metadata=blank, transparent=True)
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return Chart(caption, source, legend)


def draw_strips(
    axes: Axes,
    names: Sequence[str],
    colours: Sequence[str],
    samples: Sequence[tuple[Sequence[float], Interval | None]],
) -> None:
    """Under each name a dot a value, and below them the mean with its interval."""
    texts = [textwrap.fill(name, 52, max_lines=2, placeholder="…") for name in names]
    inches = 0.4 + len(names) * (0.72 if any("\n" in text for text in texts) else 0.56)
    axes.figure.set_figheight(inches)  # type: ignore[union-attr]
    axes.set_position((0.05, 0.36 / inches, 0.9, 1 - 0.4 / inches))
    for y, (text, colour, (values, ends)) in enumerate(zip(texts, colours, samples, strict=True)):
        axes.text(0, y + 0.5, text, transform=axes.get_yaxis_transform(), va="bottom")
        axes.axhline(y + 1.02, color="black", alpha=0.15, linewidth=0.6)
        if dots := values[:_MOST_DOTS]:
            across = y + 0.62 + np.linspace(-0.07, 0.07, len(dots) + 2)[1:-1]
            axes.plot(dots, across, "o", color=colour, alpha=0.55, markersize=4, mew=0)
            axes.plot(np.mean(values), y + 0.84, "D", color=colour, markersize=5)
        if ends:
            axes.plot(ends, [y + 0.84] * 2, "|-", color=colour, linewidth=1.6)
    axes.set_ylim(len(names) + 0.05, 0.05)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def time_axis(axes: Axes, span: float, start: str | None, steps: str = "Simulator step") -> float:
    """Labels it, and gives its unit. `span` is in seconds; or with no `start`, in steps."""
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if start is None:
        axes.set_xlabel(steps)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return 1
    name, unit, ticks = next(each[1:] for each in _TIME_UNITS if span <= each[0])
    axes.set_xlabel(f"{name} since {start}")
    if tick := next((each for each in ticks if span / unit / each <= _MOST_TICKS), None):
        axes.xaxis.set_major_locator(MultipleLocator(tick))
    return unit


def draw_course(axes: Axes, x: np.ndarray, y: np.ndarray, look: Look, **style: Any) -> None:
    """A long one is thinned to the lowest and highest of each stretch, so that no peak is lost."""
    if (stride := math.ceil(2 * len(y) / _MOST_POINTS)) > 2:
        starts = np.arange(0, len(y), stride)
        x = np.repeat(x[starts], 2)
        y = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)]).ravel()
    marker = "o" if len(y) < 3 else ""
    axes.plot(x[: len(y)], y, marker=marker, markersize=3, **look.line, **style)


def draw_limit(axes: Axes, limit: Limit) -> None:
    """Shades what lies past it. Of two ends, one far from all that is drawn is left out."""
    low, high = axes.get_ylim()
    ends = {end: side for end, side in ((limit.min, 0), (limit.max, 1)) if math.isfinite(end)}
    nearest = min(ends, key=lambda end: max(low - end, end - high))
    ends = {e: s for e, s in ends.items() if e == nearest or max(low - e, e - high) < high - low}
    margin = 0.08 * (max(high, *ends) - min(low, *ends))
    frame = min(low, min(ends) - margin), max(high, max(ends) + margin)
    for end, side in ends.items():
        axes.axhline(end, **LIMIT.line, zorder=1.5, alpha=0.8)
        axes.axhspan(end, frame[side], color=LIMIT.colour, alpha=0.09, linewidth=0)
    axes.set_ylim(frame)


def frame_range(axes: Axes, low: float, high: float) -> None:
    """Shows at least an action's whole range, so that a small move looks small."""
    margin, (least, most) = 0.04 * (high - low) or 1.0, axes.dataLim.intervaly
    axes.set_ylim(min(low, least) - margin, max(high, most) + margin)
