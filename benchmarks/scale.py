"""What a full replay buffer costs in speed and memory, and how long a run takes to start.

    python benchmarks/scale.py

SAC at 2x256 on HalfCheetah-v5, each run a new process. Memory is the growth of the process from a
small buffer to a large one, each filled to its capacity. Reverb's is measured once, since it is
slow to fill; every other figure is a median.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from common import buffer_of, hardware, median, row
from contestants.job import ACTION_SIZE, ENV, OBSERVATION_SIZE, Job, measure, run_fresh

FEW, SOME, MANY = 10_000, 100_000, 1_000_000
RAW_BYTES = 4 * (2 * OBSERVATION_SIZE + ACTION_SIZE + 2)  # with the reward and the discount
TRAIN = [sys.executable, "-m", "rl_service", "train", f"--env={ENV}", "--replay_backend=tf_uniform"]


def train_holding(held: int, backend: str, folder: Path, seconds: float) -> dict[str, float]:
    print(f"Training on {backend} with {held:,} steps held", file=sys.stderr)
    starter = str(buffer_of(held, folder))
    job = Job(
        backend=backend, seconds=seconds, warmup_steps=0, capacity=held, starter_buffer=starter
    )
    return measure("ours", job)


def verdict(name: str, measured: str, ratio: float, low: float, high: float) -> str:
    target = f"{low} to {high}" if low else f"at most {high}"
    return row(name, measured, f"{ratio:.2f}", target, "yes" if low <= ratio <= high else "no")


def tf_uniform_rows(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    few, many = [], []
    for _ in range(options.rounds):
        few.append(train_holding(FEW, "tf_uniform", folder, options.seconds))
        many.append(train_holding(MANY, "tf_uniform", folder, options.seconds))
    name = f"Steps a second with {MANY:,} held, against {FEW:,}"
    rates = f"{median(many):.0f} against {median(few):.0f}"
    yield verdict(name, rates, median(many) / median(few), 0.9, 1.1)
    for kind in ("resident", "peak"):
        each = (median(many, f"{kind}_bytes") - median(few, f"{kind}_bytes")) / (MANY - FEW)
        name = f"tf_uniform's {kind} bytes a step, against raw float32"
        yield verdict(name, f"{each:.0f} against {RAW_BYTES}", each / RAW_BYTES, 0, 1.3)


def reverb_rows(folder: Path, _: argparse.Namespace) -> Iterator[str]:
    few, some = (train_holding(held, "reverb", folder, seconds=1) for held in (FEW, SOME))
    each = (some["resident_bytes"] - few["resident_bytes"]) / (SOME - FEW)
    name = "Reverb's resident bytes a step, against raw float32"
    yield row(name, f"{each:,.0f} against {RAW_BYTES}", f"{each / RAW_BYTES:.2f}", "", "")


def seconds_to_import() -> float:
    started, _ = run_fresh([sys.executable, "-c", "import tf_agents"])
    return time.time() - started


def seconds_to_first_update(run: Path, burst: int) -> float:
    flags = [
        f"--run_dir={run}",
        f"--collect_steps_per_iteration={burst}",
        f"--updates_per_iteration={burst}",
        "--train_steps=100000",
        "--allow_config_change",  # so that one stored run serves both sizes of iteration
        "--log_interval=1",
        "--observers=contestants.first_update:Announce",
    ]
    started, output = run_fresh(TRAIN + flags)
    shutil.rmtree(run)
    return float(output) - started


def start_rows(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    # Making this run also leaves bytecode compiled. It stops within an episode, as most runs do.
    stored, run = folder / "stored", folder / "run"
    starter = f"--starter_buffer={buffer_of(SOME, folder)}"
    run_fresh([*TRAIN, f"--run_dir={stored}", starter, "--train_steps=100"])
    imports, starts = [], defaultdict(list)
    for round_number in range(1, options.rounds + 1):
        print(f"Timing starts, round {round_number}", file=sys.stderr)
        imports.append(seconds_to_import())
        for burst, suffix in ((1, ""), (1_000, ", 1,000 updates an iteration")):
            starts[f"fresh{suffix}"].append(seconds_to_first_update(run, burst))
            shutil.copytree(stored, run)
            starts[f"resumed with {SOME:,} held{suffix}"].append(
                seconds_to_first_update(run, burst)
            )
    baseline = statistics.median(imports)
    for case, times in starts.items():
        name, took = f"First update, {case}, against `import tf_agents`", statistics.median(times)
        yield verdict(name, f"{took:.1f} s against {baseline:.1f} s", took / baseline, 0, 2.5)


PARTS = {"tf_uniform": tf_uniform_rows, "reverb": reverb_rows, "start": start_rows}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs behind each median (3)")
    parser.add_argument("--seconds", type=float, default=4.0, help="the timed window (4)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--peer_python", help="accepted as by the other benchmarks; no peer runs")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds >= 1:
        parser.error("--rounds and --seconds must each be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        rows = [line for part in options.only for line in PARTS[part](Path(folder), options)]
    print(f"{hardware()}. Medians of {options.rounds}.\n")
    print(row("Measure", "Measured", "Ratio", "Target", "Met"), "|---|--:|--:|--:|---|", sep="\n")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
