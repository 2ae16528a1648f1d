"""The kinds of layer, and their NumPy pass. `graph.py` has the TensorFlow pass of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Shapes = list[tuple[int, ...]]
Arrays = Sequence[np.ndarray]

NORM_EPSILON = 1e-3

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,  # the sigmoid, in a form that cannot overflow
}


class Layer:
    """`weights` are trained by gradients. `statistics` are state that is measured instead."""

    def weights(self) -> Shapes:
        return []

    def statistics(self) -> Shapes:
        return []

    def initial_weights(self, generator: np.random.Generator) -> Arrays:
        return []

    def initial_statistics(self) -> Arrays:
        return []

    def __call__(self, x: np.ndarray, weights: Arrays, statistics: Arrays) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Dense(Layer):
    inputs: int
    outputs: int
    has_bias: bool = True
    is_unit: bool = False  # each unit's incoming weights are kept at length 1

    def weights(self) -> Shapes:
        return [(self.inputs, self.outputs), (self.outputs,)][: 1 + self.has_bias]

    def initial_weights(self, generator: np.random.Generator) -> Arrays:
        parts = [generator.uniform(-1, 1, shape) / self.inputs**0.5 for shape in self.weights()]
        if self.is_unit:
            parts[0] /= np.linalg.norm(parts[0], axis=0)
        return parts

    def __call__(self, x: np.ndarray, weights: Arrays, statistics: Arrays) -> np.ndarray:
        # einsum, not @: BLAS would wake threads that compete with TensorFlow's, and its rounding
        # would depend on how many environments share the batch.
        product = np.einsum("...i,io->...o", x, weights[0])
        return product + weights[1] if self.has_bias else product


@dataclass(frozen=True)
class Activation(Layer):
    name: str

    def __call__(self, x: np.ndarray, weights: Arrays, statistics: Arrays) -> np.ndarray:
        return _ACTIVATIONS[self.name](x)


@dataclass(frozen=True)
class Norm(Layer):
    """Standardises, then applies a trained scale and offset."""

    size: int

    def weights(self) -> Shapes:
        return [(self.size,)] * 2

    def initial_weights(self, generator: np.random.Generator) -> Arrays:
        return [np.ones(self.size), np.zeros(self.size)]

    def __call__(self, x: np.ndarray, weights: Arrays, statistics: Arrays) -> np.ndarray:
        scale, offset = weights
        mean, variance = statistics or (x.mean(-1, keepdims=True), x.var(-1, keepdims=True))
        return (x - mean) * (scale / np.sqrt(variance + NORM_EPSILON)) + offset


class LayerNorm(Norm):
    """By the mean and variance of each row."""


class BatchNorm(Norm):
    """By each unit's mean and variance: over the batch in training, and remembered in acting."""

    def statistics(self) -> Shapes:
        return [(self.size,)] * 2

    def initial_statistics(self) -> Arrays:
        return [np.zeros(self.size), np.ones(self.size)]
