"""A table that has times: its rows in order, and an episode for each unbroken stretch."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rl_service.envs.plant.quantities import TIME_UNITS, span
from rl_service.episodes.steps import ends_episode
from rl_service.errors import UsageError
from rl_service.transfer.spool import Spool
from rl_service.transfer.timeline import Timeline, arrange, is_newest_first

log = logging.getLogger(__name__)

_OTHER_PERIOD = 0.1  # A usual spacing that is off by this share is no jitter.
_LEAST_REGULARITY, _TELLING_REGULARITY = 0.5, 0.8
_BREAKS_SHOWN = 5


@dataclass(frozen=True)
class TimedLog:
    """Arrays have a value for each row of `spool`, which is in the file's order."""

    path: Path
    header: str  # Of the times.
    spool: Spool
    row_numbers: np.ndarray
    times: np.ndarray
    in_seconds: bool
    is_labelled: bool  # Whether it has an episode column.

    def timeline(self, period: float | None, is_certain: bool) -> Timeline | None:
        """None if the column was only a guess, and its times are not those of steps."""
        labels = self.spool.gather(lambda rows: rows["episode"])
        written = np.arange(len(labels))
        if is_reversed := is_newest_first(self.times, labels * self.is_labelled):
            written = written[::-1]
        if not self.is_labelled:
            ends = self.spool.gather(ends_episode)[written]
            labels[written] = np.cumsum(ends) - ends
        arranged = functools.partial(arrange, written, self.times, labels, self.spool.are_equal)
        if not is_certain and arranged(None).regularity < _TELLING_REGULARITY:
            log.warning(
                "Ignoring the times in %s, which are not evenly spaced. Rows are taken to be in "
                "order. If they are not, name that column as `time` in the --columns file.",
                self.header,
            )
            return None
        timeline = arranged(period if self.in_seconds else None)
        self._require_regular(timeline, period)
        order = ", newest first" * is_reversed
        apart = f", {self._span(timeline.spacing)} apart" * (timeline.spacing > 0)
        log.info("Taking the rows' times from %s%s%s.", self.header, apart, order)
        self._report(timeline)
        return timeline

    def batches(
        self, timeline: Timeline, keeps_ids: bool, has_next: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows and their numbers, with the stretches in the order in which they begin."""
        if not len(timeline.rows):
            return
        if has_next:
            self._close(timeline.breaks)
        firsts = np.flatnonzero(np.r_[True, ~timeline.is_joined])
        lengths = np.diff(firsts, append=len(timeline.rows))
        ranks = self.times[timeline.rows[firsts]].argsort(kind="stable").argsort()
        ids = ranks
        if keeps_ids:
            ids = self.spool.gather(lambda rows: rows["episode"])[timeline.rows[firsts]]
            is_rest = np.r_[False, timeline.has_label][firsts]
            ids[is_rest] = ids.max() + 1 + ranks[is_rest].argsort().argsort()
        order = ranks.repeat(lengths).argsort(kind="stable")
        positions, episodes = timeline.rows[order], ids.repeat(lengths)[order]
        for start in range(0, len(order), self.spool.batch_size):
            part = slice(start, start + self.spool.batch_size)
            rows = self.spool.take(positions[part])
            rows["episode"] = episodes[part]
            yield rows, self.row_numbers[positions[part]]

    def _close(self, breaks: np.ndarray) -> None:
        """Ends each stretch. A next observation that was copied from across the break is none."""
        for before, after in breaks.tolist():
            (last,), (first,) = self.spool.read(before), self.spool.read(after)
            if ends_episode(last):
                continue
            self.spool.amend(before, truncated=True)
            if (last["next_observation"] == first["observation"]).all():
                self.spool.amend(before, next_observation=np.nan)

    def _require_regular(self, timeline: Timeline, period: float | None) -> None:
        spacing, start = timeline.spacing, f"{self.path}: by {self.header},"
        if period and spacing > 0:
            # Bare numbers may count any unit, or the periods themselves.
            units = np.array([1] if self.in_seconds else [*TIME_UNITS.values(), period])
            if np.abs(spacing * units / period - 1).min() > _OTHER_PERIOD:
                raise UsageError(
                    f"{start} its rows are {self._span(spacing)} apart, but the plant's period is "
                    f"{span(period)}. Export the log at that period, or change `period`."
                )
        if timeline.regularity < _LEAST_REGULARITY:
            raise UsageError(
                f"{start} only {timeline.regularity:.0%} of its rows come one period after the row "
                "before. Export the log at a fixed period. If it holds several plants, name the "
                "column that tells them apart as `episode` in the --columns file; if its times do "
                "not matter, put `time: null` there."
            )

    def _report(self, timeline: Timeline) -> None:
        if timeline.copies:
            log.info("Left out %s row(s) that repeat another.", f"{timeline.copies:,}")
        if not len(breaks := timeline.breaks):
            return
        places = [
            "rows {} and {}".format(*self.row_numbers[pair])
            + f" ({self._span(np.diff(self.times[pair]).item())})"
            for pair in breaks[:_BREAKS_SHOWN]
        ]
        log.warning(
            "Episodes are split at %s place(s) where rows are not one period apart: %s%s.",
            f"{len(breaks):,}",
            ", ".join(places),
            " and more" * (len(breaks) > _BREAKS_SHOWN),
        )

    def _span(self, length: float) -> str:
        return span(length) if self.in_seconds else f"{length:.4g}"
