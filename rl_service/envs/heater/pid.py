"""What runs the heater today."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rl_service.envs.heater.physics import STEP_SECONDS


@dataclass
class PID:
    """A PID on the outlet, with the gains that benchmarks/search_pid.py found.

    The derivative acts on the measurement. It starts from the power that the heater already has.
    """

    gain: float = 3.23  # % a kelvin
    integral_seconds: float = 147.0
    derivative_seconds: float = 15.1
    setpoint_weight: float = 1.03  # in the proportional term

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._integral = 0.0
        self._last_outlet: float | None = None

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        outlet, setpoint, _, _, last_power = map(float, observation)
        if not 0 <= outlet <= 250:  # The sensor has failed: leave the step to the fallback.
            return np.full(1, np.nan, np.float32)
        proportional = self.gain * (self.setpoint_weight * setpoint - outlet)
        if self._last_outlet is None:
            self._last_outlet, self._integral = outlet, last_power - proportional
        slope = (outlet - self._last_outlet) / STEP_SECONDS
        self._last_outlet = outlet
        asked = proportional + self._integral - self.gain * self.derivative_seconds * slope
        power = min(max(asked, 0.0), 100.0)
        error = setpoint - outlet
        if (asked - power) * error <= 0:  # Anti-windup: never integrate further into a limit.
            self._integral += self.gain * error * STEP_SECONDS / self.integral_seconds
        return np.array([power], np.float32)

    def get_state(self) -> dict[str, float | None]:
        return {"integral": self._integral, "last_outlet": self._last_outlet}

    def set_state(self, state: Mapping[str, float]) -> None:
        self._integral, self._last_outlet = state["integral"], state["last_outlet"]
