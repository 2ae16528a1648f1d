"""Puts a log's rows in order of time, and tells which are one period apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

JITTER = 0.2  # How far from one period two rows may be apart, as a share of it.


@dataclass(frozen=True)
class Timeline:
    rows: np.ndarray  # Their positions in the file, by label and then in time.
    has_label: np.ndarray  # For each but the first: whether it has the label of the one before,
    is_joined: np.ndarray  # and whether a step may go from that one to it.
    spacing: float  # The usual one; NaN if no two rows differ in time.
    copies: int  # Rows left out, as they repeat another.

    @property
    def regularity(self) -> float:
        return float(self.is_joined.sum() / self.has_label.sum()) if self.has_label.any() else 1.0

    @property
    def breaks(self) -> np.ndarray:
        """The positions of the two rows around each."""
        at = np.flatnonzero(self.has_label & ~self.is_joined)
        return np.column_stack([self.rows[at], self.rows[at + 1]])


def is_newest_first(times: np.ndarray, labels: np.ndarray) -> bool:
    gaps = _gaps(np.argsort(labels, kind="stable"), times, labels)
    return bool((gaps < 0).sum() > (gaps > 0).sum())


def arrange(
    rows: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    are_equal: Callable[[np.ndarray, np.ndarray], np.ndarray],
    period: float | None,
) -> Timeline:
    """`rows` are positions, in the order of logging. Only those with one label are ever joined.

    Sorting by time would mix the two passes of a clock that was set back. So rows that are one
    period apart in the log stay together as a run, and it is the runs that are sorted.
    """
    rows = rows[np.isfinite(times[rows])]
    by_time = rows[np.lexsort((times[rows], labels[rows]))]
    gaps = _gaps(by_time, times, labels)
    spacing = _usual(gaps[gaps > 0])
    period = period or spacing

    twins = np.flatnonzero(gaps == 0)
    is_copy = np.zeros(len(times), np.bool_)
    is_copy[by_time[twins + 1]] = are_equal(by_time[twins], by_time[twins + 1])
    rows, by_time = rows[~is_copy[rows]], by_time[~is_copy[by_time]]

    close = np.flatnonzero(_gaps(by_time, times, labels) < (1 - JITTER) * period)
    has_rival = np.zeros(len(times), np.bool_)  # Another row claims much the same time.
    has_rival[by_time[close]] = has_rival[by_time[close + 1]] = True

    rows = rows[np.argsort(labels[rows], kind="stable")]
    begins = _run_beginnings(_gaps(rows, times, labels), period)[: len(rows)]
    order = np.lexsort((times[rows[begins]][np.cumsum(begins) - 1], labels[rows]))
    rows, begins = rows[order], begins[order]

    gaps = _gaps(rows, times, labels)
    is_doubtful = begins[1:] & (has_rival[rows[:-1]] | has_rival[rows[1:]])
    is_joined = _is_near(gaps, period) & ~is_doubtful
    return Timeline(rows, ~np.isnan(gaps), is_joined, spacing, int(is_copy.sum()))


def _gaps(rows: np.ndarray, times: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From each row to the next; NaN where the label changes."""
    return np.where(np.diff(labels[rows]) == 0, np.diff(times[rows]), np.nan)


def _is_near(gaps: np.ndarray, period: float) -> np.ndarray:
    return np.abs(gaps - period) <= JITTER * period


def _usual(gaps: np.ndarray) -> float:
    if not len(gaps):
        return np.nan
    return float(gaps[_is_near(gaps, np.quantile(gaps, 0.5, method="lower"))].mean())


def _run_beginnings(gaps: np.ndarray, period: float) -> np.ndarray:
    goes_on, stands = _is_near(gaps, period), np.abs(gaps) <= JITTER * period
    # An export that is sorted by local time shuffles the hour that autumn has twice.
    goes_on[1:-1] &= ~(stands[:-2] & stands[2:])
    return np.r_[True, ~goes_on]
