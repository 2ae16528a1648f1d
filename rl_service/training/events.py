"""Turns what happens in a run into the events of metrics.jsonl."""

import time
from collections.abc import Callable
from typing import Any

from rl_service.collection.observers import EpisodeEvent, FaultEvent, Observer, StepEvent
from rl_service.episodes.nested import map_leaves
from rl_service.evaluation.measures import InfoMeasures
from rl_service.learning.learner import Learner


class Events(Observer):
    """What a simulator did bears the train step of the weights that acted."""

    def __init__(
        self,
        learner: Learner,
        env_steps: Callable[[], int],
        publish: Callable[[dict[str, Any]], None],
    ) -> None:
        self.measures = InfoMeasures()
        self._learner, self._env_steps, self._publish = learner, env_steps, publish
        self.start_clock()

    def start_clock(self) -> None:
        self._last_log = time.perf_counter(), self._learner.train_step

    def on_step(self, step: StepEvent) -> None:
        self.measures.add(step.episode, step.info)

    def on_episode(self, episode: EpisodeEvent) -> None:
        info = self.measures.finish(episode.episode)
        if not episode.interrupted:  # its return would be a false dip in the curve
            figures = {"return": episode.total_reward, "length": episode.length, "info": info}
            self._report("episode", self._learner.acting_step, figures)

    def on_fault(self, fault: FaultEvent) -> None:
        action = None if fault.action is None else map_leaves(_listed, fault.action)
        self._report("fault", self._learner.acting_step, vars(fault) | {"action": action})

    def log_training(self) -> None:
        (then, step), now = self._last_log, self._learner.train_step
        rate = (now - step) / (time.perf_counter() - then)
        self.start_clock()
        self._report("train", now, self._learner.figures(), steps_per_second=round(rate, 2))

    def log_evaluation(self, figures: dict[str, Any]) -> None:
        self._report("eval", self._learner.train_step, figures)

    def _report(self, event: str, step: int, figures: dict[str, Any], **timing: float) -> None:
        clock = {"train_step": step, "env_steps": self._env_steps()}
        timing["wall_time"] = round(time.time(), 3)
        self._publish({"event": event, **clock, **figures, "timing": timing})


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
