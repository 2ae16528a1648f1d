"""Writes what a historian might hold of the example heater under its PID: `log_heater.py FILE`.

It has an outage, some cells that read Bad, and no reward. `reward` is there for import-replay.
"""

import argparse
import csv
import datetime
from collections.abc import Iterator

import numpy as np

from rl_service.envs.heater import PID, HeaterEnv, physics
from rl_service.envs.heater.env import FLOWS, HOT, INLETS, NOISE, WARM

START = datetime.datetime(2026, 1, 1)
PERIOD = datetime.timedelta(seconds=physics.STEP_SECONDS)


def reward(observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray) -> float:
    outlet, setpoint, *_ = next_observation
    return -abs(float(outlet - setpoint))


def operate(steps: int, generator: np.random.Generator) -> Iterator[list[float]]:
    """Without a pause: the readings, the PID's power, and the element's temperature."""
    pid, setpoint, flow, inlet, power = PID(), WARM[0], FLOWS[0], INLETS[0], 0.0
    now = physics.at_rest(setpoint, flow, inlet)
    for step in range(steps):
        if step % 42 == 0:
            setpoint = generator.uniform(*(HOT if setpoint < HOT[0] else WARM))
        flow = generator.uniform(*FLOWS) if generator.random() < 1 / 25 else flow
        inlet = generator.uniform(*INLETS) if step % 500 == 0 else inlet
        noisy = generator.normal(0, 1, 4) * NOISE + (now.pipe[-1], setpoint, flow, inlet)
        readings = [*noisy.tolist(), power]
        power = float(pid(np.array(readings))[0])
        yield [*readings, power, now.element]
        now = physics.advance(now, power / 100 * physics.FULL_POWER, flow, inlet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--days", type=float, default=1)
    args = parser.parse_args()

    generator, steps = np.random.default_rng(0), int(datetime.timedelta(args.days) / PERIOD)
    outage = range(steps // 3, steps // 3 + steps // 50)
    with open(args.file, "w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["time", *HeaterEnv.observation_names, *HeaterEnv.action_names, "element"])
        for step, values in enumerate(operate(steps, generator)):
            cells = [f"{value:.3f}" for value in values]
            if step % 2003 == 1000:
                cells[0] = "Bad"
            if step not in outage:
                log.writerow([START + step * PERIOD, *cells])


if __name__ == "__main__":
    main()
