"""All that happens to the building whatever its controller does: weather, people and the grid."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

STEP_SECONDS = 300
STEPS_PER_DAY = 24 * 3600 // STEP_SECONDS
STEP_HOURS = STEP_SECONDS / 3600

_SEASON_START = datetime(2023, 10, 15)
_SEASON_DAYS = 183
_LATITUDE = math.radians(48)


class Conditions(NamedTuple):
    """What holds during one step."""

    time: datetime
    outdoor: float  # K
    sun: float  # W/m2 on the ground
    facade_sun: list[float]  # W/m2 on the north, east, south and west walls
    occupancy: float  # share of the desks in use
    price: float  # per kWh
    carbon: float  # kg per kWh


def draw_conditions(seed: int, days: int) -> list[Conditions]:
    """Starts at a random midnight of the season, and includes the instant after the last step."""
    random = np.random.default_rng(seed)
    start = _SEASON_START + timedelta(days=int(random.integers(_SEASON_DAYS)))
    steps = np.arange(days * STEPS_PER_DAY + 1)
    day, hour = steps // STEPS_PER_DAY, steps % STEPS_PER_DAY * STEP_HOURS
    day_of_year = start.timetuple().tm_yday + day

    clearness = _squash(1.5 * _drift(random, len(steps), hours=18))
    sun, facade_sun = _sunshine(day_of_year, hour, clearness)
    outdoor = (
        284.0
        - 9.0 * np.cos(2 * np.pi * (day_of_year - 20) / 365)
        + (1.5 + 4.0 * clearness) * np.cos(2 * np.pi * (hour - 15) / 24)
        + 3.5 * _drift(random, len(steps), hours=60)
    )
    occupancy = _occupancy(random, day, hour) * ((start.weekday() + day) % 7 < 5)

    # Little wind makes electricity both dear and dirty, most of all at the two peaks of demand.
    scarcity = _squash(_drift(random, len(steps), hours=24))
    demand = 0.6 * _bump(hour, 8.5, 1.5) + 0.3 * _bump(hour, 13, 3) + _bump(hour, 18, 1.8)
    price = (0.12 + 0.25 * demand) * (0.4 + 1.2 * scarcity)
    carbon = 0.1 + 0.35 * scarcity + 0.1 * demand

    times = [start + timedelta(seconds=STEP_SECONDS * step) for step in range(len(steps))]
    columns = (outdoor, sun, facade_sun, occupancy, price, carbon)
    return list(map(Conditions, times, *(column.tolist() for column in columns)))


def _sunshine(
    day_of_year: np.ndarray, hour: np.ndarray, clearness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    declination = math.radians(-23.4) * np.cos(2 * np.pi * (day_of_year + 10) / 365)
    hour_angle = 2 * np.pi * (hour - 12) / 24
    polar, meridian = np.sin(declination), np.cos(declination) * np.cos(hour_angle)
    up = np.maximum(math.sin(_LATITUDE) * polar + math.cos(_LATITUDE) * meridian, 0)
    north = math.cos(_LATITUDE) * polar - math.sin(_LATITUDE) * meridian
    west = np.cos(declination) * np.sin(hour_angle)

    beam = 950 * clearness * (up > 0) * np.exp(-0.15 / np.maximum(up, 1e-3))
    diffuse = 180 * up
    facing = np.maximum(np.stack([north, -west, -north, west], axis=1), 0)
    return beam * up + diffuse, beam[:, None] * facing + diffuse[:, None] / 2


def _occupancy(random: np.random.Generator, day: np.ndarray, hour: np.ndarray) -> np.ndarray:
    def daily(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, day[-1] + 1)[day]

    arrived = np.clip((hour - daily(7.0, 8.0)) / 1.5, 0, 1)
    staying = np.clip((daily(17.5, 20.0) - hour) / 2.0, 0, 1)
    return daily(0.45, 1.0) * arrived * staying * (1 - 0.3 * _bump(hour, 12.5, 0.6))


def _drift(random: np.random.Generator, steps: int, hours: float) -> np.ndarray:
    """A random walk with unit variance that forgets its past in about `hours`."""
    memory = math.exp(-1 / hours)
    hourly = random.standard_normal(math.ceil(steps * STEP_HOURS) + 1)
    for index in range(1, len(hourly)):
        hourly[index] = memory * hourly[index - 1] + math.sqrt(1 - memory**2) * hourly[index]
    return np.interp(np.arange(steps) * STEP_HOURS, np.arange(len(hourly)), hourly)


def _bump(hour: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((hour - centre) / width) ** 2)


def _squash(value: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-value))
