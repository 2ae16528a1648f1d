"""CSV: written plainly, and read as spreadsheets and loggers really save it."""

import codecs
import csv
import io
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.progress import Progress
from rl_service.transfer.cells import (
    CellParser,
    could_be_either,
    decimal_mark_shown_by,
    is_number,
)
from rl_service.transfer.columns import Columns, normalize
from rl_service.transfer.tables import Table, to_arrow

log = logging.getLogger(__name__)

MAX_ROW_CHARACTERS = 2**21
MAX_TITLE_ROWS = 100
_BATCH_CHARACTERS = 2**18
_DELIMITERS = ",;\t|"
_MARKED_ENCODINGS = (  # UTF-32 first, since its mark begins like that of UTF-16.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def write_csv(path: Path, spaces: Spaces, batches: Iterable[np.ndarray]) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False)
    with path.open("wb") as file:
        names = to_arrow(np.empty(0, spaces.step_dtype), spaces).column_names
        file.write(",".join(names).encode() + b"\n")
        for rows in batches:
            columns = [_exact_in_text(column) for column in to_arrow(rows, spaces).columns]
            pyarrow.csv.write_csv(pa.table(columns, names), file, options)


def _exact_in_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Readers parse doubles. A rare float32's shortest spelling does not survive that detour."""
    if column.type != pa.float32():
        return column
    read_back = column.cast(pa.string()).cast(pa.float64()).cast(pa.float32(), safe=False)
    return column if read_back.equals(column) else column.cast(pa.float64())


def open_csv(path: Path, columns: Columns) -> Table:
    layout = _find_header(path, columns)
    positions = columns.locate(layout.header, f"{path}, row {layout.header_row}")
    layout = _without_units_row(layout, positions)
    mark = columns.decimal or _find_decimal_mark(layout, positions)
    return Table(
        path,
        {ours: layout.header[position].strip() for ours, position in positions.items()},
        CellParser(mark, declared=columns.decimal is not None),
        _batches(layout, positions),
    )


class _Rows:
    """Splits a file into rows, numbered as a spreadsheet shows them, refusing an endless one."""

    def __init__(self, path: Path, delimiter: str) -> None:
        self._path, self._delimiter = path, delimiter
        self.number = self.characters = self.bytes = 0
        self._row_start = 0

    def __iter__(self) -> Iterator[list[str]]:
        with self._path.open("rb") as binary:
            encoding = _detect_encoding(binary.read(64))
            binary.seek(0)
            errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
            with io.TextIOWrapper(binary, encoding, errors, newline="") as text:
                lines = self._lines(text)
                try:
                    for row in csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True):
                        self.number += 1
                        self._row_start = self.characters
                        self.bytes = binary.tell()
                        yield row
                except csv.Error as error:
                    raise UsageError(
                        f"{self._path}, row {self.number + 1}: {error}. Look for a quotation mark "
                        "that is never closed, and check that this is a CSV file."
                    ) from None

    def _lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_ROW_CHARACTERS + 1):
            self.characters += len(line)
            if self.characters - self._row_start > MAX_ROW_CHARACTERS:
                raise csv.Error(f"the row is past the limit of {MAX_ROW_CHARACTERS:,} characters")
            # Old Windows programs end a file with Ctrl-Z; joined files hold further marks.
            yield line.rstrip("\x1a") if line.isascii() else _as_meant(line).lstrip("\ufeff")


