"""The rules of race.py. Both environments import this."""

import dataclasses
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import psutil

from contestants.job import ENV

GOAL = 4_500
EVERY = 1_000  # simulator steps
EPISODES = 10

# The slowest first, so that the others can share the remaining cores.
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    # SBX's defaults.
    "CrossQ": ("CrossQ", {}),
    # Those of SBX's README for this task.
    "DroQ": (
        "SAC",
        {
            "learning_starts": 10_000,
            "gradient_steps": 20,
            "policy_delay": 20,
            "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True},
        },
    ),
    # RL Baselines3 Zoo's settings for this task.
    "SAC": ("SAC", {"learning_starts": 10_000}),
}


@dataclasses.dataclass(frozen=True)
class Mark:
    steps: int
    seconds: float
    score: float


class Judge:
    """Scores a policy with the clock stopped, on the same episodes for every runner."""

    def __init__(self) -> None:
        self._began = psutil.Process().create_time()
        self._env = gymnasium.make(ENV)

    def report(self, steps: int, act: Callable[[np.ndarray], np.ndarray]) -> None:
        stopped = time.time()
        returns = [self._play(act, 0)]
        if returns[0] > 0.8 * GOAL:  # far from the goal, one episode tells enough
            returns += [self._play(act, episode) for episode in range(1, EPISODES)]
        mark = Mark(steps, stopped - self._began, statistics.fmean(returns))
        print(json.dumps(dataclasses.asdict(mark)), flush=True)
        self._began += time.time() - stopped

    def _play(self, act: Callable[[np.ndarray], np.ndarray], episode: int) -> float:
        observation, _ = self._env.reset(seed=10**6 + episode)
        total, is_over = 0.0, False
        while not is_over:
            observation, reward, _, is_over, _ = self._env.step(act(observation))
            total += float(reward)
        return total
