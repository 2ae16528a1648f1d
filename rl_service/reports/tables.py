"""Figures as people read them, on a terminal or in a report."""

import math
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rl_service.evaluation.statistics import Difference, Interval

Rows = list[list[str]]  # the first is the header; a row of one cell heads those below it
MET, NOT_MET, FINE, CONCERN = "met", "NOT MET", "fine", "CONCERN"
_UNLIMITED = 1_000_000  # columns, so that no figure is wrapped or cut


def number(value: float | None, sign: str = "") -> str:
    """Two decimals, or as many as it takes to show three digits."""
    if value is None:
        return "-"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:{sign}.2e}"
    decimals = max(2, 2 - math.floor(math.log10(abs(value)))) if value else 2
    return f"{value:{sign},.{decimals}f}"


def interval(ends: Interval | None, sign: str = "") -> str:
    return " to ".join(number(end, sign) for end in ends or ()) or "-"


def share(fraction: float | None) -> str:
    """In per cent, and never rounded to zero."""
    if not fraction:
        return "-" if fraction is None else "0%"
    return f"{fraction:,.{max(0, -math.floor(math.log10(abs(fraction))))}%}"


def with_unit(figure: str, unit: str) -> str:
    return f"{figure} {unit}" if unit and figure != "-" else figure


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def gain(amount: float, share: float | None) -> str:
    return number(amount, "+") + ("" if share is None else f" ({share:+,.1%})")


def estimate(difference: Difference, share: float | None) -> str:
    ends = interval(difference.ci95, "+")
    return f"{gain(difference.mean, share)} an episode, with a 95% interval of {ends}"


def difference_cells(difference: Difference | None, share: float | None = None) -> list[str]:
    return [gain(difference.mean, share), interval(difference.ci95, "+")] if difference else []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def aligned(rows: Rows, is_prose: bool = False) -> str:
    sides = range(len(rows[0]))
    columns = (Column(justify="right" if index and not is_prose else "left") for index in sides)
    table = Table(*columns, box=None, show_header=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    lines = Console(width=_UNLIMITED).render_lines(table, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


def _printable(text: str) -> str:
    """A name with a line break or an escape code in it must not redraw the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
