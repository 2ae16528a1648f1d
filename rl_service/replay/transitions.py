"""The trainer's items: a window of steps, reduced to one packed float32 transition."""

import numpy as np

from rl_service.envs.features import Features
from rl_service.envs.spaces import Spaces
from rl_service.replay.rows import Windows


class TransitionPacker:
    """An item is [observation, action in [-1, 1], reward, discount, next observation].

    For a window of k steps the reward is their discounted sum, and the discount is gamma^(k-1)
    times the product of their own discounts. The agent applies the last factor of gamma.
    """

    def __init__(self, spaces: Spaces, gamma: float) -> None:
        self._spaces, self._gamma = spaces, gamma
        self._features = Features(spaces.observation)
        self.widths = (self._features.size, spaces.action.size, 1, 1, self._features.size)

    def __call__(self, windows: Windows) -> np.ndarray:
        first = windows.at(0)
        reward, discount = first["reward"], first["discount"]
        for position in range(1, windows.indices.shape[1]):
            index, is_real = windows.indices[:, position], position < windows.lengths
            carried = self._gamma * discount
            reward = np.where(is_real, reward + carried * windows.rows["reward"][index], reward)
            discount = np.where(is_real, carried * windows.rows["discount"][index], discount)
        columns = (
            self._features(first["observation"]),
            self._spaces.to_unit_action(np.asfortranarray(first["action"])),  # long inner loops
            reward[:, None],
            discount[:, None],
            self._features(windows.at(-1)["next_observation"]),
        )
        return np.concatenate(columns, axis=1, dtype=np.float32)
