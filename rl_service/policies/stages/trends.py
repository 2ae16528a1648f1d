"""Where the readings and the controller's action are heading."""

from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.networks.heads import ActionHead
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Stage, StageSettings, Values
from rl_service.storage.state import State


def change_of(reading: Any) -> Any:
    """The origin of an input that is that reading's change."""
    return -2 - reading


class Trends(Stage):
    """Appends each input's change since the last step, and the code that was applied then."""

    kind = "trends"
    memory = 1

    def __init__(self, spaces: Spaces, origins: np.ndarray) -> None:
        self._size, self._code_size = len(origins), ActionHead.of(spaces.action).code_size
        self.state_size = self._size + self._code_size
        super().__init__(spaces, np.array([*origins, *change_of(origins), *[-1] * self._code_size]))

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        return {} if options.agent == "refine" or options.increments else None

    def initial_state(self, ops: Ops, x: Array) -> Array:
        return ops.join([x, ops.zeros(x, self._code_size)])

    def inward(self, ops: Ops, x: Array, state: Array, values: Values) -> Array:
        return ops.join([x, x - state[:, : self._size], state[:, self._size :]])

    def next_state(self, ops: Ops, x: Array, action: Array, state: Array, values: Values) -> Array:
        return ops.join([x, action])
