"""Policies that are not ours, whose actions have to be checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.policies.base import Moment


class CallablePolicy:
    """A user's function from a raw observation to an action in the environment's units."""

    def __init__(self, function: Callable[[Any], Any], spaces: Spaces) -> None:
        self._function, self._spaces = function, spaces

    def act(self, moment: Moment) -> np.ndarray:
        action = self._function(self._spaces.observation.unflatten(moment.observation))
        return checked_action(action, self._spaces, moment)


def checked_action(action: Any, spaces: Spaces, moment: Moment) -> np.ndarray:
    """Flat, finite and clipped to the bounds."""
    space = spaces.action
    try:
        flat = space.flatten(action)
        if np.isfinite(flat).all():
            return np.clip(flat, space.low, space.high)
    except (ValueError, TypeError, LookupError):
        pass
    raise RunError(
        f"At step {moment.step + 1} of episode {moment.episode} the policy returned {action!r}, "
        f"which is not a finite action of {space.space}."
    )
