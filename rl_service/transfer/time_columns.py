"""Finds the column that plainly holds a table's times, or the two with its dates and clock."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rl_service.transfer.cells import is_number, tidy
from rl_service.transfer.times import CLOCK, epoch_unit, is_compact, is_date

SAMPLE_ROWS = 50

_TIME_WORDS = re.compile(
    r"[_@]?((unix|epoch|utc|local|sample|log|sim|elapsed)[ _-]?)?"
    r"(t|ts|date|time|date[ _/-]?time|time[ _-]?stamp|epoch|unix|zeit|zeitstempel)"
    r"([ _-]*[(\[]?(utc|local|unix|epoch|s|sec|seconds|ms|us|ns|min|h)[)\]]?)?",
    re.I,
)
_DATE_DIGITS = re.compile(r"\d+\W+(\w+\W+)?\d+")
_MIDNIGHT = re.compile(r"0?0:00[:.0]*")
_ZONED = re.compile(r":\d\d.*(Z|UTC|[+-]\d\d:?(\d\d)?)$")


class TimeColumns(NamedTuple):
    positions: list[int]
    is_certain: bool  # A bare number, or a clock with no date, may be something else.


def find_time_columns(
    headers: Sequence[str], samples: Mapping[int, Sequence[str]], episode: int | None
) -> TimeColumns | None:
    """Among the first cells of the spare columns. The episode's may lend its dates to a clock."""
    by_kind: dict[str | None, list[int]] = {}
    for at in sorted(samples, key=lambda at: _rank(headers[at], samples[at]), reverse=True):
        by_kind.setdefault(_kind(headers[at], list(map(tidy, samples[at]))), []).append(at)
    if "date" in by_kind and "clock" in by_kind:
        pair = [by_kind["date"][0], by_kind["clock"][0]]
        if "moment" not in by_kind or len(set(samples[by_kind["moment"][0]])) == 1:
            return TimeColumns(pair, True)
    for kind in ("moment", "clock", "number", "date"):
        for at in by_kind.get(kind, ()):
            # One value throughout is when the export was made, unless its header says otherwise.
            is_named = kind == "moment" and _TIME_WORDS.fullmatch(headers[at].strip())
            if at != episode and (is_named or len(set(samples[at])) > 1):
                return TimeColumns([at], kind == "moment")
    return None


def _rank(header: str, cells: Sequence[str]) -> tuple[int, bool]:
    """Of local times and UTC side by side, the second never jump."""
    return len(set(cells)), "utc" in header.lower() or any(map(_ZONED.search, cells))


def _kind(header: str, cells: Sequence[str]) -> str | None:
    is_named = bool(_TIME_WORDS.fullmatch(header.strip()))
    by_cell = {cell: _kind_of_cell(cell, is_named) for cell in set(cells)}
    kinds = [by_cell[cell] for cell in cells]
    if "moment" in kinds:  # Its midnights look like dates.
        kinds = ["moment" if kind == "date" else kind for kind in kinds]
    kind = max(kinds, key=kinds.count, default=None)
    typical = next((cell for cell in cells if by_cell[cell] == kind), "")
    if kind in ("date", "moment") and not (is_number(typical) or is_compact(typical)):
        return kind if is_date(CLOCK.sub("", typical)) else None
    return kind


def _kind_of_cell(cell: str, is_named: bool) -> str | None:
    if is_compact(cell) and (is_named or not cell.isdigit()):
        return "moment" if len(cell) > 8 else "date"
    if is_number(cell):
        is_epoch = re.fullmatch(r"\d+\.?\d*(e\+?\d+)?", cell, re.I) and epoch_unit(float(cell))
        return ("moment" if is_epoch else "number") if is_named else None
    clock = CLOCK.search(cell[:80])
    if clock and not clock.start():
        return "clock"
    if not _DATE_DIGITS.search(cell[: clock.start() if clock else 80]):
        return None
    return "moment" if clock and not _MIDNIGHT.fullmatch(clock[0]) else "date"
