"""A TF-Agents SavedModel as a policy. Loading one runs its graph, so it must be trusted."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep

from rl_service.envs.spaces import Spaces
from rl_service.errors import DamageError, UsageError, describe
from rl_service.networks.spec import NumpyNetwork, join
from rl_service.policies.actor import Actor
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.choice import Choice
from rl_service.policies.function import checked_action
from rl_service.policies.graph import COLUMNS
from rl_service.policies.policy_folder import SPECS, merged
from rl_service.policies.readings import columns_of, reading
from rl_service.policies.serving import USED_FALLBACK
from rl_service.policies.stages.chain import Chain
from rl_service.storage.state import digest

log = logging.getLogger(__name__)


class SavedModelPolicy:
    """Call it on a raw observation for an action. If it is recurrent, `reset` between episodes."""

    def __init__(self, graph: Path, choice: Choice) -> None:
        self.path = graph
        with merged(graph, choice) as (folder, step):
            try:
                self._load(folder)
                self.train_step = int(self._model.get_train_step()) if step is None else step
                samples = self._samples()
            except Exception as error:
                weights = "its own weights" if step is None else f"the weights of step {step}"
                cause = describe(error).splitlines()[0].replace(str(folder), "")
                raise DamageError(
                    f"{graph} does not load as a TF-Agents policy with {weights}: {cause}"
                ) from error
        if step is None and self.train_step <= 0:
            log.warning("%s has no checkpoints beside it, so its weights may be untrained.", graph)
        if samples and not (graph.name == "policy" and self._become_greedy()):
            log.warning("%s samples its actions, so results will vary from run to run.", graph)
        self._state: Any = None
        self.used_fallback = False  # at the last call

    def __call__(self, observation: Any, info: Mapping[str, Any] = {}, **columns: Any) -> Any:
        action, state = self.step(self.with_columns(observation, {**info, **columns}), self._state)
        if not all(tf.nest.flatten(tf.nest.map_structure(_is_valid, self._action_spec, action))):
            raise UsageError(
                f"{self.path} has no valid action for the observation {observation}, so nothing "
                "is commanded."
            )
        self._state = state
        return tf.nest.map_structure(lambda x: int(x) if isinstance(x, np.integer) else x, action)

    def reset(self) -> None:
        self._state = None

    def with_columns(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """What `step` takes: for an export whose stages read columns, those too."""
        if not self._columns:
            return observation
        return {
            "observation": observation,
            COLUMNS: columns_of(info, self._columns, 1, self._has_guard),
        }

    def step(
        self, observation: Any, state: Any, reward: float = 0.0, discount: float = 1.0
    ) -> tuple[Any, Any]:
        """The action and the next state. A state of None begins an episode."""
        spec = self._time_step_spec
        try:
            batch = _batch_of_one(spec.observation, observation, self._has_guard)
        except (ValueError, TypeError, LookupError) as error:
            shapes = tf.nest.map_structure(lambda part: list(part.shape), spec.observation)
            raise UsageError(
                f"{self.path} takes observations shaped {shapes}, and this one does not fit "
                f"({describe(error)})."
            ) from None
        time_step = TimeStep(
            _batch_of_one(spec.step_type, StepType.FIRST if state is None else StepType.MID),
            tf.nest.map_structure(lambda part: _filled(part, reward), spec.reward),
            _filled(spec.discount, discount),
            batch,
        )
        result = self._act(time_step, self.initial_state if state is None else state)
        self.used_fallback = self._has_guard and int(result.info[USED_FALLBACK][0]) > 0
        return tf.nest.map_structure(lambda part: part.numpy()[0], result.action), result.state

    def fingerprint(self) -> str:
        return digest([np.asarray(variable) for variable in self._model.model_variables])

    def bind(self, spaces: Spaces) -> Policy:
        observation = spaces.observation.unflatten(np.zeros(spaces.observation.size))
        info = {name: np.zeros(size) for name, size in self._columns.items()}
        self.step(self.with_columns(observation, info), None)
        space = spaces.action
        try:
            low, high = (space.flatten(self._action_bound(side)) for side in ("minimum", "maximum"))
        except (ValueError, TypeError, LookupError):
            raise UsageError(
                f"{self.path} gives actions of {self._action_spec}, but the environment takes "
                f"{space.space}. Check --env and --env_kwargs."
            ) from None
        slack = 1e-3 * spaces.action_radius
        if (low < space.low - slack).any() or (high > space.high + slack).any():
            raise UsageError(
                f"{self.path} gives actions from {low} to {high}, but the environment takes "
                f"{space.low} to {space.high}. Wrap the environment as it was in training."
            )
        return _InEpisodes(self, spaces)

    def _load(self, folder: Path) -> None:
        specs = tensor_spec.from_pbtxt_file(str(folder / SPECS))
        specs = tensor_spec.to_array_spec(policy_saver.specs_from_collect_data_spec(specs))
        self._time_step_spec, self._action_spec = specs["time_step_spec"], specs["action_spec"]
        inputs, info = self._time_step_spec.observation, specs["info_spec"]
        self._has_guard = isinstance(info, Mapping) and USED_FALLBACK in info
        columns = inputs.get(COLUMNS, {}) if isinstance(inputs, Mapping) else {}
        self._columns = {name: spec.shape[0] for name, spec in columns.items()}
        # Partial, since the trigger's checkpoints keep its metadata counters under another name.
        # A weight that is really missing fails the first action.
        options = tf.saved_model.LoadOptions(allow_partial_checkpoint=True)
        self._model = tf.saved_model.load(str(folder), options=options)
        takes_batch_size = self._model.signatures["get_initial_state"].structured_input_signature[1]
        batch_size = [tf.constant(1)] if takes_batch_size else []
        self.initial_state = self._model.get_initial_state(*batch_size)
        self._act = self._model.action

    def _samples(self) -> bool:
        blank = tf.nest.map_structure(_blank, self._time_step_spec.observation)
        first, second = (tf.nest.flatten(self.step(blank, None)[0]) for _ in range(2))
        pairs = zip(first, second, strict=True)  # NaN, if blank readings are not valid ones
        return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def _become_greedy(self) -> bool:
        """Takes the mode, as greedy_policy/ would have, if the distribution could be saved."""

        def mode(time_step: TimeStep, state: Any) -> Any:
            step = self._model.distribution(time_step, state)
            return step._replace(action=tf.nest.map_structure(lambda x: x.mode(), step.action))

        self._act = tf.function(mode, autograph=False)
        with contextlib.suppress(Exception):
            if not self._samples():
                return True
        self._act = self._model.action
        return False

    def _action_bound(self, side: str) -> Any:
        """NaN, which compares false, where the spec has no bound."""
        return tf.nest.map_structure(
            lambda spec: np.broadcast_to(getattr(spec, side, np.nan), spec.shape), self._action_spec
        )


class _InEpisodes(Policy):
    """Keeps a recurrent state in each episode's `memory`."""

    def __init__(self, model: SavedModelPolicy, spaces: Spaces) -> None:
        self._model, self._spaces = model, spaces
        self._proposed: dict[int, tuple[StepContext, Any]] = {}  # by worker: where, and the state

    def act(self, context: StepContext) -> np.ndarray:
        model, state = self._model, None
        if context.step:
            fresh, kept = model.initial_state, context.memory.get("recurrent", ())
            is_ours = [part.shape for part in kept] == [x.shape for x in tf.nest.flatten(fresh)]
            state = tf.nest.pack_sequence_as(fresh, [*map(tf.constant, kept)]) if is_ours else None
        observation = self._spaces.observation.unflatten(context.observation)
        inputs = model.with_columns(observation, context.info)
        action, state = model.step(inputs, state, context.reward, context.discount)
        self._proposed[context.worker] = context, state
        return checked_action(action, self._spaces, context)

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        if tf.nest.flatten(self._model.initial_state):
            if self._proposed.get(context.worker, [None])[0] is not context:
                self.act(context)
            _, state = self._proposed.pop(context.worker)
            context.memory["recurrent"] = [part.numpy() for part in tf.nest.flatten(state)]


