"""Holding what a simulator or a policy returns to what was declared. A miss is a `Fault`."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from .errors import Fault, describe
from .layout import Layout, Leaf

_LARGEST = float(np.finfo(np.float32).max)  # networks compute in float32
_LARGEST_HALF = float(np.finfo(np.float16).max)
_FEW = 200  # numbers, which Python looks through sooner than NumPy


def checked_flat(layout: Layout, value: Any, name: str, may_fail: bool = False) -> np.ndarray:
    """`layout.flatten`, but nothing is cut, wrapped or rearranged to make it fit.

    Floats may have another precision, and the bounds of a Box are not enforced. With
    `may_fail`, a float that is not finite becomes NaN, which a plant file has a fallback for.
    """
    flat = np.empty(layout.size, layout.dtype)
    for leaf in layout.leaves:
        numbers = _numbers(leaf, value, name)
        largest = _LARGEST_HALF if leaf.dtype.itemsize == 2 else _LARGEST
        is_quick = leaf.dtype.kind == "f" and len(numbers) <= _FEW
        if not (is_quick and math.hypot(*numbers.tolist()) <= largest):
            if may_fail and leaf.dtype.kind == "f":
                numbers = np.where(np.abs(numbers.astype(np.float64)) <= largest, numbers, np.nan)
            else:
                _require_each_to_fit(numbers, largest, layout, leaf, name)
        flat[leaf.columns] = numbers.astype(leaf.dtype, copy=False)
    return flat


def _require_each_to_fit(
    numbers: np.ndarray, largest: float, layout: Layout, leaf: Leaf, name: str
) -> None:
    if leaf.dtype.kind == "f":
        fits, problem = np.abs(numbers.astype(np.float64)) <= largest, ""
    elif leaf.has_choices:
        low, high = layout.low[leaf.columns], layout.high[leaf.columns]
        fits = (numbers == _cast(numbers, leaf)) & (low <= numbers) & (numbers <= high)
        problem = ", which is not one of its choices"
    else:
        fits = numbers == _cast(numbers, leaf)
        problem = f", which its dtype, {leaf.dtype}, cannot hold"
    if not fits.all():
        index = int(np.argmin(fits))
        raise Fault(f"{_field(name, leaf)}[{index}] is {numbers[index]!s}{problem}")


def checked_action(layout: Layout, action: Any) -> np.ndarray:
    """What a policy returned: flat, finite, and clipped to the bounds."""
    return np.clip(checked_flat(layout, action, "action"), layout.low, layout.high)


def finite_number(value: Any, name: str) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, OverflowError):
        raise Fault(f"the {name} is {reprlib.repr(value)}, not a single number") from None
    if not abs(number) <= _LARGEST:
        raise Fault(f"the {name} is {number}")
    return number


def _numbers(leaf: Leaf, value: Any, name: str) -> np.ndarray:
    """The leaf's part of the value, as a vector of the dtype that it came in."""
    try:
        array = np.asarray(leaf.pick(value))
        if array.dtype.kind not in "biuf":
            array = np.asarray(leaf.pick(value), np.float64)
    except Exception as error:  # a foreign array type may raise anything
        raise Fault(f"the {_field(name, leaf)} does not fit its space: {describe(error)}") from None
    if array.shape != leaf.shape:
        given, declared = ([n for n in shape if n != 1] for shape in (array.shape, leaf.shape))
        if given not in (declared, [leaf.columns.stop - leaf.columns.start]):
            raise Fault(
                f"the {_field(name, leaf)} does not fit its space: it has shape {array.shape}, "
                f"not {leaf.shape}"
            )
    return array.ravel()


def _cast(numbers: np.ndarray, leaf: Leaf) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return numbers.astype(leaf.dtype)


def _field(name: str, leaf: Leaf) -> str:
    return f"{name}.{leaf.name}" if leaf.path else name
