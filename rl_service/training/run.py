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
from rl_service.errors import DamageError, UsageError
from rl_service.replay.metadata import ReplayMetadata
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
        point = _lock_and_find_resume_point(run, config, resources)
        config = _resolve(config, run, point)
        if point and _is_complete(run, point, config):
            return _report_complete(run, point)

        threads.prepare_tensorflow(config)
        envs = resources.enter_context(contextlib.closing(_open_envs(config)))
        if point and (differences := point.steps.spaces.differences(envs.spaces)):
            refuse_changes(differences)

        # Imported only now, so that all of the above answers without waiting for TensorFlow.
        threads.configure_tensorflow(config)
        from rl_service.training.trainer import Trainer
        from rl_service.training.warm_start import plan_warm_start

        trainer = Trainer(config, run, envs, list(observers), stop, resources)
        if point:
            trainer.resume(point)
        else:
            warm_start = plan_warm_start(config, envs.spaces, trainer.model)
            _claim(run, resources)  # last, so that a refusal leaves no folder behind
            log.info("Starting %s: %s on %s.", run.path, config.agent.upper(), config.env)
            trainer.begin(warm_start)
        trainer.train()
        steps = trainer.model.train_step, trainer.collector.env_steps
        return _result(run, *steps, trainer.reporter.best)


def _lock_and_find_resume_point(
    run: RunFolder, config: TrainConfig, resources: contextlib.ExitStack
) -> ResumePoint | None:
    """A folder with no run in it is only looked at; `_claim` locks it later."""
    if is_run := run.is_run():
        resources.enter_context(run.locked())
    point = find_resume_point(run, config.drop_damaged_replay)
    return point if is_run else None


def _claim(run: RunFolder, resources: contextlib.ExitStack) -> None:
    resources.enter_context(run.locked())
    if run.is_run():
        raise UsageError(f"Another process has just run in {run.path}. Run again to resume.")
    if run.config.exists() and not run.is_marked_active():  # the user's own, then
        kept = run.config.rename(run.config.with_name("config.original.yaml"))
        log.warning("The run writes its own %s, so yours is now %s.", run.config.name, kept)


def _resolve(config: TrainConfig, run: RunFolder, point: ResumePoint | None) -> TrainConfig:
    """The options that were given, over those that the run has stored, over the defaults."""
    if point:
        stored, given = point.checkpoint.parts.get("config", {}), given_values(config)
        if "agent" not in stored:
            raise UsageError(
                f"{run.path} is not a training run. Use another --run_dir, with "
                f"--starter_buffer={run.path} to begin from its steps."
            )
        if not config.intra_op_threads:  # 0 means "choose", and the run has chosen
            given.pop("intra_op_threads", None)
        if "train_steps" in given:  # an older command, repeated after the run was extended
            given["train_steps"] = max(config.train_steps, point.checkpoint.train_step)
        config = merge_with_stored(TrainConfig, stored, given)
    check_consistent(config)
    return dataclasses.replace(config, intra_op_threads=threads.choose_intra_op_threads(config))


def _open_envs(config: TrainConfig) -> EnvGroup:
    spec = EnvSpec(config.env, config.env_kwargs)
    return EnvGroup(spec, Placement.of(config), config.env_restore)


def _is_complete(run: RunFolder, point: ResumePoint, config: TrainConfig) -> bool:
    """Whether there is nothing to train, nothing to change and nothing to repair."""
    derived = run.config, run.metrics, run.tensorboard, run.policies / "greedy_policy"
    try:
        ReplayMetadata.read(run.replay)
    except DamageError:
        return False
    return (
        point.checkpoint.summary["status"] == "finished"
        and point.checkpoint.parts["config"] == stored_values(config)
        and not point.damaged
        and not run.is_marked_active()
        and all(path.exists() for path in derived)
    )


def _report_complete(run: RunFolder, point: ResumePoint) -> TrainResult:
    last = point.checkpoint
    step = f"{last.train_step:,}"
    log.info("%s is already at train step %s. Raise --train_steps to go on.", run.path, step)
    return _result(run, last.train_step, last.summary["env_steps"], last.parts.get("best", {}))


def _result(run: RunFolder, train_step: int, env_steps: int, best: State) -> TrainResult:
    return TrainResult(
        run.path, train_step, env_steps, best.get("mean_return"), best.get("train_step")
    )
