"""What an open manager holds: the log, the table that a view of the log fills, and its sampler."""

import copy
import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rl_service.errors import RunError, UsageError
from rl_service.plugins import load_callable
from rl_service.progress import Progress
from rl_service.replay.backends.base import PrioritizedBackend, open_backend
from rl_service.replay.log.metadata import ReplayMetadata
from rl_service.replay.log.replay_log import ReplayLog
from rl_service.replay.log.rows import Windows
from rl_service.replay.samplers.base import (
    AdaptiveSampler,
    Sample,
    UniformSampler,
    build_sampler,
    sampler_name,
)
from rl_service.replay.samplers.goals import GoalJudge
from rl_service.replay.samplers.hindsight import HindsightSampler, TaggedView
from rl_service.replay.samplers.prioritized import PrioritizedSampler
from rl_service.replay.samplers.recent import RecentSampler
from rl_service.replay.view import GoalView, View
from rl_service.storage import files
from rl_service.storage.state import State

_PRIORITIES_VERSION = 1


class Sampling(NamedTuple):
    """A choice of sampler, checked."""

    name: str
    build: Any  # from a table and its capacity
    view: View  # that fills the table

    @classmethod
    def of(cls, choice: str | type, view: GoalView, length: int, goal_env: Any) -> "Sampling":
        name = sampler_name(choice)
        if name == "hindsight":
            judge = GoalJudge(goal_env)
            if length < 2:
                raise UsageError("The hindsight sampler needs a sequence_length of 2 or more.")
            tagged = TaggedView(view, length - 1)
            return cls(name, functools.partial(HindsightSampler, view=tagged, judge=judge), tagged)
        own = {
            "uniform": UniformSampler,
            "recent": RecentSampler,
            "prioritized": PrioritizedSampler,
        }
        kind = choice if isinstance(choice, type) else own.get(name) or load_callable(name)
        return cls(name, kind, view)


class ReplayStore:
    """Not thread-safe."""

    def __init__(
        self, folder: Path, sampling: Sampling, empty: ReplayMetadata, backend: str | type
    ) -> None:
        self._sampler_name, kind, view = sampling
        with tf.init_scope():  # the first use of a manager may be inside a tf.function
            opened = open_backend(backend, view.item_spec, empty.capacity)
        self.view, self.table = view, opened.table
        try:
            if getattr(kind, "needs_priorities", False):
                _require_priorities(opened.name, self.table, sampling.name)
            self.sampler = build_sampler(sampling.name, kind, self.table, empty.capacity)
        except BaseException:
            self.close()
            raise
        self.adaptive = self.sampler if isinstance(self.sampler, AdaptiveSampler) else None
        described = dataclasses.replace(empty, backend=opened.name)
        self.log = ReplayLog(folder, view.row_dtype, described, self._add, view.lookback)
        self.failure: RunError | None = None
        self._next_key = 0  # an item's key is its row's place in the log, since the log began
        self._saved_states: dict[str, State] = {}  # by sampler; those not in use are handed on

    @property
    def num_frames(self) -> int:
        return self.log.num_rows

    @property
    def first_key(self) -> int:
        return self._next_key - self.log.num_items

    def sample(self, batch_size: int, seed: int) -> Sample:
        if not self.log.num_items:
            raise RunError("The replay buffer holds no whole window yet. Collect steps first.")
        sample = self.sampler.sample(batch_size, seed)
        if not isinstance(sample, Sample) or len(sample.items) != batch_size:
            raise RunError(f"{self._sampler_name} must give a Sample of {batch_size} items.")
        if self.adaptive and sample.keys is None:
            raise RunError(f"{self._sampler_name} has update_priorities, so a sample needs keys.")
        return sample

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        if not self.adaptive:
            raise UsageError(
                f"The sampler {self._sampler_name} has no priorities. Use sampler='prioritized'."
            )
        if (
            keys.dtype.kind not in "iu"
            or errors.dtype.kind not in "iuf"
            or keys.size != errors.size
        ):
            raise UsageError(
                f"update_priorities takes a batch's info.keys and one number for each, but got "
                f"{keys.dtype} {keys.shape} and {errors.dtype} {errors.shape}."
            )
        if not (np.abs(errors) <= np.finfo(np.float32).max).all():
            raise UsageError(
                "update_priorities got an error that is not finite, and changed nothing."
            )
        self.adaptive.update_priorities(keys.ravel().astype(np.int64), errors.ravel())

    def restore(self, saved: ReplayMetadata) -> None:
        self.clear()
        count = min(saved.live_rows, self.log.capacity)
        self._next_key = saved.rows_logged - count
        with Progress("Refilling replay", count) as progress:
            self.log.restore(saved, progress.advance, on_evicted=self.view.items)
        self._prime()

    def refill(self) -> None:
        """Makes every item anew, after the view has changed. Keys and priorities stay."""
        told = copy.deepcopy(self.adaptive.state_dict()) if self.adaptive else {}
        self._next_key = self.first_key
        self.sampler.clear()
        self.view.clear()
        with Progress("Refilling replay", self.log.num_items) as progress:
            self.log.reread(progress.advance, on_evicted=self.view.items)
        if self.adaptive:
            self.adaptive.load_state_dict(told)
        self._prime()

    def start_at(self, key: int) -> None:
        """Makes that the first key of an empty store."""
        self._next_key = self.log.rows_logged = key

    def priorities(self) -> State | None:
        """What samplers have been told, which the log cannot rebuild."""
        own = {self._sampler_name: self.adaptive.state_dict()} if self.adaptive else {}
        if not (states := self._saved_states | own) or not self.log.persists:
            return None
        return {"format_version": _PRIORITIES_VERSION, "samplers": states}

    def load_priorities(self, state: State) -> None:
        """After the rows."""
        files.require_version(state.get("format_version"), _PRIORITIES_VERSION, "The priorities")
        self._saved_states = dict(state["samplers"])
        if self.adaptive and self._sampler_name in self._saved_states:
            self.adaptive.load_state_dict(self._saved_states.pop(self._sampler_name))

    def raise_if_failed(self) -> None:
        if self.failure:
            raise self.failure
        if isinstance(self.sampler, HindsightSampler):
            self.sampler.check_rewards()

    def clear(self) -> None:
        self._next_key, self._saved_states = 0, {}
        for part in (self.sampler, self.view, self.log):
            part.clear()

    def close(self) -> None:
        self.table.close()

    def _prime(self) -> None:
        """Reverb takes in prioritized items at the next draw, which would hold up an update."""
        if isinstance(self.sampler, RecentSampler) and self.log.num_items and not self.failure:
            self.sampler.sample(1, 0)

    def _add(self, windows: Windows) -> None:
        """A failure waits for `raise_if_failed`: raised here, it would leave a step half logged."""
        first = self._next_key
        self._next_key += len(windows.lengths)
        if not self.failure:
            try:
                self.sampler.add(self.view.items(windows), np.arange(first, self._next_key))
            except RunError as error:
                self.failure = error


def _require_priorities(backend: str, table: object, sampler: str) -> None:
    if not isinstance(table, PrioritizedBackend):
        raise UsageError(
            f"The sampler {sampler} needs a backend with add_with_priorities, set_priorities and "
            f"sample_by_priority, which {backend} lacks. Add them, or use tf_uniform or reverb."
        )
