"""A file that only grows, and that a resume cuts back to the length its checkpoint recorded."""

import os
from pathlib import Path

from rl_service.storage import files


class AppendLog:
    def __init__(self, path: Path, length: int) -> None:
        files.make_folder(path.parent)
        self._file = path.open("ab")
        self.rewind(length)

    def rewind(self, length: int) -> None:
        """Drops what follows `length`. A file that is already shorter stays as it is."""
        if self._file.seek(0, os.SEEK_END) > length:
            self._file.truncate(length)
            self._file.seek(length)

    def append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def sync(self) -> int:
        """Makes the content durable, and returns its length."""
        self._file.flush()
        files.sync_descriptor(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
