"""The training rate with prioritized replay against that with uniform, with a full buffer.

    python benchmarks/samplers.py
    python benchmarks/samplers.py --backend=reverb --held=100000 --updates=300

Two SAC learners hold a million HalfCheetah-sized steps each, and take turns. An iteration adds one
step and runs one update, as `train` does, but no simulator takes any of the time. A pause is one
checkpoint of the learner and the new steps. Every figure is the median of `--repeats`.
"""

import argparse
import contextlib
import dataclasses
import itertools
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from checkpoint_pause import CONFIG, NEW_STEPS, SPACES, episodes

from rl_service.config.train import TrainConfig
from rl_service.storage.run_folder import RunFolder
from rl_service.training import threads
from rl_service.training.saving import Saver


class Contestant:
    def __init__(self, config: TrainConfig, folder: Path, resources: contextlib.ExitStack) -> None:
        from rl_service.agents.sac import SacAgent
        from rl_service.learning.assembly import assemble

        run, source = RunFolder(folder), episodes()
        resources.enter_context(run.locked())
        self._learner, store = assemble(config, SacAgent, SPACES, run.replay, resources)
        self._log = store.log
        self._saver = Saver(run, store.log, config.keep_checkpoints, seconds=0)
        for rows in itertools.islice(source, config.replay_capacity // NEW_STEPS):
            self._log.append(rows)
        self._steps = (rows[i : i + 1] for rows in source for i in range(len(rows)))

    def rate(self, updates: int) -> float:
        start = time.perf_counter()
        for step in itertools.islice(self._steps, updates):
            with self._learner.updating(1, lambda: None):
                self._log.append(step)
            self._learner.end_iteration()
        self._learner.settle()
        return updates / (time.perf_counter() - start)

    def pause(self) -> float:
        start = time.perf_counter()
        self._saver.save({"train_step": self._learner.train_step}, self._learner.state_dict)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tf_uniform")
    parser.add_argument("--held", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=256, help="of the two hidden layers")
    parser.add_argument("--updates", type=int, default=1000, help="in one turn")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    config = dataclasses.replace(
        CONFIG,
        hidden_sizes=(options.width,) * 2,
        overlap="on",
        replay_backend=options.backend,
        replay_capacity=options.held,
    )
    threads.prepare_tensorflow(config)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pair = [
            Contestant(dataclasses.replace(config, replay_sampler=name), Path(folder, name), stack)
            for name in ("prioritized", "uniform")
        ]
        turns = [
            [(each.rate(options.updates), 1000 * each.pause()) for each in pair]
            for _ in range(1 + options.repeats)
        ][1:]  # the first warms up
    print(
        f"| With {options.held:,} steps held | prioritized | uniform | Ratio |\n|---|--:|--:|--:|"
    )
    for index, name in enumerate(["Updates a second (target 0.7)", "Checkpoint pause, ms"]):
        ours, theirs = (median(turn[side][index] for turn in turns) for side in (0, 1))
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
