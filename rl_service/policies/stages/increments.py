"""The network's action as a change to the last one, as in a PID's velocity form."""

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.networks.heads import ActionHead
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Stage, StageSettings, Values
from rl_service.storage.state import State


class Increments(Stage):
    """Within `Trends`. Appends whether there is a last action, and the changes of the step before.

    A first step's code is the whole action. Later, an error of the network is a share of a move,
    and not of the range. That matters to a policy with integral action, which sums its errors.
    """

    kind = "increments"
    memory = 1

    def __init__(self, spaces: Spaces, origins: np.ndarray) -> None:
        head = ActionHead.of(spaces.action)
        self._changes, self._end = np.flatnonzero(origins < -1), 1 + head.code_size
        self.state_size = self._end + len(self._changes)  # a flag, the last code, those changes
        self._is_continuous = (np.arange(head.code_size) < head.continuous).astype(np.float32)[None]
        super().__init__(spaces, np.array([*origins, *[-1] * (1 + len(self._changes))]))

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        return {} if options.increments else None

    def inward(self, ops: Ops, x: Array, state: Array, values: Values) -> Array:
        return ops.join([x, state[:, :1], state[:, self._end :]])

    def outward(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        moves = state[:, :1] * self._is_continuous
        return ops.clip(ops.cast(action) * (1 + moves) + moves * state[:, 1 : self._end], -1.0, 1.0)

    def undo(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        moves = state[:, :1] * self._is_continuous
        return (action - moves * state[:, 1 : self._end]) / (1 + moves)

    def next_state(self, ops: Ops, x: Array, action: Array, state: Array, values: Values) -> Array:
        return ops.join([ops.zeros(state, 1) + 1, action, ops.take(x, self._changes)])
