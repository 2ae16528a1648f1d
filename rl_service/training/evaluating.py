"""The evaluations inside a run: the best so far, and whether they say to finish early."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from rl_service.collection.worker import Placement
from rl_service.config.train import TrainConfig
from rl_service.envs.factory import EnvSpec
from rl_service.errors import RunError, UsageError
from rl_service.evaluation.periodic import PeriodicEvaluator, standing
from rl_service.policies.actor import Actor
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State, digest

log = logging.getLogger(__name__)


class Evaluations:
    def __init__(self, config: TrainConfig, run: RunFolder) -> None:
        self.best: State = {}  # the best evaluation so far, with the weights that earned it
        self._config = config
        self._since_best: int | None = None  # None while there is no best to compare with
        held_out = {"env_kwargs": config.env_kwargs | config.eval_env_kwargs}
        self.evaluator = PeriodicEvaluator(
            EnvSpec.of(vars(config) | held_out),
            Placement.of(config),
            run.evaluating,
            config.seed,
            config.eval_episodes,
            env_restore=config.env_restore,
            survives_faults=config.max_env_faults > 0,
        )

    def evaluate(
        self, actor: Actor, train_step: int, after_step: Callable[[], None]
    ) -> dict[str, Any]:
        """Greedy, and on the same episodes every time. Returns the figures of the event."""
        try:
            figures = self.evaluator.evaluate(actor, digest(actor.arrays()), after_step)
        except (RunError, UsageError) as error:
            raise RunError(
                f"While evaluating (--eval_interval=0 turns that off): {error}"
            ) from error
        is_better = self._since_best is None or standing(figures) > standing(self.best)
        if is_better and figures["mean_return"] is not None:
            kept: State = {
                key: figures[key] for key in ("mean_return", "returns", "faults") if key in figures
            }
            self.best = {**kept, "train_step": train_step, "actor": actor.state_dict()}
            self._since_best = 0
        elif self._since_best is not None:
            self._since_best += 1
        return figures

    def reason_to_finish(self) -> str | None:
        goal, patience = self._config.stop_at_return, self._config.patience
        if self._since_best is None:
            return None
        if goal is not None and self.best["mean_return"] >= goal and "faults" not in self.best:
            return f"an evaluation reached --stop_at_return={goal:g}"
        if patience and self._since_best >= patience:
            return f"--patience={patience} evaluations brought no new best"
        return None

    def state_dict(self) -> dict[str, State]:
        return {"best": self.best, "evaluations": {"since_best": self._since_best}}

    def load_state_dict(self, parts: Mapping[str, State]) -> None:
        self.best = parts.get("best", {})
        self._since_best = parts.get("evaluations", {}).get("since_best", 0) if self.best else None
        if self.best and parts["config"].get("eval_env_kwargs", {}) != self._config.eval_env_kwargs:
            log.info("The evaluation's conditions have changed, so the next one is the new best.")
            self._since_best = None

    def close(self) -> None:
        self.evaluator.close()
