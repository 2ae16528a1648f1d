"""Steps as a table with a row a step: what CSV, JSON Lines and Parquet have in common."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import FlatSpace, Spaces
from rl_service.episodes.steps import NEXT
from rl_service.errors import UsageError
from rl_service.transfer.cells import CellParser, Cells, arrays, is_text, show
from rl_service.transfer.columns import FLAGS, Columns
from rl_service.transfer.fields import TIME, TIME_OF_DAY, paired_fields, step_fields
from rl_service.transfer.following import BadValue, Follower
from rl_service.transfer.splitting import split_episodes
from rl_service.transfer.spool import Spool
from rl_service.transfer.timed_logs import TimedLog
from rl_service.transfer.times import TimeReader, joined
from rl_service.transfer.values import ValueChecks, is_whole

log = logging.getLogger(__name__)

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_JUMPS_SHOWN = 5
_TIME_FORMAT_HINT = ". If it is one, give `time_format` in the --columns file"

_Numbers = Sequence[int] | np.ndarray  # Of rows, as their file's users count them.
# Rows, where the row before each lies among all that were followed, and their numbers.
_Followed = tuple[np.ndarray, np.ndarray, _Numbers]


@dataclass(frozen=True)
class Table:
    """An open table. A batch is its rows' numbers, and their cells under our column names."""

    path: Path
    columns: Columns  # With the further ones that it has.
    headers: Mapping[str, str]  # The file's own, for each of our columns that it has.
    parser: CellParser
    batches: Iterable[tuple[Sequence[int], Mapping[str, Cells]]]

    @property
    def has_next(self) -> bool:
        return "next_obs_0" in self.headers


@dataclass(frozen=True)
class _Batch:
    """Names the places of some rows of a table."""

    table: Table
    numbers: _Numbers
    cells: Mapping[str, Cells]

    def header(self, column: str) -> str:
        return self.table.headers.get(column, column)

    def place(self, index: int, column: str = TIME) -> str:
        return f"{self.table.path}, row {self.numbers[index]}, column {self.header(column)!r}"

    def unreadable(self, index: int, column: str) -> str | None:
        cell = self.cells[column][index] if column in self.cells else None
        if not isinstance(cell, str):
            return "the value is missing or NaN" if isinstance(cell, np.generic) else None
        if column != TIME:
            return self.table.parser.unreadable(cell)
        if format := self.table.columns.time_format:
            return f"{show(cell)} is not a time of the form {format}"
        return f"{show(cell)} is not a time" + _TIME_FORMAT_HINT * any(map(str.isdigit, cell))

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except BadValue as bad:
            raise UsageError(f"{self.place(bad.index, bad.column)}: {bad.reason}.") from None


def to_arrow(rows: np.ndarray | Mapping[str, np.ndarray], spaces: Spaces) -> pa.Table:
    return pa.table(
        {
            column: np.ascontiguousarray(
                rows[name][:, index] if rows[name].ndim > 1 else rows[name]
            )
            for name, field in step_fields(spaces).items()
            for index, column in enumerate(field.columns)
        }
    )


def table_steps(table: Table, checks: ValueChecks, spool: Spool) -> Iterator[np.ndarray]:
    ids, follower = _EpisodeIds(table.parser), Follower()
    if TIME in table.headers:
        batches = _in_time_order(table, checks, ids, spool)
    else:
        batches = _checked(table, checks, ids, None)
    followed = _followed(table, batches, follower)
    if table.has_next:
        return _split_at_jumps(followed, follower, spool, table.path)
    return _with_next_observations(followed, follower, spool, table.columns.spaces)


