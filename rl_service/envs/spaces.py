"""Nested Gymnasium spaces as flat vectors, and as plain values that can be stored."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rl_service.episodes.steps import step_dtype
from rl_service.errors import UsageError

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Leaf:
    """One array of a nested space, and where it lies in the flat vector."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    columns: slice
    categorical: bool

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    def pick(self, nested: Any) -> Any:
        for key in self.path:
            nested = nested[key]
        return nested


class FlatSpace:
    """Converts the values of a space to one vector and back, without changing units or bits."""

    def __init__(self, space: gym_spaces.Space) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        self.size = 0
        bounds = []
        for path, part in _walk(space):
            bounds.append(_bounds(part, path))
            shape = tuple(map(int, part.shape or ()))
            columns = slice(self.size, self.size + math.prod(shape))
            categorical = isinstance(part, gym_spaces.Discrete | gym_spaces.MultiDiscrete)
            self.leaves.append(Leaf(path, shape, np.dtype(part.dtype), columns, categorical))
            self.size = columns.stop
        if not self.size:
            raise UsageError(f"The space {space} is empty.")
        fits = all(leaf.categorical or np.can_cast(leaf.dtype, np.float32) for leaf in self.leaves)
        self.dtype = np.dtype(np.float32 if fits else np.float64)
        self.low, self.high = (
            np.concatenate([np.ravel(bound) for bound in side]).astype(self.dtype)
            for side in zip(*bounds, strict=True)
        )

    def flatten(self, value: Any) -> np.ndarray:
        """A new vector; raises ValueError, TypeError or LookupError if the value does not fit."""
        flat = np.empty(self.size, self.dtype)
        for leaf in self.leaves:
            width = leaf.columns.stop - leaf.columns.start
            flat[leaf.columns] = np.asarray(leaf.pick(value), leaf.dtype).reshape(width)
        return flat

    def unflatten(self, flat: np.ndarray) -> Any:
        """The nested value, in the declared dtypes. Leading dimensions of `flat` are kept."""
        return self.nest(
            [
                flat[..., leaf.columns].astype(leaf.dtype).reshape(flat.shape[:-1] + leaf.shape)
                for leaf in self.leaves
            ]
        )

    def nest(self, values: list[Any]) -> Any:
        """Arranges one value a leaf in the space's dicts and tuples."""
        return _nest(self.space, iter(values))


class Spaces:
    """What an environment observes and accepts. Networks act in [-1, 1]; this rescales."""

    def __init__(self, observation: gym_spaces.Space, action: gym_spaces.Space) -> None:
        self.observation = FlatSpace(observation)
        self.action = FlatSpace(action)
        _require_continuous_and_bounded(self.action)
        low, high = self.action.low.astype(np.float64), self.action.high.astype(np.float64)
        self.action_centre = (high + low) / 2
        self.action_radius = (high - low) / 2
        self._divisor = np.where(self.action_radius > 0, self.action_radius, 1.0)

    @functools.cached_property
    def step_dtype(self) -> np.dtype:
        return step_dtype(
            self.observation.size, self.observation.dtype, self.action.size, self.action.dtype
        )

    def from_unit_action(self, unit: np.ndarray) -> np.ndarray:
        """Flat actions in the environment's units, never outside its bounds."""
        action = (self.action_centre + self.action_radius * unit).astype(self.action.dtype)
        return np.minimum(np.maximum(action, self.action.low), self.action.high)

    def to_unit_action(self, action: np.ndarray) -> np.ndarray:
        return (action - self.action_centre) / self._divisor

    def describe(self) -> dict[str, Any]:
        """Plain values for JSON, from which `from_description` rebuilds the spaces."""
        return {
            "observation": _describe(self.observation.space),
            "action": _describe(self.action.space),
        }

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


def _walk(space: gym_spaces.Space, path: Path = ()) -> Iterator[tuple[Path, gym_spaces.Space]]:
    if isinstance(space, gym_spaces.Dict):
        for key, part in space.spaces.items():
            yield from _walk(part, (*path, key))
    elif isinstance(space, gym_spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _walk(part, (*path, index))
    else:
        yield path, space


def _nest(space: gym_spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, gym_spaces.Dict):
        return {key: _nest(part, values) for key, part in space.spaces.items()}
    if isinstance(space, gym_spaces.Tuple):
        return tuple(_nest(part, values) for part in space.spaces)
    return next(values)


def _bounds(space: gym_spaces.Space, path: Path) -> tuple[Any, Any]:
    if isinstance(space, gym_spaces.Box):
        return space.low, space.high
    if isinstance(space, gym_spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, gym_spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, gym_spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    where = f" at {'.'.join(map(str, path))}" if path else ""
    raise UsageError(
        f"The space {space}{where} has no fixed size. Wrap the environment so that it uses only "
        "Box, Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict and Tuple."
    )


def _require_continuous_and_bounded(actions: FlatSpace) -> None:
    if any(leaf.dtype.kind != "f" for leaf in actions.leaves):
        raise UsageError(
            f"The action space {actions.space} is discrete, and SAC, DDPG and TD3 need continuous "
            "actions. Use an environment whose actions are a Box of floats."
        )
    # TF-Agents and old Gym environments write "no bound" as the largest float.
    if max(np.abs(actions.low).max(), np.abs(actions.high).max()) >= np.finfo(np.float32).max:
        raise UsageError(
            f"The action space {actions.space} is unbounded. Give every action a finite low and "
            "high, since the policy's output is scaled to that range."
        )


def _describe(space: gym_spaces.Space) -> dict[str, Any]:
    if isinstance(space, gym_spaces.Dict):
        return {"type": "Dict", "parts": [[k, _describe(v)] for k, v in space.spaces.items()]}
    if isinstance(space, gym_spaces.Tuple):
        return {"type": "Tuple", "parts": [_describe(part) for part in space.spaces]}
    low, high = _bounds(space, ())
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
    return {
        "type": next(kind for kind in kinds if isinstance(space, getattr(gym_spaces, kind))),
        "shape": list(map(int, space.shape or ())),
        "dtype": np.dtype(space.dtype).name,
        "low": _json_numbers(low),
        "high": _json_numbers(high),
    }


def _json_numbers(values: Any) -> list[Any]:
    # JSON has no infinity.
    return [value if math.isfinite(value) else str(value) for value in np.ravel(values).tolist()]


def _rebuild(description: Mapping[str, Any]) -> gym_spaces.Space:
    kind = description["type"]
    if kind == "Dict":
        return gym_spaces.Dict([(key, _rebuild(part)) for key, part in description["parts"]])
    if kind == "Tuple":
        return gym_spaces.Tuple([_rebuild(part) for part in description["parts"]])
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type
    low, high = (
        np.array([dtype(value) for value in description[side]], dtype).reshape(shape)
        for side in ("low", "high")
    )
    if kind == "Discrete":
        return gym_spaces.Discrete(int(high - low + 1), start=int(low), dtype=dtype)
    if kind == "MultiDiscrete":
        return gym_spaces.MultiDiscrete(high - low + 1, start=low, dtype=dtype)
    if kind == "MultiBinary":
        return gym_spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    return gym_spaces.Box(low, high, shape, dtype)
