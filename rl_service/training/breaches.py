"""How often training itself broke a limit, or went to the fallback."""

import logging

import numpy as np

from rl_service.collection.observers import Listener
from rl_service.envs.answers import Outcome
from rl_service.envs.plant import Plant
from rl_service.errors import RunError
from rl_service.policies.base import StepContext
from rl_service.storage.state import State

log = logging.getLogger(__name__)

PART = "breaches"
_BLIND_STEPS = 200  # after which a run that has had no good reading is taken to be set up wrongly


class Breaches(Listener):
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._steps = self._fallback_steps = 0
        self._broken = dict.fromkeys((limit.name for limit in plant.limits), 0)
        self._first_cause, self._blind_steps, self._has_acted = "", 0, False  # since this start

    def step(self, before: StepContext, action: np.ndarray, outcome: Outcome) -> None:
        self._steps += 1
        if cause := self._plant.why_fall_back(before.observation, before.info):
            if not self._first_cause:
                self._first_cause = cause
                log.warning("The fallback acts at %s, since %s.", before.place, cause)
            self._fallback_steps, self._blind_steps = (
                self._fallback_steps + 1,
                self._blind_steps + 1,
            )
        else:
            self._has_acted = True
        values = self._plant.limited(outcome.observation, outcome.info)
        for limit, value in zip(self._plant.limits, values, strict=True):
            self._broken[limit.name] += bool(limit.excess(value) > 0)

    def raise_if_blind(self) -> None:
        if self._blind_steps >= _BLIND_STEPS and not self._has_acted:
            raise RunError(
                f"The fallback has acted at all of {self._blind_steps} steps, so nothing is "
                f"learned. At the first, {self._first_cause}. Check the plant file's `valid` "
                "ranges, and the controller."
            )

    def state_dict(self) -> State:
        counts = {"steps": self._steps, "fallback_steps": self._fallback_steps}
        return counts | {"broken_steps": dict(self._broken)}

    def load_state_dict(self, state: State) -> None:
        self._steps, self._fallback_steps = state["steps"], state["fallback_steps"]
        self._broken = {name: state["broken_steps"].get(name, 0) for name in self._broken}
