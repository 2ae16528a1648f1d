"""Numbers and flags as people and spreadsheets write them. Ambiguity is refused, never guessed."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from rl_service.config.spelling import brief
from rl_service.envs.spaces import FlatSpace
from rl_service.transfer.following import ID_LIMIT, BadValue

Cells = Sequence[str] | np.ndarray  # Text, or what a typed format has parsed already.

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "off", "falsch", "faux", "falso"), False)
_PLAIN_CHARACTERS = {mark: re.compile(rf"[0-9eE+\-{mark}]*") for mark in ".,"}
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf(inity)?)", re.I)
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPACES = " '\u2019\u00a0\u2009\u202f"
# The typeset minus and the full-width forms. Unicode's own folding would also read 10² as 102.
_AS_ASCII = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}([{other}{_SPACES}][0-9]{{3}})+([{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}


def could_be_either(cell: str) -> bool:
    """Whether its mark may be a decimal one or group thousands, as in 1,234."""
    return bool(_EITHER_WAY.fullmatch(tidy(cell)))


def decimal_mark_shown_by(cell: str) -> str | None:
    readable = [mark for mark in ".," if _plain_spelling(tidy(cell), mark) is not None]
    return readable[0] if len(readable) == 1 else None


def is_number(cell: str) -> bool:
    return any(_plain_spelling(tidy(cell), mark) for mark in ".,")


def is_text(cells: Cells) -> bool:
    return not isinstance(cells, np.ndarray)


class CellParser:
    """Reads one column at a time, with the decimal mark that the user `declared` or was `seen`."""

    def __init__(self, declared: str | None, seen: str = ".") -> None:
        self._mark, self._declared = declared or seen, declared

    def numbers(self, cells: Cells, column: str, is_switch: bool = False) -> np.ndarray:
        """NaN for a cell that is no number."""
        if isinstance(cells, np.ndarray):
            return cells.astype(np.float64)
        if is_switch:
            words = {cell: _WORDS.get(tidy(cell).casefold()) for cell in set(cells)}
            cells = [cell if words[cell] is None else f"{words[cell]:d}" for cell in cells]
        if _PLAIN_CHARACTERS[self._mark].fullmatch("".join(cells)):
            plain = cells if self._mark == "." else [cell.replace(",", ".") for cell in cells]
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, plain), np.float64, len(cells))
        return np.array([self._number(cell, at, column) for at, cell in enumerate(cells)])

    def unreadable(self, cell: str) -> str | None:
        """Why it is no number."""
        if _plain_spelling(tidy(cell), self._mark) is not None:
            return None
        reason = f"{show(cell)} is not a number"
        if decimal_mark_shown_by(cell):
            reason += f' with the decimal mark "{self._mark}". Use one mark throughout'
        return reason

    def counts(self, cells: Cells, column: str) -> np.ndarray:
        """Exact whole numbers from 0 up; ids may be too large for a float."""
        values = cells.tolist() if isinstance(cells, np.ndarray) else cells
        known: dict[str | float, int] = {}
        for index, value in enumerate(values):
            if value not in known:
                known[value] = self._count(value, index, column)
        return np.array([known[value] for value in values], np.int64)

    def flags(self, cells: Cells, column: str) -> np.ndarray:
        values = cells.tolist() if isinstance(cells, np.ndarray) else cells
        known = {value: self._flag(value) for value in set(values)}
        flags = [known.get(value) for value in values]
        if None in flags:
            index = flags.index(None)
            shown = show(values[index])
            raise BadValue(index, column, f"{shown} is not true or false, 1 or 0, yes or no")
        return np.array(flags, np.bool_)

    def _number(self, cell: str, index: int, column: str) -> float:
        if _PLAIN_CHARACTERS[self._mark].fullmatch(cell):
            try:
                return float(cell.replace(",", "."))
            except ValueError:
                pass
        return float(self._spell(cell, index, column) or math.nan)

    def _flag(self, value: str | float) -> bool | None:
        if isinstance(value, str):
            text = tidy(value).casefold()
            spelling = _plain_spelling(text, self._mark)
            if spelling is None:
                return _WORDS.get(text)
            value = float(spelling)
        return bool(value) if value in (0, 1) else None

    def _count(self, value: str | float, index: int, column: str) -> int:
        if isinstance(value, str) and len(value) < 19 and value.isascii() and value.isdigit():
            return int(value)
        with contextlib.suppress(ArithmeticError):
            spelt = self._spell(value, index, column) if isinstance(value, str) else value
            exact = Decimal(math.nan if spelt is None else spelt)
            if 0 <= exact < ID_LIMIT and exact == int(exact):
                return int(exact)
        raise BadValue(index, column, f"{show(value)} is not a whole number from 0 to 2**62")

    def _spell(self, cell: str, index: int, column: str) -> str | None:
        """The cell as Python writes a number, if it is one."""
        text = tidy(cell)
        if not self._declared and self._mark not in text and could_be_either(text):
            raise BadValue(
                index,
                column,
                f"{show(cell)} is ambiguous. If its mark groups thousands, put "
                f'`decimal: "{self._mark}"` in the --columns file',
            )
        return _plain_spelling(text, self._mark)


def arrays(cells: Cells, column: str, space: FlatSpace) -> np.ndarray:
    """Cells that each hold a whole observation or action, as a row of numbers each."""
    rows = np.empty((len(cells), space.size))
    for index, cell in enumerate(cells):
        try:
            rows[index] = _flat(cell, space.space).reshape(space.size)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            names = [leaf.name for leaf in space.leaves if leaf.path]
            wanted = f"{space.size} numbers" + (f" of {brief(names)}" if names else "")
            reason = f"{brief(cell)} is not the environment's {wanted}. Check --env"
            raise BadValue(index, column, reason) from None
    return rows


def _flat(value: Any, space: Any) -> np.ndarray:
    parts = getattr(space, "spaces", ())
    if isinstance(value, Mapping):
        keyed = parts.items() if isinstance(parts, Mapping) else enumerate(parts)
        return np.concatenate([_flat(value[str(key)], part) for key, part in keyed])
    if isinstance(value, str):  # As pandas writes an array to CSV.
        return np.array(re.findall(r"[^][,\s]+", value) if "[" in value else value, np.float64)
    try:
        return np.asarray(value, np.float64).ravel()
    except (ValueError, TypeError):  # Its parts differ in shape.
        inner = parts if isinstance(parts, tuple) and len(parts) == len(value) else [None]
        return np.concatenate(list(map(_flat, value, itertools.cycle(inner))))


def tidy(cell: str) -> str:
    # Spreadsheets force a cell to text with a leading apostrophe, or as ="...".
    text = (cell if cell.isascii() else cell.translate(_AS_ASCII)).strip().removeprefix("'")
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _plain_spelling(text: str, mark: str) -> str | None:
    other = "," if mark == "." else "."
    if len(text) > 400:  # Longer than any float written out in full.
        return None
    if text.endswith("-"):  # As accounting software writes it.
        text = f"-{text[:-1]}"
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(f"[{other}{_SPACES}]", "", text)
    elif other in text:
        return None
    text = text.replace(",", ".")
    return text if _NUMBER.fullmatch(text) else None


def show(value: str | float) -> str:
    if isinstance(value, str):
        return repr(value[:40]) if value.strip() else "an empty cell"
    return str(value)
