"""Policies written in code. Their actions are finite, but whoever sends them has to clip them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError, UsageError
from rl_service.policies.base import Policy, PolicyHost, StepContext
from rl_service.simulator import checks
from rl_service.simulator.coded_policy import STATE, CodedPolicy, UnfitAction, copy_of
from rl_service.simulator.errors import Fault
from rl_service.simulator.function_memory import FunctionMemory


class CallablePolicy(Policy):
    """A program's own function, class or object. Each worker after the first gets a copy."""

    def __init__(
        self, function: Callable[..., Any], spaces: Spaces, may_fail: bool = False
    ) -> None:
        self._source, self._unused, self._spaces = function, copy_of(function), spaces
        self._may_fail = may_fail  # its action then need not be finite
        self._by_worker: dict[int, CodedPolicy] = {}

    def act(self, context: StepContext) -> np.ndarray:
        policy = self._by_worker.get(context.worker) or self._make(context.worker)
        # It is not asked about a bad reading, which may be the first.
        if not context.step or (policy.place or [None])[0] != context.episode:
            policy.begin()
        policy.place = context.episode, context.step + 1
        try:
            return policy(context.observation, dict(context.info), self._may_fail)
        except UnfitAction as fault:
            raise RunError(f"The policy failed at {context.place}: {fault}.") from None

    def _make(self, worker: int) -> CodedPolicy:
        source = copy_of(self._unused) if worker else self._source
        if inspect.isfunction(source):
            source = FunctionMemory.around(source, shares_logs=True)
        is_shared = worker and source is self._source and not inspect.isclass(source)
        if is_shared and hasattr(getattr(source, "__self__", source), "reset"):
            raise UsageError(
                "The policy has a memory, and cannot be copied for each of several environments. "
                "Give its class, or num_envs=1."
            )
        spaces = self._spaces
        self._by_worker[worker] = CodedPolicy(source, spaces.observation, spaces.action)
        return self._by_worker[worker]


class ReferencedPolicy(Policy):
    """A `module:callable`. It runs beside the simulator, so it may import what that does.

    The episode keeps notes, by step, from which a new worker's controller gets its memory back.
    """

    def __init__(self, reference: str, envs: PolicyHost) -> None:
        self._reference, self._envs = reference, envs
        envs.load_policy(reference)

    def act(self, context: StepContext) -> np.ndarray:
        notes = context.memory.setdefault(self._reference, {})
        notes.pop(context.step, None)  # of an action that was never taken
        answer = self._envs.act(self._reference, context, None if context.step else [])
        action, note = answer or self._envs.act(self._reference, context, sorted(notes.items()))
        if note:
            if note[0] == STATE:
                notes.pop(context.step - 2, None)
            notes[context.step] = note
        return action

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        """A step that it was not asked about is shown to it, if its episode is in a worker."""
        notes = context.memory.get(self._reference)
        if notes != {} and context.step not in (notes or ()) and context.worker < len(self._envs):
            self.act(context)


def checked_action(action: Any, spaces: Spaces, context: StepContext) -> np.ndarray:
    """Flat, finite and clipped to the bounds."""
    try:
        return checks.checked_action(spaces.action, action)
    except Fault:
        raise RunError(
            f"At {context.place} the policy returned {action!r}, which is not a finite action of "
            f"{spaces.action.space}."
        ) from None
