"""Days and times as people write them, and as seconds since Monday at midnight."""

import contextlib
import re
from datetime import date, datetime
from typing import Any

import numpy as np

from rl_service.config.spelling import brief
from rl_service.config.text import suggest
from rl_service.errors import UsageError

DAY = 24 * 3600
WEEK = 7 * DAY

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {
    **dict.fromkeys(("weekdays", "weekday"), range(5)),
    **dict.fromkeys(("weekends", "weekend"), range(5, 7)),
    **dict.fromkeys(("daily", "all", "every day"), range(7)),
}
_DAY_RANGE = re.compile(r"\s*[-\N{EN DASH}]\s*|\s+to\s+")
_TIME = re.compile(r"(\d{1,2})(?::([0-5]\d)(?::([0-5]\d))?)?\s*(?:([ap])\.?m\.?)?")
_DATE = re.compile(r"(?P<date>.{1,20}?\d{4}|\d{4}[-/.]\d\d?[-/.]\d\d?)(?:,? (?P<time>.+))?")
_DATE_FORMS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_days(value: Any) -> list[int]:
    """Monday is 0. Reads `Mon`, `fri-mon`, `weekdays`, and lists of those."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) for item in items):
        raise UsageError(f"days must be names, such as mon-fri or [sat, sun], not {brief(value)}.")
    days: set[int] = set()
    for word in map(str.strip, ",".join(items).lower().split(",")):
        if word in _DAY_GROUPS:
            days.update(_DAY_GROUPS[word])
        else:
            ends = [_parse_day(end) for end in _DAY_RANGE.split(word, maxsplit=1)]
            days.update((ends[0] + offset) % 7 for offset in range((ends[-1] - ends[0]) % 7 + 1))
    return sorted(days)


def parse_time_of_day(value: Any) -> int:
    """Seconds since midnight, from `7:30`, `19:00:00`, `24:00` or `7 pm`."""
    match = _TIME.fullmatch(str(value).strip().lower())
    # A bare number could be hours, or the minutes that other YAML tools make of 19:00.
    if match and (match[2] or match[4]):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
        fits_the_clock = not match[4] or 1 <= hours <= 12
        if match[4]:
            hours = hours % 12 + (12 if match[4] == "p" else 0)
        total = hours * 3600 + minutes * 60 + seconds
        if fits_the_clock and total <= DAY:
            return total
    raise UsageError(f"{brief(value)} is not a time of day. Write it like 07:30, 19:00 or 7 pm.")


def second_of_week(time: Any) -> float:
    """Reads the wall clock of an ISO 8601 string or a Python, NumPy or pandas time."""
    parsed = time.flat[0] if isinstance(time, np.ndarray) and time.size == 1 else time
    if isinstance(parsed, np.datetime64):
        parsed = parsed.astype("datetime64[us]").item()
    if isinstance(parsed, bytes):
        parsed = parsed.decode(errors="replace")
    if isinstance(parsed, date | str):  # through text, since pandas' NaT passes for a datetime
        try:
            moment = datetime.fromisoformat(str(parsed).strip())
        except ValueError:
            pass
        else:
            minutes = (moment.weekday() * 24 + moment.hour) * 60 + moment.minute
            return minutes * 60 + moment.second + moment.microsecond / 1e6
    raise UsageError(f"{brief(time)} is not a date and time like 2024-01-15 06:00.")


def parse_start(written: Any) -> float:
    """As `second_of_week`, and also from a date in any order that leaves no doubt."""
    days = set()
    if match := _DATE.fullmatch(" ".join(str(written).split())):
        for form in _DATE_FORMS:
            with contextlib.suppress(ValueError):
                days.add(datetime.strptime(re.sub(r"[-/., ]+", " ", match["date"]), form).date())
    try:
        return second_of_week(written)
    except UsageError:
        if not match or not days:
            raise
    if len(days) > 1:
        either = " or ".join(map(str, sorted(days)))
        raise UsageError(f"{brief(written)} is ambiguous. Write its date as {either}.")
    return (days.pop().weekday() * DAY + parse_time_of_day(match["time"] or "0:00")) % WEEK


def describe_span(begin: int, end: int) -> str:
    """Such as `Monday 19:00 to Tuesday 06:00`. The end may lie in the next week."""
    first_day, last_day = begin // DAY, (end - 1) // DAY
    until = format_time_of_day(end - last_day * DAY)
    if last_day != first_day:
        until = f"{_DAY_NAMES[last_day % 7].title()} {until}"
    return f"{_DAY_NAMES[first_day % 7].title()} {format_time_of_day(begin % DAY)} to {until}"


def format_time_of_day(seconds: int) -> str:
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}"
    return f"{text}:{seconds % 60:02}" if seconds % 60 else text


def _parse_day(word: str) -> int:
    for day, name in enumerate(_DAY_NAMES):
        if len(word) >= 2 and f"{name}s".startswith(word.rstrip(".") or word):
            return day
    raise UsageError(
        f"{brief(word)} is not a day.{suggest(word, [*_DAY_NAMES, *_DAY_GROUPS])} "
        "Use names such as mon or Monday, ranges such as mon-fri, weekdays, weekends or daily."
    )
