"""Numbers, shares and periods as people type them. A ValueError says what one must be."""

import contextlib
import datetime
import math
import numbers
import re
from decimal import Decimal
from typing import Any

import numpy as np

from rl_service.config.spelling import SWITCH_WORDS, Spelt

MAX_TEXT = 200
LARGEST = float(np.finfo(np.float32).max)

_DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
_TERM = re.compile(rf"({_DECIMAL}) *([a-z]+)\.? *")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), Decimal("0.001")),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
}
TIME_UNITS = {unit: float(_SECONDS[unit]) for unit in ("d", "h", "min", "s", "ms")}


def text(value: Any) -> str:
    """A name or a unit. `on` and `007` stay as they were typed."""
    typed = str(value).strip() if isinstance(value, str | Spelt | numbers.Real) else ""
    if not 0 < len(typed) <= MAX_TEXT or typed.splitlines() != [typed]:
        raise ValueError(f"one line of text, of at most {MAX_TEXT} characters")
    return typed


def number(value: Any, unit: str = "") -> float:
    """Finite, and perhaps followed by its own unit."""
    bare = value.strip().removesuffix(unit) if isinstance(value, str) else value
    typed = _typed(bare).replace("_", "")
    if not re.fullmatch(rf"[-+]?{_DECIMAL}", typed) or abs(float(typed)) > LARGEST:
        raise ValueError(f"a finite number{f' in {unit}' if unit else ''}, written like 1200.5")
    return float(typed)


def setting(value: Any, unit: str = "") -> float:
    """A number, or the position of a switch."""
    word = _typed(value)
    return float(SWITCH_WORDS[word]) if word in SWITCH_WORDS else number(value, unit)


def change(value: Any, unit: str = "") -> float:
    if (size := number(value, unit)) <= 0:
        raise ValueError("above zero, or the action could never move")
    return size


def index(value: Any) -> int:
    if not re.fullmatch(r"\d{1,9}", _typed(value)):
        raise ValueError("a column's number, counted from 0")
    return int(_typed(value))


def bounds(value: Any, unit: str = "") -> list[float | None]:
    """An end that is null or infinite is open, and comes as None."""
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise ValueError("two numbers, [lowest, highest], written like [0, 1200.5]")
    low, high = (
        None if end is None or re.fullmatch(endless, _typed(end)) else number(end, unit)
        for end, endless in zip(value, (r"-\.?inf", r"\+?\.?inf"), strict=True)
    )
    if low is not None and high is not None and low >= high:
        raise ValueError("[lowest, highest], with the first below the second")
    return [low, high]


def share(value: Any) -> float:
    typed = _typed(value)
    found = re.fullmatch(rf"\+?({_DECIMAL}) *(%?)", typed)
    if not found or float(found[1]) > LARGEST:
        raise ValueError("a share of zero or more, written like 2.5% or 0.025")
    if not found[2] and float(found[1]) >= 1:
        whole = percent(float(found[1]))
        raise ValueError(f"written with a percent sign, since it could be {typed}% or {whole}")
    return float(Decimal(found[1]) / (100 if found[2] else 1))


def percent(fraction: float) -> str:
    """Text from which `share` gives the same float."""
    return f"{(Decimal(repr(fraction)) * 100).normalize():f}%"


def seconds(value: Any) -> float:
    is_span = isinstance(value, datetime.timedelta)
    typed = f"{value.total_seconds()} s" if is_span else _typed(value)
    if re.fullmatch(_DECIMAL, typed):
        raise ValueError(f"given with its unit: {typed} s, {typed} min or {typed} h")
    if re.fullmatch(r"\d+:\d\d", typed):
        raise ValueError(f"given in full, since it could be 00:{typed} or {typed}:00")
    if clock := _CLOCK.fullmatch(typed):
        typed = "{} h {} min {} s".format(*clock.groups())
    total = math.nan
    if not _TERM.sub("", typed):
        with contextlib.suppress(KeyError):
            total = float(sum(Decimal(n) * _SECONDS[unit] for n, unit in _TERM.findall(typed)))
    if not 0 < total <= LARGEST:
        raise ValueError("a time above zero, written like 5 min, 0.5 s, 1 h or 00:05:00")
    return total


def span(length: float, digits: int = 3) -> str:
    """Seconds as a period is typed, in the largest unit of which they make one."""
    counts = {unit: float(f"{length / size:.{digits}g}") for unit, size in TIME_UNITS.items()}
    unit = next((unit for unit, count in counts.items() if abs(count) >= 1), "s")
    return f"{counts[unit]:.{digits}g} {unit}"


def _typed(value: Any) -> str:
    """In lower case, with plain spaces and minus signs. Empty for what is no short scalar."""
    try:
        return " ".join(text(value).lower().replace("\N{MINUS SIGN}", "-").split())
    except ValueError:
        return ""
