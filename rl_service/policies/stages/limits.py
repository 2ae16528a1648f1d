"""The plant file's limits, for whatever learns to keep them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from rl_service.envs.plant.binding import Limit
from rl_service.envs.spaces import Spaces
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Stage, StageSettings, Values
from rl_service.storage.state import State

_FAR = 1e30


class Limits(Stage):
    """It changes no value. It has replay record the limited numbers that are not readings."""

    kind = "limits"

    def __init__(self, spaces: Spaces, origins: np.ndarray, limits: Sequence[State]) -> None:
        super().__init__(spaces, origins)
        absent: State = {"min": -math.inf, "max": math.inf, "unit": ""}
        self.limits = [Limit(**absent | each) for each in limits]
        self.results = {each.name: 1 for each in self.limits if each.column is None}
        self.shares = np.array([each.share for each in self.limits], np.float32)
        ends = [[[each.min for each in self.limits]], [[each.max for each in self.limits]]]
        self._low, self._high = np.clip(ends, -_FAR, _FAR).astype(np.float32)

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        def plain(limit: Limit) -> State:
            fields = dataclasses.asdict(limit).items()
            return {k: v for k, v in fields if k != "unit" and v not in (-math.inf, math.inf)}

        limits = options.plant.limits if options.plant else ()
        return {"limits": list(map(plain, limits))} if limits else None

    def quantities(self, ops: Ops, values: Values) -> Array:
        """A column for each limit."""
        readings = values["observation"]
        return ops.join(
            [
                ops.cast(values[x.name] if x.column is None else readings[:, x.column :][:, :1])
                for x in self.limits
            ]
        )

    def excess(self, ops: Ops, values: Values) -> Array:
        """How far each is past its limit, in its own unit: below zero while it is within."""
        quantities = self.quantities(ops, values)
        return ops.maximum(quantities - self._high, self._low - quantities)
