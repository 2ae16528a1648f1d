"""What an evaluation remembers of an episode."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from rl_service.collection.running_episode import RunningEpisode
from rl_service.config.private import Secrets
from rl_service.envs.answers import Outcome
from rl_service.envs.bounds import Tally, tally
from rl_service.envs.plant import Plant
from rl_service.evaluation.conduct import Amounts, Breach, ConductMeter
from rl_service.evaluation.measures import Extremes, InfoMeasures, Summary, widen
from rl_service.evaluation.starts import start_of
from rl_service.evaluation.terms import Terms
from rl_service.policies.base import StepContext

_MOST_SKETCHED = 64


@dataclass(frozen=True)
class Trace:
    """Plain values only, so that it is the same after a trip through JSON."""

    seed: int
    start: str = ""  # a hash of the first observation
    course: str = ""  # a hash of every observation and reward
    total_reward: float = 0.0
    rewards: list[float] = field(default_factory=list, repr=False)
    info: Summary = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # those measures that are true or false
    fault: str | None = None  # what ended the episode, if not the simulator's own rules
    sketch: list[float] = field(default_factory=list, repr=False)  # each reading's mean magnitude
    asked: Tally = field(default_factory=list, repr=False)  # the actions, before they were clipped
    breaches: dict[str, list[Any]] = field(default_factory=dict)  # by limit, a `Breach`'s fields
    amounts: Amounts = field(default_factory=dict)
    fallback_steps: int = 0
    extremes: Extremes = field(default_factory=dict, repr=False)

    @property
    def broken_steps(self) -> int:
        """Added over the limits."""
        return sum(Breach(*each).broken_steps for each in self.breaches.values())

    @property
    def length(self) -> int:
        return len(self.rewards)


class Tracer:
    """Follows one episode from its reset."""

    def __init__(
        self,
        episode: RunningEpisode,
        plant: Plant,
        terms: Terms,
        measures: InfoMeasures,
        secrets: Secrets,
    ) -> None:
        self._episode, self._plant, self._conduct = episode, plant, ConductMeter(plant, terms)
        self._measures, self._secrets = measures, secrets
        first = episode.context.observation
        self._start, self._hash = start_of(episode), xxhash.xxh3_64(first.tobytes())
        self._stride = math.ceil(len(first) / _MOST_SKETCHED)
        self._magnitudes = self._sketched(first)
        self._rewards: list[float] = []
        self._wanted: list[np.ndarray] = []
        self._extremes: Extremes = {}

    def step(
        self, before: StepContext, wanted: np.ndarray, applied: np.ndarray, outcome: Outcome
    ) -> None:
        self._conduct.step(before, applied, outcome)
        self._wanted.append(wanted)
        self._rewards.append(outcome.reward)
        self._hash.update(outcome.observation.tobytes() + outcome.reward.hex().encode())
        self._magnitudes += self._sketched(outcome.observation)
        self._measures.add(self._episode.context, outcome.info)
        widen(self._extremes, outcome.info)

    def finish(self, fault: str | None = None) -> Trace:
        info, shown = self._measures.finish(self._episode.context), self._secrets.name
        return Trace(
            seed=self._episode.seed,
            start=self._start,
            course=self._hash.hexdigest(),
            total_reward=self._episode.total_reward,
            rewards=self._rewards,
            info={shown(name): figures for name, figures in info.items()},
            flags=[shown(name) for name in info if self._measures.is_flag(name)],
            fault=fault,
            sketch=(self._magnitudes / (1 + len(self._rewards))).tolist(),
            asked=tally(self._wanted, self._plant.spaces.action),
            breaches=self._conduct.breaches,
            amounts=self._conduct.amounts,
            fallback_steps=self._conduct.fallback_steps,
            extremes={shown(name): ends for name, ends in self._extremes.items() if name in info},
        )

    def _sketched(self, observation: np.ndarray) -> np.ndarray:
        if self._plant.has_file:
            observation = np.where(self._plant.is_valid(observation), observation, 0)
        return np.abs(observation[:: self._stride], dtype=np.float64)
