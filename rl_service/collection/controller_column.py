"""The controller's action beside each observation: within the bounds, or NaN for the fallback."""

import contextlib

import numpy as np

from rl_service.collection.requests import Request, Reset
from rl_service.config.private import unquoted
from rl_service.envs.answers import Outcome
from rl_service.envs.bounds import misfit, tally
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RunError, UsageError
from rl_service.policies.base import StepContext
from rl_service.policies.schedule import SchedulePolicy

# Its units are judged at the first end of an episode after the least steps, or else at the most.
_LEAST_JUDGED, _MOST_JUDGED = 100, 1000


def with_controller(spaces: Spaces) -> Spaces:
    return spaces.with_columns({CONTROLLER_ACTION: spaces.action.size})


class ControllerColumn:
    """Code has answered beside the simulator, and an external controller through it.

    A schedule is data, and is looked up here.
    """

    def __init__(self, spec: EnvSpec, spaces: Spaces, plant: Plant) -> None:
        self.refuses_other_units = False
        self.asked: list[np.ndarray] = []  # its first actions, before they were clipped
        self._spec, self._plant = spec, plant
        self._spaces = with_controller(spaces)
        self._schedule = None
        if isinstance(spec.controller, dict):
            self._schedule = SchedulePolicy(spec.controller, spaces, "The controller's schedule")

    def fill(self, request: Request, outcome: Outcome) -> None:
        """In the outcome's `info`. Raises if the controller has failed."""
        space = self._spaces.action
        if isinstance(request, Reset):
            before, place = None, (request.episode, request.seed, 0)
        else:
            before = request.episode
            place = before.id, before.seed, before.length + 1
        context = StepContext(*place, outcome.observation, outcome.info)
        action = self._answer(context)
        if self._plant.has_file and action is not None:
            is_blind = not self._plant.is_valid(outcome.observation).all()
            if is_blind if isinstance(action, str) else not np.isfinite(action).all():
                outcome.info[CONTROLLER_ACTION] = np.full(space.size, np.nan, space.dtype)
                return
        if isinstance(action, str) and before and outcome.is_last:  # where no plant would ask it
            action = before.context.info[CONTROLLER_ACTION]
        if isinstance(action, str):
            reason = unquoted(action, self._spec.kwargs).rstrip(".")
            raise RunError(f"{self._subject} failed at {context.place}: {reason}.")
        if action is None:
            return
        clipped = np.minimum(np.maximum(action, space.low), space.high)
        outcome.info[CONTROLLER_ACTION] = clipped.astype(space.dtype, copy=False)
        if len(self.asked) < _MOST_JUDGED and self._plant.is_valid(outcome.observation).all():
            self.asked.append(action)
            is_due = outcome.is_last and len(self.asked) >= _LEAST_JUDGED
            if self.refuses_other_units and (is_due or len(self.asked) == _MOST_JUDGED):
                if problem := self.other_units():
                    raise RunError(problem)
                self.refuses_other_units = False

    def other_units(self) -> str:
        """What shows that its actions so far are not in the simulator's units; or nothing."""
        space, steps = self._spaces.action, len(self.asked)
        problem = misfit([tally(self.asked, space)], steps, space, self._plant.action_names)
        return problem and (
            f"{self._subject} seems to act in other units: {problem}. Have it return the "
            "simulator's units, or clip its actions itself if they are meant."
        )

    @property
    def _subject(self) -> str:
        return "The controller" + ("" if self._schedule else f" {self._spec.controller}")

    def _answer(self, context: StepContext) -> np.ndarray | str | None:
        """An action, or what went wrong. An external one's absence is the simulator's fault."""
        if self._schedule:
            try:
                return self._schedule.act(context)
            except UsageError as error:
                return str(error)
        if self._spec.coded_controller:
            return context.info[CONTROLLER_ACTION]
        with contextlib.suppress(RunError):
            return self._spaces.read_columns(context.info, self._plant.has_file)[CONTROLLER_ACTION]
        return None
