"""What is kept of a long log to draw it: all of it coarsely, and its worst part in full."""

from collections.abc import Mapping

import numpy as np

from rl_service.evaluation.logs.blocks import Block

_MOST_STRETCHES, _CLOSE_UP = 120, 150


class Outline:
    """The mean and the highest of some columns, in equal stretches of a log. NaN is left out."""

    def __init__(self, steps: int, columns: int) -> None:
        self.stride = -(-steps // _MOST_STRETCHES)
        self.starts = np.arange(0, steps, self.stride)
        self._sums, self._counts = np.zeros((2, len(self.starts), columns))
        self.highest = np.full_like(self._sums, np.nan)

    def add(self, block: Block, values: np.ndarray) -> None:
        stretches, firsts = np.unique(
            (block.start + np.arange(len(values))) // self.stride, return_index=True
        )
        self._sums[stretches] += np.add.reduceat(np.nan_to_num(values), firsts)
        self._counts[stretches] += np.add.reduceat(~np.isnan(values), firsts, dtype=float)
        self.highest[stretches] = np.fmax(self.highest[stretches], np.fmax.reduceat(values, firsts))

    @property
    def mean(self) -> np.ndarray:
        return self._sums / np.where(self._counts, self._counts, np.nan)


class CloseUp:
    """The consecutive steps whose weights add up to most."""

    def __init__(self) -> None:
        self.start, self._weight = 0, -1.0
        self.actions: dict[str, np.ndarray] = {}

    def add(self, block: Block, weights: np.ndarray, actions: Mapping[str, np.ndarray]) -> None:
        width = min(_CLOSE_UP, len(weights))
        totals = np.convolve(np.nan_to_num(weights), np.ones(width), "valid")
        if totals[first := int(totals.argmax())] > self._weight:
            self.start, self._weight = block.start + first, totals[first]
            self.actions = {name: x[first : first + width].copy() for name, x in actions.items()}
