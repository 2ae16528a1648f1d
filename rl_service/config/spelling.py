"""Values whose spelling leaves a doubt, and how messages quote what people typed."""

import logging
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

log = logging.getLogger(__name__)

SWITCH_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
CODE_FENCE = re.compile(r"^```\w*(?=\r?$)", re.MULTILINE)  # Comes along with pasted text.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \u2019\u00a0\u202f]\d{3})+")
_LEADING_ZERO = re.compile(r"[-+]?0\d+")
_MOST_WARNINGS = 5
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 100, 100


@dataclass(frozen=True, repr=False)
class Spelt:
    """A YAML value with its text, since what `NO`, `007` or `1.000` means depends on the key."""

    value: bool | int | float
    text: str

    def __repr__(self) -> str:
        return self.text


def keep_if_doubtful(value: bool | int | float, text: str) -> Any:
    if isinstance(value, bool):
        doubtful = text.lower() not in ("true", "false")
    else:
        doubtful = bool(_LEADING_ZERO.fullmatch(text) or _GROUPED.fullmatch(text))
    return Spelt(value, text) if doubtful else value


def as_yaml_reads(value: Any, name: str) -> Any:
    """The plain value, with a warning for each part that may have been meant as text."""
    doubts: list[tuple[str, Spelt]] = []

    def settle(part: Any, place: str) -> Any:
        if isinstance(part, Spelt):
            if not isinstance(part.value, float):
                doubts.append((place, part))
            return part.value
        if isinstance(part, Mapping):
            return {settle(k, place): settle(v, f"{place}.{k}") for k, v in part.items()}
        return [settle(item, place) for item in part] if isinstance(part, list) else part

    settled = settle(value, name)
    for place, part in doubts[:_MOST_WARNINGS]:
        text, read = shorten(part.text), shorten(str(part.value).lower())
        log.warning(
            '%s: %s is read as %s. If it is text, quote it: "%s".', shorten(place), text, read, text
        )
    if len(doubts) > _MOST_WARNINGS:
        log.warning("So are %d more values of %s.", len(doubts) - _MOST_WARNINGS, name)
    return settled


def refuse_grouped(written: object) -> None:
    """For a whole number. Like the next, raises a ValueError that says what it must be."""
    if _GROUPED.fullmatch(text := str(written).strip()):
        digits = re.sub(r"[^-\d]", "", text)
        raise ValueError(f"a whole number with no mark between thousands: write {shorten(digits)}")


def refuse_split(parts: Sequence[Any]) -> None:
    """For a list, in which the commas of 10,000 make two numbers."""
    texts = [str(part) for part in parts]
    if not all(re.fullmatch(r"[-+]?\d+", text) for text in texts):
        return
    if len(texts) > 1 and any(map(_LEADING_ZERO.fullmatch, texts)):
        example = next(_rejoined(texts), "1000")
        raise ValueError(
            "numbers that do not begin with a zero. A comma separates values and cannot group "
            f"thousands: write {shorten(example)}"
        )


def _rejoined(texts: list[str]) -> Iterator[str]:
    for found in re.finditer(r"[1-9]\d*(,0\d\d\b)+", ",".join(texts[:100])):
        yield found[0].replace(",", "")


def brief(value: Any) -> str:
    """`repr`, cut to a length that suits a message."""
    return shorten(_BRIEF.repr(value))


def shorten(text: object, most: int = 160) -> str:
    text = str(text)
    return text if len(text) <= most else f"{text[:most]}..."
