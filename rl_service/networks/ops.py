"""The few array operations that a policy is written against, here in NumPy.

`graph_ops.py` has the same in TensorFlow, so one piece of arithmetic acts, learns and is exported.
Arrays are [rows, columns]. Operators and slices of columns work alike in both. Constants are
best [1, columns]: NumPy takes twice as long over one row if it has to broadcast.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = Any

LARGEST = np.finfo(np.float32).max
_LOWEST = -LARGEST
_ZERO = np.zeros((), np.float32)  # converting a Python 0 costs as much as the operation


class Ops:
    wide: Any = np.float64  # the type in which actions are put in the simulator's units

    exp: Any = np.exp
    log: Any = np.log
    sqrt: Any = np.sqrt
    tanh: Any = np.tanh
    equal: Any = np.equal
    maximum: Any = np.maximum
    minimum: Any = np.minimum

    def cast(self, x: Array, dtype: Any = np.float32) -> Array:
        return x.astype(dtype, copy=False)

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=1)

    def take(self, x: Array, columns: np.ndarray) -> Array:
        return x[:, columns]

    def zeros(self, like: Array, columns: int) -> Array:
        return np.zeros((len(like), columns), np.float32)

    def either(self, flag: Array, x: Array, otherwise: Callable[[], Array]) -> Array:
        """The rows of `x` whose `flag` is 1, and those of `otherwise()` where it is 0."""
        return x if np.count_nonzero(flag) == len(flag) else np.where(flag, x, otherwise())

    def within(self, x: Array, low: Any = _LOWEST, high: Any = LARGEST) -> Array:
        """A flag for each row: 1 if all of it is within those bounds, in float32. NaN never is."""
        if low is _LOWEST and high is LARGEST:
            inside = np.abs(x) <= LARGEST
        else:
            if x.dtype != np.float32:
                with np.errstate(over="ignore"):
                    x = x.astype(np.float32)
            inside = (x >= low) & (x <= high)
        return np.logical_and.reduce(inside, axis=1, keepdims=True).astype(np.float32)

    def is_surely_set(self, flag: Array) -> bool:
        """Whether all of it is known to be 1, to save work. Only NumPy can know."""
        return type(self) is Ops and np.count_nonzero(flag) == len(flag)

    def choose(self, flag: Array, x: Array, otherwise: Array | None = None) -> Array:
        """As `either`, with zeros by default, but nothing comes through of a row not chosen."""
        if np.count_nonzero(flag) == len(flag):
            return x
        return np.where(flag, x, x.dtype.type(0) if otherwise is None else otherwise)

    def mean(self, x: Array) -> Array:
        """Of each row, as a column."""
        return x.mean(axis=-1, keepdims=True)

    def highest(self, scores: Array) -> Array:
        """Each row's highest score, one-hot."""
        return self.cast(scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))

    def dense(self, x: Array, kernel: Array, bias: Array | None = None) -> Array:
        # einsum, not @: BLAS would wake threads that compete with TensorFlow's, and its rounding
        # would depend on how many environments share the batch.
        product = np.einsum("...i,io->...o", x, kernel)
        if bias is not None:
            product += bias
        return product

    def relu(self, x: Array) -> Array:
        return np.maximum(x, _ZERO)

    def elu(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.expm1(np.minimum(x, 0))

    def silu(self, x: Array) -> Array:
        return x * (1 + np.tanh(x / 2)) / 2  # the sigmoid, in a form that cannot overflow

    def clip(self, x: Array, low: Any, high: Any) -> Array:
        return self.minimum(self.maximum(x, low), high)


NUMPY = Ops()
