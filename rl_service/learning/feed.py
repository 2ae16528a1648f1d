"""What each update is given from replay, and what the sampler is told in return."""

import collections

import numpy as np
import tensorflow as tf

from rl_service.replay.backends.tf_uniform import TFUniformBackend
from rl_service.replay.samplers.base import UniformSampler
from rl_service.replay.samplers.hindsight import HindsightSampler
from rl_service.replay.samplers.prioritized import PrioritizedSampler
from rl_service.replay.samplers.recent import RecentSampler
from rl_service.replay.samplers.stretches import STRETCH_PERIOD, StretchSampler
from rl_service.replay.store import ReplayStore
from rl_service.storage.state import State


class Feed:
    """An update's errors reach the sampler exactly `lag` updates later.

    They are ready by then however the updates were queued, so no draw depends on timing.
    """

    def __init__(self, replay: ReplayStore, batch_size: int, width: int, lag: int) -> None:
        self._replay, self._size, self._width, self._lag = replay, batch_size, width, lag
        table, kind = replay.table, type(replay.sampler)
        # Where a sampler only chooses items, the update's graph can read them itself.
        only_chooses = kind in (UniformSampler, RecentSampler, PrioritizedSampler)
        self._in_graph = table if type(table) is TFUniformBackend and only_chooses else None
        self._is_weighted = kind not in (
            UniformSampler,
            RecentSampler,
            HindsightSampler,
            StretchSampler,
        )
        self.calls_simulator = kind is HindsightSampler
        self.wants_errors = replay.adaptive is not None
        self._running: collections.deque[np.ndarray] = collections.deque()  # each update's keys
        self._untold: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque()

    def signature(self) -> list[tf.TensorSpec]:
        items = [tf.TensorSpec([self._size, self._width])]
        if self._in_graph:
            items = self._in_graph.graph_signature(self._size)
        return items + [tf.TensorSpec([self._size, 1])] * self._is_weighted

    def read(self, *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Inside the graph: the items that `draw` stands for, and any weights."""
        weights = inputs[-1] if self._is_weighted else None
        rest = inputs[: len(inputs) - self._is_weighted]
        return (self._in_graph.sample_in_graph(*rest) if self._in_graph else rest[0]), weights

    def draw(self, train_step: int, seed: int) -> list[np.ndarray]:
        replay, sampler = self._replay, self._replay.sampler
        if isinstance(sampler, StretchSampler) and train_step % STRETCH_PERIOD:
            return [sampler.single_steps(self._size, seed)]
        while replay.adaptive and len(self._running) + len(self._untold) >= self._lag:
            replay.adaptive.update_priorities(*self._untold.popleft())
        if not self._in_graph:
            items, keys, _, weights = replay.sample(self._size, seed).completed(1)
            inputs = [np.asarray(items, np.float32)]
        elif isinstance(sampler, PrioritizedSampler):
            inputs, keys, probabilities = self._in_graph.graph_inputs_by_priority(self._size, seed)
            weights = sampler.weights(probabilities)
        elif isinstance(sampler, RecentSampler):
            return self._in_graph.graph_inputs_by_priority(self._size, seed)[0]
        else:
            return self._in_graph.graph_inputs(self._size, seed)
        if self.wants_errors:
            self._running.append(np.array(keys, np.int64))
        return inputs + [np.asarray(weights, np.float32).reshape(-1, 1)] * self._is_weighted

    def finish(self, errors: np.ndarray) -> None:
        """Takes those of the oldest update that was running."""
        self._untold.append((self._running.popleft(), errors.flatten()))

    def state_dict(self) -> State | None:
        """While no update runs."""
        state = self._replay.priorities()
        return state and {**state, "untold": list(self._untold)}

    def load_state_dict(self, state: State | None) -> None:
        self._running.clear()
        self._untold.clear()
        if state:
            self._replay.load_priorities(state)
            self._untold.extend(state["untold"] if self.wants_errors else ())
