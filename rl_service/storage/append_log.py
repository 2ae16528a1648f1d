"""A file that only grows, and that a resume cuts back to the length its checkpoint recorded."""

import os
from pathlib import Path

from rl_service.storage import files


class AppendLog:
    def __init__(self, path: Path) -> None:
        files.make_folder(path.parent)
        self._file = path.open("ab", buffering=0)
        self._unwritten = b""

    def rewind(self, length: int) -> bool:
        """Drops what follows `length`. Returns False, and does nothing, if the file is shorter."""
        if self._file.seek(0, os.SEEK_END) < length:
            return False
        self._unwritten = b""
        self._file.truncate(length)
        self._file.seek(length)
        return True

    def append(self, data: bytes) -> None:
        """What the disk refuses is kept, and the next call writes that first."""
        self._unwritten += data
        while self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]

    def sync(self) -> int:
        """Makes the content durable, and returns its length."""
        self.append(b"")
        files.sync_descriptor(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