def _checked(
    table: Table, checks: ValueChecks, ids: "_EpisodeIds", times: TimeReader | None
) -> Iterator[tuple[np.ndarray, _Numbers]]:
    for numbers, cells in table.batches:
        if TIME_OF_DAY in cells:
            cells = {**cells, TIME: joined(cells[TIME], cells[TIME_OF_DAY])}
        batch = _Batch(table, numbers, cells)
        fields = {flag: np.zeros(len(numbers), np.bool_) for flag in FLAGS}
        with batch.blamed():
            for name, field in table.columns.fields.items():
                if name != "episode" and field.columns[0] in cells:
                    fields[name] = _parse(name, cells, table)
            if "episode" in cells:
                fields["episode"] = ids.from_labels(cells["episode"])
            else:
                fields["episode"] = ids.from_ends(fields["terminated"] | fields["truncated"])
            if times:
                fields[TIME] = times.read(cells[TIME], batch.place)
        yield checks.rows(fields, batch), numbers
    checks.finish()


def _in_time_order(
    table: Table, checks: ValueChecks, ids: "_EpisodeIds", spool: Spool
) -> Iterator[tuple[np.ndarray, _Numbers]]:
    columns, headers = table.columns, table.headers
    times, parts = TimeReader(columns.time_format, table.parser), []
    with contextlib.closing(spool.another()) as written:
        for rows, numbers in _checked(table, checks, ids, times):
            written.append(rows)
            parts.append(np.array(numbers))
        if not parts:
            return
        header = " and ".join(repr(headers[key]) for key in (TIME, TIME_OF_DAY) if key in headers)
        numbers, is_labelled = np.concatenate(parts), "episode" in headers
        parts.clear()
        timed = TimedLog(table.path, header, written, numbers, *times.finish(), is_labelled)
        if timeline := timed.timeline(columns.plant.period, columns.is_time_certain):
            yield from timed.batches(timeline, ids.keeps_any, table.has_next)
        else:
            starts = range(0, len(numbers), written.batch_size)
            for start, rows in zip(starts, written.batches(), strict=True):
                yield rows, numbers[start : start + len(rows)]


def _followed(
    table: Table, batches: Iterable[tuple[np.ndarray, _Numbers]], follower: Follower
) -> Iterator[_Followed]:
    for rows, numbers in batches:
        with _Batch(table, numbers, {}).blamed():
            previous = follower.follow(rows, "step" in table.headers)
        yield rows, previous, numbers


def _parse(name: str, cells: Mapping[str, Cells], table: Table) -> np.ndarray:
    parser, field = table.parser, table.columns.fields[name]
    if name in FLAGS:
        return parser.flags(cells[name], name)
    if name == "step":
        return parser.counts(cells[name], name)
    columns, space = field.columns, field.space
    first = cells[columns[0]]
    if not space:
        return parser.numbers(first, name)
    is_array = first.dtype == object if isinstance(first, np.ndarray) else _is_array(first[0])
    if is_array or columns[-1] not in cells:
        return arrays(first, columns[0], space)
    switches = zip(columns, _switches(name, space, table.columns.plant), strict=True)
    return np.column_stack([parser.numbers(cells[ours], ours, switch) for ours, switch in switches])


def _is_array(cell: str) -> bool:
    """A historian may put a status in brackets."""
    return cell[:1] == "[" and any(map(str.isdigit, cell)) and not cell[1:2].isupper()


def _switches(name: str, space: FlatSpace, plant: Plant) -> np.ndarray:
    """Whole numbers from 0 to 1, and whatever a plant file gives those bounds."""
    whole = np.zeros(space.size, np.bool_)
    for leaf in space.leaves:
        whole[leaf.columns] = leaf.dtype.kind != "f"
    switches = whole & (space.low == 0) & (space.high == 1)
    if name.removeprefix(NEXT) == "observation":
        switches |= (plant.valid_low == 0) & (plant.valid_high == 1)
    elif name == "action" and plant.has_file:
        switches |= (plant.action_low == 0) & (plant.action_high == 1)
    return switches


