"""A controller written in code. Every episode meets a fresh one."""

from __future__ import annotations

import copy
import inspect
import reprlib
from typing import Any, Callable

import numpy as np

from . import codec
from .adapter import takes
from .checks import checked_flat
from .errors import USER_CODE_ERRORS, Fault, Refusal, describe
from .function_memory import FunctionMemory
from .importing import load_callable
from .layout import Layout

# What `CodedPolicy.note` gives: all of the controller's memory, or one more thing that it has seen.
STATE, SEEN = "state", "seen"


class CodedPolicy:
    """Calls it with the raw observation, and with `info` too if it has such a parameter.

    `source` is a function, a class, an object or a method of one. An episode begins with its
    `reset()`, or else with a new instance or copy.
    """

    def __init__(self, source: Any, observation: Layout, action: Layout) -> None:
        self._observation, self._action = observation, action
        self.place: tuple[int, int] | None = None  # the episode and step that it expects next
        self._function: Any = source() if inspect.isclass(source) else source
        self.takes_info = takes(self._function, "info")
        self._renew: Callable[[], Any] | None = None
        if not self._method("reset") and not inspect.isfunction(source):
            unused = source if inspect.isclass(source) else copy_of(source)
            self._renew = unused if inspect.isclass(source) else lambda: copy_of(unused)

    def begin(self) -> None:
        if self._renew:
            self._function = self._renew()
        elif reset := self._method("reset"):
            reset()

    def __call__(
        self, observation: np.ndarray, info: dict[str, Any], may_fail: bool = False
    ) -> np.ndarray:
        """From a flat observation to a flat action: perhaps out of bounds, but finite unless it
        `may_fail`.
        """
        extra = {"info": copy.deepcopy(info)} if self.takes_info else {}
        action = self._function(self._observation.unflatten(observation), **extra)
        try:
            return checked_flat(self._action, action, "action", may_fail)
        except Fault as fault:
            shown = reprlib.repr(action.tolist() if isinstance(action, np.ndarray) else action)
            raise UnfitAction(f"it returned {shown}, and {fault}") from None

    def note(self, observation: np.ndarray, info: dict[str, Any]) -> tuple[str, bytes] | None:
        """After a call: what it takes to bring back its memory, if it can have one."""
        if self._has_state():
            try:
                return STATE, codec.encode(self.get_state())
            except TypeError:  # only pickle could store it, and what it saw will do as well
                pass
        if not self.may_remember:
            return None
        return SEEN, codec.encode((observation, info if self.takes_info else {}))

    def recall(self, kind: str, content: bytes) -> None:
        if kind == STATE:
            self.set_state(codec.decode(content))
        else:
            self(*codec.decode(content))

    @property
    def may_remember(self) -> bool:
        return not inspect.isfunction(self._function) or bool(self._method("reset"))

    def get_state(self) -> Any:
        if not self._has_state():
            raise NotImplementedError("it has no get_state and set_state")
        return self._method("get_state")()

    def set_state(self, state: Any) -> None:
        self._method("set_state")(state)

    def _has_state(self) -> bool:
        return bool(self._method("get_state") and self._method("set_state"))

    def _method(self, name: str) -> Any:
        return getattr(getattr(self._function, "__self__", self._function), name, None)


class UnfitAction(Fault):
    """The controller returned something that is no action."""


def copy_of(controller: Any) -> Any:
    """One that cannot be copied, as with a connection or a lock in it, has to serve itself."""
    try:
        return copy.deepcopy(controller)
    except Exception:
        return controller


def load_policy(reference: str, home: str, observation: Layout, action: Layout) -> CodedPolicy:
    """It shares no memory with another that is loaded in this process."""
    found = load_callable(reference, home)
    if inspect.isclass(found) and not any("__call__" in vars(base) for base in found.__mro__):
        raise Refusal(f"{reference} has no __call__. A policy maps an observation to an action.")
    if inspect.isfunction(found):
        found = FunctionMemory.around(found)
    elif not inspect.isclass(found):
        found = copy_of(found)
    try:
        return CodedPolicy(found, observation, action)
    except USER_CODE_ERRORS as error:
        raise Refusal(f"Could not make {reference}: {describe(error)}") from error
