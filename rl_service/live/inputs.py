"""What a caller passes to `act`, as flat vectors. A value that has failed becomes NaN.

Only a mistake in the calling program raises: a wrong length, or a name that is missing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.config.spelling import brief, shorten
from rl_service.envs.spaces import LARGEST, FlatSpace
from rl_service.errors import UsageError


def number(value: Any) -> float:
    """NaN for None, for a word such as "Bad", and for what a network could not be given."""
    try:
        converted = float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError):
        return np.nan
    return converted if abs(converted) <= float(LARGEST) else np.nan


def numbers(values: Any, size: int, what: str) -> np.ndarray:
    """None stands for all of them."""
    if values is None:
        return np.full(size, np.nan)
    flat = np.array(values, object).ravel()
    if len(flat) != size:
        raise UsageError(f"{what} has {len(flat)} value(s), but needs {size}.")
    return np.array([number(each) for each in flat])


def vector(given: Any, space: FlatSpace, names: Sequence[str], what: str) -> np.ndarray:
    """From a sequence in order, a mapping by name, or a value nested as the space is."""
    if hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
        given = dict(given)  # a row of a DataFrame, say
    if isinstance(given, Mapping) and all(name in given for name in names):
        given = [given[name] for name in names]
    elif isinstance(given, Mapping | tuple) and space.leaves[0].path:
        given = _leaves(given, space, what)
    if isinstance(given, Mapping):
        missing = next(name for name in names if name not in given)
        raise UsageError(
            f"{what} lacks {brief(missing)}. Give each of {shorten(', '.join(names), 300)}, with "
            "None for one that has failed."
        )
    return numbers(given, space.size, what).astype(space.dtype)


def _leaves(given: Any, space: FlatSpace, what: str) -> Any:
    """What is not nested so comes back as it is."""
    try:
        parts = [(leaf.pick(given), leaf.columns) for leaf in space.leaves]
    except (LookupError, TypeError):
        return given
    return np.concatenate([numbers(part, at.stop - at.start, what) for part, at in parts])