def _detect_encoding(start: bytes) -> str:
    for marks, encoding in _MARKED_ENCODINGS:
        if start.startswith(marks):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def _as_meant(line: str) -> str:
    """A line that was not UTF-8 is taken as Windows-1252, which Excel's plain CSV is."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return line.encode(errors="surrogateescape").decode("cp1252", "replace")
    return line


@dataclass(frozen=True)
class _Layout:
    path: Path
    delimiter: str
    header_row: int
    header: list[str]

    def body(self, rows: _Rows) -> Iterator[list[str]]:
        """The rows of data, without blank rows, comments and repeats of the header."""
        for row in itertools.islice(rows, self.header_row, None):
            is_comment = row and row[0].startswith("#") and 2 * len(row) <= len(self.header)
            if any(map(str.strip, row)) and row != self.header and not is_comment:
                yield row


def _find_header(path: Path, columns: Columns) -> _Layout:
    """The row and delimiter that show the most of the expected headers."""
    wanted = columns.wanted()
    best, best_score, failure = None, (0, False), None
    for delimiter in _DELIMITERS:
        rows = _Rows(path, delimiter)
        try:
            for row in itertools.islice(rows, MAX_TITLE_ROWS + 1):
                # With no header that we know, the first that splits is the one to show the user.
                score = (len(wanted.intersection(map(normalize, set(row)))), len(row) > 2)
                if score > best_score:
                    best, best_score = _Layout(path, delimiter, rows.number, row), score
                if rows.characters > MAX_ROW_CHARACTERS:
                    break
        except UsageError as error:  # Perhaps only because this is the wrong delimiter.
            failure = failure or error
    if best is None:
        raise failure or UsageError(
            f"{path} has no header in its first {MAX_TITLE_ROWS} rows. Expected a CSV or Parquet "
            "table with the columns episode, step, obs_0 and so on, or an episode file."
        )
    return best


def _without_units_row(layout: _Layout, positions: Mapping[str, int]) -> _Layout:
    """Loggers often put units below the header: a row without one number."""
    rows = _Rows(layout.path, layout.delimiter)
    row = next(layout.body(rows), [])
    if len(row) <= max(positions.values()) or any(is_number(row[at]) for at in positions.values()):
        return layout
    log.info("Taking row %d, which holds no number, as part of the header.", rows.number)
    return replace(layout, header_row=rows.number)


def _find_decimal_mark(layout: _Layout, positions: Mapping[str, int]) -> str:
    """The mark of the first number that can be read in only one way."""
    numeric = [position for ours, position in positions.items() if ours != "episode"]
    doubt = None
    rows = _Rows(layout.path, layout.delimiter)
    for row in layout.body(rows):
        for position in numeric:
            cell = row[position] if position < len(row) else ""
            if "." not in cell and "," not in cell:
                continue
            if mark := decimal_mark_shown_by(cell):
                return mark
            if could_be_either(cell):
                if layout.delimiter == "," and "." in cell:
                    return "."
                doubt = doubt or f"row {rows.number}, column {layout.header[position]!r}: {cell!r}"
    if doubt:
        raise UsageError(
            f"{layout.path}, {doubt} is ambiguous, as its mark may group thousands. Put "
            '`decimal: "."` or `decimal: ","` in the --columns file.'
        )
    return "."


def _batches(
    layout: _Layout, positions: Mapping[str, int]
) -> Iterator[tuple[list[int], dict[str, list[str]]]]:
    rows = _Rows(layout.path, layout.delimiter)
    width, last_needed = len(layout.header), max(positions.values())
    size = layout.path.stat().st_size
    body = layout.body(rows)
    with Progress("Importing", size, "bytes") as progress:
        while True:
            numbers, batch = [], []
            start, limit = rows.bytes, rows.characters + _BATCH_CHARACTERS
            for row in body:
                if len(row) <= last_needed or any(map(str.strip, row[width:])):
                    raise _wrong_width(layout, rows.number, len(row))
                numbers.append(rows.number)
                batch.append(row)
                if rows.characters >= limit:
                    break
            if not batch:
                return
            yield numbers, {ours: [row[at] for row in batch] for ours, at in positions.items()}
            progress.advance(rows.bytes - start)


def _wrong_width(layout: _Layout, number: int, cells: int) -> UsageError:
    if cells < len(layout.header):
        return UsageError(
            f"{layout.path}, row {number}, column {layout.header[cells]!r}: the row ends before "
            "this column. Complete or remove it; the file may have been cut short."
        )
    return UsageError(
        f"{layout.path}, row {number}, column {len(layout.header) + 1}: the row has {cells} cells "
        f"and the header {len(layout.header)}. A cell that holds {layout.delimiter!r} needs quotes."
    )
