"""How large returns are, for an agent whose critic has a fixed range."""

import numpy as np

from rl_service.episodes.steps import ends_episode
from rl_service.storage.state import State

_RANGE = 5.0  # the largest return met is scaled to no more than this
_LARGEST_FACTOR = 1e30  # for rewards that are all zero so far


class ReturnScale:
    """The moments of each episode's running discounted sum of rewards, in float64."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._count, self._mean, self._squares, self._largest = 0, 0.0, 0.0, 0.0
        self._running: dict[int, float] = {}

    @property
    def factor(self) -> float:
        """To multiply rewards by. The spread alone would let a long, steady episode run off."""
        spread = (self._squares / max(self._count, 1)) ** 0.5
        return 1 / max(spread, self._largest / _RANGE, 1 / _LARGEST_FACTOR)

    def update(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        columns = rows["episode"].tolist(), rewards.tolist(), ends_episode(rows).tolist()
        for episode, reward, is_last in zip(*columns, strict=True):
            total = self._gamma * self._running.pop(episode, 0.0) + reward
            if not is_last:
                self._running[episode] = total
            self._count += 1
            step = total - self._mean
            self._mean += step / self._count
            self._squares += step * (total - self._mean)
            self._largest = max(self._largest, abs(total))

    def state_dict(self) -> State:
        moments = [self._count, self._mean, self._squares, self._largest]
        return {"moments": moments, "running": dict(self._running)}

    def load_state_dict(self, state: State) -> None:
        self._count, self._mean, self._squares, self._largest = state["moments"]
        self._running = dict(state["running"])
