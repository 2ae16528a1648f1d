"""The OPC UA example against its mock plant, on loopback."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.live_plant import live_run
from support.training_runs import rows

pytest.importorskip("asyncua")

EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS = 50
BAD, STALE, MANUAL = range(25, 28), range(32, 36), range(40, 44)


def test_it_passes_on_bad_values_and_obeys_the_switch(run_dir, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from opcua_live import poll
    from opcua_mock_plant import Heater, mock_plant

    heater, received, was_ready = Heater(seed=0), [], []
    tags = yaml.safe_load((EXAMPLES / "opcua_tags.yaml").read_text())

    async def run(live):
        async with mock_plant(heater, watchdog=60) as plant:

            async def turn():
                for sample in range(STEPS):
                    state = "bad" if sample in BAD else "stale" if sample in STALE else "good"
                    heater.outlet_sensor = state
                    heater.manual = 12.5 if sample in MANUAL else None
                    await plant.step()
                    received.append(heater.power)
                    was_ready.append(plant._value("Ready"))

            await asyncio.gather(turn(), poll(plant.url, tags, live, 0.001, STEPS))

    with live_run(run_dir, "learning", plant=str(EXAMPLES / "opcua_plant.yaml")) as live:
        asyncio.run(run(live))

    stored = rows(run_dir)
    assert stored["action"][:, 0].tolist() == np.float32(received[:-1]).tolist()
    assert was_ready == [sample not in MANUAL for sample in range(STEPS)]
    assert (stored["action"][MANUAL] == 12.5).all()
    blind = np.isnan(stored["observation"][:, 0])
    assert blind.nonzero()[0].tolist() == [*BAD, *STALE[1:]]  # one period is not yet too old
    assert (stored["action"] == stored["controller_action"])[blind].all()
    assert (stored["action"] != stored["controller_action"])[: BAD[0]].any()
