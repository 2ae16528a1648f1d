"""How large returns are, for an agent whose critic has a fixed range."""

import numpy as np

from rl_service.episodes.steps import ends_episode
from rl_service.learning.freak_rewards import FreakWatch
from rl_service.storage.state import State

_RANGE = 5.0  # the largest return met is scaled to no more than this
_LARGEST_FACTOR = 1e30  # for rewards that are all zero so far
_NEGLIGIBLE_SHARE = 0.01  # of a return, that lies past a time limit


class ReturnScale:
    """The moments of each episode's running discounted sum of rewards, in float64."""

    def __init__(self, gamma: float, clip_reward: float | None = None) -> None:
        self._gamma, self._freaks = gamma, FreakWatch()
        self._options = {"gamma": gamma, "clip_reward": clip_reward}
        self.clear()

    def clear(self) -> None:
        self._count, self._mean, self._squares, self._largest = 0, 0.0, 0.0, 0.0
        self._running: dict[int, float] = {}

    @property
    def factor(self) -> float:
        """To multiply rewards by. The spread alone would let a long, steady episode run off."""
        spread = (self._squares / max(self._count, 1)) ** 0.5
        return 1 / max(spread, self._largest / _RANGE, 1 / _LARGEST_FACTOR)

    def update(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        self._freaks.update(rows, rewards)
        columns = rows["episode"], rows["step"], rewards, rows["discount"], ends_episode(rows)
        for episode, step, reward, discount, is_last in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            total = self._gamma * self._running.pop(episode, 0.0) + reward
            self._count += 1
            change = total - self._mean
            self._mean += change / self._count
            self._squares += change * (total - self._mean)
            if not is_last:
                self._running[episode] = discount * total
            # The critic looks past a time limit, where a short episode has most of its return.
            elif _NEGLIGIBLE_SHARE < (unseen := (self._gamma * discount) ** (step + 1)) < 1:
                total /= 1 - unseen
            self._largest = max(self._largest, abs(total))

    def fits(self, state: State) -> bool:
        """Whether that was measured with these options, as far as it says."""
        return state.get("options", self._options) == self._options

    def state_dict(self) -> State:
        moments = [self._count, self._mean, self._squares, self._largest]
        return {"moments": moments, "running": dict(self._running), "options": dict(self._options)}

    def load_state_dict(self, state: State) -> None:
        self._count, self._mean, self._squares, self._largest = state["moments"]
        self._running = dict(state["running"])
