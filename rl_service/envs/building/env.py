"""The building as a Gymnasium environment: what a controller sees, sets and pays."""

import json
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rl_service.envs.building.conditions import (
    STEP_HOURS,
    STEPS_PER_DAY,
    Conditions,
    draw_conditions,
)
from rl_service.envs.building.physics import ZONES, Switches, Temperatures, advance
from rl_service.errors import UsageError

COMFORT_LOW, COMFORT_HIGH = 293.65, 297.15  # 20.5 and 24 C
DISCOMFORT_PRICE = 30.0  # for an hour with the whole, full office one kelvin outside that band
CARBON_PRICE = 0.1  # per kg
STALE_AIR = 1.0  # with the air handler off, people suffer as at this many kelvin outside the band

_ACTIONS = {"supply water (K)": (293.0, 328.0), "supply air (K)": (286.0, 300.0)}
_SWITCHES = ("heating on", "air handler on")
_ANY_TEMPERATURE = (220.0, 340.0)
_OBSERVATIONS = {
    "time of day (sine)": (-1.0, 1.0),
    "time of day (cosine)": (-1.0, 1.0),
    "today is a working day": (0.0, 1.0),
    "tomorrow is a working day": (0.0, 1.0),
    "outdoor air (K)": _ANY_TEMPERATURE,
    "sunshine (W/m2)": (0.0, 1200.0),
    "occupancy (share)": (0.0, 1.0),
    "price (per kWh)": (0.0, 1.0),
    "carbon intensity (kg/kWh)": (0.0, 1.0),
    "thermal mass (K)": _ANY_TEMPERATURE,
    **{f"{zone} zone air (K)": _ANY_TEMPERATURE for zone in ZONES},
}


class BuildingEnv(gymnasium.Env[np.ndarray, Any]):
    """Keep an office comfortable for little money and carbon, five minutes a step.

    With `on_off`, an action is {"setpoints": [water, air], "switches": [heating, air handler]}.
    """

    action_names = tuple(_ACTIONS)
    observation_names = tuple(_OBSERVATIONS)

    def __init__(self, days: int = 3, on_off: bool = False) -> None:
        if isinstance(days, bool) or not isinstance(days, int | np.integer) or not 1 <= days <= 366:
            raise UsageError(f"days must be a whole number from 1 to 366, not {days!r}.")
        if not isinstance(on_off, bool):
            raise UsageError(f"on_off must be true or false, not {on_off!r}.")
        self.days, self.on_off = int(days), on_off
        self.max_episode_steps = self.days * STEPS_PER_DAY
        self.action_space = _box(_ACTIONS)
        if on_off:
            switches = gymnasium.spaces.MultiBinary(len(_SWITCHES))
            self.action_space = gymnasium.spaces.Dict(setpoints=_box(_ACTIONS), switches=switches)
            self.action_names = (*_ACTIONS, *_SWITCHES)
        self.observation_space = _box(_OBSERVATIONS)
        self._conditions_seed = 0
        self._conditions: list[Conditions] = []
        self._step = 0
        self._zones = Temperatures([], [])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._conditions_seed = int(self.np_random.integers(2**31))
        self._conditions = draw_conditions(self._conditions_seed, self.days)
        self._step = 0
        structure = self.np_random.uniform(292.5, 294.5)
        mass = structure + self.np_random.uniform(-0.3, 0.3, len(ZONES))
        self._zones = Temperatures(mass.tolist(), mass.tolist())
        return self._observe(), {"time": self._conditions[0].time.isoformat()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._step >= len(self._conditions) - 1:
            raise gymnasium.error.ResetNeeded("No episode is running: call reset first.")
        now = self._conditions[self._step]
        switches = _switches(action["switches"]) if self.on_off else None
        water, air = _setpoints(action["setpoints"] if self.on_off else action)
        self._zones, watts = advance(self._zones, now, water, air, switches)
        self._step += 1

        energy = watts / 1000 * STEP_HOURS
        cost, carbon = energy * now.price, energy * now.carbon
        outside_band = [max(COMFORT_LOW - air, air - COMFORT_HIGH, 0.0) for air in self._zones.air]
        discomfort = now.occupancy * sum(outside_band) / len(ZONES) * STEP_HOURS
        if switches and not switches.air_handler:
            discomfort += now.occupancy * STALE_AIR * STEP_HOURS
        reward = -(cost + CARBON_PRICE * carbon + DISCOMFORT_PRICE * discomfort)
        info = {
            "time": self._conditions[self._step].time.isoformat(),
            "energy_kwh": energy,
            "cost": cost,
            "carbon_kg": carbon,
            "discomfort_kelvin_hours": discomfort,
        }
        return self._observe(), reward, False, self._step == len(self._conditions) - 1, info

    def get_state(self) -> dict[str, Any]:
        """A snapshot in plain values. The weather is not in it, since its seed is."""
        return {
            "conditions_seed": self._conditions_seed,
            "step": self._step,
            "air": list(self._zones.air),
            "mass": list(self._zones.mass),
            # For later resets without a seed. As text, because it holds 128-bit integers.
            "generator": json.dumps(self.np_random.bit_generator.state),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continues, bit for bit, from a snapshot of a building with the same `days`."""
        self._conditions_seed = int(state["conditions_seed"])
        self._conditions = draw_conditions(self._conditions_seed, self.days)
        self._step = int(state["step"])
        self._zones = Temperatures(list(state["air"]), list(state["mass"]))
        self.np_random.bit_generator.state = json.loads(state["generator"])

    def _observe(self) -> np.ndarray:
        now = self._conditions[self._step]
        angle = 2 * math.pi * (now.time.hour + now.time.minute / 60) / 24
        weekday = now.time.weekday()
        calendar = (math.sin(angle), math.cos(angle), weekday < 5, (weekday + 1) % 7 < 5)
        outside = (now.outdoor, now.sun, now.occupancy, now.price, now.carbon)
        inside = (sum(self._zones.mass) / len(ZONES), *self._zones.air)
        return np.array(calendar + outside + inside, np.float32)


def _setpoints(action: np.ndarray) -> list[float]:
    """Like a real plant, this one goes to its limit when asked for more."""
    asked = np.ravel(action).tolist()
    if len(asked) != len(_ACTIONS) or not all(map(math.isfinite, asked)):
        raise ValueError(f"The action must be two finite temperatures in kelvin, not {asked}.")
    limits = _ACTIONS.values()
    return [min(max(value, low), high) for value, (low, high) in zip(asked, limits, strict=True)]


def _switches(action: np.ndarray) -> Switches:
    asked = np.ravel(action).tolist()
    if len(asked) != len(_SWITCHES) or not set(asked) <= {0, 1}:
        raise ValueError(f"The switches must be two of 0 and 1, not {asked}.")
    return Switches(*map(bool, asked))


def _box(bounds: Mapping[str, tuple[float, float]]) -> gymnasium.spaces.Box:
    low, high = np.array(list(zip(*bounds.values(), strict=True)), np.float32)
    return gymnasium.spaces.Box(low, high)
