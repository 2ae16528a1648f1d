"""What breaking a limit costs an agent that has no model: a Lagrange multiplier for each.

Each rises with every step that breaks its limit, and falls by the share that is allowed. A term in
the recent rate damps the swings that this alone would make (Stooke et al., 2020).
"""

import numpy as np

from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.base import Values
from rl_service.policies.stages.limits import Limits
from rl_service.storage.state import State

PART = "multipliers"
_RISE, _DAMPING, _LARGEST = 0.02, 10.0, 30.0  # in deviations of the reward
_RECENT, _MEMORY = 500, 5000  # steps, of the rate and of the reward's moments


class Multipliers:
    """They depend on the steps and their order alone, however those were batched."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._steps, self._reward, self._variance = 0, 0.0, 0.0
        self._integral, self._rate, self._breaches, self._depth = np.zeros((4, len(limits.limits)))

    @property
    def values(self) -> np.ndarray:
        surplus = self._rate - self._limits.shares
        return np.clip(self._integral + _DAMPING * surplus, 0, _LARGEST)

    @property
    def prices(self) -> np.ndarray:
        """In the reward's unit, as a column: of a step past each limit, then of each unit past it.

        A breach of the usual depth pays half for either.
        """
        half = self.values * self._unit / 2
        per_unit = half * self._breaches / np.where(self._depth > 0, self._depth, 1)
        return np.concatenate([half, per_unit], dtype=np.float32)[:, None]

    @property
    def usual_penalty(self) -> float:
        """Of a recent step, in the reward's unit."""
        return float(self.values @ self._rate) * self._unit

    def update(self, after: Values, rewards: np.ndarray) -> None:
        for excess, reward in zip(self._limits.excess(NUMPY, after), rewards.tolist(), strict=True):
            self._steps += 1
            share, change = 1 / min(self._steps, _MEMORY), reward - self._reward
            self._reward += share * change
            self._variance += share * (change * (reward - self._reward) - self._variance)
            is_broken = excess > 0
            rise = _RISE * (is_broken - self._limits.shares)
            self._integral = np.clip(self._integral + rise, 0, _LARGEST)
            self._rate = self._rate + (is_broken - self._rate) / _RECENT
            self._breaches, self._depth = (
                self._breaches + is_broken,
                self._depth + is_broken * excess,
            )

    def figures(self) -> dict[str, float]:
        names = (f"multiplier_{limit.name}" for limit in self._limits.limits)
        return dict(zip(names, self.values.tolist(), strict=True))

    def state_dict(self) -> State:
        by_limit = np.array([self._integral, self._rate, self._breaches, self._depth])
        return {"rewards": [self._steps, self._reward, self._variance], "limits": by_limit}

    def load_state_dict(self, state: State) -> None:
        self._steps, self._reward, self._variance = state["rewards"]
        self._integral, self._rate, self._breaches, self._depth = state["limits"]

    @property
    def _unit(self) -> float:
        """The reward's deviation, or its size if it never changes."""
        return max(self._variance, 0) ** 0.5 or abs(self._reward) or 1.0
