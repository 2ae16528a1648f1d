"""A historian's export of a tank. Its level counts the rows, so a step shows which two it joins."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from rl_service.envs.plant import Plant, spaces_of
from rl_service.replay.log.folder import open_steps
from rl_service.transfer.importing import import_replay

TANK = {
    "readings": {"level": {"unit": "cm", "valid": [0, 500]}, "inflow": {}},
    "actions": {"pump": {"unit": "%", "range": [0, 100]}},
}


def tank_log(times, levels=None, **columns):
    levels = np.arange(len(times)) if levels is None else np.array(levels)
    values = {"level": levels, "inflow": 2.5, "pump": 40, "reward": -levels}
    return pd.DataFrame({"Stamp": times, **values, **columns})


def every(period, count, start="2023-05-17 22:00", **options):
    return pd.date_range(start, periods=count, freq=period, **options)


def import_log(folder, table, columns=None, plant=TANK, suffix="csv", **options):
    folder = Path(tempfile.mkdtemp(dir=folder))
    path, mapping = folder / f"log.{suffix}", columns and folder / "columns.yaml"
    if isinstance(table, str):
        path.write_text(table)
    elif suffix == "jsonl":
        table.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    if columns:
        mapping.write_text(columns)
    spaces = spaces_of(plant)
    import_replay(path, spaces, folder / "out", mapping, plant=Plant.bind(plant, spaces), **options)
    return np.concatenate(list(open_steps(folder / "out").chunks()))


def stretches(rows):
    """Each episode's first and last level. Checks that it counts up, and is closed."""
    found = []
    for id in dict.fromkeys(rows["episode"].tolist()):
        episode = rows[rows["episode"] == id]
        levels = [*episode["observation"][:, 0].tolist(), episode["next_observation"][-1, 0].item()]
        assert episode["next_observation"][:, 0].tolist() == levels[1:]
        assert (np.diff(levels) == 1).all(), levels
        assert episode["step"].tolist() == list(range(len(episode)))
        assert episode["truncated"].tolist() == [False] * (len(episode) - 1) + [True]
        found.append((levels[0], levels[-1]))
    return found
