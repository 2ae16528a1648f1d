"""Steps parked on disk, for formats in which a later entry completes an earlier step."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

BATCH_BYTES = 2**20


class Spool:
    """Keeps the steps in order with flat memory. The file has no name, so none is left behind."""

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self.batch_size = max(1, BATCH_BYTES // dtype.itemsize)  # In rows.
        self._dtype, self._folder = dtype, folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def another(self) -> "Spool":
        return Spool(self._dtype, self._folder)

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
        while data := self._file.read(self.batch_size * self._dtype.itemsize):
            yield np.frombuffer(data, self._dtype).copy()

    def gather(self, pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What `pick` gives for each batch, as one array."""
        return np.concatenate([pick(rows).copy() for rows in self.batches()])

    def take(self, positions: np.ndarray) -> np.ndarray:
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r")[positions])

    def are_equal(self, some: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For pairs of positions: whether their rows have the same bytes."""
        equal, whole = np.empty(len(some), np.bool_), f"V{self._dtype.itemsize}"
        for start in range(0, len(some), self.batch_size):
            part = slice(start, start + self.batch_size)
            equal[part] = self.take(some[part]).view(whole) == self.take(others[part]).view(whole)
        return equal

    def close(self) -> None:
        self._file.close()
