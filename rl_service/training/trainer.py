"""One process's turn at a run: builds the pieces, restores them, trains, and saves them."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rl_service.collection.collector import Collector
from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import Audience, Observer
from rl_service.collection.recorder import EpisodeRecorder
from rl_service.config.loading import dump_config
from rl_service.config.train import TrainConfig, stored_values
from rl_service.errors import RunError, Stopped
from rl_service.progress import Progress
from rl_service.replay.backend import open_backend
from rl_service.replay.folder import empty_metadata
from rl_service.replay.log import ReplayLog
from rl_service.replay.transitions import TransitionPacker
from rl_service.signals import StopRequest
from rl_service.storage import files
from rl_service.storage.checkpoints import read_checkpoint
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.training.exports import PolicyExports
from rl_service.training.learner import Learner, Trigger
from rl_service.training.loop import Position, run_loop
from rl_service.training.metrics import MetricsLog
from rl_service.training.model import Diverged, Model
from rl_service.training.recovery import ResumePoint
from rl_service.training.reporter import Reporter
from rl_service.training.saving import SaveFailed, Saver, sweep_leftovers
from rl_service.training.status import StatusObserver
from rl_service.training.warm_start import WarmStart

log = logging.getLogger(__name__)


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
        self._config, self._run, self._envs, self._guests = config, run, envs, observers
        self._stop, self._resources = stop, resources

        pack = TransitionPacker(envs.spaces, config.gamma)
        item_spec = tf.TensorSpec([sum(pack.widths)], tf.float32)
        backend = open_backend(config.replay_backend, item_spec, config.replay_capacity)
        resources.callback(backend.table.close)
        self.replay = ReplayLog(
            run.replay,
            envs.spaces.step_dtype,
            empty_metadata(envs.spaces, config.replay_capacity, config.n_step, backend.name),
            lambda windows: backend.table.add(pack(windows)),
            persist=config.save_replay,
        )
        self.model = Model(config, envs.spaces, backend.table, pack.widths)
        self.reporter = Reporter(
            config, self.model, lambda: self.collector.env_steps, self._publish
        )
        self._status = StatusObserver()
        resources.callback(self.reporter.close)
        resources.callback(self._status.close)
        self._position = Position()
        self._exports = PolicyExports(run.policies, self.model.actor, config.keep_checkpoints)
        self._saver = Saver(run, self.replay, config.keep_checkpoints, config.checkpoint_seconds)
        self._saved: dict[str, Any] | None = None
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
        self._open_files({})
        self._position.warmup_done = warm_start.apply(self.model, self.replay)
        self.save()  # so that from now on there is always a checkpoint to go back to
        self._start_collecting(restore=False)

    def resume(self, point: ResumePoint) -> None:
        parts, config = point.checkpoint.parts, self._config
        for name in sorted(self.model.state_dict().keys() - parts.keys()):
            log.warning("The checkpoint has no %s, so that part starts at its default.", name)
        self.model.load_state_dict(parts, point.checkpoint.train_step)
        self._position = Position(**parts["loop"])
        self._learner.load_state_dict(parts["learner"])
        self.reporter.best = parts.get("best", {})
        self._refill_replay(point)
        self._open_files(parts)
        self.collector.load_state_dict(parts["collector"])
        log.info(
            "Resuming %s at train step %s, with %s steps in replay.",
            self._run.path,
            f"{self.model.train_step:,}",
            f"{self.replay.num_rows:,}",
        )
        self._saver.to_set_aside = point.damaged
        if point.damaged or parts["config"] != stored_values(config):
            self.save()
        else:
            point.replay.publish(self._run.replay)
            self._saver.tidy()
        self._exports.repair(self.model.train_step, self._exploration_noise())
        stored = parts["config"]
        self._start_collecting(
            (stored["env"], stored["env_kwargs"]) == (config.env, config.env_kwargs)
        )

    def train(self) -> None:
        """Whatever ends the loop, what is good is saved before the exception goes on."""
        self._stop.defer()
        self.reporter.start_clock()
        try:
            pieces = self.collector, self.replay, self.model, self._learner, self._status
            run_loop(self._config, self._position, *pieces, self._between_steps)
            self._finish("finished")
        except Stopped:
            self._finish("stopped")
            raise
        except Diverged as error:
            self._roll_back_weights()
            self._finish("failed")
            raise RunError(
                f"{error} Every collected step is saved, with the weights of train step "
                f"{self.model.train_step:,}. Run again to resume; --allow_config_change with a "
                "lower --learning_rate or --reward_scale may help."
            ) from None
        except SaveFailed:
            raise
        except RunError as error:
            self._finish("failed")
            raise RunError(f"{error} The run is saved: run the same command to resume.") from error

    def save(self, status: str = "running") -> None:
        if status == "running" and self.model.train_step >= self._config.train_steps:
            status = "finished"
        clock = {"train_step": self.model.train_step, "env_steps": self.collector.env_steps}
        summary = {**clock, "status": status}
        if summary != self._saved or status != "finished":
            self._saver.save(summary, self._state)
            self._saved = summary

    def _state(self) -> dict[str, State]:
        parts = {
            **self.model.state_dict(),
            "config": stored_values(self._config),
            "loop": dataclasses.asdict(self._position),
            "learner": self._learner.state_dict(),
            "collector": self.collector.state_dict(),
            "metrics": self._metrics.state_dict(),
            "best": self.reporter.best,
        }
        if self._recorder:
            parts["recorder"] = {"file": self._recorder.path.name, "length": self._recorder.sync()}
        return parts

    def _open_files(self, parts: dict[str, State]) -> None:
        run, config = self._run, self._config
        sweep_leftovers(run)
        run.mark_active(True)
        files.write_atomically(run.config, dump_config(config).encode())
        self._metrics = MetricsLog(run, parts.get("metrics"))
        self._resources.callback(self._metrics.close)
        own: list[Observer] = [self.reporter, self._status]
        self._recorder = None
        if config.record_episodes:
            self._recorder = open_recorder(run, parts)
            self._resources.callback(self._recorder.close)
            own.append(self._recorder)
        self._audience = Audience(self._envs.spaces, own, self._guests)
        self.collector = Collector(
            self._envs, self.replay, self._audience, config.seed, self.model.observe
        )

    def _refill_replay(self, point: ResumePoint) -> None:
        saved, capacity = point.replay, self._config.replay_capacity
        with Progress("Refilling replay", min(saved.live_rows, capacity)) as progress:
            self.replay.restore(saved, progress.advance)
        if saved.num_frames > capacity:
            log.warning(
                "Replay keeps the newest %s of its %s steps.",
                f"{capacity:,}",
                f"{saved.num_frames:,}",
            )
        if not point.checkpoint.parts["config"]["save_replay"]:
            log.warning("Replay was not saved (--nosave_replay), so there is a new warm-up.")
            self._position.warmup_done = 0
        elif saved.num_frames < point.steps.num_frames:
            self._position.warmup_done = min(self._position.warmup_done, saved.num_frames)
        if not self._config.collect_steps_per_iteration and not self.replay.num_items:
            raise RunError("This offline run has no replay left. Start another from its buffer.")

    def _start_collecting(self, restore: bool) -> None:
        config = self._config
        if config.collect_steps_per_iteration and self.model.train_step < config.train_steps:
            try:
                self.collector.start(restore)
            except RunError:
                self._finish("failed")  # so that the next try meets another episode
                raise

    def _between_steps(self) -> None:
        self._stop.raise_if_requested()
        if self._saver.is_overdue():
            self.save()

    def _evaluate(self) -> None:
        self.reporter.evaluate(self._stop.raise_if_requested)

    def _export(self) -> None:
        self._exports.export(self.model.train_step, self._exploration_noise())

    def _exploration_noise(self) -> float:
        return self._config.exploration_noise.value(self.model.train_step)

    def _publish(self, record: dict[str, Any]) -> None:
        self._metrics.write(record)
        self._audience.metrics(record)

    def _roll_back_weights(self) -> None:
        """Goes back to the last checkpoint in all but the experience, which is the costly part."""
        last = read_checkpoint(self._run.checkpoints.paths()[-1])
        kept = {
            name: part for name, part in last.parts.items() if name not in ("normalizer", "noise")
        }
        self.model.load_state_dict(kept, last.train_step)
        self._learner.load_state_dict(last.parts["learner"])
        self._metrics.load_state_dict(last.parts["metrics"])
        self.reporter.best = last.parts["best"]

    def _finish(self, status: str) -> None:
        self._status.close()
        self.save(status)
        if status == "finished" or (status == "stopped" and self.model.train_step):
            self._export()
        self._run.mark_active(False)


def open_recorder(run: RunFolder, parts: dict[str, State]) -> EpisodeRecorder:
    """Each stretch of recording has its own file, named by the environment step it began at."""
    begun = parts["collector"]["env_steps"] if parts else 0
    state = parts.get("recorder", {"file": f"from-step-{begun:010d}.msgpack", "length": 0})
    return EpisodeRecorder(run.episodes / state["file"].rpartition("/")[2], state["length"])
