"""Time and peak memory of importing 100,000 rows, then a million, in each format.

    python benchmarks/import_scaling.py
    python benchmarks/import_scaling.py --formats historian --rows 500000

`historian` is a plant's CSV: newest first, in local time with the day before the month, with
outages and `Bad` cells, and with no rewards, which a function gives.

Each import runs in a new process. Its time is processor time, which other work on the machine
disturbs least. It leaves out Python's start, which would flatter the ratio, and is the median of
`--repeats`.
"""

import argparse
import json
import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from common import episodes
from gymnasium.spaces import Box

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.replay.log.folder import write_steps
from rl_service.transfer.exporting import FORMATS, export_replay
from rl_service.transfer.importing import import_replay
from rl_service.transfer.minari_datasets import require_minari

SPACES = Spaces(Box(-8, 8, (3,)), Box(-2, 2, (1,)))  # The sizes of Pendulum's.
HISTORIAN = "historian"
PLANT = {"period": "1 min", "readings": ["level", "inflow", "target"], "actions": ["pump"]}


def write_historians_log(path: Path, rows: int) -> None:
    draw = np.random.default_rng(0)
    minutes = np.cumsum(np.where(draw.random(rows) < 1e-4, 90, 1))[::-1]
    times = pa.array(1_400_000_000 + 60 * minutes, pa.timestamp("s", "Europe/London"))
    table = {"Timestamp": pc.strftime(times, "%d/%m/%Y %H:%M:%S")}
    for name in (*PLANT["readings"], *PLANT["actions"]):
        numbers = pa.array(draw.uniform(-2, 2, rows).round(4)).cast(pa.string())
        table[name] = pc.if_else(draw.random(rows) < 2e-4, "Bad", numbers)
    pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def reward(observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray) -> float:
    return -abs(next_observation[0] - next_observation[2])


def prepare(folder: Path, formats: list[str], sizes: tuple[int, int]) -> None:
    for rows in sizes:
        if HISTORIAN in formats:
            write_historians_log(folder / f"{HISTORIAN}-{rows}", rows)
        if exported := [format for format in formats if format != HISTORIAN]:
            write_steps(folder / f"buffer-{rows}", SPACES, episodes(SPACES, rows))
        for format in exported:
            export_replay(folder / f"buffer-{rows}", folder / f"{format}-{rows}", format)


def measure(source: Path) -> None:
    if source.is_dir():
        require_minari()
    output = source.with_name("imported")
    options = {}
    if source.name.startswith(HISTORIAN):
        logging.disable(logging.WARNING)  # The bad rows and the outages.
        options = {"plant": Plant.bind(PLANT, SPACES), "reward": reward, "bad_rows": "split"}
    start = time.process_time()
    import_replay(source, SPACES, output, **options)
    seconds = time.process_time() - start
    shutil.rmtree(output)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


def in_new_process(*arguments: str) -> str:
    command = [sys.executable, __file__, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    formats = [*FORMATS, HISTORIAN]
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    parser.add_argument("--rows", type=int, default=100_000, help="of the smaller import")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sizes = options.rows, 10 * options.rows
    if options.prepare:
        return prepare(options.prepare, options.formats, sizes)
    if options.measure:
        return measure(options.measure)
    with tempfile.TemporaryDirectory() as folder:
        # Elsewhere, since a child process starts with its parent's peak memory as its own.
        in_new_process(f"--prepare={folder}", *sys.argv[1:])
        print(f"| Format | {sizes[0]:,} rows | {sizes[1]:,} rows | Ratio | Peak memory |")
        print("|---|--:|--:|--:|--:|")
        for format in options.formats:
            runs = [
                [json.loads(in_new_process(f"--measure={folder}/{format}-{n}")) for n in sizes]
                for _ in range(options.repeats)
            ]
            (short, long), (low, high) = np.median(runs, axis=0)[:, 0], np.max(runs, axis=0)[:, 1]
            times = f"{short:.2f} s | {long:.2f} s | {long / short:.1f}"
            print(f"| {format} | {times} | {low:.0f}, then {high:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
