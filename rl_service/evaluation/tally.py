"""The observers behind an evaluation's figures, plots and trajectory files."""

import collections
import contextlib
import datetime
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_service.collection.observers import EpisodeEvent, Observer, StepEvent
from rl_service.collection.recorder import EpisodeRecorder
from rl_service.envs.spaces import Spaces
from rl_service.progress import Progress
from rl_service.storage.state import digest


@dataclass
class Trace:
    """What is kept of one episode. The rest goes straight to the trajectory file."""

    seed: int
    start: str  # a hash of the first observation
    total_reward: float = 0.0
    rewards: list[float] = field(default_factory=list)
    totals: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))
    # Only for episode 0, which is the one plotted.
    actions: list[np.ndarray] = field(default_factory=list)
    times: list[Any] = field(default_factory=list)

    def hours(self) -> np.ndarray | None:
        """When each step began, counted from the first, if `info["time"]` tells."""
        with contextlib.suppress(TypeError, ValueError):
            times = list(map(datetime.datetime.fromisoformat, self.times))
            hours = np.array([(time - times[0]).total_seconds() / 3600 for time in times])
            if len(hours) > 1 and (np.diff(hours) > 0).all():
                return hours
        return None


class Tally(Observer):
    def __init__(self, spaces: Spaces, progress: Progress) -> None:
        self._spaces, self._progress = spaces, progress
        self._traces: dict[int, Trace] = {}

    @property
    def traces(self) -> list[Trace]:
        return [trace for _, trace in sorted(self._traces.items())]

    def on_step(self, step: StepEvent) -> None:
        if step.step == 0:  # also when an episode that lost its worker starts again
            start = digest(self._spaces.observation.flatten(step.observation))
            self._traces[step.episode] = Trace(step.seed, start)
        trace = self._traces[step.episode]
        trace.rewards.append(step.reward)
        for name, value in _numbers(step.info):
            trace.totals[name] += value
        if step.episode == 0:
            trace.actions.append(self._spaces.action.flatten(step.action))
            trace.times.append(step.previous_info.get("time"))
        self._progress.advance(0)

    def on_episode(self, episode: EpisodeEvent) -> None:
        if not episode.interrupted:
            self._traces[episode.episode].total_reward = episode.total_reward
            self._progress.advance()


class WholeEpisodeRecorder(EpisodeRecorder):
    """Leaves out an attempt that lost its worker, since that episode is run again."""

    def on_episode(self, episode: EpisodeEvent) -> None:
        if episode.interrupted:
            self._running.pop(episode.episode, None)
        else:
            super().on_episode(episode)


def _numbers(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The finite numbers, with nested keys joined by dots. Flags and the clock are not amounts."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif type(value) in (int, float) and math.isfinite(value) and prefix + key != "time":
            yield prefix + key, value
