"""The example heater and its PLC as an OPC UA server on loopback, for opcua_live.py to run.

    python examples/opcua_mock_plant.py [--port=4840]

Its clock is sped up: five seconds pass as soon as a sample is answered, or the watchdog runs out.
"""

import argparse
import asyncio
import contextlib
import datetime
import logging
import time

import numpy as np
from asyncua import Server, ua

from rl_service.envs.heater import physics
from rl_service.envs.heater.env import FLOWS, HOT, INLETS, NOISE, WARM
from rl_service.envs.heater.pid import PID

READINGS = ("Outlet", "Setpoint", "Flow", "Inlet", "Power")
WRITTEN = {"Request": 0.0, "Ready": False, "Heartbeat": -1}


class Heater:
    """It never stops. Its set points, flows and noise depend on the seed alone.

    The PLC's PID always runs. It acts unless there is a request, or the operator has taken over.
    """

    def __init__(self, seed):
        self.sample = 0
        self.manual = None  # the operator's power, while the switch is off
        self.outlet_sensor = "good"  # or "bad", which it admits, or "stale"
        self._draw, self._pid = np.random.default_rng(seed), PID()
        self._setpoints = self._levels([WARM, HOT], 35, 50)
        self._flows, self._inlets = self._levels([FLOWS], 15, 35), self._levels([INLETS], 90, 150)
        self._change_conditions()
        self._now = physics.at_rest(*self._conditions)
        self.power = 100 * physics.watts_to_hold(*self._conditions) / physics.FULL_POWER
        self.tags = {}
        self._measure()

    def step(self, request=None):
        """Returns the true reward."""
        chosen = (self.manual, request, self.tags["PidOutput"])
        self.power = next(power for power in chosen if power is not None)
        watts = self.power / 100 * physics.FULL_POWER
        self._now = physics.advance(self._now, watts, *self._conditions[1:])
        self.sample += 1
        self._change_conditions()
        self._measure()
        return -abs(self._now.pipe[-1] - self._conditions[0])

    def _levels(self, bands, shortest, longest):
        while True:
            for band in bands:
                yield from [self._draw.uniform(*band)] * self._draw.integers(shortest, longest)

    def _change_conditions(self):
        self._conditions = next(self._setpoints), next(self._flows), next(self._inlets)

    def _measure(self):
        noisy = self._draw.normal((self._now.pipe[-1], *self._conditions), NOISE).tolist()
        measured = dict(zip(READINGS, [*noisy, self.power], strict=True))
        if self.outlet_sensor == "good":
            measured["PidOutput"] = self._pid(np.array([*noisy, self.power])).item()
        else:  # the PID holds its output
            del measured["Outlet"]
        self.tags |= measured | {"Element": self._now.element}


class MockPlant:
    def __init__(self, heater, server, nodes, watchdog):
        self.heater, self.watchdog = heater, watchdog
        self.url = f"opc.tcp://127.0.0.1:{server.bserver.port}"
        self._server, self._nodes = server, nodes
        self._began = datetime.datetime.now(datetime.UTC)

    async def step(self):
        """Returns the reward, and the request that was taken, or None."""
        await self._publish()
        deadline = time.monotonic() + self.watchdog
        while not self._is_answered() and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
        is_taken = self._is_answered() and self._value("Ready") and self.heater.manual is None
        request = self._value("Request") if is_taken else None
        return self.heater.step(request), request

    @property
    def heartbeat(self):
        return self._value("Heartbeat")

    def _value(self, tag):
        return self._server.read_attribute_value(self._nodes[tag]).Value.Value

    def _is_answered(self):
        return self.heartbeat == self.heater.sample

    async def _publish(self):
        heater = self.heater
        now = self._began + datetime.timedelta(seconds=physics.STEP_SECONDS * heater.sample)
        values = heater.tags | {"Enabled": heater.manual is None, "Sample": heater.sample}
        for tag, value in values.items():
            state = heater.outlet_sensor if tag == "Outlet" else "good"
            status = ua.StatusCodes.BadSensorFailure if state == "bad" else ua.StatusCodes.Good
            if state != "stale":
                data = ua.DataValue(ua.Variant(value), ua.StatusCode(status), SourceTimestamp=now)
                await self._server.write_attribute_value(self._nodes[tag], data)


@contextlib.asynccontextmanager
async def mock_plant(heater, port=0, watchdog=1.0):
    """Port 0 is any that is free."""
    server = Server()
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    space, nodes = await server.register_namespace("urn:rl-service:heater"), {}
    for tag, value in (heater.tags | {"Enabled": True, "Sample": 0} | WRITTEN).items():
        node = await server.nodes.objects.add_variable(ua.NodeId(tag, space), tag, value)
        await node.set_writable(tag in WRITTEN)
        nodes[tag] = node.nodeid
    async with server:
        yield MockPlant(heater, server, nodes, watchdog)


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=4840)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--watchdog", type=float, default=1.0, help="in real seconds")
    flags = parser.parse_args()
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    async with mock_plant(Heater(flags.seed), flags.port, flags.watchdog) as plant:
        print(f"The heater is at {plant.url}. Ctrl-C stops it.", flush=True)
        while True:
            await plant.step()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
