"""Runs a plant over OPC UA with LiveRun. Needs the opcua extra; docs/live.md has the whole road.

    python examples/opcua_mock_plant.py &
    python examples/opcua_live.py --run_dir=runs/live --mode=shadow

For your own plant, change the tag map, the plant file and `reward`. The PLC must keep its own
controller running, and go back to it whenever the heartbeat is late.
"""

import argparse
import asyncio
import itertools
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path

import yaml
from asyncua import Client, ua

from rl_service import LiveRun, TrainConfig
from rl_service.errors import RlServiceError

HERE = Path(__file__).parent
GROUPS = ("readings", "info", "controller_action", "applied")
RECONNECT_SECONDS = 2.0
TYPES = {}  # by tag

log = logging.getLogger("opcua_live")


def reward(readings):
    """Of the step that led to these readings."""
    outlet, setpoint = readings["outlet"], readings["setpoint"]
    return None if None in (outlet, setpoint) else -abs(outlet - setpoint)


async def read(client, tags):
    """In one request: the plant's time, and each tag's value, or None if it is bad or stale."""
    ids = [tags["sample"], tags["enabled"], *(x for group in GROUPS for x in tags[group].values())]
    data = await client.read_attributes([client.get_node(each) for each in ids])
    now, values = data[0].SourceTimestamp, {}
    for tag, each in zip(ids, data, strict=True):
        is_good = each.StatusCode.is_good()
        if is_good and tag in tags["max_age"]:
            stamp = each.SourceTimestamp
            is_good = now and stamp and (now - stamp).total_seconds() <= tags["max_age"][tag]
        values[tag] = each.Value.Value if is_good else None
    return now, values


async def type_of(client, tag):
    """A server refuses a Double for a REAL, so each tag is written in its own type."""
    if tag not in TYPES:
        TYPES[tag] = await client.get_node(tag).read_data_type_as_variant_type()
    return TYPES[tag]


async def answer(client, tags, live, now, values):
    """One step. With the switch off nothing is requested, and what the plant did is recorded."""
    given = {group: {name: values[x] for name, x in tags[group].items()} for group in GROUPS}
    decision = live.act(**given, reward=reward(given["readings"]), time=now)
    is_ready = bool(values[tags["enabled"]]) and decision.action is not None
    writes = {}
    if is_ready:
        actions = zip(live.action_names, decision.action.tolist(), strict=True)
        writes = {tags["request"][name]: value for name, value in actions}
    writes |= {tags["ready"]: is_ready, tags["heartbeat"]: values[tags["sample"]]}
    for tag, value in writes.items():  # in turn, so that the heartbeat vouches for the others
        await client.get_node(tag).write_value(value, await type_of(client, tag))
    return (decision.source, decision.reason) if values[tags["enabled"]] else ("operator", "off")


async def poll(url, tags, live, seconds, steps=None):
    """Answers each new sample once, and connects again whenever the server is lost."""
    answered = source = None
    turns = itertools.count(1)
    while True:
        try:
            async with Client(url) as client:
                while True:
                    now, values = await read(client, tags)
                    if values[tags["sample"]] in (answered, None):
                        await asyncio.sleep(seconds)
                        continue
                    answered, before = values[tags["sample"]], source
                    source, reason = await answer(client, tags, live, now, values)
                    if source != before:
                        log.info("Sample %d: the %s acts (%s).", answered, source, reason)
                    if next(turns) == steps:
                        return
        except (OSError, ua.UaError) as error:
            log.warning("No answer from %s (%r). Trying again.", url, error)
            await asyncio.sleep(RECONNECT_SECONDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default="opc.tcp://127.0.0.1:4840")
    parser.add_argument("--tags", type=Path, default=HERE / "opcua_tags.yaml")
    parser.add_argument("--plant", default=str(HERE / "opcua_plant.yaml"))
    parser.add_argument("--run_dir", required=True)
    parser.add_argument("--mode", default="shadow", choices=("shadow", "fixed", "learning"))
    parser.add_argument("--strength", type=float, help="of the correction, from 0 to 1")
    parser.add_argument("--init_from", help="a run whose policy a new one begins with")
    parser.add_argument("--env_steps", type=int, help="the budget of learning mode")
    parser.add_argument("--poll", type=float, default=0.02, help="seconds between two looks")
    parser.add_argument("--steps", type=int, help="leave after this many")
    flags = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    for name in (log.name, "rl_service"):
        logging.getLogger(name).setLevel(logging.INFO)

    names = "plant", "run_dir", "init_from", "env_steps"
    options = {name: vars(flags)[name] for name in names if vars(flags)[name] is not None}
    config = TrainConfig(controller="external", **options)
    tags = yaml.safe_load(flags.tags.read_text())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # which then saves too
    with LiveRun(config, flags.mode, flags.strength) as live, suppress(KeyboardInterrupt):
        asyncio.run(poll(flags.url, tags, live, flags.poll, flags.steps))


if __name__ == "__main__":
    try:
        main()
    except RlServiceError as error:
        sys.exit(str(error))