class _EpisodeIds:
    """Whole numbers are kept as ids. From the first other label on, new ones are counted up."""

    def __init__(self, parser: CellParser) -> None:
        self._parser = parser
        self._above_kept = 0
        self._labels: dict[str, int] = {}
        self._ended = 0

    @property
    def keeps_any(self) -> bool:
        return self._above_kept > 0

    def from_labels(self, cells: Cells) -> np.ndarray:
        if not is_text(cells):
            numbers = self._parser.counts(cells, "episode")
            self._above_kept = max(self._above_kept, int(numbers.max()) + 1)
            return numbers
        ids: dict[str, int] = {}
        for index, cell in enumerate(cells):
            if cell not in ids:
                ids[cell] = self._id(cell.strip("\0").strip(), index)
        return np.array([ids[cell] for cell in cells])

    def _id(self, label: str, index: int) -> int:
        if not label or (self._above_kept and label.lower() in _MISSING):
            raise BadValue(index, "episode", f"{label or 'an empty cell'} names no episode")
        with contextlib.suppress(BadValue):
            number = int(self._parser.counts([label], "episode")[0])
            if not self._labels or number < self._above_kept:
                self._above_kept = max(self._above_kept, number + 1)
                return number
        return self._labels.setdefault(label, self._above_kept + len(self._labels))

    def from_ends(self, ends: np.ndarray) -> np.ndarray:
        ids: np.ndarray = self._ended + np.cumsum(ends) - ends
        self._ended += int(ends.sum())
        return ids


def _split_at_jumps(
    batches: Iterable[_Followed], follower: Follower, spool: Spool, path: Path
) -> Iterator[np.ndarray]:
    """Splits an episode where a row does not go on from the one before."""
    jumps: list[int] = []
    are_whole = True
    for rows, previous, numbers in batches:
        start, expected = follower.count - len(rows), rows["observation"].copy()
        near = previous >= start
        expected[near] = rows["next_observation"][previous[near] - start]
        for index in np.flatnonzero(~near & (previous >= 0)):
            expected[index] = spool.read(previous[index])["next_observation"]
        differs = (expected < rows["observation"]) | (expected > rows["observation"])  # Not NaN.
        for at in np.flatnonzero(differs.any(axis=1)).tolist():
            jumps.append(start + at)
            if len(jumps) <= _JUMPS_SHOWN:
                log.warning(
                    "%s, row %d: its obs is not the next_obs of the episode's row before. "
                    "The episode is split there.",
                    path,
                    numbers[at],
                )
        are_whole &= bool(is_whole(rows).all())
        spool.append(rows)
    if len(jumps) > _JUMPS_SHOWN:
        log.warning("Episodes are split at %s rows in all.", f"{len(jumps):,}")
    yield from spool.batches() if are_whole and not jumps else split_episodes(spool, jumps)


def _with_next_observations(
    batches: Iterable[_Followed], follower: Follower, spool: Spool, spaces: Spaces
) -> Iterator[np.ndarray]:
    """Takes each next observation from the following row of the same episode.

    An episode's last row has none. If it is terminated, nothing is bootstrapped from it and any
    will do. Otherwise the row only completes the one before, which becomes the truncated last step.
    """
    paired, has_bad_rows = paired_fields(spaces), False
    for rows, previous, _ in batches:
        start = follower.count - len(rows)
        has_bad_rows |= bool(np.isnan(rows["observation"][:, 0]).any())
        terminated = rows["terminated"]
        closes = rows["truncated"] & ~terminated
        near = previous >= start
        for name in paired:
            rows[NEXT + name][terminated] = rows[name][terminated]
            rows[NEXT + name][previous[near] - start] = rows[name][near]
        rows["truncated"][previous[near] - start] = closes[near]
        for index in np.flatnonzero(~near & (previous >= 0)):
            after = {NEXT + name: rows[name][index] for name in paired}
            spool.amend(previous[index], truncated=closes[index], **after)
        spool.append(rows)
    for latest in follower.unfinished.values():
        if latest.previous_position >= 0:
            spool.amend(latest.previous_position, truncated=True)
    if has_bad_rows:
        yield from split_episodes(spool)
        return
    dropped = 0
    for rows in spool.batches():
        steps = rows[is_whole(rows)]
        dropped += len(rows) - len(steps)
        if len(steps):
            yield steps
    if dropped:
        log.info(
            "With no next_obs columns, an episode's last row is not a step (%d in all).",
            dropped,
        )
