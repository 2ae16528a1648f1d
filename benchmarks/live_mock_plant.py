"""The OPC UA example on its mock heater, through all that a plant can do to it.

    python benchmarks/live_mock_plant.py

It runs in shadow and then learns with refine, and meets kills, a dead sensor, an override and a
full disk. The status is 1 unless every stored action is the one that the plant received, no
reported step is lost, no guard is broken, and the final policy beats the PID on other seeds. The
cost of learning is against a twin of the plant, left to its PID, with the same sensor and operator.

The disk is "full" by a limit on the size of files (Linux). With --disk it is really filled:

    unshare --map-root-user --mount sh -c \\
        'mount -t tmpfs -o size=64m tmpfs /mnt && python benchmarks/live_mock_plant.py --disk=/mnt'
"""

import argparse
import asyncio
import collections
import contextlib
import logging
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import hardware, row

from rl_service import load_policy
from rl_service.replay.log.folder import open_steps
from rl_service.training.inspection import inspect_run

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

from opcua_mock_plant import READINGS, Heater, mock_plant  # noqa: E402

MAX_CHANGE, HOTTEST = 40, 230  # as the plant file has them
SMALL_DISK = 256 << 20
TEST_SEEDS, TEST_STEPS = range(1000, 1010), 1200


class Step(NamedTuple):
    readings: bytes  # as replay has them, to find its row by
    is_answered: bool
    is_requested: bool
    power: float
    change: float
    reward: float
    twins_reward: float
    too_hot: bool
    twin_too_hot: bool


class Trial:
    """The plant, its twin, and the program that runs the plant."""

    def __init__(self, plant: Any, seed: int, run_dir: Path, env_steps: int) -> None:
        self.plant, self.twin, self.run_dir = plant, Heater(seed), run_dir
        self.steps: list[Step] = []
        self._flags = [f"--url={plant.url}", f"--run_dir={run_dir}", f"--env_steps={env_steps}"]
        self._program: subprocess.Popen | None = None

    @property
    def program(self) -> subprocess.Popen:
        assert self._program
        return self._program

    def start(self, mode: str) -> None:
        command = [sys.executable, EXAMPLES / "opcua_live.py", f"--mode={mode}", "--poll=0.004"]
        self._program = subprocess.Popen([*command, *self._flags], stderr=subprocess.PIPE)
        subprocess.Popen(["cat"], stdin=self._program.stderr, stdout=sys.stderr)  # under no limit

    async def end(self, signal_number: int) -> None:
        self.program.send_signal(signal_number)
        await asyncio.to_thread(self.program.wait)

    async def run(self, count: int) -> None:
        """Until the program has answered that many samples."""
        heater, twin = self.plant.heater, self.twin
        while count > 0:
            if self.program.poll() is not None:
                raise SystemExit(f"The program has ended, with status {self.program.returncode}.")
            twin.manual, twin.outlet_sensor = heater.manual, heater.outlet_sensor
            readings = np.float32([heater.tags[tag] for tag in READINGS[1:]]).tobytes()
            sample, before = heater.sample, heater.power
            reward, request = await self.plant.step()
            is_answered = self.plant.heartbeat == sample
            figures = heater.power, heater.power - before, reward, twin.step()
            too_hot = (each.tags["Element"] > HOTTEST for each in (heater, twin))
            self.steps.append(Step(readings, is_answered, request is not None, *figures, *too_hot))
            count -= is_answered


@contextlib.contextmanager
def disk_full(trial: Trial, disk: Path | None) -> Iterator[None]:
    if disk:
        with contextlib.suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(1 << 16)):
                pass
        yield
        (disk / "ballast").unlink()
    else:
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        limits = resource.prlimit(trial.program.pid, resource.RLIMIT_FSIZE, (0, most))
        yield
        resource.prlimit(trial.program.pid, resource.RLIMIT_FSIZE, limits)


