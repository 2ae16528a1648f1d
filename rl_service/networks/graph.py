"""The TensorFlow pass of each layer."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from rl_service.networks.layers import NORM_EPSILON, Activation, BatchNorm, Dense, Layer, Shapes
from rl_service.networks.spec import NetworkSpec

Tensors = Sequence[tf.Tensor]

_ACTIVATIONS = {
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "elu": tf.nn.elu,
    "silu": lambda x: x * tf.sigmoid(x),
}


@dataclasses.dataclass(frozen=True)
class Pass:
    """A network with its arrays as they were at one point of a graph."""

    spec: NetworkSpec
    weights: Tensors
    statistics: Tensors

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for layer, weights, statistics in self.spec.by_layer(self.weights, self.statistics):
            x = _apply(layer, x, weights, statistics)
        return x

    def on_batch(self, x: tf.Tensor, rows: slice | None = None) -> tuple[tf.Tensor, Tensors]:
        """With batch norms on this batch's own statistics, which it returns too.

        All rows count towards those, but only `rows` go through the last layer.
        """
        *body, (last, last_weights, _) = self.spec.by_layer(self.weights, self.statistics)
        measured: list[tf.Tensor] = []
        for layer, weights, _ in body:
            if isinstance(layer, BatchNorm):
                x, *statistics = _batch_norm(x, *weights)
                measured += statistics
            else:
                x = _apply(layer, x, weights, [])
        return _apply(last, x if rows is None else x[rows], last_weights, []), measured

    def constrained(self) -> Tensors:
        """The weights, with the kernels that are to have unit columns scaled so."""
        result: list[tf.Tensor] = []
        for layer, weights, _ in self.spec.by_layer(self.weights, self.statistics):
            if isinstance(layer, Dense) and layer.is_unit:
                weights[0] = tf.math.l2_normalize(weights[0], axis=0)
            result += weights
        return result


def split(flat: tf.Tensor, shapes: Shapes) -> Tensors:
    *counts, last = map(math.prod, shapes)
    # Aligned parts share the variable's memory. The last bias alone would make all be copied.
    start = sum(counts)
    parts = [*tf.split(tf.slice(flat, [0], [start]), counts), tf.slice(flat, [start], [last])]
    return [
        tf.reshape(part, shape) if len(shape) > 1 else part
        for part, shape in zip(parts, shapes, strict=True)
    ]


def join(parts: Tensors) -> tf.Tensor:
    return tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)


def _apply(layer: Layer, x: tf.Tensor, weights: Tensors, statistics: Tensors) -> tf.Tensor:
    if isinstance(layer, Dense):
        product = tf.matmul(x, weights[0])
        return tf.nn.bias_add(product, weights[1]) if layer.has_bias else product
    if isinstance(layer, Activation):
        return _ACTIVATIONS[layer.name](x)
    scale, offset = weights
    mean, variance = statistics or tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) * (scale * tf.math.rsqrt(variance + NORM_EPSILON)) + offset


@tf.custom_gradient
def _batch_norm(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tuple[Tensors, Callable]:
    """And the batch's mean and variance. Written out, the gradient takes half as many passes."""
    mean = tf.reduce_mean(x, axis=0)
    centred = tf.nn.bias_add(x, -mean)
    variance = tf.reduce_mean(tf.square(centred), axis=0)
    inverse = tf.math.rsqrt(variance + NORM_EPSILON)

    def gradient(upstream: tf.Tensor, *_: tf.Tensor) -> Tensors:
        rows = tf.cast(tf.shape(x)[0], x.dtype)
        by_offset = tf.reduce_sum(upstream, axis=0)
        by_scale = tf.reduce_sum(upstream * centred, axis=0) * inverse
        rest = tf.nn.bias_add(upstream - centred * (by_scale * inverse / rows), -by_offset / rows)
        return rest * (scale * inverse), by_scale, by_offset

    return (tf.nn.bias_add(centred * (scale * inverse), offset), mean, variance), gradient
