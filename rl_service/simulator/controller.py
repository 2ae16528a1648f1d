"""A run's coded controller, which is shown each observation as the simulator gives it."""

from __future__ import annotations

from typing import Any, Callable, Sequence, Tuple

import numpy as np

from . import codec
from .coded_policy import CodedPolicy, UnfitAction
from .errors import USER_CODE_ERRORS, Fault
from .generators import GlobalGenerators

CONTROLLER_ACTION = "controller_action"  # in `info`, and the column that it fills
# What it has to be shown again, to get its memory back.
NOTHING, OBSERVATIONS, INFOS = "", "observations", "observations and infos"
Seen = Tuple[np.ndarray, dict]

_SEED_OFFSET = 0x9E3779B9  # so that it does not draw the simulator's own numbers


class Controller:
    """Its answer is a flat action that may be out of bounds, or else what went wrong, as text.

    A failure is no `Fault`, since the simulator has done nothing wrong.
    """

    def __init__(self, policy: CodedPolicy, may_fail: bool = False) -> None:
        self._may_fail = may_fail
        self._policy, self._globals = policy, GlobalGenerators()
        self._seeded = self._globals.encoded()
        try:
            self._call("reset", policy.begin)
            codec.encode(self._call("get_state", policy.get_state))
            self._has_state = True
        except (Fault, TypeError):  # it has none, or one that only pickle could store
            self._has_state = False
        self.recalls = INFOS if policy.takes_info else OBSERVATIONS
        if self._has_state or not policy.may_remember:
            self.recalls = NOTHING

    def begin(self, seed: int, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray | str:
        self._globals.seed((seed + _SEED_OFFSET) % 2**32)
        self._seeded = self._globals.encoded()
        try:
            self._call("reset", self._policy.begin)
        except Fault as fault:
            return str(fault)
        return self.answer(observation, info)

    def answer(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray | str:
        try:
            return self._call("__call__", self._policy, observation, info, self._may_fail)
        except Fault as fault:
            return str(fault).replace("__call__()", "it", 1)

    def snapshot(self) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        if self._has_state:
            parts["state"] = self._call("the controller's get_state", self._policy.get_state)
        if (generators := self._globals.encoded()) is not self._seeded:  # few ever draw
            parts["globals"] = generators
        return parts

    def restore(self, seed: int, snapshot: dict[str, Any], seen: Sequence[Seen]) -> None:
        """After a reset. `seen` is all of the episode, or empty if that was not kept."""
        if self._has_state and "state" in snapshot:
            self._call("the controller's set_state", self._policy.set_state, snapshot["state"])
        elif seen:
            for answer in (self.begin(seed, *seen[0]), *(self.answer(*each) for each in seen[1:])):
                if isinstance(answer, str):
                    raise Fault(f"the controller failed: {answer}")
        elif self._policy.may_remember:
            raise Fault("the controller keeps its memory in another way than it did")
        if "globals" in snapshot:
            self._globals.load_state_dict(snapshot["globals"])

    def _call(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        return called(self._globals, name, method, *arguments)


def called(
    generators: GlobalGenerators, name: str, method: Callable[..., Any], *arguments: Any
) -> Any:
    """A user's code, with global generators of its own. Whatever it raises becomes a `Fault`."""
    try:
        with generators:
            return method(*arguments)
    except UnfitAction:
        raise
    except USER_CODE_ERRORS as error:
        raise Fault.raised(name, error) from error
