"""`Ops` on rows that stand for C arrays. What depends on no input is worked out here, in NumPy."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rl_service.exports.c import rows
from rl_service.exports.c.rows import FLOAT, Element, Formula, Loop, Row, as_row, for_each
from rl_service.networks.ops import LARGEST, NUMPY, Array, Ops

# What the operations call beyond <math.h>, by name.
FUNCTIONS = {
    f"{name}{suffix}": f"""/* Unlike {standard}, it lets a NaN through. */
static {kind} {name}{suffix}({kind} a, {kind} b)
{{
    return a {sign} b || isnan(a) ? a : b;
}}"""
    for name, standard, sign in (("larger", "fmax", ">"), ("smaller", "fmin", "<"))
    for kind, suffix in (("float", "f"), ("double", ""))
} | {
    "is_within": """/* A NaN never is. */
static float is_within(float x, float low, float high)
{
    return x >= low && x <= high ? 1.0f : 0.0f;
}"""
}


def _unless_constant(method: Callable[..., Array]) -> Any:
    @functools.wraps(method)
    def either(self: Ops, *given: Any, **named: Any) -> Array:
        arrays = [part for x in (*given, *named.values()) for part in _listed(x)]
        if any(isinstance(x, Row) for x in arrays):
            return method(self, *given, **named)
        return getattr(NUMPY, method.__name__)(*given, **named)

    return either


def _listed(x: Any) -> Sequence[Any]:
    return x if isinstance(x, list | tuple) else [x]


def _function(name: str, in_c: str = "") -> Any:
    def method(self: Ops, *operands: Array) -> Array:
        return rows.call(in_c or name, *operands)

    method.__name__ = name
    return _unless_constant(method)


class COps(Ops):
    exp, log, sqrt, tanh = map(_function, ("exp", "log", "sqrt", "tanh"))
    maximum, minimum = _function("maximum", "larger"), _function("minimum", "smaller")

    @_unless_constant
    def equal(self, x: Array, y: Array) -> Array:
        return rows.compare("==", x, y)

    @_unless_constant
    def cast(self, x: Array, dtype: Any = np.float32) -> Array:
        return as_row(x, dtype)

    @_unless_constant
    def join(self, parts: Sequence[Array]) -> Array:
        first, *others = parts = rows.alike(*(part for part in parts if part.shape[1]))
        *starts, size = itertools.accumulate((part.size for part in parts), initial=0)

        def write(out: Element, *elements: Element) -> list[Any]:
            def copy(part: Row, start: int, x: Element) -> list[Any]:
                return for_each(part.size, lambda i: f"{out(i.shifted(start))} = {x(i)};")

            return list(itertools.chain(*map(copy, parts, starts, elements)))

        return Loop(size, first.dtype, parts, write, reads_once=True) if others else first

    @_unless_constant
    def take(self, x: Array, columns: np.ndarray) -> Array:
        return rows.gather(x, columns)

    def zeros(self, like: Array, columns: int) -> Array:
        return np.zeros((1, columns), np.float32)

    def either(self, flag: Array, x: Array, otherwise: Callable[[], Array]) -> Array:
        return self.choose(flag, x, otherwise())

    @_unless_constant
    def within(self, x: Array, low: Any = -LARGEST, high: Any = LARGEST) -> Array:
        def write(out: Element, flags: Element) -> list[Any]:
            return [f"{out()} = 1.0f;", *for_each(x.size, lambda i: f"{out()} *= {flags(i)};")]

        each = Formula("is_within({}, {}, {})", FLOAT, *(as_row(y, FLOAT) for y in (x, low, high)))
        return Loop(1, FLOAT, [each], write, reads_once=True) if x.size > 1 else each

    @_unless_constant
    def choose(self, flag: Array, x: Array, otherwise: Array | None = None) -> Array:
        both = rows.alike(x, 0 if otherwise is None else otherwise)
        return Formula("{} != 0.0f ? {} : {}", both[0].dtype, as_row(flag, FLOAT), *both)

    @_unless_constant
    def mean(self, x: Array) -> Array:
        def write(out: Element, terms: Element) -> list[Any]:
            return [f"{out()} = 0.0;", *for_each(x.size, lambda i: f"{out()} += {terms(i)};")]

        # In double, to be as exact as NumPy's sum by pairs.
        total = Loop(1, rows.DOUBLE, [as_row(x, rows.DOUBLE)], write, reads_once=True)
        return as_row(total / x.size, x.dtype)

    @_unless_constant
    def highest(self, scores: Array) -> Array:
        def write(out: Element, x: Element) -> list[Any]:
            best = rows.Index(out())
            search = for_each(scores.size, lambda i: f"{best} = {x(i)} > {x(best)} ? {i} : {best};")
            return [f"{best} = 0;", *search]

        best = Loop(1, np.int32, [scores], write)
        return Formula("(float)({} == {})", FLOAT, best, rows.Constant(np.arange(scores.size)))

    @_unless_constant
    def dense(self, x: Array, kernel: Array, bias: Array | None = None) -> Array:
        inputs, outputs = kernel.shape

        def write(out: Element, given: Element, weights: Element) -> list[Any]:
            def add(i: rows.Index) -> list[Any]:
                return for_each(
                    outputs, lambda j: f"{out(j)} += {given(i)} * {weights(i, j)};", "j"
                )

            return [*for_each(outputs, lambda j: f"{out(j)} = 0;", "j"), *for_each(inputs, add)]

        dtype = np.result_type(x.dtype, kernel.dtype)
        operands = as_row(x, dtype), rows.Constant(kernel.astype(dtype))
        product = Loop(outputs, dtype, operands, write)
        return product if bias is None else product + bias

    def relu(self, x: Array) -> Array:
        return self.maximum(x, 0)

    @_unless_constant
    def elu(self, x: Array) -> Array:
        return self.relu(x) + rows.call("expm1", self.minimum(x, 0))

    def silu(self, x: Array) -> Array:
        return x * (1 + self.tanh(x / 2)) / 2
