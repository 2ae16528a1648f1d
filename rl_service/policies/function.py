"""Policies that are not ours, whose actions have to be checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.policies.base import Moment, Simulators
from rl_service.simulator import checks
from rl_service.simulator.coded_policy import CodedPolicy
from rl_service.simulator.errors import Fault


class CallablePolicy:
    """A user's function from a raw observation to an action in the environment's units."""

    def __init__(self, function: Callable[..., Any], spaces: Spaces) -> None:
        self._function, self._spaces = (
            CodedPolicy(function, spaces.observation, spaces.action),
            spaces,
        )

    def act(self, moment: Moment) -> np.ndarray:
        action = self._function(moment.observation, dict(moment.info))
        return checked_action(action, self._spaces, moment)


class ReferencedPolicy:
    """A `module:callable`. It runs beside the simulator, so it may import what that does."""

    def __init__(self, reference: str, envs: Simulators) -> None:
        self._reference, self._envs = reference, envs
        envs.load_policy(reference)

    def act(self, moment: Moment) -> np.ndarray:
        return self._envs.act(self._reference, moment)


def checked_action(action: Any, spaces: Spaces, moment: Moment) -> np.ndarray:
    """Flat, finite and clipped to the bounds."""
    try:
        return checks.checked_action(spaces.action, action)
    except Fault:
        raise RunError(
            f"At step {moment.step + 1} of episode {moment.episode} the policy returned "
            f"{action!r}, which is not a finite action of {spaces.action.space}."
        ) from None
