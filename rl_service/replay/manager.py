"""Durable replay for anyone's own TF-Agents loop."""

import contextlib
import itertools
import logging
import numbers
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.trajectories.time_step import StepType

from rl_service.errors import DamageError, RunError, UsageError
from rl_service.replay import tf_bridge
from rl_service.replay.backend import backend_name
from rl_service.replay.metadata import FORMAT_VERSION, ReplayMetadata
from rl_service.replay.nested import NestedCodec
from rl_service.replay.own_folder import OwnFolder
from rl_service.replay.record_store import RecordStore
from rl_service.replay.tf_bridge import Buffer, Observe
from rl_service.replay.trajectories import require_trajectory_fields, row_dtype
from rl_service.storage import files

log = logging.getLogger(__name__)


class ReplayBufferManager:
    """A replay buffer that saves only what is new, and loads at any capacity on any backend.

    A `Trajectory` spec gives windows of `sequence_length` steps that never cross an episode's end.
    Any other nested spec needs `sequence_length=1`. `capacity=None` takes the saved capacity.
    `backend` is "auto", "reverb", "tf_uniform", "module:Class" or a `ReplayBackend` class.

    The constructor opens nothing. The first use loads the saved buffer, if there is one.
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
        self._folder, self._codec = OwnFolder(checkpoint_dir), NestedCodec(data_spec)
        self._is_trajectory = isinstance(data_spec, Trajectory)
        if self._is_trajectory:
            require_trajectory_fields(self._codec.dtype)
        if capacity is None:
            capacity = self._folder.read().capacity
        self._empty = ReplayMetadata(
            backend=backend_name(backend),
            capacity=_count("capacity", capacity),
            sequence_length=_count("sequence_length", sequence_length),
            data_spec={"kind": "nested", "leaves": self._codec.describe()},
        )
        if sequence_length > 1 and not self._is_trajectory:
            raise UsageError("data_spec is not a Trajectory, so it needs sequence_length=1.")
        self._backend, self._seed = backend, seed
        self._handles = (
            Buffer(self.get_dataset, self.num_frames),
            tf_bridge.make_observer(self._codec, self._add),
        )
        self._lock = threading.RLock()  # tf.data and graphs call in from threads of their own
        self._store: RecordStore | None = None
        self._is_closed = self._was_replaced = False
        self._newest_observed: np.ndarray | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_replay_buffer(self) -> tuple[Buffer, Observe]:
        """An empty buffer and its observer. Refuses to stand in for a saved one."""
        if self._folder.is_saved():
            raise UsageError(
                f"{self._folder.path} already holds a saved buffer. Call load_replay_buffer(), or "
                "use another checkpoint_dir."
            )
        self._folder.warn_of_orphans()
        self.clear()
        return self._handles

    def load_replay_buffer(self) -> tuple[Buffer, Observe]:
        """The saved buffer and its observer."""
        self.load_checkpoint()
        return self._handles

    def get_replay_buffer_and_observer(self) -> tuple[Buffer, Observe]:
        """The buffer in use; else the saved one, if there is one; else a new one."""
        with self._lock:
            if self._store:
                return self._handles
            if self._folder.is_saved():
                return self.load_replay_buffer()
            return self.create_replay_buffer()

    def get_dataset(self, batch_size: int = 64, num_steps: int | None = None) -> tf.data.Dataset:
        """Endless `(batch, info)` pairs, shaped [batch, time, ...], or [batch, ...] at length 1."""
        size, length = _count("batch_size", batch_size), self._empty.sequence_length
        if num_steps not in (None, length):
            raise UsageError(f"num_steps is {num_steps}, but sequence_length is {length}.")

        def sample() -> tuple[np.ndarray, float]:
            with self._in_use() as store:
                return store.sample(size), 1 / store.log.num_items

        with self._in_use():  # so that a failure to load shows here, and not inside TensorFlow
            outer_shape = [size, length] if length > 1 or num_steps else [size]
            return tf_bridge.make_dataset(self._codec, sample, outer_shape)

    def num_frames(self) -> int:
        """The environment steps held. Boundary steps do not count."""
        with self._in_use() as store:
            return store.num_frames

    def save_checkpoint(self) -> None:
        """Writes the new rows, and commits by replacing the metadata file."""
        with self._in_use() as store:
            self._folder.commit(store.seal(), store.log.segments)

    def load_checkpoint(self) -> None:
        """Replaces what is held with what was saved. A damaged file raises, and is named."""
        with self._lock:
            saved = self._folder.read()
            self._require_same_layout(vars(saved), str(self._folder.path))
            if self._store:  # what it holds is given up only for something whole
                for problem in self._store.log.segments.damage(saved.all_segments).values():
                    raise DamageError(problem)
            with self._replacing() as store:
                store.restore(saved)
            if saved.num_frames > store.num_frames:
                kept, offered = f"{store.num_frames:,}", f"{saved.num_frames:,}"
                log.warning("Replay keeps the newest %s of its %s steps.", kept, offered)

    def state_dict(self) -> dict[str, Any]:
        """The filled rows and the counters, as arrays and plain values in memory."""
        with self._in_use() as store:
            return {
                "format_version": FORMAT_VERSION,
                "data_spec": {"kind": "nested", "leaves": self._codec.describe()},
                "sequence_length": self._empty.sequence_length,
                **store.state_dict(),
            }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces what is held. The state may come from another capacity or backend."""
        files.require_version(state.get("format_version"), FORMAT_VERSION, "The state")
        if absent := {"data_spec", "sequence_length", *RecordStore.STATE_KEYS} - state.keys():
            raise DamageError(f"The state has no {', '.join(sorted(absent))}.")
        self._require_same_layout(state, "The state")
        rows = np.asarray(state["rows"])
        width = row_dtype(self._codec.dtype, paired=self._empty.sequence_length > 1).itemsize
        if rows.dtype != np.uint8 or rows.shape[1:] != (width,):
            raise DamageError(f"The state's rows are not the {width} bytes wide that were saved.")
        with self._replacing() as store:
            store.load_state_dict(state)

    def clear(self) -> None:
        """Empties the buffer. What was saved stays on disk until the next save."""
        with self._replacing() as store:
            store.clear()

    def close(self) -> None:
        """Stops the backend, without saving. Creating or loading a buffer opens it again."""
        with self._lock:
            store, self._store, self._is_closed = self._store, None, True
            if store:
                store.close()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[RecordStore]:
        with self._lock:
            if self._is_closed:
                raise RunError(
                    "This ReplayBufferManager is closed, by close() or by a load that failed."
                )
            self.get_replay_buffer_and_observer()
            assert self._store
            yield self._store

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[RecordStore]:
        """A failure closes the manager, or the next save would make half a buffer permanent."""
        with self._lock:
            self._store = self._store or RecordStore(
                self._folder.path, self._codec.dtype, self._empty, self._backend, self._seed
            )
            try:
                self._folder.take_over()
                yield self._store
            except BaseException:
                self.close()
                raise
            self._is_closed, self._was_replaced = False, True

    def _add(self, records: np.ndarray) -> None:
        if self._is_trajectory and self._empty.sequence_length == 1:
            records = records[records["step_type"] != StepType.LAST]
        with self._in_use() as store:
            if self._was_replaced and self._newest_observed is not None:
                # The environments may have moved on from the steps that were loaded.
                store.pairer.keep_only(self._newest_observed)
            self._newest_observed, self._was_replaced = records, False
            store.add(records)

    def _require_same_layout(self, saved: Mapping[str, Any], source: str) -> None:
        if saved["data_spec"]["kind"] != "nested":
            raise UsageError(
                f"{source} holds the steps of a run, populate or import-replay, which a "
                "ReplayBufferManager does not read. Use another checkpoint_dir."
            )
        leaves = itertools.zip_longest(saved["data_spec"]["leaves"], self._codec.describe())
        for name, theirs, ours in [
            ("sequence_length", saved["sequence_length"], self._empty.sequence_length),
            *(("the data_spec leaf", *pair) for pair in leaves),
        ]:
            if theirs != ours:
                raise UsageError(f"{source} has {name} {theirs}, but this manager has {ours}.")


def _count(name: str, value: Any) -> int:
    """Takes 1e6 too, since that is how people write a capacity."""
    if not (isinstance(value, numbers.Real) and float(value) >= 1 and float(value).is_integer()):
        raise UsageError(f"{name} is {value!r}, but must be a whole number, 1 or more.")
    return int(float(value))
