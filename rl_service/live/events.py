"""A live run's returns. Its episodes may never end, so they are summed over equal spans."""

import math
from typing import Any

import numpy as np

from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.answers import Outcome
from rl_service.envs.spaces import PROPOSED_ACTION
from rl_service.live.deciding import NOTE
from rl_service.policies.base import StepContext
from rl_service.storage.state import State
from rl_service.training.events import Events

SPAN_STEPS = 100


class LiveEvents(Events):
    """Each `SPAN_STEPS` steps that had a reward make one "episode" of the metrics."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.span: State = _new_span()

    def step(self, before: StepContext, action: np.ndarray, outcome: Outcome) -> None:
        if math.isfinite(outcome.reward):
            self.span["return"] += outcome.reward
            self.span["length"] += 1
            info = {k: v for k, v in outcome.info.items() if k not in (NOTE, PROPOSED_ACTION)}
            self.measures.add(_remembering(self.span["memory"]), info)

    def episode(self, episode: RunningEpisode, last: Outcome | None) -> None:
        pass

    def report_if_due(self) -> None:
        """After a step and not within it, since the disk may refuse."""
        if self.span["length"] >= SPAN_STEPS:
            figures, self.span = self.span, _new_span()
            figures["info"] = self.measures.finish(_remembering(figures.pop("memory")))
            self._report("episode", self._learner.train_step, figures)


def _new_span() -> State:
    return {"return": 0.0, "length": 0, "memory": {}}


def _remembering(memory: State) -> StepContext:
    return StepContext(0, 0, 0, np.empty(0), {}, memory=memory)
