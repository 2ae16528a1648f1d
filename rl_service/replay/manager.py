"""Durable replay, for the trainer and for anyone's own TF-Agents loop."""

import contextlib
import dataclasses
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
from rl_service.replay import manager_state
from rl_service.replay.backends.base import backend_name
from rl_service.replay.buffer_folder import BufferFolder
from rl_service.replay.log.folder import StoredSteps, open_steps
from rl_service.replay.log.metadata import ReplayMetadata
from rl_service.replay.samplers.base import Sample
from rl_service.replay.store import ReplayStore, Sampling
from rl_service.replay.tf_agents import bridge as tf_bridge
from rl_service.replay.tf_agents.bridge import Buffer, Observe
from rl_service.replay.tf_agents.nested import NestedCodec
from rl_service.replay.tf_agents.records import RecordView, StepView
from rl_service.replay.tf_agents.trajectories import StepPairer, single_rows
from rl_service.replay.view import GoalView
from rl_service.seeds import derive_seed

log = logging.getLogger(__name__)


class ReplayBufferManager:
    """A replay buffer that saves only what is new, and loads at any capacity on any backend.

    A `Trajectory` spec gives windows of `sequence_length` steps that never cross an episode's end.
    Any other nested spec needs `sequence_length=1`. `capacity=None` takes the saved capacity.
    `backend` is "auto", "reverb", "tf_uniform", "module:Class" or a `ReplayBackend` class.
    `sampler` is "uniform", "recent", "prioritized", "hindsight", "module:Class" or a `Sampler`
    class. Hindsight takes its rewards from the `compute_reward` of `goal_env`.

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
        sampler: str | type = "uniform",
        goal_env: Any = None,
    ) -> None:
        length = _count("sequence_length", sequence_length)
        self._view = data_spec if isinstance(data_spec, GoalView) else RecordView(data_spec, length)
        self._sampling = Sampling.of(sampler, self._view, length, goal_env)
        self._folder, self._codec = BufferFolder(checkpoint_dir), NestedCodec(self._view.spec)
        if capacity is None:
            capacity = self._folder.read().capacity
        self._empty = ReplayMetadata(
            backend=backend_name(backend),
            capacity=_count("capacity", capacity),
            sequence_length=length,
            data_spec=self._view.description,
        )
        self._backend, self._seed = backend, seed
        self._handles = (
            Buffer(self.get_dataset, self.num_frames),
            tf_bridge.make_observer(self._codec, self._add),
        )
        self._lock = threading.RLock()  # tf.data and graphs call in from threads of their own
        self._store: ReplayStore | None = None
        self._opened: StoredSteps | None = None
        self._is_closed = self._was_replaced = False
        self._batches_drawn = 0
        self._newest_observed: np.ndarray | None = None

    @classmethod
    def open(
        cls,
        folder: str | os.PathLike[str],
        sequence_length: int | None = None,
        backend: str | type = "auto",
        *,
        seed: int = 0,
        sampler: str | type = "uniform",
        goal_env: Any = None,
    ) -> Self:
        """The steps of a run or a starter buffer, read-only, as a `Trajectory` of its spaces.

        The run may be training: this holds what its newest checkpoint held. `sequence_length` is
        by default the stored one.
        """
        steps = open_steps(folder)
        length = steps.metadata.sequence_length if sequence_length is None else sequence_length
        view = StepView(steps.spaces, _count("sequence_length", length))
        options = {"seed": seed, "sampler": sampler, "goal_env": goal_env}
        manager = cls(view, max(steps.num_frames, 1), steps.folder, length, backend, **options)
        manager._opened = steps
        manager.load_checkpoint()
        return manager

    @property
    def data_spec(self) -> Any:
        """The `TensorSpec`s of one step of a sample."""
        return self._codec.spec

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
        self._folder.notice_orphans()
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
            if self._opened or self._folder.is_saved():
                return self.load_replay_buffer()
            return self.create_replay_buffer()

    def get_dataset(self, batch_size: int = 64, num_steps: int | None = None) -> tf.data.Dataset:
        """Endless `(batch, info)` pairs, shaped [batch, time, ...], or [batch, ...] at length 1."""
        size, length = _count("batch_size", batch_size), self._empty.sequence_length
        if num_steps not in (None, length):
            raise UsageError(f"num_steps is {num_steps}, but sequence_length is {length}.")

        def sample() -> Sample:
            with self._in_use() as store:
                drawn = store.sample(size, derive_seed(self._seed, "sample", self._batches_drawn))
                self._batches_drawn += 1
                return drawn.completed(store.log.num_items)

        with self._in_use() as store:  # so that a failure to load shows here, not in TensorFlow
            outer_shape = [size, length] if length > 1 or num_steps else [size]
            return tf_bridge.make_dataset(self._codec, sample, outer_shape, bool(store.adaptive))

    def update_priorities(self, keys: Any, errors: Any) -> None:
        """Takes a batch's `info.keys`, and how far off each was. Works inside a graph too."""

        def update(keys: np.ndarray, errors: np.ndarray) -> None:
            with self._in_use() as store:
                store.update_priorities(keys, errors)

        tf_bridge.call_with_arrays(update, keys, errors)

    def num_frames(self) -> int:
        """The environment steps held. Boundary steps do not count."""
        with self._in_use() as store:
            return min(store.log.num_rows + len(self._pairer.held), store.log.capacity)

    def save_checkpoint(self) -> None:
        """Writes the new rows, and commits by replacing the metadata file."""
        self._require_own("save_checkpoint")
        with self._in_use() as store:
            held_back, owner = len(self._pairer.held), self._counters()
            metadata = dataclasses.replace(store.log.seal(), held_back=held_back, owner=owner)
            self._folder.commit(metadata, store.log.segments, store.priorities())

    def load_checkpoint(self) -> None:
        """Replaces what is held with what was saved. A damaged file raises, and is named."""
        with self._lock:
            if self._opened:
                with self._replacing() as store:
                    store.log.persists = False
                    store.log.extend(self._opened.chunks())
                return
            saved = self._folder.read()
            manager_state.require_same_layout(vars(saved), self._empty, str(self._folder.path))
            priorities = self._folder.read_priorities(saved)
            if self._store:  # what it holds is given up only for something whole
                for problem in self._store.log.segments.damage(saved.all_segments).values():
                    raise DamageError(problem)
            with self._replacing() as store:
                store.restore(saved)
                if priorities:
                    store.load_priorities(priorities)
                self._load_counters(saved.owner)
            if saved.num_frames > (kept := self.num_frames()):
                offered = f"{saved.num_frames:,}"
                log.warning("Replay keeps the newest %s of its %s steps.", f"{kept:,}", offered)

    def state_dict(self) -> dict[str, Any]:
        """The filled rows and the counters, as arrays and plain values in memory."""
        self._require_own("state_dict")
        with self._in_use() as store:
            return manager_state.state_of(store, self._empty) | self._counters()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces what is held. The state may come from another capacity or backend."""
        self._require_own("load_state_dict")
        rows = manager_state.checked_rows(state, self._empty, self._view.row_dtype)
        with self._replacing() as store:
            manager_state.fill(store, rows, state)
            self._load_counters(state)

    def clear(self) -> None:
        """Empties the buffer. What was saved stays on disk until the next save."""
        self._require_own("clear")
        with self._replacing():
            pass

    def close(self) -> None:
        """Stops the backend, without saving. Creating or loading a buffer opens it again."""
        with self._lock:
            store, self._store, self._is_closed = self._store, None, True
            self._batches_drawn = 0
            if store:
                store.close()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[ReplayStore]:
        with self._lock:
            if self._is_closed:
                raise RunError(
                    "This ReplayBufferManager is closed, by close() or by a load that failed."
                )
            self.get_replay_buffer_and_observer()
            assert self._store
            yield self._store

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[ReplayStore]:
        """A failure closes the manager, or the next save would make half a buffer permanent."""
        with self._lock:
            store = self._store = self._store or ReplayStore(
                self._folder.path, self._sampling, self._empty, self._backend
            )
            try:
                self._folder.take_over()
                store.clear()
                self._pairer = StepPairer(self._codec.dtype, store.log)
                yield store
                store.raise_if_failed()
            except BaseException:
                self.close()
                raise
            self._is_closed, self._was_replaced = False, True

    def _add(self, records: np.ndarray) -> None:
        self._require_own("The observer")
        with self._in_use() as store:
            if self._empty.sequence_length > 1:
                if self._was_replaced and self._newest_observed is not None:
                    # The environments may have moved on from the steps that were loaded.
                    self._pairer.keep_only(self._newest_observed)
                self._newest_observed, self._was_replaced = records, False
                self._pairer.add(records)
            elif isinstance(self._view.spec, Trajectory):
                store.log.append(single_rows(records[records["step_type"] != StepType.LAST]))
            else:
                store.log.append(single_rows(records))
            store.raise_if_failed()

    def _counters(self) -> dict[str, Any]:
        return {"batches_drawn": self._batches_drawn, "held": self._pairer.state_dict()}

    def _load_counters(self, counters: Mapping[str, Any]) -> None:
        self._batches_drawn = int(counters["batches_drawn"])
        self._pairer.load_state_dict(counters["held"])

    def _require_own(self, what: str) -> None:
        if self._opened:
            raise UsageError(
                f"{what} needs a buffer of its own, and {self._folder.path} is open read-only. To "
                "copy those steps, use export-replay or --starter_buffer."
            )


def store_of(manager: ReplayBufferManager) -> ReplayStore:
    """Opens it empty, for the trainer, which commits the log in checkpoints of its own."""
    with manager._replacing() as store:
        return store


def _count(name: str, value: Any) -> int:
    """Takes 1e6 too, since that is how people write a capacity."""
    if not (isinstance(value, numbers.Real) and float(value) >= 1 and float(value).is_integer()):
        raise UsageError(f"{name} is {value!r}, but must be a whole number, 1 or more.")
    return int(float(value))
