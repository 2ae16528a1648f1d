"""TF-Agents environments. Imported only when the user's environment has already imported it."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces
from tf_agents.environments import py_environment, tf_py_environment, wrappers

from rl_service.envs.adapter import RawStep
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError

_MOST_CATEGORIES = 100  # a bounded integer with more values is a quantity, not a category


class TFAgentsAdapter:
    """A last step with discount 0 is a termination; with any other discount, a time limit."""

    def __init__(self, env: Any) -> None:
        if isinstance(env, tf_py_environment.TFPyEnvironment):
            env = env.pyenv
        if len(getattr(env, "envs", ())) == 1:
            env = env.envs[0]
        if not isinstance(env, py_environment.PyEnvironment) or env.batched:
            raise UsageError(
                f"{type(env).__name__} is not a single PyEnvironment. Return one that is not "
                "batched, and use --num_envs to run several."
            )
        self._env = env
        self._action_spec = env.action_spec()
        self.spaces = Spaces(_to_space(env.observation_spec()), _to_space(self._action_spec))
        self.action_names = getattr(env, "action_names", None)

    def reset(self, seed: int) -> tuple[Any, Any]:
        with contextlib.suppress(NotImplementedError):
            self._env.seed(seed)
        return self._env.reset().observation, self._info()

    def step(self, action: Any) -> RawStep:
        step = self._env.step(_like(self._action_spec, action))
        last, stops = bool(step.is_last()), bool(step.discount == 0)
        flags = (last and stops, last and not stops)
        return RawStep(step.observation, step.reward, step.discount, *flags, self._info())

    def get_state(self) -> Any:
        inherited = py_environment.PyEnvironment.set_state
        if type(self._layers()[-1]).set_state is inherited:
            raise NotImplementedError(f"{type(self._layers()[-1]).__name__} has no set_state")
        return self._env.get_state()

    def set_state(self, state: Any, steps_taken: int) -> None:
        self._env.set_state(state)
        for layer in self._layers():
            if isinstance(layer, wrappers.TimeLimit):
                layer._num_steps = steps_taken  # it offers no public way

    def close(self) -> None:
        self._env.close()

    def _layers(self) -> list[Any]:
        layers = [self._env]
        while isinstance(layers[-1], wrappers.PyEnvironmentBaseWrapper):
            layers.append(layers[-1].wrapped_env())
        return layers

    def _info(self) -> Any:
        try:
            return self._env.get_info()
        except NotImplementedError:
            return {}


def _to_space(spec: Any) -> gym_spaces.Space:
    if isinstance(spec, Mapping):
        return gym_spaces.Dict({key: _to_space(part) for key, part in spec.items()})
    if isinstance(spec, list | tuple):
        return gym_spaces.Tuple([_to_space(part) for part in spec])
    dtype = np.dtype(spec.dtype)
    if dtype.kind not in "biuf":
        raise UsageError(f"The spec {spec} is not numeric. Wrap the environment to convert it.")
    widest: Any = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(dtype.kind)
    widest = widest or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = (
        np.broadcast_to(getattr(spec, side, default), spec.shape).astype(dtype)
        for side, default in zip(("minimum", "maximum"), widest, strict=True)
    )
    if dtype.kind == "i" and not spec.shape and int(high) - int(low) < _MOST_CATEGORIES:
        return gym_spaces.Discrete(int(high) - int(low) + 1, start=int(low), dtype=dtype.type)
    return gym_spaces.Box(low, high, spec.shape, dtype.type)


def _like(spec: Any, value: Any) -> Any:
    """Gives back the lists and named tuples that spaces turn into plain tuples."""
    if isinstance(spec, Mapping):
        return {key: _like(part, value[key]) for key, part in spec.items()}
    if isinstance(spec, list | tuple):
        parts = [_like(*pair) for pair in zip(spec, value, strict=True)]
        return getattr(spec, "_make", type(spec))(parts)
    return value
