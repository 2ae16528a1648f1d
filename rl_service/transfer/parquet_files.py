"""Parquet tables of steps, with page checksums."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.progress import Progress
from rl_service.storage.files import require_version
from rl_service.transfer.cells import CellParser, Cells
from rl_service.transfer.columns import Columns, may_hold_arrays
from rl_service.transfer.failures import blamed_on
from rl_service.transfer.fields import TIME, TIME_OF_DAY
from rl_service.transfer.tables import Table, to_arrow
from rl_service.transfer.time_columns import SAMPLE_ROWS

MAGIC = b"PAR1"
FORMAT_VERSION = 1
MAX_ROW_GROUP_BYTES = 2**30
MAX_TEXT_CHARACTERS = 1000
_VERSION_KEY = b"rl_service.format_version"
_BATCH_CELLS = 2**17
# Large, because the writer holds a description of each column of each group until it closes.
_GROUP_ROWS, _GROUP_BYTES = 2**16, 2**27


def write_parquet(path: Path, spaces: Spaces, batches: Iterable[np.ndarray]) -> None:
    schema = to_arrow(np.empty(0, spaces.step_dtype), spaces).schema.with_metadata(
        {_VERSION_KEY: str(FORMAT_VERSION), "rl_service.spaces": json.dumps(spaces.describe())}
    )
    with pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=False,
        write_statistics=["episode", "step", "reward"],
        data_page_size=2**16,  # A reader holds one page of every column.
        write_page_checksum=True,
    ) as writer:
        for group in _row_groups(batches, spaces.step_dtype):
            writer.write_table(to_arrow(group, spaces))


def _row_groups(batches: Iterable[np.ndarray], dtype: np.dtype) -> Iterator[dict[str, np.ndarray]]:
    """Views of one buffer, laid out column by column so that Arrow needs no copy."""
    size, filled = min(_GROUP_ROWS, max(1, _GROUP_BYTES // dtype.itemsize)), 0
    group = {
        name: np.empty((size, *dtype[name].shape), dtype[name].base, order="F")
        for name in dtype.names or ()
    }
    for rows in batches:
        while len(rows):
            part, rows = rows[: size - filled], rows[size - filled :]
            for name, values in group.items():
                values[filled : filled + len(part)] = part[name]
            filled = (filled + len(part)) % size
            if not filled:
                yield group
    if filled:
        yield {name: values[:filled] for name, values in group.items()}


def open_parquet(path: Path, columns: Columns) -> Table:
    with blamed_on(path, "a Parquet file"), pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        headers = schema.names
        if version := (schema.metadata or {}).get(_VERSION_KEY):
            require_version(int(version), FORMAT_VERSION, path)
        _require_modest_row_groups(file.metadata, path)
        columns, positions = columns.locate(headers, str(path), lambda at: _sample(file, at))
    found = {ours: headers[at] for ours, at in positions.items()}
    nested = {header for header in found.values() if pa.types.is_nested(schema.field(header).type)}
    for ours, header in found.items():
        if header in nested and not may_hold_arrays(ours):
            raise UsageError(f"{path}, column {header!r}: each cell must hold a single value.")
    size = max(1, _BATCH_CELLS // sum(len(field.columns) for field in columns.fields.values()))
    batches = _batches(path, found, nested, size)
    return Table(path, columns, found, CellParser(columns.decimal), batches)


def _sample(file: pq.ParquetFile, position: int) -> list[str]:
    field, types = file.schema_arrow.field(position), pa.types
    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    if not (types.is_primitive(kind) or types.is_string(kind) or types.is_large_string(kind)):
        return []
    first = next(file.iter_batches(SAMPLE_ROWS, columns=[field.name], use_threads=False), None)
    return first.column(0).cast(pa.string()).fill_null("").to_pylist() if first else []


def _require_modest_row_groups(metadata: pq.FileMetaData, path: Path) -> None:
    for index in range(metadata.num_row_groups):
        if metadata.row_group(index).total_byte_size > MAX_ROW_GROUP_BYTES:
            raise UsageError(
                f"{path}: row group {index} is past the limit of 1 GiB. Write the file again with "
                "a smaller row_group_size."
            )


def _batches(
    path: Path, headers: Mapping[str, str], nested: set[str], size: int
) -> Iterator[tuple[range, dict[str, Cells]]]:
    wanted = list(dict.fromkeys(headers.values()))
    flat = [header for header in wanted if header not in nested]
    with (
        blamed_on(path, "a Parquet file"),
        # Text stays a dictionary, so that one long value repeated in every row costs little.
        pq.ParquetFile(
            path, read_dictionary=flat, buffer_size=2**16, page_checksum_verification=True
        ) as file,
        Progress("Importing", file.metadata.num_rows, "rows") as progress,
    ):
        done = 0
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(size, [group], wanted, use_threads=False):
                numbers = range(done + 1, done + 1 + len(batch))
                yield (
                    numbers,
                    {
                        ours: _cells(_typed(batch.column(header), ours, headers), header, path)
                        for ours, header in headers.items()
                    },
                )
                done += len(batch)
                progress.advance(len(batch))
        if done != file.metadata.num_rows:
            raise ValueError(f"it holds {done:,} of its {file.metadata.num_rows:,} rows")


def _typed(column: pa.Array, ours: str, headers: Mapping[str, str]) -> pa.Array:
    """Timestamps stay so only as the one column of times: a label, or half of a time, is text."""
    column.validate(full=True)
    if ours == TIME and TIME_OF_DAY not in headers:
        return column
    if ours in (TIME, TIME_OF_DAY) or pa.types.is_timestamp(column.type):
        return column.cast(pa.string())
    return column


def _cells(column: pa.Array, header: str, path: Path) -> Cells:
    """A missing value is NaN, or an empty text."""
    if column.null_count and pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    kind = column.type
    if (
        pa.types.is_integer(kind)
        or pa.types.is_timestamp(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_boolean(kind)
        or pa.types.is_nested(kind)
    ):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if not pa.types.is_dictionary(kind):
        column = column.cast(pa.string()).dictionary_encode()
    used, indices = np.unique(column.indices.fill_null(-1).to_numpy(), return_inverse=True)
    taken = column.dictionary.take(pa.array(used, mask=used < 0))
    texts = taken.cast(pa.string()).fill_null("").to_pylist()
    if max(map(len, texts), default=0) > MAX_TEXT_CHARACTERS:
        raise UsageError(
            f"{path}, column {header!r}: a value is past the limit of "
            f"{MAX_TEXT_CHARACTERS:,} characters."
        )
    return [texts[index] for index in indices.tolist()]
