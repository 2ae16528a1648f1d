"""The controller's action on a live plant: passed in, looked up in a schedule, or computed."""

import datetime
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import USER_CODE_ERRORS, UsageError, describe
from rl_service.policies.base import StepContext
from rl_service.policies.schedule import SchedulePolicy
from rl_service.simulator import coded_policy, importing
from rl_service.simulator.errors import Refusal

_OWN_CLOCK = ("start", "step_seconds", "step_minutes")  # a schedule's, which counts from a reset


class LiveController:
    def __init__(self, spec: EnvSpec, spaces: Spaces) -> None:
        self.failure = ""  # of its last call
        self._space, self._has_begun = spaces.action, False
        self._schedule = self._code = None
        if isinstance(spec.controller, dict):
            timetable = {k: v for k, v in spec.controller.items() if k.lower() not in _OWN_CLOCK}
            self._schedule = SchedulePolicy(timetable, spaces, "The controller's schedule")
        elif reference := spec.coded_controller:
            layouts = spaces.observation, spaces.action
            try:
                with importing.WorkingFolder():
                    self._code = coded_policy.load_policy(reference, os.getcwd(), *layouts)
            except Refusal as refusal:
                raise UsageError(str(refusal)) from refusal.__cause__

    def reset(self) -> None:
        self._has_begun = False

    def act(
        self, readings: np.ndarray, info: Mapping[str, Any], time: Any, given: np.ndarray | None
    ) -> np.ndarray:
        """Within the bounds, or NaN. Code sees every step, though an action was `given`."""
        self.failure, action = "", np.full(self._space.size, np.nan)
        if not isinstance(time, str | datetime.datetime | np.datetime64):
            time = datetime.datetime.fromtimestamp(float(time))
        info = {"time": time, **info}
        try:
            if self._schedule:
                action = self._schedule.act(StepContext(0, 0, 0, readings, info))
            elif self._code:
                if not self._has_begun:
                    self._code.begin()
                action = self._code(readings, info, may_fail=True)
        except USER_CODE_ERRORS as error:
            self.failure = f"the controller raised {describe(error)}"
        # No episode may ever end, so a NaN in its memory would stay there for good.
        self._has_begun = bool(np.isfinite(action).all())
        action = action if given is None else given
        if not np.isfinite(action).all():
            return np.full(self._space.size, np.nan, self._space.dtype)
        return np.clip(action, self._space.low, self._space.high).astype(self._space.dtype)
