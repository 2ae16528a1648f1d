"""What several benchmarks need: a full buffer, the release, stored results, a table's rows."""

import json
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from contestants.job import ENV

from rl_service.envs.spaces import Spaces
from rl_service.replay.log.folder import write_steps

RELEASE = "b0c0f8e"
EPISODE_STEPS = 1_000

Result = dict[str, Any]


class Results:
    """A file with a line for each job that has ended, so that a stopped benchmark carries on."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()

    def stored(self) -> list[Result]:
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        return [json.loads(line) for line in lines]

    def of(self, job: Result, run: Callable[[Result], Result]) -> Result:
        """The job with its figures. It runs only if none with all the same settings is stored."""
        for result in self.stored():
            if job.items() <= result.items():
                return result
        self._path.touch()  # a path that cannot be written should not cost a run
        result = job | run(job)
        with self._path.open("a") as file:
            file.write(json.dumps(result) + "\n")
        return result


def grouped(results: list[Result], *names: str) -> dict[tuple[Any, ...], list[Result]]:
    groups: dict[tuple[Any, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(result[name] for name in names), []).append(result)
    return groups


def episodes(spaces: Spaces, held: int) -> Iterator[np.ndarray]:
    """Random numbers, which compress as little as a simulator's do."""
    draw = np.random.default_rng(0)
    for episode in range(held // EPISODE_STEPS):
        steps = np.zeros(EPISODE_STEPS, spaces.step_dtype)
        observations = draw.normal(size=(EPISODE_STEPS + 1, spaces.observation.size))
        steps["episode"], steps["step"], steps["discount"] = episode, range(EPISODE_STEPS), 1
        steps["observation"], steps["next_observation"] = observations[:-1], observations[1:]
        steps["action"] = draw.uniform(-1, 1, (EPISODE_STEPS, spaces.action.size))
        steps["reward"] = draw.normal(size=EPISODE_STEPS)
        steps["truncated"][-1] = True
        yield steps


def buffer_of(held: int, folder: Path) -> Path:
    if not (path := folder / f"buffer-{held}").exists():
        env = gymnasium.make(ENV)
        spaces = Spaces(env.observation_space, env.action_space)
        write_steps(path, spaces, episodes(spaces, held))
    return path


def release_in(folder: Path) -> Path:
    """Unpacks it from this repository's history."""
    if not (source := folder / RELEASE).exists():
        source.mkdir()
        command = ["git", "archive", RELEASE, "rl_service"]
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    return source


def median(runs: list[dict[str, float]], key: str = "rate") -> float:
    return statistics.median(run[key] for run in runs)


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{model[1] if model else platform.machine()}, {cores} cores, {platform.system()}"
