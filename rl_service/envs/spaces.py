"""Nested Gymnasium spaces as flat vectors, and as plain values that can be stored."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rl_service.episodes.steps import step_dtype
from rl_service.errors import RunError, UsageError
from rl_service.simulator.controller import CONTROLLER_ACTION
from rl_service.simulator.descriptions import bounds, describe_space
from rl_service.simulator.errors import Refusal
from rl_service.simulator.layout import Layout, Leaf

__all__ = ["CONTROLLER_ACTION", "LARGEST", "FlatSpace", "Leaf", "Spaces", "numbers_in"]

LARGEST = np.finfo(np.float32).max  # that a network can be given
PROPOSED_ACTION = "proposed_action"  # a live run's column: what its policy would have done, or NaN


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

    def bounds_in(self, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """Rounded inwards, so that a value within them is within the space's own."""
        return rounded_inwards(self.low, self.high, dtype)


def rounded_inwards(low: np.ndarray, high: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    least, most = low.astype(dtype), high.astype(dtype)
    return (
        np.where(least < low, np.nextafter(least, most), least),
        np.where(most > high, np.nextafter(most, least), most),
    )


class Spaces:
    """What an environment observes and accepts, and so what a row of replay holds.

    A *column* is a further number or vector, which comes in `info` beside each observation.
    The `results` are columns that a reset's `info` may lack.
    """

    def __init__(
        self,
        observation: gym_spaces.Space,
        action: gym_spaces.Space,
        columns: Mapping[str, int] = {},
        results: Mapping[str, int] = {},
    ) -> None:
        self.columns = {**columns, **results}  # the size of each, by name
        self.results = [name for name in results if name not in columns]
        self.observation = FlatSpace(observation)
        self.action = FlatSpace(action, is_action=True)
        _require_choices_or_ranges(self.action)
        low, high = self.action.low.astype(np.float64), self.action.high.astype(np.float64)
        self.action_centre = (high + low) / 2
        self.action_radius = (high - low) / 2
        self._has_choices = bool(self.action.is_choice.any())
        layout = self.observation.size, self.observation.dtype, self.action.size, self.action.dtype
        try:
            self.step_dtype = step_dtype(*layout, self.columns)
        except ValueError as error:
            raise UsageError(f"A column needs a name of its own, but {error}.") from None

    def with_columns(self, columns: Mapping[str, int], results: Mapping[str, int] = {}) -> "Spaces":
        return Spaces(self.observation.space, self.action.space, columns, results)

    def with_action_bounds(self, low: np.ndarray, high: np.ndarray) -> "Spaces":
        """Those of choices stay as they are."""
        action = copy.deepcopy(self.action.space)
        for leaf in self.action.leaves:
            if not leaf.categorical:
                box = leaf.pick(action)
                box.low[...], box.high[...] = (
                    x[leaf.columns].reshape(leaf.shape) for x in (low, high)
                )
        return Spaces(self.observation.space, action, self.columns)

    def read_columns(
        self, info: Mapping[str, Any], may_fail: bool = False
    ) -> dict[str, np.ndarray]:
        """With `may_fail`, a value need not be finite."""
        return {name: _column(info, name, size, may_fail) for name, size in self.columns.items()}

    def row(self, before: Any, action: np.ndarray, outcome: Any) -> tuple[Any, ...]:
        """The fields of `step_dtype`, from a `StepContext` and the `Outcome` of acting there.

        A termination leads nowhere, so a column that it lacks stays as it was. A result that the
        reset lacked is taken to have been what it is after the first step.
        """
        row: tuple[Any, ...] = (
            *(before.episode, before.step, before.observation, action),
            *(outcome.reward, outcome.discount, outcome.observation),
            *(outcome.terminated, outcome.truncated),
        )
        for name, size in self.columns.items():
            both = [x for x in (before.info, outcome.info) if _look_up(x, name) is not None]
            both = both or [{name: np.full(size, np.nan)}]
            row += _column(both[0], name, size, True), _column(both[-1], name, size, True)
        return row

    def check_columns(self, outcome: Any, is_reset: bool = False, may_fail: bool = False) -> None:
        """Raises unless an `Outcome` has what a row needs of it."""
        for name, size in self.columns.items():
            is_optional = outcome.terminated or (is_reset and name in self.results)
            if not (is_optional and _look_up(outcome.info, name) is None):
                _column(outcome.info, name, size, may_fail)

    def from_unit_action(self, unit: np.ndarray) -> np.ndarray:
        """Flat actions in the environment's units, never outside its bounds.

        The choices of a categorical column have equal shares of [-1, 1].
        """
        action = self.action_centre + self.action_radius * unit
        if self._has_choices:
            action = np.where(self.action.is_choice, np.floor(action + (unit + 1) / 2), action)
        action = action.astype(self.action.dtype)
        return np.minimum(np.maximum(action, self.action.low), self.action.high)

    def describe(self) -> dict[str, Any]:
        """Plain values for JSON, from which `from_description` rebuilds the spaces."""
        both = {"observation": self.observation.description, "action": self.action.description}
        return both | ({"columns": list(map(list, self.columns.items()))} if self.columns else {})

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Spaces":
        both = _rebuild(description["observation"]), _rebuild(description["action"])
        return cls(*both, dict(description.get("columns", ())))

    def differences(self, other: "Spaces") -> list[tuple[str, str, str]]:
        """(name, ours, theirs) for each space that is not the same in both."""
        ours, theirs = self.describe(), other.describe()
        return [
            (f"{name} space", str(getattr(self, name).space), str(getattr(other, name).space))
            for name in ("observation", "action")
            if ours[name] != theirs[name]
        ]


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Its single numbers and flags. Dots join the keys of nested mappings."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            numbers[f"{prefix}{key}"] = float(value) if abs(value) < 1e300 else np.nan
        elif isinstance(value, np.generic | np.ndarray) and value.size == 1:
            numbers |= numbers_in({key: value.item()}, prefix)
    return numbers


def _look_up(info: Mapping[str, Any], name: str) -> Any:
    return info[name] if name in info else numbers_in(info).get(name)


def _column(info: Mapping[str, Any], name: str, size: int, may_fail: bool) -> np.ndarray:
    if (given := _look_up(info, name)) is None:
        raise RunError(f"info has no {name!r}, which the run needs beside each observation")
    with contextlib.suppress(ValueError, TypeError):
        value = np.asarray(given, np.float64).reshape(size)
        if may_fail or (np.abs(value) <= LARGEST).all():
            return value
    wanted = f"{size} finite numbers" if size > 1 else "a finite number"
    raise RunError(f"info[{name!r}] is not {wanted}")


def _require_choices_or_ranges(actions: FlatSpace) -> None:
    if any(leaf.dtype.kind != "f" and not leaf.categorical for leaf in actions.leaves):
        raise UsageError(
            f"The action space {actions.space} has a Box of integers. Declare choices as Discrete, "
            "MultiDiscrete or MultiBinary, and quantities as a Box of floats."
        )
    # TF-Agents and old Gym environments write "no bound" as the largest float.
    if max(np.abs(actions.low).max(), np.abs(actions.high).max()) >= LARGEST:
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
