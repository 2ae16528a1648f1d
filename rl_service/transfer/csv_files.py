"""CSV: written plainly, and read as spreadsheets and loggers really save it."""

import csv
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rl_service.config.spelling import brief
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.progress import Progress
from rl_service.transfer.bad_rows import BadRows
from rl_service.transfer.cells import (
    CellParser,
    could_be_either,
    decimal_mark_shown_by,
    is_number,
)
from rl_service.transfer.columns import Columns, normalize
from rl_service.transfer.fields import TIME
from rl_service.transfer.lines import MAX_ROW_CHARACTERS, TextFile
from rl_service.transfer.tables import Table, to_arrow
from rl_service.transfer.time_columns import SAMPLE_ROWS

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 100
_BATCH_CHARACTERS = 2**18
_DELIMITERS = ",;\t| "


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
    is_exact = np.array_equal(read_back, column, equal_nan=True)
    return column if is_exact else column.cast(pa.float64())


def open_csv(file: TextFile, columns: Columns, bad_rows: BadRows) -> Table:
    layout = _with_row_names(_find_header(file, columns))
    first = list(itertools.islice(layout.body(layout.rows()), SAMPLE_ROWS))
    columns, positions = columns.locate(
        layout.header,
        f"{file.path}, row {layout.header_row}",
        lambda at: [row[at] for row in first if at < len(row)],
    )
    layout = _without_units_row(layout, positions)
    mark = columns.decimal or _find_decimal_mark(layout, positions)
    return Table(
        file.path,
        columns,
        {ours: layout.header[position].strip() for ours, position in positions.items()},
        CellParser(columns.decimal, mark),
        # The times show where a row is missing, so with them one of the wrong width can be.
        _batches(
            layout, positions, bad_rows if TIME in positions and columns.is_time_certain else None
        ),
    )


class _Rows:
    """Splits a file into rows, numbered as a spreadsheet shows them, refusing an endless one."""

    def __init__(self, file: TextFile, delimiter: str) -> None:
        self._file, self._delimiter = file, delimiter
        self.number = self.characters = self.bytes = self.comments = 0
        self.first_line = ""  # Of the newest row.
        self._row_start = 0

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for row in csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True):
                self.number += 1
                self._row_start = self.characters
                yield row
        except csv.Error as error:
            raise UsageError(
                f"{self._file.path}, row {self.number + 1}: {error}. Look for a quotation mark "
                "that is never closed, and check that this is a CSV file."
            ) from None

    def _lines(self) -> Iterator[str]:
        for line, position in self._file.lines():
            if self.characters == self._row_start:
                self.first_line = line
                if line.startswith("# ") and line.count('"') % 2:
                    line = line.replace('"', "'")  # Or the comment would swallow the next rows.
            self.bytes = position
            self.characters += len(line)
            if self.characters - self._row_start > MAX_ROW_CHARACTERS:
                raise csv.Error(f"the row is past the limit of {MAX_ROW_CHARACTERS:,} characters")
            yield line


@dataclass(frozen=True)
class _Layout:
    file: TextFile
    delimiter: str
    header_row: int
    written_header: list[str]
    header: list[str]  # A name for each cell of a row of data.

    def rows(self) -> _Rows:
        return _Rows(self.file, self.delimiter)

    def body(self, rows: _Rows) -> Iterator[list[str]]:
        """The rows of data, without blank rows, comments and repeats of the header."""
        for row in itertools.islice(rows, self.header_row, None):
            if not any(map(str.strip, row)) or row in (self.written_header, self.header):
                continue
            spaced = row[0].startswith("# ") or rows.first_line.startswith("# ")
            if spaced or (row[0].startswith("#") and 2 * len(row) <= len(self.header)):
                rows.comments += 1
            else:
                yield row


def _find_header(file: TextFile, columns: Columns) -> _Layout:
    """The row and delimiter that show the most of the expected headers."""
    wanted = columns.wanted()
    best, best_score, failure = None, (0, False), None
    for delimiter in _DELIMITERS:
        if delimiter == " ":  # NumPy's default, but any title has spaces too.
            if best_score[0] > 1:
                break
            best_score = (2, True)
        rows = _Rows(file, delimiter)
        try:
            for row in itertools.islice(rows, MAX_TITLE_ROWS + 1):
                # With no header that we know, the first that splits is the one to show the user.
                score = (len(wanted.intersection(map(normalize, set(row)))), len(row) > 2)
                if score > best_score:
                    header = _uncommented(row, delimiter, wanted)
                    best, best_score = _Layout(file, delimiter, rows.number, row, header), score
                if rows.characters > MAX_ROW_CHARACTERS:
                    break
        except UsageError as error:  # Perhaps only because this is the wrong delimiter.
            failure = failure or error
    if best is None:
        raise failure or UsageError(
            f"{file.path} has no header in its first {MAX_TITLE_ROWS} rows. Expected a table with "
            "the columns episode, step, obs_0 and so on, or an episode file."
        )
    return best


