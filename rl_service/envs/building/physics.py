"""A storey of five 200 m2 zones, each an air node and a mass node, and the plant that heats it.

Units are kelvin, watts and joules. Plain floats, because NumPy is slower on five numbers.
"""

from typing import NamedTuple

from rl_service.envs.building.conditions import STEP_SECONDS, Conditions

ZONES = ("north", "east", "south", "west", "core")
STOREYS = 3  # all alike, so one is simulated

AIR_CAPACITY = 5e6  # J/K, furniture included
MASS_CAPACITY = 25e6  # J/K
AIR_TO_MASS = 1000.0  # W/K
AIR_TO_OUTDOORS = (240.0, 220.0, 220.0, 220.0, 70.0)  # W/K; the core has no windows
AIR_TO_CORE = 80.0  # W/K
SOLAR_APERTURE = 10.0  # m2 of window, times the share of the light that it admits
SOLAR_TO_AIR = 0.4  # the rest warms the floor
IDLE_GAIN, OCCUPIED_GAIN = 300.0, 3700.0  # W from equipment, lights and people

RADIATOR_RATING, RATED_EXCESS = 16e3, 40.0  # W given off by water that many K above the room
VALVE_SHUT, VALVE_BAND = 296.15, 2.0  # thermostatic valves are fully open below 21 C
PIPE_LOSS, PIPE_SURROUNDINGS = 120.0, 293.15  # W/K, K

FULL_AIRFLOW = 420.0  # W/K into each zone; the flow follows occupancy
IDLE_AIRFLOW_SHARE = 0.1
HEAT_RECOVERY = 0.6
FAN_POWER = 2500.0  # W at full flow
COIL_APPROACH = 12.0  # K between a heat exchanger's two sides
CARNOT_SHARE, BEST_COP = 0.5, 6.0
PUMP_POWER, FAN_STANDBY = 600.0, 400.0  # W while switched on, whatever the load


class Temperatures(NamedTuple):
    air: list[float]
    mass: list[float]


class Switches(NamedTuple):
    """A plant that has these also pays for standing by."""

    heating: bool
    air_handler: bool


def advance(
    zones: Temperatures,
    now: Conditions,
    supply_water: float,
    supply_air: float,
    switches: Switches | None = None,
) -> tuple[Temperatures, float]:
    """The temperatures one step later, and the electric power drawn meanwhile.

    One Euler step is enough: even with a valve acting, no time constant is as short as a step.
    """
    flow_share = IDLE_AIRFLOW_SHARE + (1 - IDLE_AIRFLOW_SHARE) * now.occupancy
    if switches and not switches.air_handler:
        flow_share = 0.0
    if switches and not switches.heating:
        supply_water = 200.0  # colder than any room or pipe, so no heat flows
    airflow = FULL_AIRFLOW * flow_share
    internal_gain = IDLE_GAIN + OCCUPIED_GAIN * now.occupancy
    from_neighbours = [AIR_TO_CORE * (zones.air[-1] - air) for air in zones.air[:-1]]
    from_neighbours.append(-sum(from_neighbours))

    later = Temperatures([], [])
    water_heat = PIPE_LOSS * max(supply_water - PIPE_SURROUNDINGS, 0.0)
    for air, mass, envelope, irradiance, neighbours in zip(
        *zones, AIR_TO_OUTDOORS, (*now.facade_sun, 0.0), from_neighbours, strict=True
    ):
        radiator = _radiator_heat(supply_water, air)
        solar = SOLAR_APERTURE * irradiance
        into_mass = AIR_TO_MASS * (air - mass) + (1 - SOLAR_TO_AIR) * solar
        into_zone = (
            radiator
            + solar
            + internal_gain
            + neighbours
            + airflow * (supply_air - air)
            + envelope * (now.outdoor - air)
        )
        later.air.append(air + (into_zone - into_mass) * STEP_SECONDS / AIR_CAPACITY)
        later.mass.append(mass + into_mass * STEP_SECONDS / MASS_CAPACITY)
        water_heat += radiator

    exhaust = sum(zones.air) / len(ZONES)
    power = (
        water_heat / _cop(hot=supply_water, cold=now.outdoor - COIL_APPROACH)
        + airflow * len(ZONES) * _air_handling(supply_air, now.outdoor, exhaust)
        + FAN_POWER * flow_share**2
    )
    if switches:
        power += PUMP_POWER * switches.heating + FAN_STANDBY * switches.air_handler
    return later, STOREYS * power


def _radiator_heat(water: float, air: float) -> float:
    valve = min((VALVE_SHUT - air) / VALVE_BAND, 1.0)
    if valve <= 0 or water <= air:
        return 0.0
    return valve * RADIATOR_RATING * ((water - air) / RATED_EXCESS) ** 1.3


def _air_handling(supply: float, outdoor: float, exhaust: float) -> float:
    """Electric watts for each W/K of air. Whatever recovery or its bypass can reach is free."""
    recovered = outdoor + HEAT_RECOVERY * (exhaust - outdoor)
    coolest, warmest = min(outdoor, recovered), max(outdoor, recovered)
    if supply > warmest:
        return (supply - warmest) / _cop(supply + COIL_APPROACH, outdoor - COIL_APPROACH)
    if supply < coolest:
        return (coolest - supply) / (_cop(outdoor + COIL_APPROACH, supply - COIL_APPROACH) - 1)
    return 0.0


def _cop(hot: float, cold: float) -> float:
    """The heat that a heat pump delivers for each watt: less, the further it has to lift it."""
    return min(CARNOT_SHARE * hot / max(hot - cold, 1.0), BEST_COP)
