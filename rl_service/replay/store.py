"""What an open manager holds: the log, and the table that a view of the log fills."""

import abc
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.errors import RunError
from rl_service.progress import Progress
from rl_service.replay.backend import open_backend
from rl_service.replay.log import ReplayLog
from rl_service.replay.metadata import ReplayMetadata
from rl_service.replay.rows import Windows
from rl_service.replay.samplers import Sample, Sampler, UniformSampler


class View(abc.ABC):
    """How rows become a table's items. The log holds only what happened; the rest is a view."""

    spec: Any  # of one step of a sample
    description: dict[str, Any]  # of the rows, as the metadata stores it
    row_dtype: np.dtype
    item_spec: tf.TensorSpec
    lookback = 0  # how many rows before its own an item may depend on

    @abc.abstractmethod
    def items(self, windows: Windows) -> np.ndarray:
        """One for each window. Windows arrive once each, in the log's order."""

    def clear(self) -> None:  # noqa: B027
        """Forgets the windows so far."""


class ReplayStore:
    """Not thread-safe."""

    def __init__(
        self, folder: Path, view: View, empty: ReplayMetadata, backend: str | type
    ) -> None:
        with tf.init_scope():  # the first use of a manager may be inside a tf.function
            opened = open_backend(backend, view.item_spec, empty.capacity)
        self.view, self.table = view, opened.table
        self.sampler: Sampler = UniformSampler(self.table)
        described = dataclasses.replace(empty, backend=opened.name)
        self.log = ReplayLog(folder, view.row_dtype, described, self._add, view.lookback)
        self.failure: RunError | None = None

    @property
    def num_frames(self) -> int:
        return self.log.num_rows

    def sample(self, batch_size: int, seed: int) -> Sample:
        if not self.log.num_items:
            raise RunError("The replay buffer holds no whole window yet. Collect steps first.")
        return self.sampler.sample(batch_size, seed)

    def restore(self, saved: ReplayMetadata) -> None:
        self.clear()
        with Progress("Refilling replay", min(saved.live_rows, self.log.capacity)) as progress:
            self.log.restore(saved, progress.advance, on_evicted=self.view.items)

    def raise_if_failed(self) -> None:
        if self.failure:
            raise self.failure

    def clear(self) -> None:
        for part in (self.sampler, self.view, self.log):
            part.clear()

    def close(self) -> None:
        self.table.close()

    def _add(self, windows: Windows) -> None:
        """A failure waits for `raise_if_failed`: raised here, it would leave a step half logged."""
        if not self.failure:
            try:
                self.sampler.add(self.view.items(windows))
            except RunError as error:
                self.failure = error