def _uncommented(header: list[str], delimiter: str, wanted: set[str]) -> list[str]:
    """NumPy writes its header behind a #."""
    if header[0] == "#" and delimiter == " ":
        return header[1:]
    first = header[0].removeprefix("#").strip().strip('"')
    is_ours = normalize(first) in wanted - set(map(normalize, header))
    return [first, *header[1:]] if is_ours and normalize(header[0]) not in wanted else header


def _with_row_names(layout: _Layout) -> _Layout:
    """R begins each row with a name that has no header: distinct, and quoted or counted from 1."""
    rows = layout.rows()
    names, quoted, filled = [], True, False
    for row in itertools.islice(layout.body(rows), 20):
        if len(row) != len(layout.header) + 1:
            return layout
        names.append(row[0])
        quoted, filled = quoted and rows.first_line[0] == '"', filled or bool(row[-1].strip())
    counted = len(names) > 1 and names == [str(at + 1) for at in range(len(names))]
    if not filled or not (counted or (quoted and len(set(names)) == len(names))):
        return layout
    log.info("Taking each row's first cell, which has no header, as the row's name.")
    return replace(layout, header=["", *layout.header])


def _without_units_row(layout: _Layout, positions: Mapping[str, int]) -> _Layout:
    """Loggers often put units below the header: a row without one number."""
    rows = layout.rows()
    row = next(layout.body(rows), [])
    if len(row) <= max(positions.values()) or any(is_number(row[at]) for at in positions.values()):
        return layout
    if TIME in positions and any(map(str.isdigit, row[positions[TIME]])):
        return layout
    log.info("Taking row %d, which holds no number, as part of the header.", rows.number)
    return replace(layout, header_row=rows.number)


def _find_decimal_mark(layout: _Layout, positions: Mapping[str, int]) -> str:
    """The mark of the first number that can be read in only one way."""
    numeric = [position for ours, position in positions.items() if ours != "episode"]
    doubt = None
    rows = layout.rows()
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
                doubt = (
                    doubt or f"row {rows.number}, column {brief(layout.header[position])}: {cell!r}"
                )
    if doubt:
        raise UsageError(
            f"{layout.file.path}, {doubt} is ambiguous, as its mark may group thousands. Put "
            '`decimal: "."` or `decimal: ","` in the --columns file.'
        )
    return "."


def _batches(
    layout: _Layout, positions: Mapping[str, int], bad_rows: BadRows | None
) -> Iterator[tuple[list[int], dict[str, list[str]]]]:
    rows = layout.rows()
    width, last_needed = len(layout.header), max(positions.values())
    size = layout.file.path.stat().st_size
    body = layout.body(rows)
    with Progress("Importing", size, "bytes") as progress:
        while True:
            numbers, batch = [], []
            start, limit = rows.bytes, rows.characters + _BATCH_CHARACTERS
            for row in body:
                if len(row) <= last_needed or any(map(str.strip, row[width:])):
                    if not bad_rows:
                        raise UsageError(f"{_wrong_width(layout, rows.number, len(row))}.")
                    bad_rows.add(1, [_wrong_width(layout, rows.number, len(row))])
                    continue
                numbers.append(rows.number)
                batch.append(row)
                if rows.characters >= limit:
                    break
            if not batch:
                break
            yield numbers, {ours: [row[at] for row in batch] for ours, at in positions.items()}
            progress.advance(rows.bytes - start)
    if rows.comments:
        log.info("Skipped %d comment row(s), which begin with #.", rows.comments)


def _wrong_width(layout: _Layout, number: int, cells: int) -> str:
    place, width = f"{layout.file.path}, row {number}, column", len(layout.header)
    if cells < width:
        return (
            f"{place} {brief(layout.header[cells])}: the row ends before this column. Complete or "
            "remove it; the file may have been cut short"
        )
    return (
        f"{place} {width + 1}: the row has {cells} cells and the header {width}. A cell that holds "
        f"{layout.delimiter!r} needs quotes, and a column of row names needs a header"
    )
