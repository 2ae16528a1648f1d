"""Arrays of one row that hold no numbers, but how to compute them in C."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

Element = Callable[..., str]  # from an `Index` for each axis, to a C expression

_PLUMBING = ("rl_service.networks.ops", "rl_service.exports.c.ops", __name__)
_serials = itertools.count()


class Index(NamedTuple):
    variable: str = ""
    offset: int = 0

    def __str__(self) -> str:
        return " + ".join(str(part) for part in (self.offset, self.variable) if part) or "0"

    def shifted(self, offset: int) -> "Index":
        return Index(self.variable, self.offset + offset)


def for_each(size: int, body: Callable[[Index], Any], variable: str = "i") -> list[Any]:
    """Statements, in which a list is an indented block. `body` gives one, or a list of them."""
    inner = body(Index(variable if size > 1 else ""))
    inner = inner if isinstance(inner, list) else [inner]
    head = f"for (int {variable} = 0; {variable} < {size}; {variable}++) {{"
    return [head, inner, "}"] if size > 1 else inner


def _operator(sign: str, is_reflected: bool = False) -> Callable[["Row", Any], "Row"]:
    return lambda x, y: operation(f"{{}} {sign} {{}}", *((y, x) if is_reflected else (x, y)))


def _comparison(sign: str) -> Callable[["Row", Any], "Row"]:
    return lambda x, y: compare(sign, x, y)


class Row:
    __array_ufunc__ = None  # so that NumPy's arrays leave their operators to it

    def __init__(self, size: int, dtype: Any, inputs: Sequence["Row"] = ()) -> None:
        self.size, self.shape, self.dtype = size, (1, size), np.dtype(dtype)
        self.inputs, self.serial, self.origin = inputs, next(_serials), next(_callers())

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))

    def __neg__(self) -> "Row":
        return operation("-{}", self)

    def __abs__(self) -> "Row":
        return call("fabs", self)

    def __pow__(self, exponent: Any) -> "Row":
        return call("pow", self, exponent)

    def __bool__(self) -> bool:
        raise TypeError("An export cannot branch on a value. Use ops.choose.")

    def __getitem__(self, key: tuple[slice, slice]) -> "Row":
        columns = range(self.size)[key[1]]
        if columns == range(self.size):
            return self
        return View(self, columns) if columns.step == 1 else gather(self, np.array(columns))


class Argument(Row):
    """An array that the C function is given."""

    def __init__(self, name: str, size: int, dtype: Any) -> None:
        super().__init__(size, dtype)
        self.name = name


class Constant(Row):
    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values.shape[-1], values.dtype)
        self.values = values


class View(Row):
    def __init__(self, source: Row, columns: range) -> None:
        super().__init__(len(columns), source.dtype, [source])
        self.start = columns.start


class Formula(Row):
    """Element by element. The template has a {} for each input, and one of size 1 broadcasts."""

    def __init__(self, template: str, dtype: Any, *inputs: Row) -> None:
        super().__init__(np.broadcast_shapes(*(x.shape for x in inputs))[1], dtype, inputs)
        self.template = template
        self.is_call = template.partition("(")[0].isidentifier()  # so it needs no parentheses


class Loop(Row):
    """Statements, which `write` gives from the `Element` of the result and of each input."""

    def __init__(
        self,
        size: int,
        dtype: Any,
        inputs: Sequence[Row],
        write: Callable[..., list[Any]],
        reads_once: bool = False,  # each element, so an input's formula may be written in place
    ) -> None:
        super().__init__(size, dtype, inputs)
        self.write, self.reads_once = write, reads_once


def as_row(x: Any, dtype: Any) -> Row:
    if not isinstance(x, Row):
        return Constant(np.asarray(x, dtype).reshape(-1))
    if x.dtype == dtype:
        return x
    return Formula("(float){}" if dtype == FLOAT else "(double){}", dtype, x)


def alike(*operands: Any) -> list[Row]:
    """In one type. As in NumPy, a single number takes that of the arrays."""
    arrays = [x for x in operands if isinstance(x, Row) or np.ndim(x)]
    is_narrow = np.result_type(FLOAT, *(x.dtype for x in arrays)) == FLOAT
    return [as_row(x, FLOAT if is_narrow else DOUBLE) for x in operands]


def operation(template: str, *operands: Any) -> Row:
    rows = alike(*operands)
    return Formula(template, rows[0].dtype, *rows)


def compare(sign: str, *operands: Any) -> Row:
    return Formula(f"(float)({{}} {sign} {{}})", FLOAT, *alike(*operands))


def call(function: str, *operands: Any) -> Row:
    """Of <math.h>, or one that is named as those are: with an f at its end for floats."""
    rows = alike(*operands)
    name = function + "f" * (rows[0].dtype == FLOAT)
    return Formula(f"{name}({', '.join(['{}'] * len(rows))})", rows[0].dtype, *rows)


def gather(x: Row, columns: np.ndarray) -> Row:
    def write(out: Element, source: Element, places: Element) -> list[Any]:
        return for_each(len(columns), lambda i: f"{out(i)} = {source(Index(places(i)))};")

    places = np.arange(x.size)[columns]
    if len(places) and (np.diff(places) == 1).all():
        return x[:, places[0] : places[-1] + 1]
    return Loop(len(places), x.dtype, [x, Constant(places)], write)


def _callers() -> Iterator[str]:
    """The public functions that are running, innermost first, such as `Guard.outward`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        is_public = code.co_name.startswith("__") or code.co_name[0] not in "_<"
        if is_public and frame.f_globals.get("__name__") not in _PLUMBING:
            yield code.co_qualname.rpartition("<locals>.")[2].partition(".__")[0]
