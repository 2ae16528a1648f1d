"""Numbers that loggers write for "no value", among readings for which no range is given."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

log = logging.getLogger(__name__)

_NINES = (999, 999.25, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_FULL_REGISTERS = (3276.7, 3276.8, 6553.5, 32767, 32768, 65535, 2**31, 2**32)
_CODES = np.array([*_NINES, *_FULL_REGISTERS], np.float32)  # With either sign.
_HUGE = 1e20  # Any number from here on is one too.
_SHOWN = 10


@dataclass
class _Sighting:
    place: str  # The first.
    count: int = 0


class Suspects:
    """A code is suspect if it is further from its column's other values than they are spread."""

    def __init__(self, is_watched: np.ndarray) -> None:
        self._is_watched = is_watched
        self._low, self._high = np.full((2, len(is_watched)), [[np.inf], [-np.inf]])
        self._seen: dict[tuple[int, float], _Sighting] = {}

    def watch(self, readings: np.ndarray, place: Callable[[int, int], str]) -> None:
        """`place` names a row and a column of `readings`, in which a bad row is NaN."""
        sizes = np.minimum(np.abs(readings), _HUGE).astype(np.float32)
        is_code = (np.isin(sizes, _CODES) | (sizes >= np.float32(_HUGE))) & self._is_watched
        others = np.where(is_code, np.nan, readings)
        self._low = np.fmin(self._low, np.fmin.reduce(others))
        self._high = np.fmax(self._high, np.fmax.reduce(others))
        for column in np.flatnonzero(is_code.any(axis=0)).tolist():
            rows = np.flatnonzero(is_code[:, column])
            codes = np.clip(readings[rows, column], -_HUGE, _HUGE)
            _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
            for first, count in zip(firsts, counts.tolist(), strict=True):
                account = f"{place(rows[first], column)}: {readings[rows[first], column]:g}"
                self._seen.setdefault((column, codes[first]), _Sighting(account)).count += count

    def report(self) -> None:
        suspects = []
        for (column, code), seen in self._seen.items():
            low, high = self._low[column], self._high[column]
            if low <= high and max(low - code, code - high) > high - low:
                suspects.append((seen.place, f"{seen.count:,}", low, high))
        for suspect in suspects[:_SHOWN]:
            log.warning(
                "%s is suspect (%s in all): it looks like a logger's code for no value, since the "
                "rest go from %g to %g. It is imported as a reading. To make such rows bad, give "
                "the reading a `valid` range in a --plant file.",
                *suspect,
            )
