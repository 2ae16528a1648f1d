"""What has happened since a checkpoint: records to take again, and then records to write."""

import collections
import contextlib
import logging
import os
import time
from pathlib import Path

from rl_service.storage import files, journal_format
from rl_service.storage.journal_format import (
    NO_SNAPSHOT,
    SNAPSHOTS,
    Backlog,
    Extent,
    Kind,
    Record,
    numbered_files,
    path_of,
)
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State

log = logging.getLogger(__name__)

SYNC_SECONDS = 1.0
_PAGE = 4096


class Journal:
    """A queue of records for each worker. Until it is opened it holds none, and writes none."""

    def __init__(self) -> None:
        self.is_writing = self.has_just_written = False
        self._queues: dict[int, collections.deque[Record]] = {}  # none is empty
        self._snapshots: dict[int, bytes] = {}
        self._taken: collections.Counter[int] = collections.Counter()  # or written, by worker
        self._next_ordinals: dict[int, int] = {}  # past the backlog, which may have left some out
        self._number = 1  # of the file that is being written, or will be
        self._file: _OpenFile | None = None

    def open(self, run: RunFolder, backlog: Backlog, writes: bool) -> None:
        """For the holder of the folder's lock. Drops whatever follows the backlog."""
        self._run, self.is_writing, self._snapshots = run, writes, dict(backlog.snapshots)
        if backlog.problem:
            log.warning("%s", backlog.account)
        _repair(run, backlog)
        self._next_ordinals = backlog.next_ordinals
        for record in backlog.records:
            self._queues.setdefault(record.worker, collections.deque()).append(record)
        if backlog.mark:
            self._number = backlog.mark["file"]
            self._taken = collections.Counter(dict(backlog.mark["taken"]))
        for number, path in numbered_files(run.journal):
            if not backlog.mark or number >= backlog.mark["file"]:
                files.sync(path)  # a killed writer had not, and what we write rests on it
                self._number = number + 1

    def __bool__(self) -> bool:
        """Whether any record is left to take."""
        return bool(self._queues)

    def next_kind(self, worker: int) -> int | None:
        return queue[0].kind if (queue := self._queues.get(worker)) else None

    def workers_in_order(self) -> list[int]:
        """Whose each record is, of those that are left."""
        return [each.worker for each in sorted(r for q in self._queues.values() for r in q)]

    def take(self, worker: int) -> tuple[bytes, bytes | None]:
        """That worker's next record. Only its last has a snapshot."""
        record = self._queues[worker].popleft()
        self._taken[worker] = record.ordinal + 1
        if self._queues[worker]:
            return record.body, None
        del self._queues[worker]
        return record.body, self._snapshots.pop(worker, None)

    def write(
        self, worker: int, kind: Kind, body: bytes, snapshot: bytes | None, at_once: bool = False
    ) -> None:
        """On return the record survives any kill, and with `at_once` a power cut too."""
        self._taken[worker] = max(self._taken[worker], self._next_ordinals.get(worker, 0))
        if self.is_writing:
            self._run.require_in_place()
            self.has_just_written = True
            if not self._file:
                self._run.make_subfolder(self._run.journal)
                self._file = _OpenFile(self._run.journal, self._number)
            self._file.append(worker, self._taken[worker], kind, body, snapshot, at_once)
        self._taken[worker] += 1  # even so, for a later reader to see the gap

    def mark(self) -> State:
        """For a checkpoint to store. What is written from now on goes to a new file."""
        if self._file:
            self._file.sync()  # for the older checkpoints, in case this one is damaged
            self.close()
            self._number += 1
        first = min((queue[0].file for queue in self._queues.values()), default=self._number)
        return {"file": first, "taken": sorted(map(list, self._taken.items()))}

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def prune(run: RunFolder, marks: list[State]) -> None:
    """Deletes the files that none of those checkpoints' marks needs."""
    run.require_in_place()
    first = min((mark["file"] for mark in marks), default=0)
    for number, path in numbered_files(run.journal):
        if number < first:
            files.remove(path)
    with contextlib.suppress(OSError):
        run.journal.rmdir()  # if it is empty


