"""`train`: starts a run, or resumes the one in its folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import Observer
from rl_service.collection.worker import Placement
from rl_service.config.resume import merge_with_stored, refuse_changes
from rl_service.config.train import (
    TrainConfig,
    check_consistent,
    given_values,
    run_dir_of,
    stored_values,
)
from rl_service.envs.factory import EnvSpec
from rl_service.errors import UsageError
from rl_service.signals import stoppable
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.training import threads
from rl_service.training.recovery import ResumePoint, find_resume_point

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    train_step: int
    env_steps: int
    best_mean_return: float | None  # None if there has been no evaluation
    best_train_step: int | None


def train(config: TrainConfig, observers: Iterable[Observer] = ()) -> TrainResult:
    """Trains up to `config.train_steps`, from the run's newest checkpoint if it has one.

    SIGINT and SIGTERM save a checkpoint and then raise a `KeyboardInterrupt`.
    """
    run = RunFolder(run_dir_of(config))
    with stoppable() as stop, contextlib.ExitStack() as resources:
        # A new run's folder is made only once nothing is left to refuse.
        if was_run := run.is_run():
            resources.enter_context(run.locked())
        point = find_resume_point(run, config.drop_damaged_replay)
        config = _resolve(config, point)
        if point and _is_complete(run, point, config):
            log.info(
                "%s is already at train step %s. Raise --train_steps to go on.",
                run.path,
                f"{point.checkpoint.train_step:,}",
            )
            env_steps = point.checkpoint.summary["env_steps"]
            return _result(
                run, point.checkpoint.train_step, env_steps, point.checkpoint.parts["best"]
            )

        threads.prepare_tensorflow(config)
        spec = EnvSpec(config.env, config.env_kwargs)
        envs = EnvGroup(spec, Placement.of(config), config.env_restore)
        resources.callback(envs.close)
        if point and (differences := point.steps.spaces.differences(envs.spaces)):
            refuse_changes(differences)

        threads.configure_tensorflow(config)
        from rl_service.training.trainer import Trainer
        from rl_service.training.warm_start import plan_warm_start

        trainer = Trainer(config, run, envs, list(observers), stop, resources)
        if point and was_run:
            trainer.resume(point)
        else:
            warm_start = plan_warm_start(config, envs.spaces, trainer.model)
            resources.enter_context(run.locked())
            if run.is_run():
                raise UsageError(
                    f"Another process has just run in {run.path}. Run again to resume."
                )
            log.info("Starting %s: %s on %s.", run.path, config.agent.upper(), config.env)
            trainer.begin(warm_start)
        trainer.train()
        return _result(
            run, trainer.model.train_step, trainer.collector.env_steps, trainer.reporter.best
        )


def _resolve(config: TrainConfig, point: ResumePoint | None) -> TrainConfig:
    if point:
        given = given_values(config)
        if not given.get("intra_op_threads"):  # 0 means "choose", and the run has chosen
            given.pop("intra_op_threads", None)
        config = merge_with_stored(TrainConfig, point.checkpoint.parts["config"], given)
    check_consistent(config)
    return dataclasses.replace(config, intra_op_threads=threads.choose_intra_op_threads(config))


def _is_complete(run: RunFolder, point: ResumePoint, config: TrainConfig) -> bool:
    return (
        point.checkpoint.summary["status"] == "finished"
        and point.checkpoint.parts["config"] == stored_values(config)
        and not (point.damaged or run.is_marked_active())
        and all(
            path.exists() for path in (run.config, run.policies / "greedy_policy", run.tensorboard)
        )
    )


def _result(run: RunFolder, train_step: int, env_steps: int, best: State) -> TrainResult:
    return TrainResult(
        run.path, train_step, env_steps, best.get("mean_return"), best.get("train_step")
    )
