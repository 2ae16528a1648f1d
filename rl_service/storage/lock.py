"""One writer a folder, also where the file system has no locks."""

import contextlib
import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import psutil

from rl_service.errors import UsageError

LEASE_SECONDS = 60.0
_PATIENCE_SECONDS = 0.5  # outlasts a reader's look at the lock
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


class FolderLock:
    """A `flock`, which the system frees when its holder dies.

    Where there is none, as on some Lustre mounts, it is a lease: a file that names its holder, who
    renews it. Others may take it once that process is gone, or has not renewed it in time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file, self._lease = folder, folder / ".lock", folder / ".lease"
        self._proof: tuple[Path, os.stat_result] | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            file: TextIO
            path, file = self._file, stack.enter_context(self._file.open("a"))
            if (is_ours := _try_lock(file.fileno(), _PATIENCE_SECONDS)) is None:
                path, file = self._lease, stack.enter_context(self._leased())
            elif not is_ours:
                raise UsageError(
                    f"Another process is running in {self._folder}. Stop it, or use another folder."
                )
            # The file stays open, so no other can be given its identity.
            self._proof = path, os.fstat(file.fileno())
            yield

    def is_ours(self) -> bool:
        """Whether the file that was locked is still the one at its path."""
        try:
            return self._proof is not None and os.path.samestat(
                self._proof[0].stat(), self._proof[1]
            )
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_taken(self) -> bool:
        try:
            with self._file.open("rb") as file:
                is_free = _try_lock(file.fileno(), 0, fcntl.LOCK_SH)
        except OSError:
            return False
        return bool(self._lease_holder()) if is_free is None else not is_free

    @contextlib.contextmanager
    def _leased(self) -> Iterator[TextIO]:
        if not (holder := self._lease_holder()):
            self._lease.unlink(missing_ok=True)
        try:
            file = self._lease.open("x")
        except FileExistsError:
            raise UsageError(
                f"Another process ({holder or 'just started'}) holds {self._lease}, since this "
                f"file system has no locks. If it has died, run again in {LEASE_SECONDS:g} seconds."
            ) from None
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 6):
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())

        with file:
            print(socket.gethostname(), os.getpid(), file=file, flush=True)
            (renewing := threading.Thread(target=renew, daemon=True)).start()
            try:
                yield file
            finally:
                done.set()
                renewing.join()
                if self.is_ours():
                    self._lease.unlink()

    def _lease_holder(self) -> str | None:
        try:
            age, holder = time.time() - self._lease.stat().st_mtime, self._lease.read_text().strip()
        except FileNotFoundError:
            return None
        host, _, process = holder.rpartition(" ")
        is_local = host == socket.gethostname() and process.isdecimal()
        if age > LEASE_SECONDS or (is_local and not psutil.pid_exists(int(process))):
            return None
        return f"process {process} on {host}"


def _try_lock(descriptor: int, patience: float, kind: int = fcntl.LOCK_EX) -> bool | None:
    """Whether the lock was had; None if this file system has no locks."""
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return None
