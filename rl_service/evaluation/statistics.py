"""Summaries of episodes, and an interval for the difference between two policies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import numpy.typing as npt

from rl_service.seeds import derive_seed

# A bootstrap interval lies within the data. Five differences of equally good policies share a
# sign one time in sixteen, so up to five episodes cannot support a verdict at 95%.
FEWEST_FOR_A_VERDICT = 6
RESAMPLES = 10_000

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """Policy minus baseline, episode by episode."""

    mean: float
    ci95: Interval | None  # None for a single episode, or for copies of one

    @property
    def sign(self) -> int:
        """+1 or -1 if the interval excludes zero, else 0."""
        return int(self.ci95[0] > 0) - int(self.ci95[1] < 0) if self.ci95 else 0


def paired_difference(policy: Sequence[float], baseline: Sequence[float]) -> Difference:
    differences = np.subtract(policy, baseline, dtype=np.float64)
    return Difference(float(differences.mean()), interval_of_mean(differences))


def interval_of_mean(values: npt.ArrayLike) -> Interval | None:
    """A percentile bootstrap. The same values always give the same interval."""
    sample = np.asarray(values, np.float64)
    if len(sample) < 2:
        return None
    means = [sample[picks].mean(axis=1) for picks in resamples(len(sample))]
    return percentile_interval(np.concatenate(means), len(sample))


def resamples(count: int) -> Iterator[np.ndarray]:
    """Rows of `count` indices drawn with replacement, in blocks that bound the memory."""
    generator = np.random.default_rng(derive_seed(0, "bootstrap"))
    blocks = 1 + count // 100
    for _ in range(blocks):
        yield generator.integers(count, size=(math.ceil(RESAMPLES / blocks), count))


def percentile_interval(estimates: np.ndarray, count: int) -> Interval:
    """The 95% interval from bootstrap estimates, each made of `count` values."""
    tail = _expanded_tail(count)
    low, high = np.quantile(estimates, [tail, 1 - tail]).tolist()
    return low, high


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation, which one value does not have."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _expanded_tail(count: int) -> float:
    """The share to cut from each end, in place of 2.5%.

    Plain percentiles are too narrow for a small sample: they ignore that its spread is only an
    estimate, and a low one. This widens them as far as Student's t interval would be.
    """
    normal, freedom = NormalDist(), count - 1
    z = normal.inv_cdf(0.975)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return normal.cdf(-t * math.sqrt(count / freedom))
