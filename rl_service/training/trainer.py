"""One process's turn at a run: builds the pieces, restores them, trains, and saves them."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rl_service.collection.collector import Collector
from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import Audience, Observer
from rl_service.config.train import TrainConfig, stored_values
from rl_service.errors import RunError, Stopped, UsageError
from rl_service.replay.folder import empty_metadata
from rl_service.replay.log import ReplayLog
from rl_service.signals import StopRequest
from rl_service.storage.checkpoints import read_checkpoint
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.training.exports import PolicyExports
from rl_service.training.journal import Journal
from rl_service.training.learner import Learner, Trigger
from rl_service.training.loop import Position, run_loop
from rl_service.training.model import Diverged, Model
from rl_service.training.recovery import ResumePoint, refill_replay
from rl_service.training.reporter import Reporter
from rl_service.training.saving import SaveFailed, Saver, writing
from rl_service.training.status import StatusObserver
from rl_service.training.table_feed import TableFeed
from rl_service.training.warm_start import WarmStart

log = logging.getLogger(__name__)

_EXPERIENCE = ("normalizer", "noise")  # the model's parts that follow collection, not updates


class Trainer:
    """Constructing one writes nothing. `begin` or `resume` comes next, and then `train`."""

    def __init__(
        self,
        config: TrainConfig,
        run: RunFolder,
        envs: EnvGroup,
        observers: Sequence[Observer],
        stop: StopRequest,
        resources: contextlib.ExitStack,
    ) -> None:
        self._config, self._run, self._stop, self._resources = config, run, stop, resources
        spaces = envs.spaces

        self._feed = feed = resources.enter_context(contextlib.closing(TableFeed(config, spaces)))
        empty = empty_metadata(spaces, config.replay_capacity, config.n_step, feed.backend_name)
        self.replay = ReplayLog(run.replay, spaces.step_dtype, empty, feed, config.save_replay)
        self.model = Model(config, spaces, feed.table, feed.widths)

        self._journal = Journal(run, config)
        self._status = resources.enter_context(contextlib.closing(StatusObserver()))
        self.reporter = Reporter(
            config, self.model, lambda: self.collector.env_steps, lambda m: audience.metrics(m)
        )
        resources.callback(self.reporter.close)
        own = [self.reporter, self._status, *self._journal.observers]
        audience = Audience(spaces, own, observers)
        self.collector: Collector = Collector(
            envs, self.replay, audience, config.seed, self.model.observe
        )

        self._exports = PolicyExports(run.policies, self.model.actor, config.keep_checkpoints)
        self._saver = Saver(run, self.replay, config.keep_checkpoints, config.checkpoint_seconds)
        self._saved_as_finished = False
        self._position = Position()
        self._learner = Learner(
            self.model,
            [
                Trigger("log", config.log_interval, self.reporter.log_training),
                Trigger("evaluate", config.eval_interval, self._evaluate),
                Trigger("export", config.export_interval, self._export),
                Trigger("checkpoint", config.checkpoint_interval, self.save),
            ],
        )

    def begin(self, warm_start: WarmStart) -> None:
        self._open_run({})
        self._position.warmup_done = warm_start.apply(self.model, self.replay)
        self.save()  # so that from now on there is always a checkpoint to go back to
        self._start_collecting(restore_episodes=False)

    def resume(self, point: ResumePoint) -> None:
        config, parts = self._config, point.checkpoint.parts
        self._load_learning(parts, point.checkpoint.train_step)
        self._load_experience(point)
        step, held = f"{self.model.train_step:,}", f"{self.replay.num_rows:,}"
        log.info("Resuming %s at train step %s; replay holds %s.", self._run.path, step, held)

        self._open_run(parts)
        self._commit_any_difference(point)
        self._repair_exports()
        was = parts["config"]
        self._start_collecting((was["env"], was["env_kwargs"]) == (config.env, config.env_kwargs))

    def train(self) -> None:
        """Whatever ends the loop, what is good is saved before the exception goes on."""
        self._stop.defer()
        self.reporter.start_clock()
        with self._recovering_from_divergence(), self._saving_on_failure():
            try:
                pieces = self.collector, self.replay, self.model, self._learner, self._status
                pausing = self._between_steps, self._wants_pause
                run_loop(self._config, self._position, *pieces, *pausing)
            except Stopped:
                self._finish("stopped")
                raise
            self._finish("finished")

    def save(self, status: str = "running") -> None:
        if status == "running" and self._is_done():
            status = "finished"
        if status == "finished" and self._saved_as_finished:
            return
        clock = {"train_step": self.model.train_step, "env_steps": self.collector.env_steps}
        self._saver.save({**clock, "status": status}, self._state)
        self._saved_as_finished = status == "finished"

    # State

    def _state(self) -> dict[str, State]:
        return {
            **self.model.state_dict(),
            **self._journal.state_dict(),
            "config": stored_values(self._config),
            "loop": dataclasses.asdict(self._position),
            "learner": self._learner.state_dict(),
            "collector": self.collector.state_dict(),
            "best": self.reporter.best,
        }

    def _load_learning(self, parts: Mapping[str, State], train_step: int) -> None:
        self.model.load_state_dict(parts, train_step)
        self._learner.load_state_dict(parts.get("learner", {"due": []}))
        self.reporter.best = parts.get("best", {})

    def _load_experience(self, point: ResumePoint) -> None:
        parts = point.checkpoint.parts
        self._position = Position(**parts.get("loop", {}))
        if (steps_left := refill_replay(self.replay, point)) is not None:
            self._position.warmup_done = min(self._position.warmup_done, steps_left)
        if not self._config.collect_steps_per_iteration and not self.replay.num_items:
            raise UsageError(
                f"{self._run.path} holds no replay to train on offline. Resume it online, or "
                "start another run from a --starter_buffer."
            )
        if "collector" in parts:
            self.collector.load_state_dict(parts["collector"])
        else:
            self.collector.env_steps = point.checkpoint.summary["env_steps"]
            self.replay.truncate_all()

    def _open_run(self, parts: Mapping[str, State]) -> None:
        """The first write: nothing is refused after this."""
        self._resources.enter_context(writing(self._run, self._stop))
        self._resources.callback(self._journal.close)
        self._journal.open(parts, self.collector.env_steps)

    def _commit_any_difference(self, point: ResumePoint) -> None:
        """A kill must lead back to the run as it now is, with its new options and its repairs."""
        now, then = self._state(), point.checkpoint.parts
        absent = sorted(now.keys() - then.keys() - {"recorder"})
        for name in absent:
            log.warning("The checkpoint has no %s, so that part starts at its default.", name)
        differs = any(now.get(name) != then.get(name) for name in ("config", *Journal.PARTS))
        if point.damaged or absent or differs:
            self._saver.to_set_aside = point.damaged
            self.save()
        else:
            point.replay.publish(self._run.replay)
            self._saver.tidy()

    def _start_collecting(self, restore_episodes: bool) -> None:
        config = self._config
        if config.collect_steps_per_iteration and self.model.train_step < config.train_steps:
            with self._saving_on_failure():  # so that the next try meets another episode
                self.collector.start(restore_episodes)

    def _is_done(self) -> bool:
        return self.model.train_step >= self._config.train_steps and not self._learner.has_due

    # What the loop and the triggers call

    def _wants_pause(self) -> bool:
        return bool(self._stop.signal_number or self._feed.failure or self._saver.is_overdue())

    def _between_steps(self) -> None:
        self._stop.raise_if_requested()
        self._feed.raise_if_failed()
        if self._saver.is_overdue():
            self.save()

    def _evaluate(self) -> None:
        def after_step() -> None:
            self._stop.raise_if_requested()
            self._status.note_evaluation_step()

        self._require_finite_actor()
        try:
            self.reporter.evaluate(after_step)
        except RunError:
            self._stop.raise_if_requested()  # the signal ended the simulator too
            raise

    def _export(self) -> None:
        self._require_finite_actor()
        step = self.model.train_step
        self._exports.export(step, self._config.exploration_noise.value(step))

    def _repair_exports(self) -> None:
        step = self.model.train_step
        self._exports.repair(step, self._config.exploration_noise.value(step))

    def _require_finite_actor(self) -> None:
        # A loss is computed before its step, so it shows a ruined network one update late.
        if not np.isfinite(self.model.actor.weights).all():
            raise Diverged(f"The actor is not finite at train step {self.model.train_step:,}.")

    # The ways to end

    def _finish(self, status: str) -> None:
        self._status.close()
        self.save(status)
        if status == "finished" or (status == "stopped" and self.model.train_step):
            self._export()
        self._run.mark_active(False)

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (Diverged, SaveFailed):
            raise
        except RunError as error:
            self._finish("failed" if self._stop.signal_number is None else "stopped")
            raise RunError(f"{error} The run is saved: run the same command to resume.") from error

    @contextlib.contextmanager
    def _recovering_from_divergence(self) -> Iterator[None]:
        """Goes back to the last checkpoint in all but the experience, which is the costly part."""
        try:
            yield
        except Diverged as error:
            last = read_checkpoint(self._run.checkpoints.paths()[-1])
            learning = {name: part for name, part in last.parts.items() if name not in _EXPERIENCE}
            self._load_learning(learning, last.train_step)
            self._journal.rewind_metrics(last.parts)
            self._repair_exports()
            self._finish("failed")
            raise RunError(
                f"{error} Every collected step is saved, with the weights of train step "
                f"{last.train_step:,}. Run again to resume; --allow_config_change with a lower "
                "--learning_rate or --reward_scale may help."
            ) from None
