"""The statements and tables that compute some rows, and nothing that those do not need."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rl_service.exports.c import text
from rl_service.exports.c.rows import (
    Argument,
    Constant,
    Element,
    Formula,
    Index,
    Loop,
    Row,
    View,
    for_each,
)

_ALIGNMENT = 32  # bytes, that a compiler may give an array


class Program:
    """A row gets a variable, unless it is a formula that only the next step of its author reads."""

    def __init__(self, results: Sequence[Row]) -> None:
        self.tables: list[str] = []
        self.statements: list[Any] = []
        self.stack_bytes = 0
        self._variables: dict[Row, str] = {}
        self._table_names: dict[Any, str] = {}  # by content
        self._counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        readers, origin = _readers(results), ""
        for row in sorted(readers, key=lambda row: row.serial):
            if isinstance(row, Formula | Loop) and not _fits_in_place(row, readers[row]):
                if row.origin != origin:
                    self.statements += ["", f"/* {(origin := row.origin)} */"]
                self._compute(row)

    def element(self, row: Row) -> Element:
        return lambda *indices: self._expression(row, *indices)

    def _compute(self, row: Formula | Loop) -> None:
        name, kind = self._name_for(row), text.c_type(row.dtype)
        size = row.size * row.dtype.itemsize
        self.stack_bytes += size + -size % (_ALIGNMENT if row.size > 1 else 8)
        declaration = f"{kind} {name}[{row.size}];" if row.size > 1 else f"{kind} {name};"
        self._variables[row] = name
        if isinstance(row, Loop):
            self.statements += [declaration, *row.write(*map(self.element, [row, *row.inputs]))]
        elif row.size == 1:
            self.statements.append(f"const {kind} {name} = {self._formula(row, Index())};")
        else:
            loop = for_each(row.size, lambda i: f"{name}[{i}] = {self._formula(row, i)};")
            self.statements += [declaration, *loop]

    def _expression(self, row: Row, index: Index = Index(), *more: Index) -> str:  # noqa: B008
        if isinstance(row, Constant):
            if (row.values == (first := row.values.flat[0])).all():
                return text.literal(first)
            return self._table(row) + "".join(f"[{each}]" for each in (index, *more))
        index = index if row.size > 1 else Index()
        if isinstance(row, Argument):
            return f"{row.name}[{index}]"
        if isinstance(row, View):
            return self._expression(row.inputs[0], index.shifted(row.start))
        if row in self._variables:
            return self._variables[row] + f"[{index}]" * (row.size > 1)
        assert isinstance(row, Formula)
        return self._formula(row, index)

    def _formula(self, row: Formula, index: Index) -> str:
        def operand(x: Row) -> str:
            is_open = isinstance(x, Formula) and x not in self._variables and not x.is_call
            code = self._expression(x, index)
            return f"({code})" if is_open and not row.is_call else code

        return row.template.format(*map(operand, row.inputs))

    def _table(self, row: Constant) -> str:
        values = row.values
        content = values.dtype, values.shape, values.tobytes()
        if content not in self._table_names:
            self._table_names[content] = name = self._name_for(row).upper()
            shape = "".join(f"[{size}]" for size in values.shape)
            head = f"static const {text.c_type(values.dtype)} {name}{shape}"
            self.tables.append(text.wrapped(f"{head} = {text.initializer(values)};"))
        return self._table_names[content]

    def _name_for(self, row: Row) -> str:
        author = text.identifier(row.origin.partition(".")[0]) or "stage"
        return f"{author}_{next(self._counts[author])}"


def lines(statements: Sequence[Any], depth: int = 1) -> Iterator[str]:
    for each in statements:
        if isinstance(each, list):
            yield from lines(each, depth + 1)
        else:
            yield text.wrapped(each, depth)


def _readers(results: Sequence[Row]) -> dict[Row, list[Row | None]]:
    """For each row that is needed. None is the caller."""
    readers: dict[Row, list[Row | None]] = defaultdict(list)
    pending: list[tuple[Row, Row | None]] = [(row, None) for row in results]
    while pending:
        row, reader = pending.pop()
        if row not in readers:
            pending += [(each, row) for each in row.inputs]
        readers[row].append(reader)
    return readers


def _fits_in_place(row: Formula | Loop, readers: Sequence[Row | None]) -> bool:
    reader, *others = readers
    if isinstance(row, Loop) or others or reader is None or reader.origin != row.origin:
        return False
    if isinstance(reader, Loop):
        return reader.reads_once
    return isinstance(reader, Formula) and reader.size == row.size
