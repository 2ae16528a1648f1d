"""How large returns are, for an agent whose critic has a fixed range."""

import logging

import numpy as np

from rl_service.episodes.steps import ends_episode
from rl_service.storage.state import State

log = logging.getLogger(__name__)

_RANGE = 5.0  # the largest return met is scaled to no more than this
_LARGEST_FACTOR = 1e30  # for rewards that are all zero so far
_FREAK_RISE, _SETTLED_AFTER = 1000, 100  # times the scale so far; simulator steps


class ReturnScale:
    """The moments of each episode's running discounted sum of rewards, in float64."""

    def __init__(self, gamma: float, clip_reward: float | None = None) -> None:
        self._gamma, self._has_warned = gamma, False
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
        columns = rows["episode"].tolist(), rewards.tolist(), ends_episode(rows).tolist()
        for index, (episode, reward, is_last) in enumerate(zip(*columns, strict=True)):
            total = self._gamma * self._running.pop(episode, 0.0) + reward
            if not is_last:
                self._running[episode] = total
            is_record = abs(total) > self._largest > 0 and self._count >= _SETTLED_AFTER
            before = self.factor if is_record else 0.0
            self._count += 1
            step = total - self._mean
            self._mean += step / self._count
            self._squares += step * (total - self._mean)
            self._largest = max(self._largest, abs(total))
            if is_record and before > _FREAK_RISE * self.factor and not self._has_warned:
                self._has_warned = True
                log.warning(
                    "The reward of %g at step %d of episode %d dwarfs all before it, so frugal "
                    "can hardly tell the others apart. If it is a freak, set --clip_reward.",
                    reward,
                    rows["step"][index] + 1,
                    episode,
                )

    def fits(self, state: State) -> bool:
        """Whether that was measured with these options, as far as it says."""
        return state.get("options", self._options) == self._options

    def state_dict(self) -> State:
        moments = [self._count, self._mean, self._squares, self._largest]
        return {"moments": moments, "running": dict(self._running), "options": dict(self._options)}

    def load_state_dict(self, state: State) -> None:
        self._count, self._mean, self._squares, self._largest = state["moments"]
        self._running = dict(state["running"])