def _repair(run: RunFolder, backlog: Backlog) -> None:
    """Leaves only whole records, and none beyond the backlog. A damaged file is copied first."""
    run.require_in_place()
    files.sweep_unfinished(run.journal)
    damaged = [path_of(run.journal, number) for number in sorted(backlog.damaged)]
    for path in damaged:
        files.write_atomically(run.place_aside(path), path.read_bytes(), private=True)
    if backlog.end or not backlog.mark:
        _drop_the_rest(run, backlog)
    for path in filter(Path.exists, damaged):
        whole = journal_format.without_damage(path.read_bytes())
        files.write_atomically(path, whole, private=not path.stat().st_mode & 0o077)


def _drop_the_rest(run: RunFolder, backlog: Backlog) -> None:
    last, length = backlog.end or (0, 0)
    for number, path in numbered_files(run.journal):
        if number > last:
            run.set_aside(path)
            files.sync(run.journal)
    if backlog.end:
        os.truncate(path_of(run.journal, last), length)


class _OpenFile:
    """One numbered file of records, and the snapshots that go with it."""

    def __init__(self, folder: Path, number: int) -> None:
        self._records = create_file(path_of(folder, number))
        self._snapshots = _Snapshots(path_of(folder, number, SNAPSHOTS))
        self._length, self._synced_at = 0, time.monotonic()
        self._add(journal_format.header())

    def append(
        self, worker: int, ordinal: int, kind: Kind, body: bytes, snapshot: bytes | None, now: bool
    ) -> None:
        syncs = now or time.monotonic() - self._synced_at >= SYNC_SECONDS
        extent = self._snapshots.put(worker, snapshot) if snapshot else NO_SNAPSHOT
        if syncs:
            self._snapshots.sync()  # first, since the record will say that it was done
        self._add(journal_format.pack(worker, ordinal, kind, syncs, extent, body))
        if syncs:
            self.sync()

    def sync(self) -> None:
        self._snapshots.sync()
        files.sync_descriptor(self._records)
        self._snapshots.pin()
        self._synced_at = time.monotonic()

    def close(self) -> None:
        self._snapshots.close()
        with contextlib.suppress(OSError):
            os.close(self._records)

    def _add(self, data: bytes) -> None:
        _write_at(self._records, data, self._length)
        self._length += len(data)


class _Snapshots:
    """Three slots a worker, so that a write touches neither its newest snapshot, which a kill
    would need, nor the newest at the last sync, which a power cut would.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._end, self._is_dirty = path, 0, False
        self._descriptor: int | None = None  # most simulators give no snapshot
        self._slots: dict[tuple[int, int], tuple[int, int]] = {}  # their offsets and sizes
        self._newest: dict[int, int] = {}
        self._pinned: dict[int, int] = {}

    def put(self, worker: int, snapshot: bytes) -> Extent:
        if self._descriptor is None:
            self._descriptor = create_file(self._path)
        slot = min({0, 1, 2} - {self._newest.get(worker), self._pinned.get(worker)})
        offset, size = self._slots.get((worker, slot), (0, 0))
        if len(snapshot) > size:  # with room to grow, so that the outgrown slots add up to little
            offset, size = self._end, (len(snapshot) * 3 // 2 // _PAGE + 1) * _PAGE
            self._slots[worker, slot], self._end = (offset, size), offset + size
        _write_at(self._descriptor, snapshot, offset)
        self._newest[worker], self._is_dirty = slot, True
        return journal_format.extent_of(snapshot, offset)

    def sync(self) -> None:
        if self._is_dirty and self._descriptor is not None:
            files.sync_descriptor(self._descriptor)
            self._is_dirty = False

    def pin(self) -> None:
        self._pinned = dict(self._newest)

    def close(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)


def create_file(path: Path) -> int:
    mode = path.parent.stat().st_mode & 0o666  # as private as its folder
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    files.sync(path.parent)
    return descriptor


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
