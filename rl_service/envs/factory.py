"""From the name of an environment to an instance of it."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from rl_service.envs.adapter import Adapter
from rl_service.envs.gymnasium_adapter import GymnasiumAdapter
from rl_service.envs.spaces import Spaces
from rl_service.errors import USER_CODE_ERRORS, UsageError, describe
from rl_service.plugins import import_user_module, load_callable


@dataclass(frozen=True)
class EnvSpec:
    """A Gymnasium id or `module:callable`, with its keyword arguments."""

    env: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def is_callable(self) -> bool:
        # Gymnasium has a form with a colon too: module:Name-v0.
        return ":" in self.env and "-" not in self.env.partition(":")[2]

    def make(self) -> Adapter:
        env = self._construct()
        if isinstance(env, gymnasium.Env):
            return GymnasiumAdapter(env)
        if any(base.__module__.startswith("tf_agents.") for base in type(env).__mro__):
            from rl_service.envs.tf_agents_adapter import TFAgentsAdapter

            return TFAgentsAdapter(env)
        raise UsageError(
            f"{self.env} returned a {type(env).__name__}. It must return a gymnasium.Env or a "
            "TF-Agents PyEnvironment."
        )

    def spaces(self) -> Spaces:
        with contextlib.closing(self.make()) as adapter:
            return adapter.spaces

    def _construct(self) -> Any:
        try:
            if self.is_callable:
                return load_callable(self.env)(**self.kwargs)
            if ":" in self.env:
                import_user_module(self.env.partition(":")[0])
            # The checker only warns, and `EnvHost` checks every step.
            return gymnasium.make(self.env, **{"disable_env_checker": True, **self.kwargs})
        except UsageError:
            raise
        except gymnasium.error.UnregisteredEnv as error:
            raise UsageError(f"{error} Give a Gymnasium id, or module:callable.") from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"{self.env} needs another package. {error}") from None
        except USER_CODE_ERRORS as error:
            hint = " Check --env_kwargs." if self.kwargs else ""
            raise UsageError(f"Could not make {self.env}: {describe(error)}{hint}") from error
