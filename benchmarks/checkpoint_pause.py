"""How long a checkpoint pauses training, and a verified restore takes, beside Stable-Baselines3.

    python benchmarks/checkpoint_pause.py

Two runs hold 100,000 and a million HalfCheetah-sized steps, each built up 1,000 steps a checkpoint.
A pause is one more such checkpoint, with the whole state of a 2x256 SAC. Stable-Baselines3 saves
and syncs its buffer alone. Each restore runs in a new process, from the page cache, and leaves out
imports and building the networks. Every time is the median of `--repeats`. Linux only.
"""

import argparse
import contextlib
import dataclasses
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from gymnasium.spaces import Box
from peers import add_peer_python_flag, peer_python

from rl_service.config.train import TrainConfig, stored_values
from rl_service.envs.spaces import Spaces
from rl_service.storage.run_folder import RunFolder
from rl_service.training import threads
from rl_service.training.recovery import find_resume_point
from rl_service.training.saving import Saver

SPACES = Spaces(Box(-np.inf, np.inf, (17,), np.float64), Box(-1, 1, (6,)))
CONFIG = TrainConfig(agent="sac", hidden_sizes=(256, 256), intra_op_threads=1)
RESOURCES = contextlib.ExitStack()
NEW_STEPS, SMALL, LARGE, REVERB_STEPS = 1_000, 100_000, 1_000_000, 50_000

# What SAC.save_replay_buffer and load_replay_buffer do. Prints the seconds of each try.
PEER = """
import os, sys, time
import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

path, size, repeats = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
buffer = ReplayBuffer(size, Box(-np.inf, np.inf, (17,), np.float64), Box(-1, 1, (6,)), "cpu")
for array in vars(buffer).values():
    if isinstance(array, np.ndarray):
        array[:] = np.random.default_rng(0).random(array.shape)
for _ in range(repeats):
    start = time.perf_counter()
    save_to_pkl(path, buffer)
    with open(path) as file:
        os.fsync(file.fileno())
    saved = time.perf_counter()
    loaded = load_from_pkl(path)
    print(saved - start, time.perf_counter() - saved)
    del loaded
"""


def episodes() -> Iterator[np.ndarray]:
    draw, rows = np.random.default_rng(0), np.zeros(NEW_STEPS, SPACES.step_dtype)
    rows["step"], rows["discount"], rows["truncated"][-1] = range(NEW_STEPS), 1, True
    for number in itertools.count():
        observations = draw.random((NEW_STEPS + 1, 17))
        rows["observation"], rows["next_observation"] = observations[:-1], observations[1:]
        rows["action"], rows["reward"] = draw.random((NEW_STEPS, 6)), draw.random(NEW_STEPS)
        rows["episode"] = number
        yield rows


def open_learner(run: RunFolder, backend: str, capacity: int):
    from rl_service.agents.sac import SacAgent
    from rl_service.learning.assembly import assemble

    config = dataclasses.replace(CONFIG, replay_backend=backend, replay_capacity=capacity)
    return assemble(config, SacAgent, SPACES, run.replay, RESOURCES)


class FullRun:
    """A run whose buffer is full, so that each checkpoint also evicts a segment."""

    def __init__(self, folder: Path, held: int) -> None:
        run, self._episodes = RunFolder(folder), episodes()
        RESOURCES.enter_context(run.locked())
        self.learner, store = open_learner(run, "tf_uniform", held)
        self._replay, self._saves = store.log, itertools.count(1)
        self._saver = Saver(run, self._replay, CONFIG.keep_checkpoints, seconds=0)
        for _ in range(held // NEW_STEPS):
            self.collect()
            self._saver.save({"train_step": next(self._saves)}, dict)  # no weights: quicker

    def collect(self) -> None:
        self._replay.append(next(self._episodes))

    def pause(self, model) -> float:
        start = time.perf_counter()
        summary = {"train_step": next(self._saves)}
        self._saver.save(summary, lambda: {**model.state_dict(), "config": stored_values(CONFIG)})
        return time.perf_counter() - start


def extra_megabytes(run: FullRun, model) -> float:
    """The greater of two measures: reused pages hide from one, TensorFlow from the other."""

    def status(name: str) -> int:
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    run.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    tracemalloc.start()
    run.pause(model)
    _, traced = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return max(traced, status("VmHWM") - before) / 1e6


def restore(folder: Path, backend: str, capacity: int) -> float:
    run = RunFolder(folder)
    model, replay = open_learner(run, backend, capacity)
    start = time.perf_counter()
    point = find_resume_point(run, drop_damaged_replay=False)
    replay.restore(point.replay)
    model.load_state_dict(point.checkpoint.parts, point.checkpoint.train_step)
    replay.sample(1, seed=0)  # waits for whatever is still on its way into the table
    assert replay.num_frames == capacity
    return time.perf_counter() - start


def output_of(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True)


def compare(folder: Path, peer: Path, repeats: int) -> None:
    runs = [FullRun(folder / str(held), held) for held in (SMALL, LARGE)]
    model = runs[0].learner
    with model.updating(1, lambda: None):
        pass
    pauses: list[list[float]] = [[], []]
    for _ in range(CONFIG.keep_checkpoints + 10 * repeats):
        for run, times in zip(runs, pauses, strict=True):
            run.collect()
            times.append(run.pause(model))
    small, large = (median(times[CONFIG.keep_checkpoints :]) for times in pauses)
    memory = extra_megabytes(runs[1], model)

    lines = output_of(peer, "-c", PEER, folder / "peer.pkl", LARGE, repeats).splitlines()
    peer_save, peer_load = np.median(np.loadtxt(lines, ndmin=2), axis=0)

    def restore_afresh(held: int, backend: str, capacity: int) -> float:
        arguments = folder / str(held), backend, capacity
        return float(output_of(sys.executable, __file__, "--restore", *arguments))

    ours = median(restore_afresh(LARGE, "tf_uniform", LARGE) for _ in range(repeats))
    print("| With a million steps held | Ours | Against | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name, seconds, other, target in [
        ("Pause, against Stable-Baselines3's save", large, peer_save, 0.1),
        ("Pause, against ours at 100,000 held", large, small, 1.5),
        ("Verified restore, against Stable-Baselines3's load", ours, peer_load, 3),
    ]:
        times = f"{1000 * seconds:,.1f} ms | {1000 * other:,.1f} ms"
        print(f"| {name} | {times} | {seconds / other:.3f} | at most {target} |")
    print(f"| Extra memory in a checkpoint | {memory:.0f} MB | | | under 100 MB |", flush=True)
    rate = REVERB_STEPS / restore_afresh(SMALL, "reverb", REVERB_STEPS)
    print(f"\nReverb refills {rate:,.0f} steps a second, over {REVERB_STEPS:,} steps.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_python_flag(parser)
    parser.add_argument("--folder", help="where to write 700 MB; a temporary folder if unset")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--restore", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    threads.prepare_tensorflow(CONFIG)
    if options.restore:
        folder, backend, capacity = options.restore
        print(restore(Path(folder), backend, int(capacity)))
        return
    peer = options.peer_python or peer_python()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        compare(Path(folder), peer, options.repeats)


if __name__ == "__main__":
    with RESOURCES:
        main()
