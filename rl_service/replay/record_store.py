"""What an open manager holds: a log of records, and the table of sequences filled from it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.errors import RunError
from rl_service.progress import Progress
from rl_service.replay import rows as row_arrays
from rl_service.replay import trajectories
from rl_service.replay.backend import open_backend
from rl_service.replay.log import ReplayLog
from rl_service.replay.metadata import ReplayMetadata
from rl_service.seeds import derive_seed


class RecordStore:
    """Takes records one batch at a time, and samples sequences of them. Not thread-safe."""

    STATE_KEYS = ("rows", "next_episode", "batches_drawn", "held")

    def __init__(
        self, folder: Path, record: np.dtype, empty: ReplayMetadata, backend: str | type, seed: int
    ) -> None:
        self._record, self._seed = record, seed
        self._is_paired = empty.sequence_length > 1
        item_spec = tf.TensorSpec([record.itemsize * empty.sequence_length], tf.uint8)
        with tf.init_scope():  # the first use of a manager may be inside a tf.function
            opened = open_backend(backend, item_spec, empty.capacity)
        self._table = table = opened.table
        self.log = ReplayLog(
            folder,
            trajectories.row_dtype(record, self._is_paired),
            dataclasses.replace(empty, backend=opened.name),
            lambda windows: table.add(trajectories.to_sequences(windows)),
        )
        self.pairer = trajectories.StepPairer(record, self.log)
        self._batches_drawn = 0

    @property
    def num_frames(self) -> int:
        return min(self.log.num_rows + len(self.pairer.held), self.log.capacity)

    def add(self, records: np.ndarray) -> None:
        if self._is_paired:
            self.pairer.add(records)
        else:
            self.log.append(trajectories.single_rows(records))

    def sample(self, batch_size: int) -> np.ndarray:
        """Records, shaped [batch, sequence_length]."""
        if not self.log.num_items:
            raise RunError("The replay buffer holds no whole window yet. Collect steps first.")
        seed = derive_seed(self._seed, "sample", self._batches_drawn)
        self._batches_drawn += 1
        items = self._table.sample(batch_size, seed)
        return np.ascontiguousarray(items, np.uint8).view(self._record)

    def seal(self) -> ReplayMetadata:
        held_back = len(self.pairer.held)
        return dataclasses.replace(self.log.seal(), held_back=held_back, owner=self._counters())

    def restore(self, saved: ReplayMetadata) -> None:
        self.clear()
        with Progress("Refilling replay", min(saved.live_rows, self.log.capacity)) as progress:
            self.log.restore(saved, progress.advance)
        self._load_counters(saved.owner)

    def state_dict(self) -> dict[str, Any]:
        rows = row_arrays.concatenate(list(self.log.chunks()), self.log.segments.dtype)
        next_episode = self.log.next_episode
        return {"rows": row_arrays.as_bytes(rows), "next_episode": next_episode, **self._counters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.clear()
        rows = row_arrays.from_bytes(np.asarray(state["rows"]), self.log.segments.dtype)
        piece = self.log.segments.rows_a_segment
        for start in range(0, len(rows), piece):
            self.log.append(rows[start : start + piece])
        self.log.next_episode = int(state["next_episode"])
        self._load_counters(state)

    def clear(self) -> None:
        self._table.clear()
        self.log.clear()
        self.pairer.held.clear()

    def close(self) -> None:
        self._table.close()

    def _counters(self) -> dict[str, Any]:
        return {"batches_drawn": self._batches_drawn, "held": self.pairer.state_dict()}

    def _load_counters(self, counters: Mapping[str, Any]) -> None:
        self._batches_drawn = int(counters["batches_drawn"])
        self.pairer.load_state_dict(counters["held"])
