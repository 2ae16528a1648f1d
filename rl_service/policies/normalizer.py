"""Running standardisation of observations."""

import numpy as np

from rl_service.storage.state import State

CLIP = 10.0  # deviations
_SMALLEST_VARIANCE = 1e-8


def standardize(inputs: np.ndarray, shift_and_scale: np.ndarray) -> np.ndarray:
    shift, scale = shift_and_scale
    return np.minimum(np.maximum((inputs - shift) * scale, -CLIP), CLIP)


class Normalizer:
    """The mean and variance of every observation recorded, kept in float64 by Chan's method."""

    def __init__(self, size: int) -> None:
        self.load_state_dict({"count": 0, "mean": np.zeros(size), "squares": np.zeros(size)})

    def update(self, features: np.ndarray) -> None:
        if not len(features):
            return
        batch = features.astype(np.float64)
        batch_mean, total = batch.mean(axis=0), self._count + len(batch)
        step = batch_mean - self._mean
        between = step**2 * (self._count * len(batch) / total)
        self.load_state_dict(
            {
                "count": total,
                "mean": self._mean + step * (len(batch) / total),
                "squares": self._squares + ((batch - batch_mean) ** 2).sum(axis=0) + between,
            }
        )

    def state_dict(self) -> State:
        return {"count": self._count, "mean": self._mean, "squares": self._squares}

    def load_state_dict(self, state: State) -> None:
        self._count, self._mean, self._squares = state["count"], state["mean"], state["squares"]
        variance = self._squares / self._count if self._count > 1 else np.ones_like(self._mean)
        scale = (variance + _SMALLEST_VARIANCE) ** -0.5
        self.shift_and_scale = np.array([self._mean, scale], np.float32)
