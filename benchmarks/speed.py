"""Training speed on HalfCheetah-v5, beside SBX, Stable-Baselines3 and the stock TF-Agents loop.

    python benchmarks/speed.py
    python benchmarks/speed.py --only 'sac-64/*' '*/sbx' --rounds=5 --json=speed.json

Every trainer gets the same networks, batch, update ratio, precision and cores. Each run is a new
process, and the trainers take turns, so that a slow spell of the machine falls on all of them.
Start-up, warm-up and compiling lie outside the timed window. Only this product logs and saves in
it, and it saves more often than by default, so that even a short window pays for a checkpoint.
"""

import argparse
import dataclasses
import fnmatch
import json
import os
import platform
import re
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from contestants.job import Job, measure, run_fresh
from peers import add_peer_python_flag, peer_python

Readings = dict[str, list[dict[str, float]]]  # by "setting/trainer", one a round


@dataclasses.dataclass(frozen=True)
class Trainer:
    title: str
    module: str
    backend: str = "tf_uniform"
    is_peer: bool = False


WARMUP_STEPS = 4_992  # about the HalfCheetah preset's, and a whole number of bursts
TRAINERS = {
    "ours": Trainer("rl-service, tf_uniform", "ours"),
    "ours-reverb": Trainer("rl-service, Reverb", "ours", "reverb"),
    "sbx": Trainer("SBX", "sbx_jax", is_peer=True),
    "sb3": Trainer("Stable-Baselines3", "sb3_torch", is_peer=True),
    "stock": Trainer("stock TF-Agents, TFUniform", "stock"),
    "stock-reverb": Trainer("stock TF-Agents, Reverb", "stock", "reverb"),
}
SETTINGS = {
    "sac-256": (Job("sac", 256), list(TRAINERS)),
    "sac-64": (Job("sac", 64), ["ours", "ours-reverb", "sbx", "sb3"]),
    "ddpg-256": (Job("ddpg", 256), ["ours", "sbx"]),
    "sac-256-burst": (Job("sac", 256, burst=32), ["ours", "sbx"]),
    "sac-64-burst": (Job("sac", 64, burst=32), ["ours", "sbx"]),
}
NAMES = [f"{setting}/{each}" for setting, (_, trainers) in SETTINGS.items() for each in trainers]
TARGETS = [  # in this setting, the first trainer is at least so many times as fast as the second
    ("sac-256", "ours", "sbx", 1.6),
    ("sac-64", "ours", "sbx", 2.5),
    ("ddpg-256", "ours", "sbx", 1.3),
    ("sac-256-burst", "ours", "sbx", 1.5),
    ("sac-64-burst", "ours", "sbx", 1.5),
    ("sac-256", "ours-reverb", "sbx", 1.0),
    ("sac-256", "ours-reverb", "stock-reverb", 3.0),
    ("sac-256", "ours", "stock", 2.0),
]


def look_up(name: str) -> tuple[Job, Trainer]:
    setting, trainer = name.split("/")
    return SETTINGS[setting][0], TRAINERS[trainer]


def race(names: list[str], options: argparse.Namespace) -> tuple[Readings, float]:
    """Returns the readings, and the machine's matrix-product rate."""
    readings: Readings = {name: [] for name in names}
    matrix_rates = []
    for round_number in range(1, options.rounds + 1):
        matrix_rates.append(float(run_fresh([sys.executable, "-m", "contestants.matrix_rate"])[1]))
        for name in names:
            job, trainer = look_up(name)
            job = dataclasses.replace(
                job, backend=trainer.backend, seconds=options.seconds, warmup_steps=WARMUP_STEPS
            )
            python = options.peer_python if trainer.is_peer else sys.executable
            readings[name].append(reading := measure(trainer.module, job, python))
            print(f"Round {round_number}: {name}, {reading['rate']:,.0f} steps/s", file=sys.stderr)
    return readings, statistics.median(matrix_rates)


def median(runs: list[dict[str, float]], key: str = "rate") -> float:
    return statistics.median(run[key] for run in runs)


def describe(job: Job) -> str:
    burst = f", {job.burst} steps then {job.burst} updates" if job.burst > 1 else ""
    return f"{job.agent.upper()} 2x{job.width}{burst}"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def results_table(readings: Readings, matrix_rate: float) -> Iterator[str]:
    speeds = "Steps a second", "Range", "Times SBX"
    yield row("Setting", "Trainer", *speeds, "Peak memory", "First update", "Share of matrix rate")
    yield "|---|---|--:|--:|--:|--:|--:|--:|"
    for name, runs in readings.items():
        job, trainer = look_up(name)
        rates, sbx = [run["rate"] for run in runs], readings.get(f"{name.split('/')[0]}/sbx")
        yield row(
            describe(job),
            trainer.title,
            f"{median(runs):,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}",
            f"{median(runs) / median(sbx):.2f}" if sbx else "",
            f"{median(runs, 'peak_bytes') / 2**20:,.0f} MiB",
            f"{median(runs, 'first_update_seconds'):.1f} s",
            f"{median(runs) * job.flops_an_update / matrix_rate:.0%}",
        )


def targets_table(readings: Readings) -> Iterator[str]:
    yield row("Setting", "Trainer", "Against", "Ratio", "Target", "Met")
    yield "|---|---|---|--:|--:|---|"
    for setting, ours, theirs, target in TARGETS:
        first, second = (readings.get(f"{setting}/{each}") for each in (ours, theirs))
        if first and second:
            ratio = median(first) / median(second)
            who = describe(SETTINGS[setting][0]), TRAINERS[ours].title, TRAINERS[theirs].title
            yield row(*who, f"{ratio:.2f}", f"{target:.1f}", "yes" if ratio >= target else "no")


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{model[1] if model else platform.machine()}, {cores} cores, {platform.system()}"


def matching(patterns: Iterable[str]) -> list[str]:
    return [name for name in NAMES if any(fnmatch.fnmatch(name, each) for each in patterns)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each trainer (3)")
    parser.add_argument("--seconds", type=float, default=5.0, help="the timed window (5)")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help=f"of: {', '.join(NAMES)}"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every reading here")
    add_peer_python_flag(parser)
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds >= 1:
        parser.error("--rounds and --seconds must each be at least 1")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error("--json must name a file in a folder that exists")
    for pattern in options.only:
        if not matching([pattern]):
            parser.error(f"--only {pattern} matches none of: {', '.join(NAMES)}")
    return options


def main() -> None:
    options = parse_options()
    names = matching(options.only)
    if any(look_up(name)[1].is_peer for name in names):
        options.peer_python = options.peer_python or peer_python()
    readings, matrix_rate = race(names, options)
    print(f"{hardware()}; matrix products at {matrix_rate / 1e9:.0f} GFLOP/s.")
    print(f"Medians of {options.rounds}, each timed for {options.seconds:g} s.\n")
    print(*results_table(readings, matrix_rate), "", *targets_table(readings), sep="\n")
    if options.json:
        record = {"hardware": hardware(), "matrix_flops": matrix_rate, "readings": readings}
        options.json.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
