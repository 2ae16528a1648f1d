"""A policy written as a function."""

from __future__ import annotations

import copy
import inspect
import reprlib
from typing import Any, Callable

import numpy as np

from .adapter import takes
from .checks import checked_action
from .errors import USER_CODE_ERRORS, Fault, Refusal, describe
from .importing import load_callable
from .layout import Layout


class CodedPolicy:
    """Calls it with the raw observation, and with `info` too if it has such a parameter."""

    def __init__(self, function: Callable[..., Any], observation: Layout, action: Layout) -> None:
        self._function, self._observation, self._action = function, observation, action
        self._takes_info = takes(function, "info")

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> Any:
        """From a flat observation to whatever the function returns."""
        extra = {"info": copy.deepcopy(info)} if self._takes_info else {}
        return self._function(self._observation.unflatten(observation), **extra)

    def checked(self, action: Any) -> np.ndarray:
        try:
            return checked_action(self._action, action)
        except Fault as fault:
            shown = reprlib.repr(action.tolist() if isinstance(action, np.ndarray) else action)
            raise Fault(f"it returned {shown}, and {fault}") from None


def load_function(reference: str, home: str) -> Callable[..., Any]:
    """A class stands for an instance of it, made with no arguments."""
    found = load_callable(reference, home)
    try:
        function = found() if inspect.isclass(found) else found
    except USER_CODE_ERRORS as error:
        raise Refusal(f"Could not make {reference}: {describe(error)}") from error
    if not callable(function):
        raise Refusal(f"{reference} has no __call__. A policy maps an observation to an action.")
    return function
