"""CityLearn: two homes with solar panels and a battery each, under one central agent.

The data is synthetic, so nothing is downloaded. For one of CityLearn's own datasets, pass its
schema to `District` instead.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from citylearn.citylearn import CityLearnEnv

HOURS = np.arange(60 * 24)
HOMES = ("east", "west")
OBSERVATIONS = (
    "hour",
    "solar_generation",
    "non_shiftable_load",
    "net_electricity_consumption",
    "electrical_storage_soc",
)


class District(CityLearnEnv):
    """CityLearn picks an episode's days by its seed and by how many came before. This, by seed."""

    def reset(self, seed=None, options=None):
        self.episode_tracker.reset_episode_index()
        return super().reset(seed=seed, options=options)


def make(days=2):
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        return District(
            schema(folder),
            offline=True,
            central_agent=True,
            episode_time_steps=24 * days,
        )


def store_the_sun(observation):
    """A baseline: charge around noon, and discharge in the evening."""
    hour = observation[0]
    return [0.15 if 10 <= hour <= 15 else -0.15 if 18 <= hour <= 23 else 0.0] * len(HOMES)


def schema(folder):
    home = {
        "weather": "weather.csv",
        "pv": {"type": "citylearn.energy_model.PV", "attributes": {"nominal_power": 5.0}},
        "electrical_storage": {
            "type": "citylearn.energy_model.Battery",
            "attributes": {"capacity": 8.0, "nominal_power": 4.0},
        },
    }
    return {
        "root_directory": folder,
        "random_seed": 0,
        "random_episode_split": True,
        "seconds_per_time_step": 3600,
        "simulation_start_time_step": 0,
        "simulation_end_time_step": len(HOURS) - 1,
        "observations": {
            name: {"active": True, "shared_in_central_agent": name == "hour"}
            for name in OBSERVATIONS
        },
        "actions": {"electrical_storage": {"active": True}},
        "reward_function": {"type": "citylearn.reward_function.RewardFunction"},
        "buildings": {name: {**home, "energy_simulation": f"{name}.csv"} for name in HOMES},
    }


def write_data(folder):
    random, hour, day = np.random.default_rng(0), HOURS % 24, HOURS // 24
    sun = 800 * np.maximum(np.sin((hour - 6) * np.pi / 12), 0) * random.uniform(0.3, 1, 60)[day]
    readings = {
        "outdoor_dry_bulb_temperature": 12 + sun / 100,
        "outdoor_relative_humidity": 60.0,
        "diffuse_solar_irradiance": 0.2 * sun,
        "direct_solar_irradiance": sun,
    }
    forecasts = {f"{name}_predicted_{n}": readings[name] for name in readings for n in (1, 2, 3)}
    pd.DataFrame({**readings, **forecasts}).to_csv(folder / "weather.csv", index=False)
    for name in HOMES:
        columns = {
            "month": 4 + day // 30,
            "hour": hour + 1,
            "day_type": day % 7 + 1,
            "indoor_dry_bulb_temperature": 21.0,
            "non_shiftable_load": random.uniform(0.2, 0.6, len(HOURS)) + 1.2 * (hour >= 17),
            "solar_generation": sun,
            **dict.fromkeys(("dhw_demand", "cooling_demand", "heating_demand"), 0.0),
        }
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
