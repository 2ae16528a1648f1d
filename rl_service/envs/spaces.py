"""Nested Gymnasium spaces as flat vectors, and as plain values that can be stored."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rl_service.episodes.steps import step_dtype
from rl_service.errors import UsageError
from rl_service.simulator.descriptions import bounds, describe_space
from rl_service.simulator.errors import Refusal
from rl_service.simulator.layout import Layout, Leaf

__all__ = ["FlatSpace", "Leaf", "Spaces"]


class FlatSpace(Layout):
    """The layout of a Gymnasium space."""

    def __init__(self, space: gym_spaces.Space, is_action: bool = False) -> None:
        self.space = space
        try:
            super().__init__(describe_space(space), is_action)
        except Refusal as refusal:
            raise UsageError(str(refusal)) from None
        if not self.size:
            raise UsageError(f"The space {space} is empty.")
        self.is_choice = np.zeros(self.size, bool)  # by column
        for leaf in self.leaves:
            self.is_choice[leaf.columns] = leaf.categorical


class Spaces:
    """What an environment observes and accepts. Networks act in [-1, 1]; this rescales."""

    def __init__(self, observation: gym_spaces.Space, action: gym_spaces.Space) -> None:
        self.observation = FlatSpace(observation)
        self.action = FlatSpace(action, is_action=True)
        _require_choices_or_ranges(self.action)
        low, high = self.action.low.astype(np.float64), self.action.high.astype(np.float64)
        self.action_centre = (high + low) / 2
        self.action_radius = (high - low) / 2
        self._divisor = np.where(self.action_radius > 0, self.action_radius, 1.0)
        self._has_choices = bool(self.action.is_choice.any())

    @functools.cached_property
    def step_dtype(self) -> np.dtype:
        return step_dtype(
            self.observation.size, self.observation.dtype, self.action.size, self.action.dtype
        )

    def from_unit_action(self, unit: np.ndarray) -> np.ndarray:
        """Flat actions in the environment's units, never outside its bounds.

        The choices of a categorical column have equal shares of [-1, 1].
        """
        action = self.action_centre + self.action_radius * unit
        if self._has_choices:
            action = np.where(self.action.is_choice, np.floor(action + (unit + 1) / 2), action)
        action = action.astype(self.action.dtype)
        return np.minimum(np.maximum(action, self.action.low), self.action.high)

    def to_unit_action(self, action: np.ndarray) -> np.ndarray:
        return (action - self.action_centre) / self._divisor

    def describe(self) -> dict[str, Any]:
        """Plain values for JSON, from which `from_description` rebuilds the spaces."""
        return {"observation": self.observation.description, "action": self.action.description}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Spaces":
        return cls(_rebuild(description["observation"]), _rebuild(description["action"]))

    def differences(self, other: "Spaces") -> list[tuple[str, str, str]]:
        """(name, ours, theirs) for each space that is not the same in both."""
        ours, theirs = self.describe(), other.describe()
        return [
            (f"{name} space", str(getattr(self, name).space), str(getattr(other, name).space))
            for name in ours
            if ours[name] != theirs[name]
        ]


def _require_choices_or_ranges(actions: FlatSpace) -> None:
    if any(leaf.dtype.kind != "f" and not leaf.categorical for leaf in actions.leaves):
        raise UsageError(
            f"The action space {actions.space} has a Box of integers. Declare choices as Discrete, "
            "MultiDiscrete or MultiBinary, and quantities as a Box of floats."
        )
    # TF-Agents and old Gym environments write "no bound" as the largest float.
    if max(np.abs(actions.low).max(), np.abs(actions.high).max()) >= np.finfo(np.float32).max:
        raise UsageError(
            f"The action space {actions.space} is unbounded. Give every action a finite low and "
            "high, since the policy's output is scaled to that range."
        )


def _rebuild(description: Mapping[str, Any]) -> gym_spaces.Space:
    kind = description["type"]
    if kind == "Dict":
        return gym_spaces.Dict([(key, _rebuild(part)) for key, part in description["parts"]])
    if kind == "Tuple":
        return gym_spaces.Tuple([_rebuild(part) for part in description["parts"]])
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type
    low, high = bounds(dict(description))
    if kind == "Discrete":
        return gym_spaces.Discrete(int(high - low + 1), start=int(low), dtype=dtype)
    if kind == "MultiDiscrete":
        return gym_spaces.MultiDiscrete(high - low + 1, start=low, dtype=dtype)
    if kind == "MultiBinary":
        return gym_spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    return gym_spaces.Box(low, high, shape, dtype)