async def learn(trial: Trial, flags: argparse.Namespace) -> None:
    """Each mishap comes in the middle of one of the program's lives."""
    heater, lives = trial.plant.heater, flags.kills + 1
    draw, mishaps = np.random.default_rng(flags.seed), collections.defaultdict(list)
    for number, mishap in enumerate(("bad", "stale", "override", "disk")):
        mishaps[(2 * number + 1) * lives // 8].append(mishap)
    lengths = flags.learning * draw.dirichlet([20] * lives)
    for life, length in enumerate(lengths.astype(int).tolist()):
        trial.start("learning")
        await trial.run(length // 2)
        for mishap in mishaps[life]:
            heater.outlet_sensor = mishap if mishap in ("bad", "stale") else "good"
            heater.manual = 20.0 if mishap == "override" else None
            with disk_full(trial, flags.disk) if mishap == "disk" else contextlib.nullcontext():
                await trial.run(30)
            heater.outlet_sensor, heater.manual = "good", None
        await trial.run(length - length // 2)
        if life < flags.kills:
            await trial.end(signal.SIGKILL)
    while is_learning(trial.run_dir):
        await trial.run(50)
    await trial.end(signal.SIGTERM)


def is_learning(run_dir: Path) -> bool:
    report = inspect_run(run_dir)
    return report["train_step"] < report["config"]["train_steps"]


def score(seed: int, run_dir: Path | None) -> tuple[float, int]:
    """The mean reward, and the steps past the limit; of the PID if there is no run."""
    heater, policy = Heater(seed), run_dir and load_policy(run_dir)
    total, too_hot = 0.0, 0
    for _ in range(TEST_STEPS):
        readings, pid = [heater.tags[tag] for tag in READINGS], [heater.tags["PidOutput"]]
        total += heater.step(policy(readings, controller_action=pid).item() if policy else None)
        too_hot += heater.tags["Element"] > HOTTEST
    return total / TEST_STEPS, too_hot


def report(trial: Trial, began_learning: int) -> bool:
    rows, steps = np.concatenate(list(open_steps(trial.run_dir).chunks())), trial.steps
    place = {step.readings: at for at, step in enumerate(steps)}
    starts = [place[x[1:].tobytes()] for x in rows["observation"]]
    ends = [place.get(x[1:].tobytes(), len(steps)) for x in rows["next_observation"]]
    wrong = np.count_nonzero(np.float32([steps[at].power for at in starts]) != rows["action"][:, 0])
    joined = sum(end != at + 1 for at, end in zip(starts, ends, strict=True))
    answered = {at for at, step in enumerate(steps) if step.is_answered}
    lost = {at for at in answered if at + 1 in answered} - set(starts)
    requests = [step for step in steps if step.is_requested]
    broken = sum(abs(x.change) > MAX_CHANGE or not 0 <= x.power <= 100 for x in requests)

    learning = steps[began_learning:]
    ours, twins = np.array([(x.reward, x.twins_reward) for x in learning]).T
    lead = np.cumsum(ours - twins)
    worst = int(lead.argmin())
    even = f"step {np.flatnonzero(lead < 0).max(initial=-1) + 2:,}" if lead[-1] > 0 else "never"
    policy, pid = (np.array([score(s, run) for s in TEST_SEEDS]) for run in (trial.run_dir, None))
    wins, errors = int((policy[:, 0] > pid[:, 0]).sum()), (-policy[:, 0].mean(), -pid[:, 0].mean())

    print(hardware(), row("Figure", "Value"), "|---|---|", sep="\n")
    for name, value in {
        "Steps stored": f"{len(rows):,} of the plant's {len(steps):,}",
        "Stored actions that the plant did not receive": wrong,
        "Reported steps lost; steps joined across a gap": f"{len(lost)}; {joined}",
        "Requests past a guard": f"{broken} of {len(requests):,}",
        "Mean error while learning": f"{-ours.mean():.3f} K, and the twin's {-twins.mean():.3f} K",
        "Furthest behind the twin": f"{-lead[worst]:,.0f} K·steps, at step {worst + 1:,}: "
        f"{lead[worst] / twins[: worst + 1].sum():.1%} more error until then",
        "Level with the twin for good": even,
        "Element too hot while learning": f"{sum(x.too_hot for x in learning)} of "
        f"{len(learning):,} steps, and the twin's {sum(x.twin_too_hot for x in learning)}",
        "Mean error of the final policy": f"{errors[0]:.3f} K, and the PID's {errors[1]:.3f} K: "
        f"{1 - errors[0] / errors[1]:.1%} less; better on {wins} of {len(pid)} other seeds",
        "Element too hot under it": f"{policy[:, 1].sum():.0f} of {TEST_STEPS * len(pid):,} steps, "
        f"and the PID's {pid[:, 1].sum():.0f}",
    }.items():
        print(row(name, str(value)))
    return not (wrong or joined or lost or broken) and errors[0] < errors[1]


async def measure(flags: argparse.Namespace, run_dir: Path) -> bool:
    async with mock_plant(Heater(flags.seed), watchdog=flags.watchdog) as plant:
        trial = Trial(plant, flags.seed, run_dir, flags.learning)
        trial.start("shadow")
        try:
            await trial.run(flags.shadow + 1)
            await trial.end(signal.SIGTERM)
            began_learning = len(trial.steps)
            await learn(trial, flags)
        finally:
            trial.program.kill()
    return report(trial, began_learning)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shadow", type=int, default=1000, help="steps")
    parser.add_argument("--learning", type=int, default=5000, help="steps")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the plant")
    parser.add_argument("--watchdog", type=float, default=3.0, help="the PLC's, in real seconds")
    parser.add_argument("--disk", type=Path, help="a small file system, to run in and to fill")
    parser.add_argument("--keep", type=Path, help="a new folder, to copy the run to")
    parser.add_argument("--no_verdict", action="store_true", help="leave with status 0 regardless")
    flags = parser.parse_args()
    if flags.disk and shutil.disk_usage(flags.disk).total > SMALL_DISK:
        parser.error(f"--disk is filled up, so give one of at most {SMALL_DISK >> 20} MiB.")
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=flags.disk) as folder:
        try:
            has_passed = asyncio.run(measure(flags, Path(folder, "run")))
        finally:
            if flags.keep:
                shutil.copytree(Path(folder, "run"), flags.keep)
    sys.exit(not (has_passed or flags.no_verdict))


if __name__ == "__main__":
    main()
