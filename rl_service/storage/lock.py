"""One writer a folder, also where the file system has no locks, or none that other nodes see."""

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
    """A `flock`, which the system frees when its holder dies, and a lease.

    A `flock` may be missing, or hold on one node only, and nothing tells us so. The lease is a file
    that names its holder, who renews it. Others may take it once that process is gone or, if they
    cannot see it, has not renewed it in time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file, self._lease = folder, folder / ".lock", folder / ".lease"
        self._lease_name = str(self._lease)  # quicker, for what is asked at every step
        self._proof: os.stat_result | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._file.open("a") as file:
            if (has_flock := _try_lock(file.fileno(), _PATIENCE_SECONDS)) is False:
                raise UsageError(
                    f"Another process is running in {self._folder}. Stop it, or use another folder."
                )
            with self._leased(bool(has_flock)) as lease:
                self._proof = os.fstat(lease.fileno())  # open, so no other file gets its identity
                yield

    def is_ours(self) -> bool:
        """Whether our lease is still at its path. Nobody takes over without replacing that."""
        return self._proof is not None and _is_at(self._lease_name, self._proof)

    def is_taken(self) -> bool:
        try:
            with self._file.open("rb") as file:
                is_free = _try_lock(file.fileno(), 0, fcntl.LOCK_SH)
        except OSError:
            return False
        return is_free is False or bool(self._lease_holder(bool(is_free)))

    @contextlib.contextmanager
    def _leased(self, has_flock: bool) -> Iterator[TextIO]:
        if not (holder := self._lease_holder(has_flock)):
            self._lease.unlink(missing_ok=True)
        try:
            file = self._lease.open("x")
        except FileExistsError:
            raise UsageError(
                f"Another process ({holder or 'just started'}) holds {self._lease}. Stop it, or "
                f"use another folder. If it has died, run again in {LEASE_SECONDS:g} seconds."
            ) from None
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 6):
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())

        with file:
            (renewing := threading.Thread(target=renew, daemon=True)).start()
            try:
                file.write(f"{socket.gethostname()} {os.getpid()}\n{' '.join(_whereabouts())}\n")
                file.flush()
                yield file
            finally:
                done.set()
                renewing.join()
                if _is_at(self._lease, os.fstat(file.fileno())):
                    self._lease.unlink()

    def _lease_holder(self, has_flock: bool) -> str | None:
        """`has_flock` says that no process of this machine holds the `flock`."""
        try:
            if not self._lease.stat().st_size:  # about to be written, or lost in a power cut
                time.sleep(_PATIENCE_SECONDS)
            text = self._lease.read_text(errors="replace")
            status = self._lease.stat()
        except FileNotFoundError:
            return None
        words = text.rpartition("\n")[0].split()  # whole lines: part of an id is somebody else's
        if len(words) < 2 or not words[1].isdecimal():
            return None
        host, process, *whereabouts = words
        machine, container = _whereabouts()
        is_alive = time.time() - status.st_mtime <= LEASE_SECONDS
        if whereabouts[:1] == [machine] and whereabouts[1:] != [container]:
            is_alive &= not has_flock
        elif host == socket.gethostname():
            is_alive = _has_open(int(process), status, otherwise=is_alive)
        return f"process {process} on {host}" if is_alive else None


def _whereabouts() -> tuple[str, str]:
    """Names for this machine and for the container, within which a process id means something."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot, os.readlink("/proc/self/ns/pid")
    except OSError:  # not Linux
        return socket.gethostname(), "-"


def _has_open(process: int, file: os.stat_result, otherwise: bool) -> bool:
    """Its being alive would not do: ids are used again, and folders are copied."""
    try:
        paths = [Path(each.path) for each in psutil.Process(process).open_files()]
        return any(_is_at(path, file) for path in paths if path.name == ".lease")
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OSError):  # another user's
        return otherwise


def _is_at(path: Path | str, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), file)
    except (FileNotFoundError, NotADirectoryError):
        return False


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
