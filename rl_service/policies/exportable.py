"""An actor as a self-contained graph: raw observations in, actions in the environment's units out."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.specs import BoundedTensorSpec

from rl_service.policies import graph
from rl_service.policies.actor import Actor


class ExportableActor:
    def __init__(self, actor: Actor) -> None:
        self._spaces, self._features = actor.spaces, actor.features
        self._layers = [tf.Variable(layer, trainable=False) for layer in actor.layers]
        self._statistics = actor.normalizer and tf.Variable(actor.normalizer.shift_and_scale)
        self._noise = tf.Variable(0.0, trainable=False)
        self._train_step = tf.Variable(0, dtype=tf.int64, trainable=False)

    def assign(self, actor: Actor, train_step: int, exploration_noise: float = 0.0) -> None:
        for variable, layer in zip(self._layers, actor.layers, strict=True):
            variable.assign(layer)
        if actor.normalizer and self._statistics is not None:
            self._statistics.assign(actor.normalizer.shift_and_scale)
        self._noise.assign(exploration_noise)
        self._train_step.assign(train_step)

    def observation_spec(self, *outer: int | None) -> Any:
        """Nested like the observation space. Each leaf is named by its path, as `observation_a_b`."""
        space = self._spaces.observation
        return space.nest(
            [
                tf.TensorSpec([*outer, *leaf.shape], leaf.dtype, _name("observation", leaf.path))
                for leaf in space.leaves
            ]
        )

    def actions(self, observation: Any, explore: bool = False) -> Any:
        """For a batch of observations."""
        x = self._to_features(observation)
        if self._statistics is not None:
            x = graph.standardize(x, self._statistics)
        outputs = graph.perceptron(self._layers, x)
        noise = self._noise if explore else None
        return self._to_env_units(graph.unit_actions(outputs, self._spaces.action.size, noise))

    def saver(self, explore: bool = False) -> policy_saver.PolicySaver:
        """Its SavedModel has the usual `action(time_step)`, and `act(observations)` beside it."""
        space = self._spaces.action
        action_specs = [
            BoundedTensorSpec(
                leaf.shape,
                leaf.dtype,
                space.low[leaf.columns].reshape(leaf.shape),
                space.high[leaf.columns].reshape(leaf.shape),
                _name("action", leaf.path),
            )
            for leaf in space.leaves
        ]
        statistics = [] if self._statistics is None else [self._statistics]
        policy = graph.FunctionPolicy(
            self.observation_spec(),
            space.nest(action_specs),
            lambda observation: self.actions(observation, explore),
            [*self._layers, *statistics, self._noise],
        )
        saver = policy_saver.PolicySaver(policy, train_step=self._train_step)
        act = tf.function(
            lambda observation: self.actions(observation, explore),
            input_signature=[self.observation_spec(None)],
            autograph=False,
        )
        saver.register_concrete_function("act", act)
        return saver

    def _to_features(self, observation: Any) -> tf.Tensor:
        columns = [
            tf.reshape(tf.cast(leaf.pick(observation), tf.float32), [-1, int(np.prod(leaf.shape))])
            for leaf in self._spaces.observation.leaves
        ]
        flat, features = tf.concat(columns, axis=1), self._features
        if not features.has_one_hot:
            return flat
        picked = tf.gather(flat, features.source.astype(np.int32), axis=1)
        matches = tf.cast(tf.equal(picked, features.category.astype(np.float32)), tf.float32)
        is_one_hot = features.is_one_hot.astype(np.float32)
        return matches * is_one_hot + picked * (1 - is_one_hot)

    def _to_env_units(self, unit: tf.Tensor) -> Any:
        spaces, parts = self._spaces, []
        for leaf in spaces.action.leaves:
            centre, radius, low, high = (
                values[leaf.columns].astype(leaf.dtype)
                for values in (
                    spaces.action_centre,
                    spaces.action_radius,
                    spaces.action.low,
                    spaces.action.high,
                )
            )
            action = tf.cast(unit[:, leaf.columns], leaf.dtype) * radius + centre
            parts.append(tf.reshape(tf.clip_by_value(action, low, high), [-1, *leaf.shape]))
        return spaces.action.nest(parts)


def _name(prefix: str, path: tuple[str | int, ...]) -> str:
    joined = "_".join(map(str, (prefix, *path)))
    return "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in joined)
