"""Replay that favours what the newest policies did, after Wang and Ross (2019)."""

import numpy as np

from rl_service.replay.backends.base import PrioritizedBackend
from rl_service.replay.samplers.base import Sample

# Reverb rebuilds its tree whenever rounding passes a fixed bound, so the sum must stay small.
_UNIT = 2.0**-40


class RecentSampler:
    """Draws the nth item ever added in proportion to `n ** exponent`, so no priority ever changes.

    The newest third of a buffer fills nearly two thirds of a batch. Once old items are evicted,
    those that remain come to count alike.
    """

    needs_priorities = True
    exponent = 1.5

    def __init__(self, table: PrioritizedBackend, capacity: int) -> None:
        self._table, self._capacity = table, capacity

    def add(self, items: np.ndarray, keys: np.ndarray) -> None:
        items, keys = items[-self._capacity :], keys[-self._capacity :]
        priorities = (_UNIT * (keys + 1.0) ** self.exponent).astype(np.float32)
        self._table.add_with_priorities(items, keys, priorities)

    def sample(self, batch_size: int, seed: int) -> Sample:
        return Sample(*self._table.sample_by_priority(batch_size, seed))

    def clear(self) -> None:
        self._table.clear()
