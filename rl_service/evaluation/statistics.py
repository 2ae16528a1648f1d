"""Summaries of episodes, and an interval for the difference between two policies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rl_service.seeds import derive_seed

# A bootstrap interval lies within the data. Five differences of equally good policies share a
# sign one time in sixteen, so up to five episodes cannot support a verdict at 95%.
FEWEST_FOR_A_VERDICT = 6
_RESAMPLES = 10_000


@dataclass(frozen=True)
class Difference:
    """Policy minus baseline, episode by episode."""

    mean: float
    ci95: tuple[float, float] | None  # None for a single episode

    @property
    def sign(self) -> int:
        """+1 or -1 if the interval excludes zero, else 0."""
        return int(self.ci95[0] > 0) - int(self.ci95[1] < 0) if self.ci95 else 0


def paired_difference(policy: Sequence[float], baseline: Sequence[float]) -> Difference:
    """A percentile bootstrap over the pairs. The same values always give the same interval."""
    differences = np.subtract(policy, baseline, dtype=np.float64)
    count = len(differences)
    if count < 2:
        return Difference(float(differences.mean()), None)
    generator = np.random.default_rng(derive_seed(0, "bootstrap"))
    blocks = 1 + count // 100  # bounds the memory
    means = np.concatenate(
        [
            generator.choice(differences, (math.ceil(_RESAMPLES / blocks), count)).mean(axis=1)
            for _ in range(blocks)
        ]
    )
    tail = _expanded_tail(count)
    low, high = np.quantile(means, [tail, 1 - tail]).tolist()
    return Difference(float(differences.mean()), (low, high))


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
