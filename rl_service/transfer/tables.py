"""Steps as a table with a row a step: what CSV and Parquet have in common."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.transfer.cells import CellParser, Cells, is_text
from rl_service.transfer.checks import BadValue, StepBuilder
from rl_service.transfer.columns import FLAGS, Columns, column_names
from rl_service.transfer.spool import Spool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """An open table. A batch is its rows' numbers, and their cells under our column names."""

    path: Path
    headers: Mapping[str, str]  # The file's own, for each of our columns that it has.
    parser: CellParser
    batches: Iterable[tuple[Sequence[int], Mapping[str, Cells]]]


def to_arrow(rows: np.ndarray, spaces: Spaces) -> pa.Table:
    return pa.table(
        {
            column: np.ascontiguousarray(
                rows[name][:, index] if rows[name].ndim > 1 else rows[name]
            )
            for name, columns in column_names(spaces).items()
            for index, column in enumerate(columns)
        }
    )


def table_steps(
    table: Table, columns: Columns, builder: StepBuilder, spool: Spool
) -> Iterator[np.ndarray]:
    batches = _checked_batches(table, columns, builder)
    if "next_obs_0" in table.headers:
        return (rows for rows, _ in batches)
    return _with_next_observations(batches, builder, spool)


def _checked_batches(
    table: Table, columns: Columns, builder: StepBuilder
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    ids = _EpisodeIds(table.parser)
    for row_numbers, cells in table.batches:
        try:
            fields = {flag: np.zeros(len(row_numbers), np.bool_) for flag in FLAGS}
            for name, names in columns.names.items():
                if name != "episode" and names[0] in cells:
                    fields[name] = _parse(name, names, cells, table.parser)
            if "episode" in cells:
                fields["episode"] = ids.from_labels(cells["episode"])
            else:
                fields["episode"] = ids.from_ends(fields["terminated"] | fields["truncated"])
            yield builder.build(fields)
        except BadValue as bad:
            header = table.headers.get(bad.column, bad.column)
            place = f"{table.path}, row {row_numbers[bad.index]}, column {header!r}"
            raise UsageError(f"{place}: {bad.reason}.") from None


def _parse(
    name: str, columns: list[str], cells: Mapping[str, Cells], parser: CellParser
) -> np.ndarray:
    if name in FLAGS:
        return parser.flags(cells[name], name)
    if name == "step":
        return parser.counts(cells[name], name)
    return np.column_stack([parser.numbers(cells[column], column) for column in columns])


class _EpisodeIds:
    """Whole numbers are kept as ids. Other labels, such as dates, are numbered as they appear."""

    def __init__(self, parser: CellParser) -> None:
        self._parser = parser
        self._numeric: bool | None = None
        self._labels: dict[str, int] = {}
        self._ended = 0

    def from_labels(self, cells: Cells) -> np.ndarray:
        if self._numeric is None:
            try:
                self._parser.counts(cells[:1], "episode")
                self._numeric = True
            except BadValue:
                self._numeric = not is_text(cells)
        if self._numeric:
            return self._parser.counts(cells, "episode")
        labels = [cell.strip() for cell in cells]
        if "" in labels:
            raise BadValue(labels.index(""), "episode", "the cell is empty")
        return np.array([self._labels.setdefault(label, len(self._labels)) for label in labels])

    def from_ends(self, ends: np.ndarray) -> np.ndarray:
        ids: np.ndarray = self._ended + np.cumsum(ends) - ends
        self._ended += int(ends.sum())
        return ids


def _with_next_observations(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], builder: StepBuilder, spool: Spool
) -> Iterator[np.ndarray]:
    """Takes each next observation from the following row of the same episode.

    An episode's last row has none. If it is terminated, nothing is bootstrapped from it and any
    will do. Otherwise the row only completes the one before, which becomes the truncated last step.
    """
    for rows, previous in batches:
        start = builder.count - len(rows)
        terminated = rows["terminated"]
        rows["next_observation"][terminated] = rows["observation"][terminated]
        closes = rows["truncated"] & ~terminated
        near = previous >= start
        rows["next_observation"][previous[near] - start] = rows["observation"][near]
        rows["truncated"][previous[near] - start] = closes[near]
        for index in np.flatnonzero(~near & (previous >= 0)):
            observation = rows["observation"][index]
            spool.amend(previous[index], next_observation=observation, truncated=closes[index])
        spool.append(rows)
    for latest in builder.unfinished.values():
        if latest.previous_position >= 0:
            spool.amend(latest.previous_position, truncated=True)
    dropped = 0
    for rows in spool.batches():
        complete = ~np.isnan(rows["next_observation"][:, 0])
        dropped += int((~complete).sum())
        if complete.any():
            yield rows[complete]
    if dropped:
        log.info(
            "With no next_obs columns, an episode's last row is not a step (%d in all).",
            dropped,
        )
