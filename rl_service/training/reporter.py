"""Turns what happens in a run into metrics, and evaluates its policy."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import EpisodeEvent, Observer
from rl_service.collection.worker import Placement
from rl_service.config.train import TrainConfig
from rl_service.envs.factory import EnvSpec
from rl_service.errors import RunError, UsageError
from rl_service.evaluation.rollouts import run_episodes
from rl_service.storage.state import State
from rl_service.training.model import Model


class Reporter(Observer):
    def __init__(
        self,
        config: TrainConfig,
        model: Model,
        env_steps: Callable[[], int],
        publish: Callable[[dict[str, Any]], None],
    ) -> None:
        self.best: State = {}  # the best evaluation so far, with the weights that earned it
        self._config, self._model = config, model
        self._env_steps, self._publish = env_steps, publish
        self._evaluation_envs: EnvGroup | None = None
        self.start_clock()

    def start_clock(self) -> None:
        self._last_log = time.perf_counter(), self._model.train_step

    def on_episode(self, episode: EpisodeEvent) -> None:
        if not episode.interrupted:  # its return would be a false dip in the curve
            self._report("episode", {"return": episode.total_reward, "length": episode.length})

    def log_training(self) -> None:
        then, step = self._last_log
        rate = (self._model.train_step - step) / (time.perf_counter() - then)
        self.start_clock()
        figures = self._model.losses() | self._model.scheduled_values()
        self._report("train", figures, steps_per_second=round(rate, 2))

    def evaluate(self, after_step: Callable[[], None]) -> None:
        """Greedy, in environments of its own, and on the same episodes every time."""
        config, actor = self._config, self._model.actor
        try:
            scores = run_episodes(
                self._envs(), actor, config.seed, config.eval_episodes, after_step=after_step
            )
        except (RunError, UsageError) as error:
            raise RunError(
                f"While evaluating (--eval_interval=0 turns that off): {error}"
            ) from error
        returns = [score.total_reward for score in scores]
        result = {"mean_return": statistics.fmean(returns), "returns": returns}
        if not self.best or result["mean_return"] > self.best["mean_return"]:
            self.best = {
                **result,
                "train_step": self._model.train_step,
                "actor": actor.state_dict(),
            }
        self._report("eval", {**result, "mean_length": statistics.fmean(s.length for s in scores)})

    def close(self) -> None:
        if self._evaluation_envs:
            self._evaluation_envs.close()

    def _envs(self) -> EnvGroup:
        if not self._evaluation_envs:
            config = self._config
            count = min(config.num_envs, config.eval_episodes)
            placement = dataclasses.replace(Placement.of(config), num_envs=count)
            spec = EnvSpec(config.env, config.env_kwargs)
            self._evaluation_envs = EnvGroup(spec, placement, config.env_restore)
        return self._evaluation_envs

    def _report(self, event: str, figures: dict[str, Any], **timing: float) -> None:
        clock = {"train_step": self._model.train_step, "env_steps": self._env_steps()}
        timing["wall_time"] = round(time.time(), 3)
        self._publish({"event": event, **clock, **figures, "timing": timing})
