"""Flat observations as network inputs: float32, with Discrete parts one-hot."""

import numpy as np

from rl_service.envs.spaces import FlatSpace


class Features:
    """Feature i is column `source[i]`, or where `is_one_hot[i]`, whether that is `category[i]`."""

    def __init__(self, space: FlatSpace) -> None:
        plan: list[tuple[int, bool, int]] = []
        for leaf in space.leaves:
            for column in range(leaf.columns.start, leaf.columns.stop):
                if leaf.categorical:
                    values = range(int(space.low[column]), int(space.high[column]) + 1)
                    plan += [(column, True, value) for value in values]
                else:
                    plan.append((column, False, 0))
        self.source, self.is_one_hot, self.category = map(np.array, zip(*plan, strict=True))
        self.size = len(plan)
        self.has_one_hot = bool(self.is_one_hot.any())

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        if self.has_one_hot:
            picked = flat[..., self.source]
            flat = np.where(self.is_one_hot, picked == self.category, picked)
        return flat.astype(np.float32, copy=False)
