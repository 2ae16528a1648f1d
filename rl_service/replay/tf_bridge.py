"""A manager's NumPy insides in the shapes that TF-Agents expects: observer, dataset and buffer."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rl_service.replay.nested import NestedCodec

Observe = Callable[[Any], Any]


class SampleInfo(NamedTuple):
    probabilities: tf.Tensor  # that of drawing each item of the batch


@dataclass(frozen=True)
class Buffer:
    """The reading side of a manager."""

    _get_dataset: Callable[[int, int | None], tf.data.Dataset]
    num_frames: Callable[[], int]

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        """`num_parallel_calls` is accepted and unused: batches are drawn in order, to repeat."""
        if sample_batch_size is None:
            return self._get_dataset(1, num_steps).unbatch()
        return self._get_dataset(sample_batch_size, num_steps)


def make_observer(codec: NestedCodec, add: Callable[[np.ndarray], None]) -> Observe:
    """A callable for a driver's `observers`, which works eagerly and inside a graph."""

    def add_leaves(*leaves: Any) -> bool:
        add(codec.pack(list(leaves)))
        return True  # a driver's graph needs a tensor to wait for

    def observe(value: Any) -> Any:
        leaves = codec.flatten(value)
        if tf.executing_eagerly():
            return add_leaves(*leaves)
        return tf.numpy_function(add_leaves, leaves, tf.bool)

    return observe


def make_dataset(
    codec: NestedCodec, sample: Callable[[], tuple[np.ndarray, float]], outer_shape: list[int]
) -> tf.data.Dataset:
    """Endless `(batch, info)` pairs. `sample` gives records, and the chance of drawing each."""
    specs = codec.leaves.values()

    def sample_leaves() -> list[Any]:
        with _draws.one():
            records, probability = sample()
            return [*codec.unpack(records.reshape(outer_shape)), np.float32(probability)]

    def draw(_: tf.Tensor) -> tuple[Any, SampleInfo]:
        dtypes = [*(spec.dtype for spec in specs), tf.float32]
        *leaves, probability = tf.numpy_function(sample_leaves, [], dtypes)
        for leaf, spec in zip(leaves, specs, strict=True):
            leaf.set_shape([*outer_shape, *spec.shape])
        return codec.nest(leaves), SampleInfo(tf.fill(outer_shape[:1], probability))

    # Left to itself tf.data draws ahead, and a batch would then depend on timing.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return tf.data.Dataset.from_tensors(0).repeat().map(draw).with_options(options)


class _Draws:
    """Holds the interpreter's exit until every dataset that prefetches has filled up and rests.

    Python ends any thread that calls into it during its exit, and TensorFlow would then wait for
    that thread for ever.
    """

    _REST_SECONDS, _MOST_RESTS = 0.5, 60

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun = self._ended = 0

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        with self._lock:
            self._begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._ended += 1

    def wait_for_rest(self) -> None:
        for _ in range(self._MOST_RESTS if self._begun else 0):
            ended = self._ended
            time.sleep(self._REST_SECONDS)
            if self._begun == ended:
                return


_draws = _Draws()
atexit.register(_draws.wait_for_rest)
