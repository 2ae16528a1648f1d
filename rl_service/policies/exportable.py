"""An actor as a self-contained graph, from raw observations to the environment's own units."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.specs import BoundedTensorSpec

from rl_service.envs.spaces import FlatSpace
from rl_service.errors import DamageError, describe
from rl_service.policies import graph
from rl_service.policies.actor import Actor
from rl_service.policies.normalizer import Normalizer


@contextlib.contextmanager
def saving_quietly() -> Iterator[None]:
    """PolicySaver warns about its own argument names, and that we offer no distribution()."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.getLogger("absl").addFilter(is_error)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_error)


class ExportableActor:
    def __init__(self, actor: Actor) -> None:
        self._spaces, self._features = actor.spaces, actor.features
        self._layers = [tf.Variable(layer, trainable=False) for layer in actor.layers]
        normalizer = actor.normalizer
        self._statistics = tf.Variable(normalizer.shift_and_scale) if normalizer else None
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
        """Nested like the observation space."""
        return self._spaces.observation.nest(self._input_specs(*outer))

    def actions(
        self, observation: Any, explore: bool = False, arithmetic: tf.DType = tf.float64
    ) -> Any:
        """For a batch of observations. `arithmetic` is for the scaling to the action range."""
        x = self._to_features(observation)
        if self._statistics is not None:
            x = graph.standardize(x, self._statistics)
        outputs = graph.perceptron(self._layers, x)
        unit = graph.unit_actions(
            outputs, self._spaces.action.size, self._noise if explore else None
        )
        return self._to_env_units(tf.cast(unit, arithmetic))

    def flat_function(self, explore: bool = False, arithmetic: tf.DType = tf.float64) -> Any:
        """For runtimes that know no nesting: one named input or output for each array."""
        observations, actions = self._spaces.observation, self._spaces.action

        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            nested = self.actions(observations.nest(list(inputs)), explore, arithmetic)
            parts = [leaf.pick(nested) for leaf in actions.leaves]
            return dict(zip(_names("action", actions), parts, strict=True))

        return tf.function(serve, input_signature=self._input_specs(None), autograph=False)

    def saver(self, explore: bool = False) -> policy_saver.PolicySaver:
        """Its SavedModel has the usual `action(time_step)`.

        Beside that, `act` and the default serving signature take nothing but observations.
        """
        space = self._spaces.action
        action_specs = [
            BoundedTensorSpec(
                leaf.shape,
                leaf.dtype,
                space.low[leaf.columns].reshape(leaf.shape),
                space.high[leaf.columns].reshape(leaf.shape),
                name,
            )
            for leaf, name in zip(space.leaves, _names("action", space), strict=True)
        ]
        statistics = [] if self._statistics is None else [self._statistics]
        policy = graph.FunctionPolicy(
            self.observation_spec(),
            space.nest(action_specs),
            lambda observation: self.actions(observation, explore),
            [*self._layers, *statistics, self._noise],  # `read_exported_actor` relies on this order
        )
        saver = policy_saver.PolicySaver(policy, train_step=self._train_step)
        act = tf.function(
            lambda observation: self.actions(observation, explore),
            input_signature=[self.observation_spec(None)],
            autograph=False,
        )
        saver.register_concrete_function("act", act)
        saver.signatures["serving_default"] = self.flat_function(explore)
        return saver

    def _input_specs(self, *outer: int | None) -> list[tf.TensorSpec]:
        space = self._spaces.observation
        return [
            tf.TensorSpec([*outer, *leaf.shape], leaf.dtype, name)
            for leaf, name in zip(space.leaves, _names("observation", space), strict=True)
        ]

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
        spaces, dtype = self._spaces, unit.dtype.as_numpy_dtype
        low, high = spaces.action.low.astype(dtype), spaces.action.high.astype(dtype)
        # Rounded inwards, so that float32 arithmetic cannot overstep a float64 bound.
        low = np.where(low < spaces.action.low, np.nextafter(low, high), low)
        high = np.where(high > spaces.action.high, np.nextafter(high, low), high)
        flat = unit * spaces.action_radius.astype(dtype) + spaces.action_centre.astype(dtype)
        flat = tf.minimum(tf.maximum(flat, low), high)
        return spaces.action.nest(
            [
                tf.cast(tf.reshape(flat[:, leaf.columns], [-1, *leaf.shape]), leaf.dtype)
                for leaf in spaces.action.leaves
            ]
        )


def read_exported_actor(weights: Path, like: Actor) -> Actor:
    """The actor in a `policy_checkpoint_<step>` folder of ours, read without its graph."""
    try:
        reader = tf.train.load_checkpoint(str(weights / "variables" / "variables"))
        arrays = [
            reader.get_tensor(f"model_variables/{index}/.ATTRIBUTES/VARIABLE_VALUE")
            for index in range(len(like.layers) + bool(like.normalizer))
        ]
        if [array.shape for array in arrays[: len(like.layers)]] != [x.shape for x in like.layers]:
            raise ValueError("its layers are not those of this run")
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise DamageError(f"{weights} is damaged: {describe(error)}") from None
    normalizer = None
    if like.normalizer:
        normalizer = Normalizer(like.sizes[0])
        normalizer.shift_and_scale = arrays.pop()
    flat = np.concatenate([array.ravel() for array in arrays])
    return Actor(like.spaces, like.sizes, flat, normalizer)


def _names(prefix: str, space: FlatSpace) -> list[str]:
    """Each array's path, as in `observation_room_air`: lower case, since TensorFlow insists."""
    names: list[str] = []
    for leaf in space.leaves:
        name = re.sub("[^a-z0-9]", "_", "_".join(map(str, (prefix, *leaf.path))).lower())
        while name in names:
            name += "_"
        names.append(name)
    return names
