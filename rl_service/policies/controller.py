"""The controller that a policy corrects: as a policy itself, and as part of a loaded one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.errors import RunError
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.function import CallablePolicy
from rl_service.policies.schedule import SchedulePolicy


class ControllerPolicy(Policy):
    """Does what the controller beside the simulator would do."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces.with_columns({CONTROLLER_ACTION: spaces.action.size})

    def act(self, context: StepContext) -> np.ndarray:
        try:
            action = self._spaces.read_columns(context.info)[CONTROLLER_ACTION]
        except RunError as error:
            raise RunError(f"The controller has no action at {context.place}: {error}.") from None
        return action.astype(self._spaces.action.dtype)


class LocalController:
    """The caller's own function or class, or a stored schedule, run where the policy is called."""

    def __init__(
        self, source: Callable[..., Any] | Mapping[str, Any], spaces: Spaces, may_fail: bool = False
    ) -> None:
        self.is_coded = callable(source)
        self._policy = (
            CallablePolicy(source, spaces, may_fail)
            if callable(source)
            else SchedulePolicy(source, spaces, "The run's schedule")
        )
        self._episode = self._step = 0

    def reset(self) -> None:
        self._episode, self._step = self._episode + bool(self._step), 0

    def complete(self, observations: np.ndarray, info: Mapping[str, Any]) -> Mapping[str, Any]:
        """`info` with the controller's action for each row, unless the caller has given that.

        Code sees every step all the same, since it may have a memory. Each row has its own copy.
        """
        if self.is_coded or CONTROLLER_ACTION not in info:
            actions = [
                self._policy.act(StepContext(self._episode, 0, self._step, row, info, worker=index))
                for index, row in enumerate(observations)
            ]
            info = {CONTROLLER_ACTION: actions, **info}
        self._step += 1
        return info