def read_exported_actor(weights: Path, like: Actor) -> Actor:
    """The actor in a `policy_checkpoint_<step>` folder of ours, read without its graph."""
    shapes = [array.shape for array in like.network.arrays]
    chain = Chain(like.spaces, like.chain.spec)
    try:
        reader = tf.train.load_checkpoint(str(weights / "variables" / "variables"))
        arrays = [
            reader.get_tensor(f"model_variables/{index}/.ATTRIBUTES/VARIABLE_VALUE")
            for index in range(len(shapes) + len(chain.measured))
        ]
        if [array.shape for array in arrays[: len(shapes)]] != shapes:
            raise ValueError("its layers are not those of this run")
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise DamageError(f"{weights} is damaged: {describe(error)}") from None
    for stage in reversed(chain.measured):
        stage.statistics = arrays.pop()
    flat, count = join(arrays), len(like.network.weights)
    return Actor(chain, NumpyNetwork(like.network.spec, flat[:count], flat[count:]))


def _batch_of_one(spec: Any, value: Any, may_fail: bool = False) -> Any:
    """The value in the spec's own containers, dtypes and shapes."""
    if isinstance(spec, Mapping):
        value = {str(key): part for key, part in dict(value).items()}  # as a SavedModel has them
        return {key: _batch_of_one(part, value[key], may_fail) for key, part in spec.items()}
    if isinstance(spec, list | tuple):
        parts = [_batch_of_one(x, part, may_fail) for x, part in zip(spec, value, strict=True)]
        return getattr(spec, "_make", type(spec))(parts)
    bad = _bad_reading(spec) if may_fail else None
    array = reading(value, spec.dtype, spec.name or "it", bad is not None)
    if bad is not None:
        array = np.where(np.isnan(array), bad, array)
    return tf.constant(array.astype(spec.dtype).reshape(1, *spec.shape))


def _bad_reading(spec: Any) -> Any:
    """A value of its type that an export takes for a failed sensor, if there is one."""
    if spec.dtype.kind == "f":
        return np.nan
    if not hasattr(spec, "maximum"):
        return None
    above = int(np.max(spec.maximum)) + 1
    return above if above <= np.iinfo(spec.dtype).max else None


def _filled(spec: Any, value: float) -> tf.Tensor:
    return tf.constant(np.full((1, *spec.shape), value, spec.dtype))


def _blank(spec: Any) -> np.ndarray:
    """Zeros, or the nearest that the spec allows."""
    return np.clip(np.zeros(spec.shape), *_bounds(spec))


def _is_valid(spec: Any, action: np.ndarray) -> bool:
    low, high = _bounds(spec) if spec.dtype.kind in "iu" else (-np.inf, np.inf)
    return bool(np.all((low <= action) & (action <= high)))


def _bounds(spec: Any) -> tuple[Any, Any]:
    return getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
