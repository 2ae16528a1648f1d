"""A warning for the one reward that would set the scale of all others."""

import logging

import numpy as np

log = logging.getLogger(__name__)

_FREAK_RATIO = (
    10_000  # to the next largest; a goal's bonus can be a thousand times an action's cost
)
_FEWEST_STEPS = 100  # that show what is usual


class FreakWatch:
    """Warns once. It keeps nothing over a resume, since it changes nothing that is learned."""

    def __init__(self) -> None:
        self._count, self._has_warned = 0, False
        self._largest, self._runner_up, self._place = 0.0, 0.0, ""

    def update(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        for index, reward in enumerate(rewards.tolist()):
            if abs(reward) > abs(self._largest):
                self._largest, self._runner_up = reward, abs(self._largest)
                self._place = f"step {rows['step'][index] + 1} of episode {rows['episode'][index]}"
            else:
                self._runner_up = max(self._runner_up, abs(reward))
        self._count += len(rewards)
        is_freak = 0 < _FREAK_RATIO * self._runner_up < abs(self._largest)
        if is_freak and self._count >= _FEWEST_STEPS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The reward of %g at %s dwarfs all others, so frugal can hardly tell those "
                "apart. If it is a freak, set --clip_reward.",
                self._largest,
                self._place,
            )
