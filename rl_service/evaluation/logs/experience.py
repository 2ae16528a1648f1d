"""Telling readings like those that a policy was trained on from those that are not."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from rl_service.evaluation.logs.blocks import blocks_of
from rl_service.replay.log.folder import StoredSteps

_KEPT, _FIRST_TRIED, _BATCH = 4_096, 256, 1_024  # rows
_MOST_COLUMNS = 256  # that distances are taken over, as of a picture
_STRETCHES, _USUAL, _SLACK = 20, 0.99, 1.2
_LEAST_REACH = 0.25  # in standard deviations
_LEAST_VARIANCE = 0.01  # of a combination of readings, so that noise is not blown up without end
_BEYOND = 0.2  # of a reading's range in training


class Experience:
    """A step is unfamiliar if it lies far from every step of a sample of training.

    Distances are in whitened readings, so a combination that never occurred is far although each
    reading is ordinary. Far is measured too: further than a stretch of training usually lies from
    the other stretches. Among many readings one that is out hardly adds to a distance, so each is
    held to its own range as well.
    """

    def __init__(self, sample: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """`sample` is in the order of time, and `low` and `high` are of all of training."""
        least_width = 1e-3 * np.abs(low) + 1e-6  # for a reading that never changed
        margin = np.where(high > low, _BEYOND * (high - low), least_width)
        self._low, self._high = low - margin, high + margin
        self._columns = _measured_columns(len(low))
        typical = np.clip(sample, *np.quantile(sample, [0.002, 0.998], axis=0))
        self._centre, deviations = typical.mean(axis=0), typical.std(axis=0)
        scale = np.where(np.ptp(typical, axis=0) > 0, deviations, margin[self._columns] / _BEYOND)
        standard = (typical - self._centre) / scale
        variances, axes = np.linalg.eigh(standard.T @ standard / len(sample))
        self._whitening = axes / scale[:, None] / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
        points = self._whitened(sample)
        self._reach = max(_SLACK * _usual_gap(points), _LEAST_REACH)
        self._points = np.random.default_rng(0).permutation(points)

    @classmethod
    def of(
        cls, sources: Sequence[StoredSteps], is_good: Callable[[np.ndarray], np.ndarray]
    ) -> "Experience | None":
        """In one pass and bounded memory. None if no step had good readings."""
        generator, size = np.random.default_rng(0), sources[0].spaces.observation.size
        low, high = np.full(size, np.inf), np.full(size, -np.inf)
        sample, lots = np.empty((0, len(_measured_columns(size)))), np.empty(0)
        for readings in _good_readings(sources, is_good):
            low, high = (
                np.minimum(low, readings.min(axis=0)),
                np.maximum(high, readings.max(axis=0)),
            )
            sample = np.vstack([sample, readings[:, _measured_columns(size)]])
            lots = np.append(lots, generator.random(len(readings)))
            kept = np.sort(np.argsort(lots)[:_KEPT])
            sample, lots = sample[kept], lots[kept]
        return cls(sample, low, high) if len(sample) else None

    def is_beyond(self, readings: np.ndarray) -> np.ndarray:
        """For each reading of each row: whether it lies well outside its range in training."""
        return (readings < self._low) | (readings > self._high)

    def is_unfamiliar(self, readings: np.ndarray) -> np.ndarray:
        flags = self.is_beyond(readings).any(axis=1)
        open_rows = np.flatnonzero(~flags)
        points = self._whitened(readings[open_rows][:, self._columns])
        for known in filter(len, np.split(self._points, [_FIRST_TRIED])):  # a few settle most rows
            is_far = _gaps(points, known) > self._reach
            open_rows, points = open_rows[is_far], points[is_far]
        flags[open_rows] = True
        return flags

    def _whitened(self, readings: np.ndarray) -> np.ndarray:
        return (readings - self._centre) @ self._whitening


def _measured_columns(size: int) -> np.ndarray:
    return np.arange(0, size, math.ceil(size / _MOST_COLUMNS))


def _good_readings(
    sources: Iterable[StoredSteps], is_good: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    for block in (block for steps in sources for block in blocks_of(steps)):
        readings = block.rows["observation"]
        if len(good := readings[is_good(readings)]):
            yield good.astype(np.float64)


def _usual_gap(points: np.ndarray) -> float:
    """Whole stretches are held out, since a step's neighbours in time are always near it."""
    if len(points) < 2:
        return 0.0
    stretches = np.array_split(np.arange(len(points)), min(_STRETCHES, len(points)))
    gaps = [_gaps(points[held], np.delete(points, held, axis=0)) for held in stretches]
    return float(np.quantile(np.concatenate(gaps), _USUAL))


def _gaps(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From each point to the nearest that is known."""
    squares, others = (points**2).sum(axis=1), (known**2).sum(axis=1)
    for start in range(0, len(points), _BATCH):
        across = points[start : start + _BATCH] @ (-2 * known.T)
        across += others
        squares[start : start + _BATCH] += across.min(axis=1)
    return np.sqrt(np.maximum(squares, 0))
