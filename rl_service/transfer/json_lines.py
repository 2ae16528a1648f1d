"""JSON Lines: an object a step, whose keys are a table's headers."""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rl_service.errors import UsageError
from rl_service.progress import Progress
from rl_service.transfer.cells import CellParser, Cells
from rl_service.transfer.columns import Columns, may_hold_arrays
from rl_service.transfer.lines import MAX_ROW_CHARACTERS, TextFile
from rl_service.transfer.tables import Table
from rl_service.transfer.time_columns import SAMPLE_ROWS

_BATCH_BYTES = 2**18


def is_json(file: TextFile) -> bool:
    """By two lines, since a CSV file may have one of JSON as its title."""
    lines = (line.strip() for line, _ in itertools.islice(file.lines(), 100))
    starts = [line[0] for line in itertools.islice(filter(None, lines), 2)]
    if file.path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return starts[:1] in (["{"], ["["])
    return set(starts) == {"{"} and file.path.suffix.lower() != ".csv"


def open_json_lines(file: TextFile, columns: Columns) -> Table:
    numbers, first, _ = zip(*itertools.islice(_records(file), SAMPLE_ROWS), strict=True)
    keys = list(first[0])
    columns, positions = columns.locate(
        keys, f"{file.path}, row {numbers[0]}", lambda at: [str(r.get(keys[at])) for r in first]
    )
    found = {ours: keys[at] for ours, at in positions.items()}
    return Table(file.path, columns, found, CellParser(columns.decimal), _batches(file, found))


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any], int]]:
    for number, (line, position) in enumerate(file.lines(), start=1):
        try:
            if len(line) > MAX_ROW_CHARACTERS:
                raise ValueError(f"it is past the limit of {MAX_ROW_CHARACTERS:,} characters")
            if not line.strip():
                continue
            if not isinstance(record := json.loads(line), dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{file.path}, row {number}: {getattr(error, 'msg', error)}. JSON Lines has one "
                "whole object on each line, for one step."
            ) from None
        yield number, record, position


def _batches(
    file: TextFile, keys: Mapping[str, str]
) -> Iterator[tuple[tuple[int, ...], dict[str, Cells]]]:
    with Progress("Importing", file.path.stat().st_size, "bytes") as progress:
        done = 0
        for _, batch in itertools.groupby(_records(file), lambda entry: entry[2] // _BATCH_BYTES):
            numbers, records, positions = zip(*batch, strict=True)
            columns = {ours: [record.get(key) for record in records] for ours, key in keys.items()}
            yield numbers, {ours: _cells(ours, values) for ours, values in columns.items()}
            progress.advance(positions[-1] - done)
            done = positions[-1]


def _cells(ours: str, values: list[Any]) -> Cells:
    if may_hold_arrays(ours) and any(isinstance(value, list | dict) for value in values):
        return np.fromiter(values, object, len(values))
    return ["" if value is None else str(value) for value in values]
