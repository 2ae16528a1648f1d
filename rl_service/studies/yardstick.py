"""The baseline on the episodes that score a study's trials, so that `no_worse` can rank them."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rl_service.config.train import EVAL_EPISODES, TrainConfig
from rl_service.evaluation.requirements import is_no_worse
from rl_service.evaluation.results import Scores
from rl_service.evaluation.runner import Runner, read_baselines
from rl_service.evaluation.scoreboard import Group
from rl_service.evaluation.settings import EvalSettings
from rl_service.policies.loading import CONTROLLER
from rl_service.studies.study import Study
from rl_service.studies.trials import Run
from rl_service.training.evaluations.trigger import held_out
from rl_service.workers.worker import Placement

BASELINE_EPISODES = "baseline_episodes"


@dataclasses.dataclass(frozen=True)
class Yardstick:
    baselines: Mapping[int, Scores]  # by a run's seed; empty without a baseline or a `no_worse`

    @classmethod
    def measure(
        cls, study: Study, baseline: str | None, may_stop: Callable[[], None]
    ) -> "Yardstick":
        """Marks the study's evaluations anew, since the baseline may be another than last time."""
        yardstick = cls(_score(study, baseline, may_stop))
        for run in (run for trial in study.trials for run in trial.runs):
            for evaluation in run.evaluations:
                yardstick.mark(run, evaluation)
        return yardstick

    @property
    def steps(self) -> int:
        return sum(each.steps_taken for each in self.baselines.values())

    def mark(self, run: Run, evaluation: dict[str, Any]) -> None:
        """Notes in it how many of the `no_worse` it does not meet."""
        evaluation.pop("worse_in", None)
        if not (baseline := self.baselines.get(run.seed)):
            return
        ours, theirs = evaluation.get("amounts", {}), baseline.amounts
        evaluation["worse_in"] = sum(
            not all(
                is_no_worse(ours.get(name, {}).get(part), value, margin)
                for part, value in theirs.get(name, {}).items()
            )
            for name, margin in baseline.terms.no_worse.items()
        )


def _score(study: Study, baseline: str | None, may_stop: Callable[[], None]) -> dict[int, Scores]:
    config = TrainConfig(**study.shared)
    spec = held_out(config)
    if not (spec.plant and spec.plant["no_worse"] and (baseline or spec.controller)):
        return {}
    settings = EvalSettings(spec, Placement.of(config), config.max_env_faults, None, {})
    sources = read_baselines([baseline], settings, []) if baseline else [CONTROLLER]
    episodes, folder = config.eval_episodes or EVAL_EPISODES, study.folder / BASELINE_EPISODES
    scores = {}
    for source in sources:
        for seed in range(study.seed, study.seed + study.seeds):
            with contextlib.closing(Runner(settings, episodes, seed)) as runner:
                job = runner.job(source, source.name, folder / str(seed), (), is_baseline=True)
                (scores[seed],) = runner.score({Group(source.name): [job]}, may_stop).everyone
    return scores
