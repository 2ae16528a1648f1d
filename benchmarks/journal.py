"""What the journal costs, and how long recovering from it takes: SAC with 2x64 networks.

    python benchmarks/journal.py [--env=HalfCheetah-v5] [--folder=ON_THE_DISK_TO_MEASURE]

Runs with and without the journal take turns, and each keeps its best time. The clock runs from
the end of the warm-up to the last simulator step, so it leaves out start-up and the export.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import rl_service

WARMUP, MOST_COST = 300, 0.05


class Stopwatch(rl_service.Observer):
    """Can copy the run's folder at its last step, which is what a kill would leave."""

    def __init__(self, steps: int, copy: tuple[Path, Path] | None = None) -> None:
        self._seen, self._steps, self._copy = 0, steps, copy

    def on_step(self, step: Any) -> None:
        self._seen += 1
        if self._seen == WARMUP + 2:  # the first update is behind us
            self._began = time.perf_counter()
        elif self._seen == WARMUP + 2 + self._steps:
            self.seconds = time.perf_counter() - self._began
            if self._copy:
                shutil.copytree(*self._copy)


def timed(env: str, run_dir: Path, steps: int, journal: bool, copy_to: Path | None = None) -> float:
    watch = Stopwatch(steps, (run_dir, copy_to) if copy_to else None)
    config = rl_service.TrainConfig(
        env=env,
        run_dir=str(run_dir),
        hidden_sizes=(64, 64),
        replay_backend="tf_uniform",
        warmup_steps=WARMUP,
        train_steps=steps + 2,
        eval_interval=0,
        checkpoint_interval=0,
        journal=journal,
    )
    with mock.patch("rl_service.training.exports.PolicyExports.export"):
        rl_service.train(config, [watch])
    return watch.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--folder", default=".")
    parser.add_argument("--steps", type=int, default=2_500, help="of each turn")
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--recovered_steps", type=int, default=10_000)
    flags = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=flags.folder) as name:
        folder, times = Path(name), {False: [], True: []}
        for turn in range(flags.turns):
            for journal in (False, True) if turn % 2 else (True, False):
                seconds = timed(flags.env, folder / f"{turn}-{journal}", flags.steps, journal)
                times[journal].append(seconds / flags.steps)
        for journal, each in times.items():
            listing = ", ".join(f"{1e6 * seconds:,.0f}" for seconds in sorted(each))
            print(f"{'With' if journal else 'Without'} the journal: {listing} us an iteration")
        cost = min(times[True]) / min(times[False]) - 1
        print(f"The journal costs {cost:.1%}; the target is at most {MOST_COST:.0%}.")

        steps, killed = flags.recovered_steps, folder / "killed"
        first = timed(flags.env, folder / "whole", steps, True, copy_to=killed)
        size = sum(path.stat().st_size for path in killed.glob("journal/*"))
        again = timed(flags.env, killed, steps, True)
        print(
            f"Recovering {steps:,} steps ({size / 1e6:.1f} MB) took {again:.2f} s, and training on "
            f"them {first:.2f} s: {again / first:.2f} times as long; the target is at most 1."
        )


if __name__ == "__main__":
    main()
