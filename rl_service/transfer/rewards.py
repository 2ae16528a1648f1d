"""Rewards for a log that has none, from the user's own function."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rl_service.config.spelling import brief, shorten
from rl_service.envs.spaces import LARGEST, FlatSpace, Spaces
from rl_service.errors import RlServiceError, UsageError, describe

RewardFunction = Callable[..., Any]

_ARGUMENTS = ("observation", "action", "next_observation")


def by_position(function: RewardFunction) -> RewardFunction:
    """One whose parameters have our names gets each by name. Refuses one that cannot take them."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # A compiled one may not tell.
        return function
    is_named = set(_ARGUMENTS) <= signature.parameters.keys()
    try:
        signature.bind(**dict.fromkeys(_ARGUMENTS)) if is_named else signature.bind(*_ARGUMENTS)
    except TypeError:
        raise UsageError(
            f"--reward must take ({', '.join(_ARGUMENTS)}), but it takes {shorten(signature)}."
        ) from None
    if is_named:
        return lambda *values: function(**dict(zip(_ARGUMENTS, values, strict=True)))
    return function


def with_rewards(
    batches: Iterable[np.ndarray], spaces: Spaces, function: RewardFunction
) -> Iterator[np.ndarray]:
    """The function gets one step at a time, as the environment would give it."""
    layouts = spaces.observation, spaces.action, spaces.observation
    for rows in batches:
        rewards = []
        for step in zip(
            *map(_one_by_one, (rows[name] for name in _ARGUMENTS), layouts), strict=True
        ):
            try:
                rewards.append(_number(function(*step)))
            except RlServiceError:  # Such as a stop.
                raise
            except Exception as error:
                row = rows[len(rewards)]
                where = ", ".join(f"{name} {shorten(row[name])}" for name in _ARGUMENTS)
                raise UsageError(f"--reward failed at {where}: {describe(error)}") from error
        rows["reward"] = rewards
        yield rows


def _one_by_one(flat: np.ndarray, space: FlatSpace) -> Iterable[Any]:
    """Copies, which the function may change."""
    stacked = space.unflatten(flat)
    return stacked if isinstance(stacked, np.ndarray) else map(space.unflatten, flat)


def _number(answer: Any) -> float:
    value = (
        answer.item()
        if isinstance(answer, np.ndarray | np.generic) and answer.size == 1
        else answer
    )
    if not isinstance(value, int | float) or not abs(value) <= float(LARGEST):
        raise ValueError(f"it must return one finite number, not {brief(value)}")
    return float(value)
