"""`Ops` in TensorFlow, kept to what ONNX and TFLite can convert."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.networks.ops import LARGEST, Array, Ops


class GraphOps(Ops):
    exp, sqrt, tanh = staticmethod(tf.exp), staticmethod(tf.sqrt), staticmethod(tf.tanh)
    log = staticmethod(tf.math.log)
    maximum, minimum = staticmethod(tf.maximum), staticmethod(tf.minimum)
    equal, relu, elu = staticmethod(tf.equal), staticmethod(tf.nn.relu), staticmethod(tf.nn.elu)

    def __init__(self, wide: type = np.float64) -> None:
        self.wide = wide

    def cast(self, x: Array, dtype: Any = np.float32) -> Array:
        return tf.cast(x, dtype)

    def join(self, parts: Sequence[Array]) -> Array:
        return tf.concat(parts, axis=1)

    def take(self, x: Array, columns: np.ndarray) -> Array:
        return tf.gather(x, columns.astype(np.int32), axis=1)

    def zeros(self, like: Array, columns: int) -> Array:
        return tf.zeros([tf.shape(like)[0], columns])

    def either(self, flag: Array, x: Array, otherwise: Callable[[], Array]) -> Array:
        return flag * x + (1 - flag) * otherwise()

    def within(self, x: Array, low: Any = -LARGEST, high: Any = LARGEST) -> Array:
        x = self.cast(x)  # comparing is TFLite's only test for NaN
        return self.cast(tf.reduce_all((x >= low) & (x <= high), axis=1, keepdims=True))

    def choose(self, flag: Array, x: Array, otherwise: Array | None = None) -> Array:
        # Not `tf.where`, which ONNX would be given as products that let a NaN through.
        if otherwise is None:
            otherwise = tf.cast(self.zeros(x, x.shape[1]), x.dtype)
        count = tf.shape(x)[0]
        indices = tf.range(count) + count * tf.cast(flag[:, 0], tf.int32)
        return tf.gather(tf.concat([otherwise, x], axis=0), indices)

    def mean(self, x: Array) -> Array:
        return tf.reduce_mean(x, axis=1, keepdims=True)

    def highest(self, scores: Array) -> Array:
        return tf.one_hot(tf.argmax(scores, axis=1, output_type=tf.int32), scores.shape[1])

    def dense(self, x: Array, kernel: Array, bias: Array | None = None) -> Array:
        product = tf.matmul(x, kernel)
        return product if bias is None else tf.nn.bias_add(product, bias)

    def silu(self, x: Array) -> Array:
        return x * tf.sigmoid(x)


GRAPH = GraphOps()
