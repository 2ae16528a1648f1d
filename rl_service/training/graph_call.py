"""Calling a compiled graph with the least overhead. The one user of TensorFlow's private names."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute


class GraphCall:
    """A `tf.function` of flat tensors, less the argument binding that it does on every call."""

    def __init__(
        self, function: Callable[..., Sequence[tf.Tensor]], signature: Sequence[tf.TensorSpec]
    ) -> None:
        self._traced = tf.function(function, autograph=False).get_concrete_function(*signature)
        self._traced.add_to_graph()
        self._context = context.context()
        self._name = self._traced.name
        self._captured = self._traced.captured_inputs
        self._output_count = len(self._traced.outputs)
        self._attributes = tuple(
            part for pair in self._context.function_call_options.as_attrs().items() for part in pair
        )

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        device = self._context.device_name
        inputs = [tf.__internal__.EagerTensor(argument, device) for argument in arguments]
        outputs = execute.execute(
            self._name, self._output_count, inputs + self._captured, self._attributes, self._context
        )
        # Views, not copies: each must be let go before the next call, or its variable is copied.
        return [output._numpy() for output in outputs]
