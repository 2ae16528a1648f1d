"""Telling the steps that a policy can act on from those with a failed sensor."""

import numpy as np

from rl_service.envs.spaces import LARGEST, Spaces
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Values


class Screen:
    """A step passes if its readings are valid, its choices exist, and its columns are finite."""

    def __init__(self, spaces: Spaces, valid: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        space, (low, high) = spaces.observation, valid or (-LARGEST, LARGEST)
        low = np.maximum(low, np.where(space.is_choice, space.low, -LARGEST))
        high = np.minimum(high, np.where(space.is_choice, space.high, LARGEST))
        self.bounds = tuple(np.array([[low], [high]], np.float32))
        self._columns = list(spaces.columns)

    def passes(self, ops: Ops, values: Values) -> Array:
        """As a column of flags."""
        flag = ops.within(values["observation"], *self.bounds)
        for name in self._columns:
            flag = flag * ops.within(values[name])
        return flag

    def blanked(self, ops: Ops, flag: Array, values: Values) -> Values:
        """With zeros in the rows that failed, so that no NaN goes further."""
        return {name: ops.choose(flag, values[name]) for name in ("observation", *self._columns)}
