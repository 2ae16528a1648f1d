"""Stretches of consecutive steps, for an agent that replays them."""

import numpy as np

from rl_service.replay.backends.base import ReplayBackend
from rl_service.replay.samplers.base import Sample

STRETCHES, STRETCH_STEPS = 16, 32
STRETCH_PERIOD = 3  # only every so many train steps has a use for stretches
TAGS = 2  # an item ends in its episode and its step; in a sample, in 0 and whether it is real
_USABLE = -TAGS - 1  # before those, whether its step may be learned from
_BASE = 4096  # a slot is stored as two digits of this, since float32 counts only to 16 million


class StretchSampler:
    """A sample is single steps and then, step by step, `STRETCHES` stretches side by side.

    The table draws where each begins. What follows is in a ring here, so a row is held twice
    whatever the stretches' length. One that meets its episode's end repeats its last step.
    From a step that is not usable on, none is real.
    """

    def __init__(self, table: ReplayBackend, capacity: int) -> None:
        self._table, self._capacity = table, capacity
        self._ring: np.ndarray | None = None  # by key, modulo the capacity
        self._following = np.zeros(capacity, np.int64)  # each slot's next, or itself
        self._count = self._newest = 0
        self.clear()

    def add(self, items: np.ndarray, keys: np.ndarray) -> None:
        if self._ring is None:
            self._ring = np.zeros((self._capacity, items.shape[1]), items.dtype)
        items, keys = items[-self._capacity :].copy(), keys[-self._capacity :]
        slots = keys % self._capacity
        self._following[slots], self._newest = slots, int(keys[-1])
        for (episode, step), key in zip(items[:, -TAGS:].tolist(), keys.tolist(), strict=True):
            last_step, last_key = self._ends.pop(episode, (None, 0))
            if last_step == step - 1 and self._newest - last_key < self._capacity:
                self._following[last_key % self._capacity] = key % self._capacity
            self._ends[episode] = step, key
        while self._newest - self._ends[oldest := next(iter(self._ends))][1] >= self._capacity:
            del self._ends[oldest]
        items[:, -2], items[:, -1] = np.divmod(slots, _BASE)
        self._ring[slots], self._count = items, min(self._count + len(items), self._capacity)
        self._table.add(items)

    def sample(self, batch_size: int, seed: int) -> Sample:
        assert self._ring is not None
        starts = np.asarray(self._table.sample(STRETCHES, seed))[:, -TAGS:].astype(np.int64)
        slots = [starts[:, 0] * _BASE + starts[:, 1]]
        for _ in range(STRETCH_STEPS - 1):
            slots.append(self._following[slots[-1]])
        steps, items = np.concatenate(slots), self.single_steps(batch_size, seed)
        stretches = items[-len(steps) :]
        stretches[:, :-TAGS], stretches[:, -1] = self._ring[steps, :-TAGS], 1
        stretches[STRETCHES:, -1] = steps[STRETCHES:] != steps[:-STRETCHES]
        stretches[:, -1] *= stretches[:, _USABLE].reshape(-1, STRETCHES).cumprod(axis=0).ravel()
        return Sample(items)

    def single_steps(self, batch_size: int, seed: int) -> np.ndarray:
        """A sample with zeros in the place of its stretches."""
        assert self._ring is not None
        count = batch_size - STRETCHES * STRETCH_STEPS
        ages = np.random.default_rng([seed, 1]).integers(self._count, size=count)
        slots = (self._newest - ages) % self._capacity
        if not (is_usable := self._ring[slots, _USABLE] > 0).all() and is_usable.any():
            slots = np.resize(slots[is_usable], count)
        items = np.zeros((batch_size, self._ring.shape[1]), self._ring.dtype)
        items[:count, :-TAGS] = self._ring[slots, :-TAGS]
        items[:count, -1] = 1
        return items

    def clear(self) -> None:
        self._count = self._newest = 0
        self._ends: dict[float, tuple[float, int]] = {}  # by episode: its newest step, and its key
        self._table.clear()
