"""Telling a call that follows the last one from one that comes after a gap."""

import collections
import contextlib
import datetime
import logging
import math
import statistics
from typing import Any

import numpy as np

from rl_service.config.spelling import brief
from rl_service.errors import UsageError

log = logging.getLogger(__name__)

_LATEST, _EARLIEST = 1.5, 0.5  # in periods
_JITTER_SECONDS = 1.0  # of the machine's own clock, where the plant states no period


def seconds_of(time: Any) -> float:
    """From seconds, a Python, NumPy or pandas time, or ISO 8601 text."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, OSError):
        if isinstance(time, str | datetime.datetime | np.datetime64):
            return datetime.datetime.fromisoformat(str(time)).timestamp()
        datetime.datetime.fromtimestamp(seconds := float(time))  # which refuses NaN
        return seconds
    raise UsageError(f"time is {brief(time)}, but must be seconds, a datetime or ISO 8601 text.")


class Clock:
    """With no `period`, it goes by the usual time between the recent calls."""

    def __init__(self, period: float | None, last: float | None) -> None:
        self._period, self._last = period, last
        self._recent: collections.deque[float] = collections.deque(maxlen=15)
        self._has_warned = False

    def advance(self, now: float, is_wall_time: bool) -> str:
        """What parts that time from the last one; or nothing, if it is one step later."""
        last, self._last = self._last, now
        if last is None:
            return "it is the first call"
        if (passed := now - last) <= 0:
            return "the clock has gone back" if passed else "the clock stands still"
        if self._period:
            longest = _LATEST * self._period
        elif self._recent:
            longest = _LATEST * statistics.median(self._recent) + _JITTER_SECONDS * is_wall_time
        else:
            longest = math.inf
        self._recent.append(passed)
        self._warn_if_early()
        return f"{passed:,.6g} s have passed since the last call" if passed > longest else ""

    def _warn_if_early(self) -> None:
        if self._has_warned or not self._period or len(self._recent) < 3:
            return
        if (usual := statistics.median(self._recent)) < _EARLIEST * self._period:
            self._has_warned = True
            log.warning(
                "The calls are %.3g s apart, and each is taken for a step of the plant's period, "
                "%g s. Call once a period, or give the plant's own clock as time=.",
                *(usual, self._period),
            )
