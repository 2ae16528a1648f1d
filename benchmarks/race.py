"""A race to a return of 4,500 on HalfCheetah-v5: `frugal`, against SBX's SAC, CrossQ and DroQ.

    python benchmarks/race.py              # one after another, each on all cores
    python benchmarks/race.py --cores=1    # side by side, each on a core of its own (Linux)

All are evaluated every 1,000 simulator steps, and arrive when ten episodes average 4,500. Wall time
runs from the launch, less the time spent evaluating. A peer is stopped once it has used both more
steps than every seed of `frugal` needed to arrive and three times the time, or after an hour.

Each runner's result is added to --results as it ends, and one that is there already does not run
again. So the same command, on the same kind of machine, carries a stopped race on.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import queue
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Result, Results, hardware, row
from contestants.course import GOAL, PEERS, Mark
from contestants.job import Job, variables
from peers import add_peer_python_flag, peer_python

LONGEST_SECONDS = 3600
HEAD_START = 3  # times our wall time

Rule = Callable[[Mark], bool]


@dataclasses.dataclass(frozen=True)
class Finish:
    name: str
    seed: int
    marks: list[Mark]
    outcome: str


def outcome_at(mark: Mark, is_beaten: Rule) -> str | None:
    """None while the runner goes on."""
    if mark.score >= GOAL:
        return "arrived"
    if is_beaten(mark):
        return "stopped: more steps, and three times the time"
    return "stopped after an hour" if mark.seconds >= LONGEST_SECONDS else None


class Track:
    """Lends each runner its cores."""

    def __init__(self, cores: int | None, budget: int, results: Results) -> None:
        self._budget, self._free = budget, queue.Queue[list[str]]()
        self._cores, self._results = cores, results
        if cores is None:
            self._free.put([])
        else:
            allowed = [str(core) for core in sorted(os.sched_getaffinity(0))]
            for start in range(0, len(allowed) - cores + 1, cores):
                self._free.put(["taskset", "--cpu-list", ",".join(allowed[start : start + cores])])
        self.lanes = self._free.qsize()

    def result(self, name: str, seed: int, python: str | Path, is_beaten: Rule) -> Finish:
        job = {"name": name, "seed": seed, "budget": self._budget, "cores": self._cores}
        job["machine"] = hardware()
        found = self._results.of(job, lambda _: self._run(name, seed, python, is_beaten))
        return Finish(name, seed, [Mark(*each) for each in found["marks"]], found["outcome"])

    def _run(self, name: str, seed: int, python: str | Path, is_beaten: Rule) -> Result:
        marks = []
        with self._launched(name, seed, python) as reports:
            for mark in reports:
                print(name, seed, mark, file=sys.stderr, flush=True)
                marks.append(dataclasses.astuple(mark))
                if outcome := outcome_at(mark, is_beaten):
                    return {"outcome": outcome, "marks": marks}
        return {"outcome": "spent its budget", "marks": marks}

    @contextlib.contextmanager
    def _launched(self, name: str, seed: int, python: str | Path) -> Iterator[Iterator[Mark]]:
        module = "contestants.race_sbx" if name in PEERS else "contestants.race_ours"
        pinning = self._free.get()
        command = [*pinning, python, "-m", module, name, str(seed), str(self._budget)]
        options = {"env": variables(Job()), "stdout": subprocess.PIPE, "text": True}
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen(command, cwd=folder, **options) as child,
        ):

            def reports() -> Iterator[Mark]:
                yield from (Mark(**json.loads(x)) for x in child.stdout if x.startswith("{"))
                if child.wait():
                    sys.exit(f"Status {child.returncode} from {name}.")

            try:
                yield reports()
            finally:
                child.kill()
                self._free.put(pinning)


def race(track: Track, seeds: list[int], peer_seed: int, python: Path | None) -> list[Finish]:
    with ThreadPoolExecutor(track.lanes) as pool:
        ours = [
            pool.submit(track.result, "frugal", seed, sys.executable, lambda _: False)
            for seed in seeds
        ]

        def is_beaten(mark: Mark) -> bool:
            ends = [each.result().marks[-1] for each in ours if each.done()]
            return len(ends) == len(ours) and all(
                end.score >= GOAL
                and mark.steps > end.steps
                and mark.seconds > HEAD_START * end.seconds
                for end in ends
            )

        peers = [
            pool.submit(track.result, name, peer_seed, python, is_beaten)
            for name in PEERS
            if python
        ]
        return [each.result() for each in ours + peers]


def table(results: list[Finish]) -> Iterator[str]:
    ours = statistics.median(x.marks[-1].seconds for x in results if x.name == "frugal")
    headings = "Simulator steps", "Seconds", "Times frugal's", "Best return"
    yield row("Agent", "Seed", *headings, "Outcome")
    yield "|---|--:|--:|--:|--:|--:|---|"
    for result in results:
        last, best = result.marks[-1], max(mark.score for mark in result.marks)
        ratio = last.seconds / ours
        figures = f"{last.steps:,}", f"{last.seconds:,.0f}", f"{ratio:.1f}", f"{best:,.0f}"
        yield row(result.name, str(result.seed), *figures, result.outcome)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cores", type=int, help="for each runner (all)")
    parser.add_argument("--seeds", nargs="+", type=int, default=[81, 82, 83], help="frugal's")
    parser.add_argument("--peer_seed", type=int, default=41)
    parser.add_argument("--results", type=Results, default="race.jsonl")
    parser.add_argument("--budget", type=int, default=20_000, help="frugal's simulator steps")
    parser.add_argument("--no_peers", action="store_true")
    add_peer_python_flag(parser)
    options = parser.parse_args()
    if options.cores is not None and not 1 <= options.cores <= len(os.sched_getaffinity(0)):
        parser.error("--cores must be from 1 to the number that this machine has")
    python = None if options.no_peers else options.peer_python or peer_python()
    track = Track(options.cores, options.budget, options.results)
    results = race(track, options.seeds, options.peer_seed, python)
    print(f"{hardware()}.\n", *table(results), sep="\n")


if __name__ == "__main__":
    main()
