"""Durable replay for anyone's own TF-Agents loop."""

import dataclasses
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.trajectories.time_step import StepType

from rl_service.errors import RunError, UsageError
from rl_service.progress import Progress
from rl_service.replay import rows as row_arrays
from rl_service.replay import trajectories
from rl_service.replay.backend import open_backend
from rl_service.replay.log import ReplayLog
from rl_service.replay.metadata import FILE_NAME, FORMAT_VERSION, ReplayMetadata
from rl_service.replay.nested import NestedCodec
from rl_service.seeds import derive_seed
from rl_service.storage import files

log = logging.getLogger(__name__)


class SampleInfo(NamedTuple):
    probabilities: tf.Tensor


class Buffer:
    """The reading side of a manager, in the shape that TF-Agents code expects of a buffer."""

    def __init__(self, manager: "ReplayBufferManager") -> None:
        self._manager = manager

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        """`num_parallel_calls` is accepted and unused: batches are drawn in order, to repeat."""
        dataset = self._manager.get_dataset(sample_batch_size or 1, num_steps)
        return dataset if sample_batch_size else dataset.unbatch()

    def num_frames(self) -> int:
        return self._manager.num_frames()


Observer = Callable[[Any], None]


class ReplayBufferManager:
    """A replay buffer that saves only what is new, and loads at any capacity on any backend.

    A `Trajectory` spec gives windows of `sequence_length` steps that never cross an episode's end.
    Any other nested spec needs `sequence_length=1`. `capacity=None` takes the saved capacity.
    `backend` is "auto", "reverb", "tf_uniform", "module:Class" or a `ReplayBackend` class.
    """

    def __init__(
        self,
        data_spec: Any,
        capacity: int | None,
        checkpoint_dir: str | os.PathLike[str],
        sequence_length: int = 2,
        backend: str | type = "auto",
        *,
        seed: int = 0,
    ) -> None:
        self._folder, self._seed = Path(checkpoint_dir).expanduser(), seed
        self._is_trajectory = isinstance(data_spec, Trajectory)
        if sequence_length < 1 or (sequence_length > 1 and not self._is_trajectory):
            raise UsageError(
                f"sequence_length is {sequence_length}. It must be at least 1, and exactly 1 for "
                "a data_spec that is not a Trajectory."
            )
        if capacity is None:
            capacity = self._read_saved().capacity
        if capacity < 1:
            raise UsageError(f"capacity is {capacity}, but must be at least 1.")
        self._codec = NestedCodec(data_spec)
        self._empty = ReplayMetadata(
            backend=None,
            capacity=int(capacity),
            sequence_length=sequence_length,
            data_spec={"kind": "nested", "leaves": self._codec.describe()},
        )
        self._backend_choice = backend
        self._lock = threading.RLock()  # tf.data samples from threads of its own
        self._is_open = self._has_observed = self._must_break_off = False
        self._batches_drawn = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_replay_buffer(self) -> tuple[Buffer, Observer]:
        """An empty buffer and its observer. Refuses to stand in for a saved one."""
        if self._is_saved():
            raise UsageError(
                f"{self._folder} already holds a saved buffer. Call load_replay_buffer(), or use "
                "another checkpoint_dir."
            )
        self.clear()
        return Buffer(self), self._observe

    def load_replay_buffer(self) -> tuple[Buffer, Observer]:
        """The saved buffer and its observer."""
        self.load_checkpoint()
        return Buffer(self), self._observe

    def get_replay_buffer_and_observer(self) -> tuple[Buffer, Observer]:
        """The buffer in use; else the saved one, if there is one; else a new one."""
        self._ensure_ready()
        return Buffer(self), self._observe

    def get_dataset(self, batch_size: int = 64, num_steps: int | None = None) -> tf.data.Dataset:
        """Endless `(batch, info)` pairs, shaped [batch, time, ...], or [batch, ...] at length 1."""
        length = self._empty.sequence_length
        if num_steps not in (None, length):
            raise UsageError(f"num_steps is {num_steps}, but this buffer's windows hold {length}.")
        self._ensure_ready()
        outer = [batch_size, length] if length > 1 or num_steps else [batch_size]
        specs = self._codec.leaf_specs

        def draw(_: tf.Tensor) -> tuple[Any, SampleInfo]:
            dtypes = [*(spec.dtype for spec in specs), tf.float32]
            *leaves, probability = tf.numpy_function(self._sample, [batch_size], dtypes)
            shaped = [tf.reshape(x, [*outer, *s.shape]) for x, s in zip(leaves, specs, strict=True)]
            return self._codec.nest(shaped), SampleInfo(tf.fill([batch_size], probability))

        return tf.data.Dataset.from_tensors(0).repeat().map(draw)

    def num_frames(self) -> int:
        """The environment steps held. Boundary steps do not count."""
        with self._lock:
            if not self._is_open:
                return 0
            return min(self._log.num_rows + len(self._pairer.held), self._empty.capacity)

    def save_checkpoint(self) -> None:
        """Writes the new rows, and commits by replacing the metadata file."""
        with self._lock:
            self._ensure_ready()
            saved = dataclasses.replace(
                self._log.seal(), held_back=len(self._pairer.held), owner=self._counters()
            )
            saved.publish(self._folder)
            self._has_observed = False
            for stray in self._log.segments.others_than(name for name, _ in saved.all_segments):
                stray.unlink()
            files.sweep_unfinished(self._folder)

    def load_checkpoint(self) -> None:
        """Replaces what is held with what was saved. A damaged file raises, and is named."""
        with self._lock:
            saved = self._read_saved()
            self._require_same_layout(vars(saved), str(self._folder))
            was_open = self._is_open
            self.clear()
            try:
                kept = min(saved.live_rows, self._empty.capacity)
                with Progress("Refilling replay", kept) as progress:
                    self._log.restore(saved, progress.advance)
            except BaseException:
                # Never carry on with part of a buffer, which the next save would make permanent.
                self.clear() if was_open else self.close()
                raise
            self._load_counters(saved.owner)
            if saved.num_frames > self._empty.capacity:
                log.warning("Kept the newest %d of %d steps.", kept, saved.num_frames)

    def state_dict(self) -> dict[str, Any]:
        """The filled rows and the counters, as arrays and plain values in memory."""
        with self._lock:
            self._ensure_ready()
            rows = row_arrays.concatenate(list(self._log.chunks()), self._row_dtype)
            self._has_observed = False
            return {
                "format_version": FORMAT_VERSION,
                "data_spec": self._empty.data_spec,
                "sequence_length": self._empty.sequence_length,
                "rows": row_arrays.as_bytes(rows),
                "next_episode": self._log.next_episode,
                **self._counters(),
            }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self._lock:
            files.require_version(state.get("format_version"), FORMAT_VERSION, "The state")
            self._require_same_layout(state, "The state")
            self.clear()
            self._log.append(row_arrays.from_bytes(np.array(state["rows"]), self._row_dtype))
            self._log.next_episode = state["next_episode"]
            self._load_counters(state)

    def clear(self) -> None:
        """Empties the buffer. What was saved stays on disk until the next save."""
        with self._lock:
            if not self._is_open:
                self._open()
            self._table.clear()
            self._log.clear()
            self._pairer.held.clear()

    def close(self) -> None:
        """Stops the backend, without saving."""
        with self._lock:
            if self._is_open:
                self._is_open = False
                self._table.close()

    @property
    def _row_dtype(self) -> np.dtype:
        return trajectories.row_dtype(self._codec.dtype, paired=self._empty.sequence_length > 1)

    def _open(self) -> None:
        item_spec = tf.TensorSpec(
            [self._codec.dtype.itemsize * self._empty.sequence_length], tf.uint8
        )
        backend = open_backend(self._backend_choice, item_spec, self._empty.capacity)
        self._table = table = backend.table
        self._log = ReplayLog(
            self._folder,
            self._row_dtype,
            dataclasses.replace(self._empty, backend=backend.name),
            lambda windows: table.add(trajectories.to_sequences(windows)),
        )
        self._pairer = trajectories.StepPairer(self._codec.dtype, self._log)
        self._is_open = True

    def _ensure_ready(self) -> None:
        with self._lock:
            if not self._is_open:
                self.load_checkpoint() if self._is_saved() else self._open()

    def _is_saved(self) -> bool:
        return (self._folder / FILE_NAME).exists()

    def _read_saved(self) -> ReplayMetadata:
        if not self._is_saved():
            raise UsageError(
                f"Nothing is saved in {self._folder}. Give a capacity and call "
                "get_replay_buffer_and_observer(), which starts empty if it must."
            )
        return ReplayMetadata.read(self._folder)

    def _require_same_layout(self, saved: dict[str, Any], source: str) -> None:
        for name in ("data_spec", "sequence_length"):
            if saved[name] != (ours := getattr(self._empty, name)):
                raise UsageError(f"{source} has {name} {saved[name]}, but this manager has {ours}.")

    def _counters(self) -> dict[str, Any]:
        return {"batches_drawn": self._batches_drawn, "held": self._pairer.state_dict()}

    def _load_counters(self, counters: dict[str, Any]) -> None:
        self._batches_drawn = counters["batches_drawn"]
        self._pairer.load_state_dict(counters["held"])
        # The environments have moved on from what was loaded, so their next steps do not fit it.
        self._must_break_off = self._has_observed

    def _observe(self, value: Any) -> None:
        if tf.executing_eagerly():
            self._add(value)
            return

        def add_leaves(*leaves: np.ndarray) -> None:
            self._add(tf.nest.pack_sequence_as(value, leaves))

        tf.numpy_function(add_leaves, tf.nest.flatten(value), [])

    def _add(self, value: Any) -> None:
        records = self._codec.pack(value)
        with self._lock:
            self._require_open()
            if self._must_break_off:
                self._pairer.break_off()
            self._has_observed, self._must_break_off = True, False
            if self._empty.sequence_length > 1:
                self._pairer.add(records)
                return
            if self._is_trajectory:
                records = records[records["step_type"] != StepType.LAST]
            self._log.append(trajectories.single_rows(records))

    def _sample(self, batch_size: np.ndarray) -> list[Any]:
        with self._lock:
            self._require_open()
            if not self._log.num_items:
                raise RunError("The replay buffer holds no whole window yet. Collect steps first.")
            seed = derive_seed(self._seed, "sample", self._batches_drawn)
            self._batches_drawn += 1
            items = np.ascontiguousarray(self._table.sample(int(batch_size), seed))
            probability = np.float32(1 / self._log.num_items)
        return [*self._codec.unpack(items.view(self._codec.dtype)), probability]

    def _require_open(self) -> None:
        if not self._is_open:
            raise RunError("This ReplayBufferManager is closed.")
