"""Networks whose weights are one variable, and the optimiser that trains them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.policies.graph import Layers
from rl_service.policies.layout import initial_weights, layer_shapes

Variables = dict[str, tf.Variable]

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


class Network:
    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        self.sizes = tuple(sizes)
        self.weights = tf.Variable(initial_weights(sizes, seed))

    def layers(self) -> Layers:
        """Reads the weights as they are at this point of the update."""
        shapes = layer_shapes(self.sizes)
        *counts, last = [math.prod(shape) for shape in shapes]
        # Aligned parts share the variable's memory. The last bias alone would make all be copied.
        flat, start = self.weights.value(), sum(counts)
        parts = [*tf.split(tf.slice(flat, [0], [start]), counts), tf.slice(flat, [start], [last])]
        return [
            tf.reshape(part, shape) if len(shape) > 1 else part
            for part, shape in zip(parts, shapes, strict=True)
        ]

    def move_towards(self, other: "Network", tau: float) -> None:
        tf.raw_ops.ResourceApplyGradientDescent(
            var=self.weights.handle, alpha=tau, delta=self.weights - other.weights
        )


class Adam:
    """One fused op a step, where a Keras optimiser runs a dozen for every layer."""

    def __init__(self, variable: tf.Variable) -> None:
        self._variable = variable
        zeros = np.zeros(variable.shape, np.float32)
        self._first_moment, self._second_moment = tf.Variable(zeros), tf.Variable(zeros)
        self._beta_powers = tf.Variable(_BETAS)

    def variables(self, prefix: str) -> Variables:
        return {
            f"{prefix}_first_moment": self._first_moment,
            f"{prefix}_second_moment": self._second_moment,
            f"{prefix}_beta_powers": self._beta_powers,
        }

    def apply(self, gradient: tf.Tensor, learning_rate: tf.Tensor) -> None:
        powers = self._beta_powers.value()
        beta1_power, beta2_power = tf.unstack(powers)
        tf.raw_ops.ResourceApplyAdam(
            var=self._variable.handle,
            m=self._first_moment.handle,
            v=self._second_moment.handle,
            beta1_power=beta1_power,
            beta2_power=beta2_power,
            lr=learning_rate,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            epsilon=_EPSILON,
            grad=gradient,
        )
        self._beta_powers.assign(powers * _BETAS, read_value=False)


class TrainedNetwork(Network):
    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        super().__init__(sizes, seed)
        self.optimizer = Adam(self.weights)

    def minimize(
        self, loss_of: Callable[[Layers], tuple[tf.Tensor, Any]], learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        """One step down `loss_of`, which returns the loss and anything else worth keeping."""
        layers = self.layers()
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(layers)
            loss, extra = loss_of(layers)
        gradients = [tf.reshape(each, [-1]) for each in tape.gradient(loss, layers)]
        self.optimizer.apply(tf.concat(gradients, axis=0), learning_rate)
        return loss, extra
