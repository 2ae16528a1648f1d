"""Steps parked on disk, for formats in which a later entry completes an earlier step."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

BATCH_BYTES = 2**20


class Spool:
    """Keeps the steps in order with flat memory. The file has no name, so none is left behind."""

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self._dtype = dtype
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, rows: np.ndarray) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(rows.tobytes())

    def read(self, position: int) -> np.ndarray:
        self._file.seek(position * self._dtype.itemsize)
        return np.frombuffer(self._file.read(self._dtype.itemsize), self._dtype).copy()

    def amend(self, position: int, **fields: Any) -> None:
        row = self.read(position)
        for name, value in fields.items():
            row[name] = value
        self._file.seek(position * self._dtype.itemsize)
        self._file.write(row.tobytes())

    def batches(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        size = max(1, BATCH_BYTES // self._dtype.itemsize) * self._dtype.itemsize
        while data := self._file.read(size):
            yield np.frombuffer(data, self._dtype).copy()

    def close(self) -> None:
        self._file.close()
