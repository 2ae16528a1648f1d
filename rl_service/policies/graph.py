"""The pieces of a policy as TensorFlow ops, shared by the agents and the exports."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from rl_service.policies.actor import LOG_STD_RANGE
from rl_service.policies.normalizer import CLIP

Layers = Sequence[tf.Tensor]  # kernel, bias, kernel, bias, ...


def perceptron(layers: Layers, x: tf.Tensor) -> tf.Tensor:
    for index in range(0, len(layers), 2):
        x = tf.nn.bias_add(
            tf.matmul(tf.nn.relu(x) if index else x, layers[index]), layers[index + 1]
        )
    return x


def standardize(x: tf.Tensor, shift_and_scale: tf.Tensor) -> tf.Tensor:
    shift, scale = tf.unstack(shift_and_scale)
    return tf.clip_by_value((x - shift) * scale, -CLIP, CLIP)


def mean_and_log_std(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean, log_std = tf.split(outputs, 2, axis=1)
    return mean, tf.clip_by_value(log_std, *LOG_STD_RANGE)


def unit_actions(outputs: tf.Tensor, action_size: int, noise: tf.Tensor | None) -> tf.Tensor:
    """Greedy if `noise` is None. A Gaussian actor sets its own deviation, and ignores the value."""
    if noise is None:
        return tf.tanh(outputs[:, :action_size])
    normal = tf.random.normal([tf.shape(outputs)[0], action_size])
    if outputs.shape[1] == action_size:
        return tf.clip_by_value(tf.tanh(outputs) + noise * normal, -1.0, 1.0)
    mean, log_std = mean_and_log_std(outputs)
    return tf.tanh(mean + tf.exp(log_std) * normal)


class FunctionPolicy(tf_policy.TFPolicy):
    """A stateless TF-Agents policy around a function of a batch of observations."""

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        function: Callable[[Any], Any],
        variables: Sequence[tf.Variable],
    ) -> None:
        super().__init__(time_step_spec(observation_spec), action_spec)
        self._function, self._weights = function, list(variables)

    def _variables(self) -> list[tf.Variable]:
        return list(self._weights)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        if time_step.step_type.shape.rank:
            return PolicyStep(self._function(time_step.observation), policy_state)
        batch = tf.nest.map_structure(lambda part: part[None], time_step.observation)
        return PolicyStep(
            tf.nest.map_structure(lambda x: x[0], self._function(batch)), policy_state
        )
