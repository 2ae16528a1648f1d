"""Between an environment's own values and what networks take and give."""

import numpy as np

from rl_service.envs.features import Features
from rl_service.envs.spaces import Spaces
from rl_service.networks.heads import ActionHead


class Encoding:
    """A network's input is the observation's features, then its *past*.

    The past is `history - 1` pairs of features and the code of the action taken then, newest
    first. Before an episode's start it holds the first observation, and codes of zero.
    """

    def __init__(self, spaces: Spaces, history: int = 1) -> None:
        self.spaces, self.history = spaces, history
        self.features = Features(spaces.observation)
        action = spaces.action
        self.continuous = np.flatnonzero(~action.is_choice)
        self.switches = np.flatnonzero(action.is_choice)
        counts = (action.high - action.low + 1)[self.switches].astype(int).tolist()
        self.actions = ActionHead(len(self.continuous), tuple(counts))
        self.pair_size = self.features.size + self.actions.code_size
        self.past_size = (history - 1) * self.pair_size
        self.input_size = self.features.size + self.past_size

    def encode(self, action: np.ndarray) -> np.ndarray:
        unit = self.spaces.to_unit_action(action)
        if not self.actions.choices:
            return unit
        chosen = (action - self.spaces.action.low)[..., self.switches]
        one_hots = [chosen[..., [i]] == np.arange(n) for i, n in enumerate(self.actions.choices)]
        return np.concatenate([unit[..., self.continuous], *one_hots], axis=-1)

    def decode(self, code: np.ndarray) -> np.ndarray:
        """The flat action, within its bounds. Of each switch it takes the highest entry."""
        if not self.actions.choices:
            return self.spaces.from_unit_action(code)
        unit = np.zeros((*code.shape[:-1], self.spaces.action.size))
        unit[..., self.continuous] = code[..., : self.actions.continuous]
        action = self.spaces.from_unit_action(unit)
        for column, entries in zip(self.switches, self.actions.choice_columns, strict=True):
            action[..., column] = self.spaces.action.low[column] + code[..., entries].argmax(-1)
        return action

    def decoder(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For graphs: an exact code's action is `code @ matrix * scale + offset`."""
        spaces, is_choice = self.spaces, self.spaces.action.is_choice
        matrix = np.zeros((self.actions.code_size, spaces.action.size), np.float32)
        matrix[np.arange(len(self.continuous)), self.continuous] = 1
        for column, entries in zip(self.switches, self.actions.choice_columns, strict=True):
            matrix[entries, column] = np.arange(entries.stop - entries.start)
        scale = np.where(is_choice, 1, spaces.action_radius)
        return matrix, scale, np.where(is_choice, spaces.action.low, spaces.action_centre)

    def first_past(self, features: np.ndarray) -> np.ndarray:
        no_action = np.zeros((*features.shape[:-1], self.actions.code_size), np.float32)
        return np.tile(np.concatenate([features, no_action], axis=-1), self.history - 1)

    def next_past(self, past: np.ndarray, features: np.ndarray, code: np.ndarray) -> np.ndarray:
        joined = np.concatenate([features, code, past], axis=-1, dtype=np.float32)
        return joined[..., : self.past_size]

    def over_inputs(self, shift_and_scale: np.ndarray) -> np.ndarray:
        """The features' shift and scale, laid out for a whole input. Codes need neither."""
        if not self.past_size:
            return shift_and_scale
        unchanged = np.tile(np.array([[0], [1]], np.float32), self.actions.code_size)
        pair = np.hstack([shift_and_scale, unchanged])
        return np.hstack([shift_and_scale, np.tile(pair, self.history - 1)])
