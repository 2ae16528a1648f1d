"""The evaluations inside a training run."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.collection.simulators import Simulators
from rl_service.config.private import Secrets
from rl_service.envs.spec import EnvSpec
from rl_service.evaluation.conduct import conduct_json
from rl_service.evaluation.episode_cache import EpisodeCache
from rl_service.evaluation.measures import InfoMeasures
from rl_service.evaluation.results import Scores
from rl_service.evaluation.rollouts import run_episodes
from rl_service.evaluation.starts import start_of
from rl_service.evaluation.terms import Terms
from rl_service.evaluation.traces import Trace
from rl_service.policies.base import Policy, StepContext
from rl_service.storage import files
from rl_service.workers.worker import Placement


class OutOfSteps(Exception):
    """An evaluation has taken all the simulator steps that it may."""


@dataclasses.dataclass
class Meter(Policy):
    """A policy that counts the simulator steps it is asked for, and allows only `most`."""

    policy: Policy
    most: float = math.inf
    steps: int = 0
    longest: int = 0  # the steps of one episode
    _asked: int = 0  # of all workers, for steps that have yet to be taken

    def act(self, context: StepContext) -> np.ndarray:
        self.longest = max(self.longest, context.step + 1)
        if self.steps >= self.most:
            self.steps -= self._asked
            raise OutOfSteps
        self.steps, self._asked = self.steps + 1, self._asked + 1
        return self.policy.act(context)

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        self.policy.follow(context, action)

    def after_step(self) -> None:
        self._asked = 0

    def count(self, earlier: Trace) -> None:
        """Takes in an episode that was finished before a stop."""
        self.steps += earlier.length + bool(earlier.fault and earlier.start)
        self.longest = max(self.longest, earlier.length)


def figures_of(scores: Scores) -> dict[str, Any]:
    """Those of an `eval` event. It leaves out what the plant file does not ask for."""
    conduct = conduct_json(scores.limits, scores.amounts, scores.fallback_steps)
    totals = {name: scores.amounts[name][name] for name in scores.amounts if name not in conduct}
    conduct |= {"limit_steps": scores.limit_steps, "totals": totals, "faults": scores.faults}
    return {
        "mean_return": scores.mean_return,
        "returns": scores.returns,
        "starts": scores.starts,
        "mean_length": scores.mean_length,
        "info": scores.info,
        **{name: figure for name, figure in conduct.items() if figure},
    }


@dataclasses.dataclass
class PeriodicEvaluator:
    """Scores a policy on the same episodes every time.

    Each evaluation has new simulators, since some move on through their data whatever the seed.
    """

    spec: EnvSpec
    placement: Placement
    folder: Path  # holds finished episodes, until a checkpoint holds their result
    seed: int
    env_restore: str = "auto"
    survives_faults: bool = False
    keeps_finished: bool = False  # when it runs out of steps; or else the evaluation is given up

    def __post_init__(self) -> None:
        self._measures = InfoMeasures()  # one for all, so that its cap is named once

    def evaluate(
        self, meter: Meter, weights: str, episodes: int, after_step: Callable[[], None]
    ) -> Scores:
        """`weights` is a hash of all that decides the actions."""
        identity = weights, self.spec.options(), self.seed
        cache = EpisodeCache(self.folder, identity, "this evaluation")
        for trace in cache.read(episodes).values():
            meter.count(trace)

        def after_each_step() -> None:
            meter.after_step()
            after_step()

        try:
            with self._simulators(episodes) as envs:
                terms = Terms.of(envs.plant, Secrets(self.spec.kwargs))
                traces = run_episodes(
                    envs,
                    meter,
                    self.seed,
                    episodes,
                    after_step=after_each_step,
                    max_faults=episodes if self.survives_faults else 0,
                    measures=self._measures,
                    cache=cache,
                )
        except OutOfSteps:
            finished = cache.read(episodes) if self.keeps_finished else {}
            traces = [finished[n] for n in itertools.takewhile(finished.get, range(episodes))]
            if not traces:
                raise
        return Scores(policy="", train_step=None, traces=traces, terms=terms)

    def repeats_its_starts(self) -> bool:
        """Whether two resets with one seed begin alike. It takes no simulator step."""
        starts = set()
        with self._simulators(1) as envs:
            for _ in range(2):
                envs.begin({0: (0, self.seed)})
                starts.add(start_of(envs.episodes[0]))
        return len(starts) == 1

    def forget(self) -> None:
        """For when a checkpoint holds the result of every evaluation that has begun."""
        files.discard(self.folder)

    def _simulators(self, most: int) -> contextlib.closing[Simulators]:
        placement = dataclasses.replace(self.placement, num_envs=min(self.placement.num_envs, most))
        return contextlib.closing(Simulators(self.spec, placement, self.env_restore))
