"""Statistics in which one run is one draw, after Agarwal et al. (2021)."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from rl_service.evaluation.statistics import (
    RESAMPLES,
    Difference,
    Interval,
    percentile_interval,
    resamples,
)
from rl_service.seeds import derive_seed

# A bootstrap interval lies within the data, and the range of four seeds misses their true median
# one time in eight. That of five is the first to come near 95%.
FEWEST_SEEDS = 5


def interquartile_mean(values: npt.ArrayLike) -> np.ndarray:
    """Along the last axis, without a quarter at each end, rounded down: none of three values."""
    ordered = np.sort(values, axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def interval_of_iqm(values: Sequence[float]) -> Interval | None:
    if len(values) < 2:
        return None
    picks = resamples(len(values))
    estimates = [interquartile_mean(np.take(values, each)) for each in picks]
    return percentile_interval(np.concatenate(estimates), len(values))


def chance_to_beat(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """That a run of ours scores above one of theirs, each picked at random. A tie is a half."""
    return float((np.sign(np.subtract.outer(ours, theirs)).mean() + 1) / 2)


def group_difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """Each has a row a run and a column an episode.

    Runs are resampled within each group, and episodes for both at once, since all met the same.
    """
    episodes, mean = ours.shape[1], float(ours.mean() - theirs.mean())
    counts = [count for count in (len(ours), len(theirs), episodes) if count > 1]
    if not counts:
        return Difference(mean, None)
    generator = np.random.default_rng(derive_seed(0, "bootstrap"))
    blocks = min(1 + max(counts) // 100, RESAMPLES)  # bounds the memory

    def shares(count: int) -> np.ndarray:
        return generator.multinomial(count, np.full(count, 1 / count), RESAMPLES // blocks) / count

    estimates = [
        ((shares(len(ours)) @ ours - shares(len(theirs)) @ theirs) * shares(episodes)).sum(axis=1)
        for _ in range(blocks)
    ]
    return Difference(mean, percentile_interval(np.concatenate(estimates), min(counts)))
