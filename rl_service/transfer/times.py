"""Times as historians and spreadsheets write them, in seconds. pandas parses them."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from rl_service.config.spelling import brief
from rl_service.errors import UsageError
from rl_service.transfer.cells import CellParser, Cells, is_number, tidy
from rl_service.transfer.fields import TIME

DAY = 86400.0
CLOCK = re.compile(r"(?<!\d)\d{1,2}:\d\d.*")

_CLOCK_FORMATS = [
    clock + zone
    for zone in ("", "%z", " %z")
    for clock in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%f %p")
]
# A zone's name says too little (CST is three of them), so such a time is taken as it stands.
_ZONE_NAME = re.compile(r"\s+(?![AP]M\b)[A-Z]{1,5}$|\s*(UTC|GMT)(?=[+-])")
_PLAIN_DATES = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
_DATES_BY_ORDER = {
    "dmy": ["%d %m %Y", "%d %m %y"],
    "mdy": ["%m %d %Y", "%m %d %y"],
    "ymd": ["%Y %m %d", "%y %m %d"],
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.I)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([T _]?\d{4}(\d\d)?Z?)?")
_EPOCH_SECONDS = 5e8, 5e9  # From 1985 on; or that many thousandths, millionths or billionths.


def is_date(text: str) -> bool:
    formats = _PLAIN_DATES + [each for order in _DATES_BY_ORDER.values() for each in order]
    return bool(np.isfinite(_parse([_date_words(text)], formats)[0]))


def is_compact(text: str) -> bool:
    """As 20240305 and 20240305T101500 are."""
    return bool(_COMPACT.fullmatch(text))


def epoch_unit(number: float) -> float | None:
    """In seconds, if the number can be a count since 1970."""
    low, high = _EPOCH_SECONDS
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if low <= number * unit < high), None)


def joined(dates: Cells, times_of_day: Cells) -> list[str]:
    """From two columns. A spreadsheet may have given the dates a midnight."""
    days = {date: CLOCK.sub("", date).strip().rstrip("T") for date in set(dates)}
    pairs = zip(dates, times_of_day, strict=True)
    return [f"{days[date]} {time}" if days[date] and time.strip() else "" for date, time in pairs]


class TimeReader:
    """Reads a column batch by batch. Day and month stay open until a date tells them apart."""

    def __init__(self, format: str | None, parser: CellParser) -> None:
        self._format, self._parser = format, parser
        orders = [_order_of(format)] if format else _DATES_BY_ORDER
        self._batches: dict[str, list[np.ndarray]] = {order: [] for order in orders}
        self._kind: str | None = None  # Told by the first batch that has a digit.
        self._doubt = ""

    def read(self, cells: Cells, place: Callable[[int], str]) -> np.ndarray:
        """NaN where a cell is no time. Only `finish` has the times themselves."""
        self._kind = self._kind or self._kind_of(cells)
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            found = dict.fromkeys(self._batches, _since_1970(cells))
        elif self._kind == "number":
            found = dict.fromkeys(self._batches, self._parser.numbers(cells, TIME))
        else:
            found = self._read_text(_as_text(cells))
        counts = {order: np.isfinite(times).sum() for order, times in found.items()}
        for order, times in found.items():
            if counts[order] < max(counts.values()):
                del self._batches[order]
            else:
                self._batches[order].append(times)
        readings = np.array([found[order] for order in self._batches])
        is_read = np.isfinite(readings).all(axis=0)
        if not self._doubt and (differs := is_read & (readings != readings[0]).any(axis=0)).any():
            self._doubt = self._ask_for_format(cells[differs.argmax()], place(differs.argmax()))
        return np.where(is_read, readings[0], np.nan)

    def finish(self) -> tuple[np.ndarray, bool]:
        """Every row's time, and whether it is in seconds: a bare number may have any unit."""
        times, *others = (np.concatenate(batches) for batches in self._batches.values())
        is_read = np.isfinite([times, *others]).all(axis=0)
        if any((times != other)[is_read].any() for other in others):
            raise UsageError(self._doubt)
        times[~is_read] = np.nan
        if self._kind == "time of day" or not re.search("%[djcx]", self._format or "%d"):
            times[is_read] = np.unwrap(times[is_read], period=DAY)
        if self._kind == "number" and is_read.any():
            unit = epoch_unit(np.median(times[is_read]))
            return times * (unit or 1), unit is not None
        return times, True

    def _kind_of(self, cells: Cells) -> str | None:
        if self._format or (isinstance(cells, np.ndarray) and cells.dtype.kind == "M"):
            return "date"
        texts = [tidy(text) for text in _as_text(cells[:100]) if re.search(r"\d", text)]
        kinds = [
            "number"
            if is_number(text) and not is_compact(text)
            else ("time of day" if CLOCK.match(text) else "date")
            for text in texts
        ]
        return max(kinds, key=kinds.count, default=None)

    def _read_text(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        if self._kind == "time of day":
            return dict.fromkeys(self._batches, _times_of_day([tidy(text) for text in texts]))
        is_iso = texts[0].lstrip()[:4].isdigit()  # Or trying it would only cost time.
        times = _parse(texts, [self._format] if self._format else ["ISO8601"] * is_iso)
        rest = np.flatnonzero(np.isnan(times))
        found = {order: times.copy() for order in self._batches}
        if len(rest):
            dates, clocks = zip(*(_date_and_clock(texts[at]) for at in rest.tolist()), strict=True)
            which, days = pd.factorize(np.array(dates, object))
            days, seconds = list(map(_date_words, days)), _times_of_day(clocks)
            for order, its_times in found.items():
                formats = _DATES_BY_ORDER.get(order, []) + _PLAIN_DATES * (not self._format)
                its_times[rest] = _parse(days, formats)[which] + seconds
        return found

    def _ask_for_format(self, cell: str, place: str) -> str:
        date, clock = _date_and_clock(cell)
        year = "%Y" if re.search(r"\d{4}", date) else "%y"
        mark = next(iter(re.findall(r"[-/.]", date)), " ")
        fits = (each for each in _CLOCK_FORMATS if np.isfinite(_parse([clock], [each])[0]))
        end = f" {next(fits, '%H:%M')}" if CLOCK.search(cell) else ""
        formats = [
            mark.join(year if letter == "y" else f"%{letter}" for letter in order) + end
            for order in self._batches
        ]
        choices = " or ".join(f'`time_format: "{each}"`' for each in formats)
        return (
            f"{place}: {brief(cell)} can be read in more than one way, and no date in the log "
            f"shows which is meant. Put {choices} in the --columns file."
        )


def check_format(format: str) -> None:
    """Raises a ValueError that says what is wrong with it."""
    if "%" not in format:
        raise ValueError("it has no % code")
    try:
        pd.to_datetime(["0"], format=format, errors="coerce")
    except re.error:
        raise ValueError("it has a code twice; minutes are %M, and months %m") from None


def _order_of(format: str) -> str:
    return "".join(re.findall(r"%([dmyY])", format)).lower()


def _as_text(cells: Cells) -> Sequence[str]:
    return cells.astype(str).tolist() if isinstance(cells, np.ndarray) else cells


def _date_and_clock(cell: str) -> tuple[str, str]:
    """A spreadsheet writes midnight as the date alone."""
    text = tidy(cell)
    if found := CLOCK.search(text):
        return text[: found.start()], found[0]
    if is_compact(text):
        clock = ":".join(re.findall(r"\d\d", text[8:]))
        return f"{text[:4]} {text[4:6]} {text[6:8]}", clock or "0:00"
    return text, "0:00"


def _date_words(date: str) -> str:
    return " ".join(re.findall(r"\d+|[^\W\d_]{2,}", _WEEKDAY.sub("", date)))


def _times_of_day(clocks: Sequence[str]) -> np.ndarray:
    """Seconds from midnight, in UTC if they have an offset. 24:00 is a day's end."""
    which, distinct = pd.factorize(np.array(clocks, object))
    texts = [_ZONE_NAME.sub("", " ".join(text.upper().split())) for text in distinct]
    texts = [re.sub(r"(?<=\d)(?=[AP]M)", " ", text.replace(",", ".")) for text in texts]
    is_end = np.array([text.startswith("24:") for text in texts])
    seconds = _parse([re.sub("^24:", "00:", text) for text in texts], _CLOCK_FORMATS)
    return (seconds - _parse(["0"], ["%H"]) + DAY * is_end)[which]


def _parse(texts: Sequence[str], formats: Sequence[str]) -> np.ndarray:
    """Each by the first format that fits it, or else NaN."""
    cells, seconds = np.array(texts, object), np.full(len(texts), np.nan)
    for format in formats:
        if (rest := np.isnan(seconds)).any():
            moments = pd.to_datetime(cells[rest], format=format, errors="coerce", utc=True)
            seconds[rest] = _since_1970(moments.tz_localize(None).to_numpy())
    return seconds


def _since_1970(moments: np.ndarray) -> np.ndarray:
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")
