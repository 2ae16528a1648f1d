"""The evaluations inside a training run."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.worker import Placement
from rl_service.envs.factory import EnvSpec
from rl_service.evaluation.kept import KeptEpisodes
from rl_service.evaluation.measures import InfoMeasures
from rl_service.evaluation.results import Scores
from rl_service.evaluation.rollouts import run_episodes
from rl_service.policies.base import Policy
from rl_service.storage import files


@dataclasses.dataclass
class PeriodicEvaluator:
    """Scores a policy on the same episodes every time, in environments of its own."""

    spec: EnvSpec
    placement: Placement
    folder: Path  # holds finished episodes, until a checkpoint holds their result
    seed: int
    episodes: int
    env_restore: str = "auto"
    survives_faults: bool = False

    def __post_init__(self) -> None:
        self._envs: EnvGroup | None = None
        self._measures = InfoMeasures()  # one for all, so that its cap is named once

    def evaluate(
        self, policy: Policy, weights: str, after_step: Callable[[], None]
    ) -> dict[str, Any]:
        """The figures of an `eval` event. `weights` is a hash of all that decides the actions."""
        if self._envs is None:
            count = min(self.placement.num_envs, self.episodes)
            placement = dataclasses.replace(self.placement, num_envs=count)
            self._envs = EnvGroup(self.spec, placement, self.env_restore)
        identity = weights, self.spec.options(), self.seed
        traces = run_episodes(
            self._envs,
            policy,
            self.seed,
            self.episodes,
            after_step=after_step,
            max_faults=self.episodes if self.survives_faults else 0,
            measures=self._measures,
            kept=KeptEpisodes(self.folder, identity, "this evaluation"),
        )
        scores = Scores(policy="", train_step=None, traces=traces)
        return {
            "mean_return": scores.mean_return,
            "returns": scores.returns,
            "mean_length": scores.mean_length,
            "info": scores.info,
            **({"faults": scores.faults} if scores.faults else {}),
        }

    def forget(self) -> None:
        """For when a checkpoint holds the result of every evaluation that has begun."""
        files.discard(self.folder)

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()


def standing(figures: Mapping[str, Any]) -> tuple[float, float]:
    """Orders evaluations: fewer faults first, since a mean leaves their episodes out."""
    mean = figures["mean_return"]
    return -figures.get("faults", 0), -math.inf if mean is None else mean
