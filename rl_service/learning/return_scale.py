"""How large returns are, for an agent whose critic has a fixed range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_service.episodes.steps import ends_episode
from rl_service.storage.state import State

_RANGE = 5.0  # the largest return met is scaled to no more than this
_LARGEST_FACTOR = 1e30  # for rewards that are all zero so far
_NEGLIGIBLE_SHARE = 0.01  # of a return, that lies past a time limit


class ReturnScale:
    """The moments of each episode's running discounted sum of rewards, in float64."""

    def __init__(
        self,
        gamma: float,
        clip_reward: float | None = None,
        reward_at_goal: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._reward_at_goal, self._clip_reward = reward_at_goal, clip_reward
        self._gamma = gamma
        self._options = {"gamma": gamma, "clip_reward": clip_reward}
        self._inherited: list[Any] | None = None
        self.clear()

    def clear(self) -> None:
        """Forgets this run's steps."""
        moments = self._inherited or [0, 0.0, 0.0, 0.0]
        self._count, self._mean, self._squares, self._largest = moments
        self._running: dict[int, float] = {}

    @property
    def factor(self) -> float:
        """To multiply rewards by. The spread alone would let a long, steady episode run off."""
        spread = (self._squares / max(self._count, 1)) ** 0.5
        # Hindsight can pay that at every step, although no real step has been paid it yet.
        steady = min(abs(self._reward_at_goal()), self._clip_reward or np.inf)
        largest = max(self._largest, steady / max(1 - self._gamma, _NEGLIGIBLE_SHARE))
        return 1 / max(spread, largest / _RANGE, 1 / _LARGEST_FACTOR)

    def factor_beside(self, penalty: float) -> float:
        """Leaves room in the range for twice that penalty at every step."""
        room = 2 * penalty / max(1 - self._gamma, _NEGLIGIBLE_SHARE) / _RANGE
        return 1 / (1 / self.factor + room) if penalty else self.factor

    def update(self, rows: np.ndarray, rewards: np.ndarray) -> None:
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

    def inherit(self) -> None:
        """Takes what is measured so far for another run's, whose critics are in that unit."""
        self._inherited = self.state_dict()["moments"] if self._count else None

    def state_dict(self) -> State:
        moments = [self._count, self._mean, self._squares, self._largest]
        state = {"moments": moments, "running": dict(self._running), "options": dict(self._options)}
        return state | ({"inherited": self._inherited} if self._inherited else {})

    def load_state_dict(self, state: State) -> None:
        self._count, self._mean, self._squares, self._largest = state["moments"]
        self._running = dict(state["running"])
        self._inherited = state.get("inherited") if self.fits(state) else None
