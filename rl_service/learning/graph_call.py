"""Calling a compiled graph with the least overhead. The one user of TensorFlow's private names."""

import collections
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute, executor

from rl_service.compatibility import free_attributes


class GraphCall:
    """A `tf.function` of flat tensors, run in the background and with no binding of arguments."""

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
        self._background = executor.new_executor(enable_async=True)
        self._started: collections.deque[list[tf.Tensor]] = collections.deque()

    @property
    def pending(self) -> int:
        """Calls that were started and not yet waited for."""
        return len(self._started)

    def start(self, arguments: Sequence[np.ndarray]) -> None:
        """Returns at once. TensorFlow's threads run the calls in order, with no need of the GIL."""
        # With no device named, since placing a tensor costs an op of its own.
        inputs = [tf.__internal__.EagerTensor(each, None) for each in arguments]
        foreground, self._context.executor = self._context.executor, self._background
        try:
            outputs = execute.execute(
                self._name,
                self._output_count,
                inputs + self._captured,
                self._attributes,
                self._context,
            )
        finally:
            self._context.executor = foreground
        self._started.append(outputs)
        free_attributes(inputs + outputs)

    def wait(self) -> list[np.ndarray]:
        """The outputs of the oldest pending call.

        They are views: let each go soon, or TensorFlow copies the variable behind it.
        """
        try:
            return [output._numpy() for output in self._started.popleft()]
        except Exception:
            self.drain()
            raise

    def settle(self) -> None:
        """Lets the pending calls end. Their outputs are still to be waited for."""
        self._background.wait()

    def drain(self) -> None:
        """Lets the pending calls end, and drops their outputs."""
        self._started.clear()
        try:
            self._background.wait()
        finally:
            self._background.clear_error()  # or it would refuse all later work
