"""A journal of one worker, which one thread adds to while another takes from it."""

import collections
import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_service.storage import files, journal_format
from rl_service.storage.journal import Journal, create_file
from rl_service.storage.journal_format import NO_SNAPSHOT, Kind, Record, path_of
from rl_service.storage.state import State

Entry = tuple[Kind, bytes]

_SYNC_SECONDS = 0.1  # so each step of a slower plant is synced at once


class SharedJournal(Journal):
    """All that waits for the disk, a sync or a new file, is left to the thread that takes."""

    def __init__(self) -> None:
        super().__init__()
        self.has_news = threading.Event()
        self.is_within_episode = False  # after the last record that was posted
        self._lock = threading.Lock()
        self._tail: _Tail | None = None
        self._ordinal = self._synced = 0  # of the next record, now and at the last sync
        self._synced_at = -math.inf

    def __len__(self) -> int:
        return len(self._queues.get(0, ()))

    def begin_posting(self, is_within_episode: bool) -> None:
        self.is_within_episode = is_within_episode
        self._ordinal = self._synced = max(self._taken[0], self._next_ordinals.get(0, 0))
        self._run.make_subfolder(self._run.journal)
        self._tail = _Tail(path_of(self._run.journal, self._number))

    def post(self, entries: Sequence[Entry], may_wait: bool = False) -> None:
        """On return they survive any kill. If the disk refuses them, none is kept.

        Those that `may_wait` are kept in memory instead, for a later call to write.
        """
        with self._lock:
            assert self._tail
            records = [
                Record(self._number, 0, 0, ordinal, kind, False, NO_SNAPSHOT, body)
                for ordinal, (kind, body) in enumerate(entries, self._ordinal)
            ]
            data = b"".join(journal_format.pack(*record[2:]) for record in records)
            waiting = self._queues.get(0) or collections.deque()
            if may_wait:
                self._tail.unwritten += data
            else:
                self._run.require_in_place()
                self._tail.add(data)
            # With no call among these, so that a Ctrl-C cannot come between them.
            waiting += records
            self._queues[0], self._ordinal = waiting, records[-1].ordinal + 1
            self.is_within_episode = records[-1].kind != Kind.CLOSE
        self.has_news.set()

    def take(self, worker: int) -> tuple[bytes, bytes | None]:
        with self._lock:
            return super().take(worker)

    def sync_if_due(self) -> None:
        if time.monotonic() - self._synced_at >= _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        if self._tail and self._synced < self._ordinal:
            with self._lock:
                self._run.require_in_place()
                self._tail.flush()
                ordinal = self._ordinal
            files.sync_descriptor(self._tail.descriptor)
            self._synced, self._synced_at = ordinal, time.monotonic()

    def mark(self) -> State:
        self.sync()
        if self._tail and self._tail.has_records:
            self._move_on(self._tail)
        with self._lock:
            return super().mark()

    def close(self) -> None:
        if tail := self._tail:
            self._tail = None
            tail.close()

    def _move_on(self, old: "_Tail") -> None:
        new = _Tail(path_of(self._run.journal, self._number + 1))
        with new.unless_that_fails(), self._lock:
            old.flush()
            self._tail, self._number = new, self._number + 1
        with contextlib.closing(old):
            files.sync_descriptor(old.descriptor)


class _Tail:
    """The file that is being written, and what the disk has yet to take of it."""

    def __init__(self, path: Path) -> None:
        self._path, self._length = path, 0
        self.descriptor = create_file(path)
        self.unwritten = bytearray(journal_format.header())
        with self.unless_that_fails():
            self.flush()

    @property
    def has_records(self) -> bool:
        return self._length > len(journal_format.header())

    def flush(self) -> None:
        while self.unwritten:
            count = os.pwrite(self.descriptor, self.unwritten, self._length)
            del self.unwritten[:count]
            self._length += count

    def add(self, data: bytes) -> None:
        self.flush()
        length = self._length
        try:
            self.unwritten += data
            self.flush()
        except BaseException:
            self._length, self.unwritten = length, bytearray()
            os.ftruncate(self.descriptor, length)
            raise

    @contextlib.contextmanager
    def unless_that_fails(self) -> Iterator[None]:
        """The file is deleted if the body raises, so that its name is free to try again."""
        try:
            yield
        except OSError:
            self.close()
            self._path.unlink()
            raise

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.descriptor)
