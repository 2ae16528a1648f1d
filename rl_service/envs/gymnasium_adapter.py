"""Gymnasium environments."""

from typing import Any

import gymnasium
from gymnasium import wrappers

from rl_service.envs.adapter import RawStep
from rl_service.envs.spaces import Spaces

# Wrappers with no state that matters, other than the time limit's count.
_TRANSPARENT = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.TransformAction,
    wrappers.TransformObservation,
    wrappers.TransformReward,
)


class GymnasiumAdapter:
    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self._layers: list[Any] = [env]  # outermost first
        while isinstance(self._layers[-1], gymnasium.Wrapper):
            self._layers.append(self._layers[-1].env)
        self.spaces = Spaces(env.observation_space, env.action_space)
        self.action_names = getattr(env.unwrapped, "action_names", None)

    def is_made_of(self, *packages: str) -> bool:
        """Whether the environment and all its wrappers come from those packages."""
        return all(type(layer).__module__.split(".")[0] in packages for layer in self._layers)

    def reset(self, seed: int) -> tuple[Any, Any]:
        return self._env.reset(seed=seed)

    def step(self, action: Any) -> RawStep:
        observation, reward, terminated, truncated, info = self._env.step(action)
        discount = 0.0 if terminated else 1.0
        return RawStep(observation, reward, discount, bool(terminated), bool(truncated), info)

    def get_state(self) -> Any:
        generator = self._env.unwrapped.np_random.bit_generator
        return {"env": self._state_holder().get_state(), "np_random": generator.state}

    def set_state(self, state: Any, steps_taken: int) -> None:
        self._env.unwrapped.np_random.bit_generator.state = state["np_random"]
        self._state_holder().set_state(state["env"])
        for layer in self._layers:
            if isinstance(layer, wrappers.TimeLimit):
                vars(layer)["_elapsed_steps"] = steps_taken  # it offers no public way

    def close(self) -> None:
        self._env.close()

    def _state_holder(self) -> Any:
        for layer in self._layers:
            if hasattr(layer, "get_state") and hasattr(layer, "set_state"):
                return layer
            if not isinstance(layer, _TRANSPARENT):
                break
        raise NotImplementedError(f"{type(layer).__name__} has no get_state and set_state")
