"""Arrays nested in dicts and tuples, as Gymnasium's spaces nest them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.errors import UsageError


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Calls `function` on the leaves at each place of `trees`, which must be nested alike."""
    first = trees[0]
    if any(_keys(tree) != _keys(first) for tree in trees[1:]):
        raise UsageError("The values of an episode must be nested alike at every step.")
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*trees, strict=True))
    return function(*trees)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping | tuple):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(part)
    else:
        yield tree


def same(first: Any, second: Any) -> bool:
    """Equality of content: arrays agree in dtype, shape and values, and NaN equals NaN."""
    if isinstance(first, Mapping | tuple) or isinstance(second, Mapping | tuple):
        keys = _keys(first)
        return keys == _keys(second) and all(same(first[key], second[key]) for key in keys or ())
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return (
            type(first) is type(second)
            and first.dtype == second.dtype
            and np.array_equal(first, second, equal_nan=first.dtype.kind in "fc")
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same, first, second))
    return bool(first == second or (first != first and second != second))


class Series:
    """One nested value a step, stacked along a first axis. Stacking waits until it is read."""

    def __init__(self, values: Any = None) -> None:
        """Takes a list with one value a step, or values that are stacked already."""
        self._blocks: list[Any] = []
        self._length = 0
        if isinstance(values, list):
            for value in values:
                self.append(value)
        elif values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return self._length

    def append(self, value: Any) -> None:
        self._blocks.append(self.require_fit(value))
        self._length += 1

    def require_fit(self, value: Any) -> Any:
        """`value` as a block of one step, if it is nested and shaped like the steps so far."""
        # Copied, since environments often write their next observation into the same array.
        block = map_leaves(lambda leaf: _array(leaf)[np.newaxis].copy(), value)
        if self._blocks:
            map_leaves(_require_same_shape, self._blocks[0], block)
        return block

    def last(self) -> Any:
        return map_leaves(lambda leaf: leaf[-1], self._blocks[-1])

    def extend(self, stacked: Any) -> None:
        stacked = map_leaves(_array, stacked)
        lengths = {leaf.shape[:1] for leaf in leaves(stacked)}
        if len(lengths) != 1 or lengths == {()}:
            raise UsageError("The arrays of an episode must each have one entry a step.")
        ((length,),) = lengths
        if length:
            if self._blocks:
                map_leaves(_require_same_shape, self._blocks[0], stacked)
            self._blocks.append(stacked)
            self._length += length

    def read(self, start: int = 0, stop: int | None = None) -> Any:
        if len(self._blocks) > 1:
            self._blocks = [map_leaves(lambda *parts: np.concatenate(parts), *self._blocks)]
        if not self._blocks:
            return np.empty(0)
        return map_leaves(lambda leaf: leaf[start:stop], self._blocks[0])


def _keys(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return set(tree)
    return range(len(tree)) if isinstance(tree, tuple) else None


def _array(value: Sequence[Any] | np.ndarray) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise UsageError(
            f"An episode cannot hold an array of dtype {array.dtype}. Observations and actions "
            "must be arrays of numbers, nested in dicts and tuples."
        )
    return array


def _require_same_shape(earlier: np.ndarray, later: np.ndarray) -> None:
    if earlier.shape[1:] != later.shape[1:]:
        raise UsageError(
            f"A value changes shape within an episode: {earlier.shape[1:]}, then {later.shape[1:]}."
        )
