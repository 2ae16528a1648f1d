"""An actor as a self-contained graph, from raw observations to the environment's own units."""

import contextlib
import errno
import functools
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.specs import BoundedTensorSpec

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import FlatSpace, Leaf
from rl_service.exports import ports
from rl_service.exports.ports import port_names
from rl_service.networks import graph_heads
from rl_service.networks.graph import Pass
from rl_service.networks.graph_ops import GraphOps
from rl_service.policies.actor import Actor
from rl_service.policies.graph import COLUMNS, FunctionPolicy
from rl_service.policies.serving import USED_FALLBACK, Network, serve
from rl_service.policies.trained import Names

_NAME = re.compile(r"[a-z0-9_./-]*")


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """Turns TensorFlow's report of a failed write into an OSError, and hushes PolicySaver.

    That warns about its own argument names, and that we offer no distribution().
    """

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.getLogger("absl").addFilter(is_error)
    try:
        yield
    except tf.errors.OpError as error:
        causes = (code for code in errno.errorcode if os.strerror(code) in error.message)
        if code := next(causes, None):
            raise OSError(code, os.strerror(code)) from error
        raise
    finally:
        logging.getLogger("absl").removeFilter(is_error)


class ExportableActor:
    def __init__(
        self, actor: Actor, names: Names, plant: Plant | None = None, is_lite: bool = False
    ) -> None:
        self._chain, self._actions, self._head = actor.chain, actor.spaces.action, actor.head
        self.interface = ports.describe_interface(actor, names, plant, is_lite)
        self._is_lite, self._inputs = is_lite, ports.input_spaces(actor.spaces)
        # TFLite can cast to and from float64, but has no arithmetic in it.
        self._ops = GraphOps(np.float32 if is_lite else np.float64)
        self._arrays = [tf.Variable(array, trainable=False) for array in actor.network.arrays]
        spec, count = actor.network.spec, len(actor.network.spec.weight_shapes)
        self._network = Pass(spec, self._arrays[:count], self._arrays[count:])
        self._statistics = {kind: tf.Variable(x) for kind, x in actor.chain.statistics().items()}
        self._noise = tf.Variable(0.0, trainable=False)
        self._train_step = tf.Variable(0, dtype=tf.int64, trainable=False)

    def assign(self, actor: Actor, train_step: int, exploration_noise: float = 0.0) -> None:
        for variable, array in zip(self._arrays, actor.network.arrays, strict=True):
            variable.assign(array)
        for kind, statistics in actor.chain.statistics().items():
            self._statistics[kind].assign(statistics)
        self._noise.assign(exploration_noise)
        self._train_step.assign(train_step)

    def describe_in(self, saved_model: Path) -> None:
        (saved_model / "assets.extra").mkdir(exist_ok=True)
        (saved_model / "assets.extra" / ports.FILE_NAME).write_bytes(self.interface)

    def flat_function(self, explore: bool = False) -> Any:
        """For runtimes that know no nesting: one named input or output for each array."""
        names, specs = (
            [*port_names("action", self._actions), ports.STATE_OUT],
            self._input_specs(None),
        )

        def step(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            actions, state, flag = self._step(inputs[: len(specs)], inputs[len(specs) :], explore)
            flags = {USED_FALLBACK: flag} if self._chain.guard else {}
            return dict(zip(names, [*actions, *state], strict=False)) | flags

        return tf.function(step, input_signature=specs + self._state_specs(None), autograph=False)

    def saver(self, explore: bool = False) -> policy_saver.PolicySaver:
        """Its SavedModel has the usual `action(time_step, policy_state)`.

        Beside that, `act` and the default serving signature take no time step.
        """
        actions, spaces = self._actions, self._inputs.values()
        inputs = [(space, leaf) for space in spaces for leaf in space.leaves]
        places = tf.nest.flatten(self._nest_inputs(range(len(inputs))))

        def step(observation: Any, state: Any) -> tuple[Any, Any, Any]:
            parts = dict(zip(places, tf.nest.flatten(observation), strict=True))
            in_order = [parts[place] for place in sorted(parts)]
            chosen, after, flag = self._step(in_order, tf.nest.flatten(state), explore)
            info = {USED_FALLBACK: flag} if self._chain.guard else ()
            return _nest(actions, chosen), tf.nest.pack_sequence_as(state, after), info

        def act_on_state(observation: Any, state: Any) -> tuple[Any, ...]:
            action, after, info = step(observation, state)
            return action, after, *tf.nest.flatten(info)

        input_specs = [
            _bounded(space, leaf, spec.name) if leaf.categorical else spec
            for (space, leaf), spec in zip(inputs, self._input_specs(), strict=True)
        ]
        action_specs = [
            _bounded(actions, leaf, name)
            for leaf, name in zip(actions.leaves, port_names("action", actions), strict=True)
        ]
        policy = FunctionPolicy(
            self._nest_inputs(input_specs),
            _nest(actions, action_specs),
            step,
            # `read_exported_actor` relies on this order.
            [*self._arrays, *self._statistics.values(), self._noise],
            next(iter(self._state_specs()), ()),
            clip=False,  # which would make a command of an invalid action
            info_spec={USED_FALLBACK: tf.TensorSpec([], tf.int32)} if self._chain.guard else (),
        )
        saver = policy_saver.PolicySaver(
            policy,
            train_step=self._train_step,
            use_nest_path_signatures=all(map(_can_name_ports, (*spaces, actions))),
        )
        act = tf.function(
            act_on_state
            if self._chain.state_size
            else lambda observation: step(observation, ())[0],
            input_signature=[self._nest_inputs(self._input_specs(None)), *self._state_specs(None)],
            autograph=False,
        )
        saver.register_concrete_function("act", act)
        saver.signatures["serving_default"] = self.flat_function(explore)
        return saver

    def _input_specs(self, *outer: int | None) -> list[tf.TensorSpec]:
        return [
            tf.TensorSpec([*outer, *leaf.shape], ports.input_dtype(leaf, self._is_lite), name)
            for kind, space in self._inputs.items()
            for leaf, name in zip(space.leaves, port_names(kind, space), strict=True)
        ]

    def _state_specs(self, *outer: int | None) -> list[tf.TensorSpec]:
        size = self._chain.state_size
        return [tf.TensorSpec([*outer, size], name=ports.STATE_IN)] if size else []

    def _nest_inputs(self, inputs: Sequence[Any]) -> Any:
        space, names = self._inputs["observation"], self._chain.spaces.columns
        observation = _nest(space, list(inputs))
        columns = dict(zip(names, inputs[len(space.leaves) :], strict=True))
        return {"observation": observation, COLUMNS: columns} if columns else observation

    def _step(
        self, inputs: Sequence[tf.Tensor], state: Sequence[tf.Tensor], explore: bool
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor]:
        """From one batch for each of `_input_specs`, and the state if there is one."""
        ops, chain, space = self._ops, self._chain, self._inputs["observation"]
        parts, columns = inputs[: len(space.leaves)], inputs[len(space.leaves) :]
        flat = ops.join([tf.reshape(ops.cast(x), [-1, math.prod(x.shape[1:])]) for x in parts])
        values = dict(
            zip(chain.spaces.columns, (ops.cast(x, ops.wide) for x in columns), strict=True)
        )
        noise = functools.partial(graph_heads.explore, self._head, deviation=self._noise)
        network = Network(self._network, self._head, self._statistics, noise if explore else None)
        action, used_fallback, after = serve(
            chain, network, ops, values | {"observation": flat}, *state
        )
        commands = self._commands(action, ops.minimum(used_fallback + 1, 1.0))
        return commands, [after] * len(state), tf.cast(used_fallback[:, 0], tf.int32)

    def _commands(self, action: tf.Tensor, is_commanded: tf.Tensor) -> list[tf.Tensor]:
        space = self._actions
        invalid = np.empty((1, space.size), self._ops.wide)
        for leaf in space.leaves:
            invalid[:, leaf.columns] = ports.invalid_action(space, leaf)
        flat = self._ops.choose(is_commanded, action, tf.tile(invalid, [tf.shape(action)[0], 1]))
        return [
            tf.cast(tf.reshape(flat[:, leaf.columns], [-1, *leaf.shape]), leaf.dtype)
            for leaf in space.leaves
        ]


def _bounded(space: FlatSpace, leaf: Leaf, name: str) -> BoundedTensorSpec:
    sides = (side[leaf.columns].reshape(leaf.shape) for side in (space.low, space.high))
    low, high = (side.astype(leaf.dtype) for side in sides)
    return BoundedTensorSpec(leaf.shape, leaf.dtype, low, high, name)


def _nest(space: FlatSpace, values: list[Any]) -> Any:
    """A SavedModel's dicts have only text for keys."""

    def with_text_keys(part: Any) -> Any:
        if isinstance(part, dict):
            return {str(key): with_text_keys(value) for key, value in part.items()}
        return tuple(map(with_text_keys, part)) if isinstance(part, tuple) else part

    return with_text_keys(space.nest(values))


def _can_name_ports(space: FlatSpace) -> bool:
    """Whether TensorFlow takes each array's path for a name. If not, they get `port_names`."""
    paths = {"/".join(map(str, leaf.path)).lower() for leaf in space.leaves}
    return len(paths) == len(space.leaves) and all(map(_NAME.fullmatch, paths))
