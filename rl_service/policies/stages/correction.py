"""The network's action as a bounded correction to the controller's (Silver et al., 2018)."""

import math

import gymnasium
import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.errors import UsageError
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Stage, StageSettings, Values
from rl_service.storage.state import State

_WARP = 4.0  # half of a code's range then covers an eighth of the reach, where finesse is needed


class Correction(Stage):
    """In the place of `Scale`. Within it, an action is a code in [-1, 1] for each continuous one.

    A code of zero gives the controller's action to the bit. Switches stay with the controller.
    """

    kind = "correction"

    def __init__(
        self, spaces: Spaces, origins: np.ndarray, reach: float, strength: float = 1.0
    ) -> None:
        space = spaces.action
        self._free = np.flatnonzero(~space.is_choice)
        if not len(self._free):
            raise UsageError(
                f"The actions {space.space} are all switches, which stay with the controller. "
                "Train without --controller, and give it to evaluate as the --baseline."
            )
        super().__init__(spaces, np.array([*origins, *[-1] * space.size]))
        self.columns = {CONTROLLER_ACTION: space.size}
        self._spread = np.eye(space.size, dtype=np.float32)[self._free]
        radius = np.where(spaces.action_radius > 0, spaces.action_radius, 1)
        self._figures = {
            wide: (spaces.action_centre.astype(wide), radius.astype(wide), space.bounds_in(wide))
            for wide in (np.float32, np.float64)
        }
        self._size = 2 * reach / math.sinh(_WARP)
        self._strength = strength

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        return {"reach": options.reach} if options.controller else None

    def inner_spaces(self) -> Spaces:
        codes = gymnasium.spaces.Box(-1, 1, (len(self._free),))
        return Spaces(self.spaces.observation.space, codes)

    def inward(self, ops: Ops, x: Array, state: Array, values: Values) -> Array:
        centre, radius, _ = self._figures[ops.wide]
        return ops.join([x, ops.cast((self._controller(ops, values) - centre) / radius)])

    def outward(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        _, radius, bounds = self._figures[ops.wide]
        grown = ops.exp(_WARP * ops.cast(action))
        shares = (grown - 1 / grown) * (self._size * self._strength / 2)
        if self.spaces.action.size > len(self._free):
            shares = ops.dense(shares, self._spread)
        return ops.clip(
            self._controller(ops, values) + ops.cast(shares, ops.wide) * radius, *bounds
        )

    def undo(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        distance = ops.cast(action, ops.wide) - self._controller(ops, values)
        z = ops.cast(distance / self._figures[ops.wide][1]) / self._size
        if self.spaces.action.size > len(self._free):
            z = ops.take(z, self._free)
        z = ops.clip(z, -math.sinh(_WARP), math.sinh(_WARP))  # a starter buffer's may lie further
        root = ops.sqrt(z * z + 1)  # asinh, in a form that loses no digits below zero
        return ops.log((root + z + 1) / (root - z + 1)) / _WARP

    def _controller(self, ops: Ops, values: Values) -> Array:
        return ops.clip(ops.cast(values[CONTROLLER_ACTION], ops.wide), *self._figures[ops.wide][2])
