"""A run that learns: a learner, its pace and its triggers, around what every run has."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rl_service.collection.collector import Collector, CollectSettings
from rl_service.collection.observers import Observer, ObserverList
from rl_service.collection.requests import Answer, Request
from rl_service.config.train import TrainConfig, stored_values
from rl_service.envs.answers import EnvTraits
from rl_service.envs.plant import Plant
from rl_service.errors import UsageError
from rl_service.learning.errors import Diverged
from rl_service.learning.learner import Learner
from rl_service.policies.base import Policy
from rl_service.policies.trained import DECISION, falls_back, shareable_names
from rl_service.replay.store import ReplayStore
from rl_service.signals import StopRequest
from rl_service.storage.checkpoints import Checkpoint, read_checkpoint
from rl_service.storage.journal_format import Backlog
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.training import breaches, divergence
from rl_service.training.evaluations.allowance import interval_of
from rl_service.training.evaluations.trigger import Evaluations
from rl_service.training.events import Events
from rl_service.training.exports import PolicyExports
from rl_service.training.pace import Pace
from rl_service.training.records import RunRecords
from rl_service.training.recovery import ResumePoint, refill_replay
from rl_service.training.run import Run
from rl_service.training.saving import CheckpointCommits, Saver
from rl_service.training.status import Status
from rl_service.training.triggers import Trigger, Triggers
from rl_service.training.warm_start import WarmStart

log = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class _Then:
    """A context that calls `after` if its body succeeds, at a tenth of a generator's cost."""

    after: Callable[[], None]

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.after()


class TrainingRun(Run):
    """`begin` or `resume` comes first, and then a driver's loop."""

    _events_kind: type[Events] = Events

    def __init__(
        self,
        config: TrainConfig,
        folder: RunFolder,
        learner: Learner,
        replay: ReplayStore,
        traits: EnvTraits,
        plant: Plant,
        evaluation_episode_steps: int | None,
        observers: Sequence[Observer],
        stop: StopRequest,
        resources: contextlib.ExitStack,
    ) -> None:
        super().__init__(folder, stop, resources)
        self.config, self.plant, self.learner, self._replay = config, plant, learner, replay
        spaces = learner.spaces
        self._names = {"observation": traits.observation_names, "action": traits.action_names}
        self._records = RunRecords(folder, config)
        self._status = resources.enter_context(contextlib.closing(Status()))
        own = [self._status, *self._records.observers]
        watchers = ObserverList(spaces, own, observers, lambda: self.collector.is_recalling)
        self._events = self._events_kind(
            learner, lambda: self.collector.env_steps, watchers.metrics
        )
        self.evaluations = Evaluations(
            config, folder, stop, evaluation_episode_steps, self._training_steps
        )
        settings = CollectSettings.of(vars(config), traits)
        self._breaches = breaches.Breaches(plant) if plant.has_file else None
        listeners = [self._events, self.evaluations, watchers, *filter(None, [self._breaches])]
        self.collector = Collector(
            spaces, replay.log, self.journal, settings, listeners, learner.observe
        )
        self._exports = PolicyExports(
            folder.policies,
            learner.actor,
            shareable_names(self._names, vars(config)),
            plant,
            config.exploration_noise,
            config.keep_checkpoints,
            lambda: falls_back(self._decision()),
        )
        commits = CheckpointCommits(folder, config.keep_checkpoints)
        self.saver = Saver(folder, replay.log, commits, config.checkpoint_seconds)
        self._triggers = Triggers(
            learner,
            [
                Trigger("log", config.log_interval, self._events.log_training),
                Trigger("evaluate", interval_of(config), self._evaluate),
                Trigger("export", config.export_interval, self._export),
                Trigger("checkpoint", config.checkpoint_interval, self.save),
            ],
        )
        self._pace = Pace(
            learner,
            config.train_steps,
            config.warmup_steps,
            config.collect_steps_per_iteration,
            config.updates_per_iteration,
            config.num_envs,
            self.evaluations.reason_to_finish,
        )
        self._is_warming_up = self._saved_as_finished = False
        self._turn = _Then(self._end_turn)
        self._goal: int | None = None  # the train step that the updates under way lead to

    # Starting

    def begin(self, warm_start: WarmStart) -> None:
        self._open_with_records({}, Backlog())
        warm_start.apply(self.learner, self._replay.log)
        self._pace.warmup_done = warm_start.num_frames
        self.save()  # so that from now on there is always a checkpoint to go back to

    def resume(self, point: ResumePoint) -> None:
        parts = point.checkpoint.parts
        self._load(point)
        step, held = f"{self.learner.train_step:,}", f"{self._replay.num_frames:,}"
        log.info("Resuming %s at train step %s; replay holds %s.", self.folder.path, step, held)
        self._open_with_records(parts, point.backlog)
        self._recover(point.backlog, parts["config"], vars(self.config), bool(self._pace.rounds))
        self._commit_any_difference(point)
        self._exports.repair(self.learner.train_step)

    # The loop

    @property
    def finished(self) -> bool:
        return not (self._pace.has_work() or self._triggers.due)

    @property
    def policy(self) -> Policy:
        return self.learner.warm_up_policy if self._is_warming_up else self.learner.policy

    def safe_point(self) -> None:
        super().safe_point()
        self._replay.raise_if_failed()
        if self._breaches:
            self._breaches.raise_if_blind()
        self._status.show(self._progress(), self.learner.train_step)

    def learning(self) -> contextlib.AbstractContextManager[None]:
        """Updates run beside an iteration's turns with overlap, and else after the last."""
        if self._is_warming_up:
            self.learner.end_iteration()  # one may be under way if replay was lost
        elif self._goal is None:
            self._goal = self.learner.begin_updates(self._triggers.room(self._pace.updates_due()))
        return self._turn

    def _end_turn(self) -> None:
        learner, pace = self.learner, self._pace
        if self._goal is None:
            if not self._needs_warm_up():
                self._begin_phase()
        elif not pace.owes_a_round:
            goal, self._goal = self._goal, None
            learner.finish_updates(goal, self.safe_point)
            if pace.updated >= pace.updates:
                learner.end_iteration()
                pace.begin_iteration()

    def ask(self) -> dict[int, Request]:
        is_due = self._is_warming_up or self._pace.owes_a_round
        return self.collector.ask(self.policy) if is_due else {}

    def tell(self, answers: Iterable[tuple[int, Answer]]) -> None:
        if self.collector.tell(self.policy, answers):
            self._count_a_round()

    def _count_a_round(self) -> None:
        if self._is_warming_up:
            self._pace.warmup_done += self._pace.num_envs
        else:
            self._pace.collected += 1

    def fire_triggers(self) -> None:
        """Not before the iteration's steps are in, so that a trigger sees whole state."""
        if self._goal is None and not self._is_warming_up:
            self._triggers.fire()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with super().running():
                yield
        except Diverged as error:
            raise self._go_back(error) from None

    # State

    def summary(self) -> State:
        clock = {"train_step": self.learner.train_step, "env_steps": self.collector.env_steps}
        return clock | self.evaluations.summary() | self._decision() | self._breach_counts()

    def parts(self) -> dict[str, State]:
        return {
            **self.learner.state_dict(),
            **self._records.state_dict(),
            **self.evaluations.state_dict(),
            **self._decision(),
            **self._breach_counts(),
            **super().parts(),
            "config": stored_values(self.config),
            "names": self._names,
            "loop": self._pace.state_dict(),
            "triggers": self._triggers.state_dict(),
            "measures": self._events.measures.state_dict(),
        }

    def save(self, status: str = "running") -> None:
        self.learner.settle()
        awaits = self._awaits_last_evaluation()
        if status == "running" and self.finished and not (self.journal or awaits):
            status = "finished"
        if status == "finished" and self._saved_as_finished:
            return
        log.info("Saving a checkpoint at train step %s...", f"{self.learner.train_step:,}")
        super().save(status)
        self._saved_as_finished = status == "finished"
        # In recovery, evaluations that lie ahead may have kept their episodes already.
        is_behind = self.collector.is_recalling and self._pace.has_work()
        if not (self._triggers.due or is_behind or awaits):
            self.evaluations.evaluator.forget()

    def _breach_counts(self) -> dict[str, State]:
        return {breaches.PART: self._breaches.state_dict()} if self._breaches else {}

    def _decision(self) -> dict[str, State]:
        """As a checkpoint part, which only a run with a controller has. Training never reads it."""
        learner = self.learner
        if not learner.actor.chain.has_controller:
            return {}
        learner.settle()
        estimate = learner.agent.expected_gain()
        return {DECISION: self.evaluations.decision(learner.train_step, estimate)}

    def _load(self, point: ResumePoint) -> None:
        parts, replay = point.checkpoint.parts, self._replay.log
        self.learner.prepare_refill(parts)
        steps_left = refill_replay(self._replay, point)
        self._load_learning(parts, point.checkpoint)
        self._pace.load_state_dict(parts.get("loop", {}))
        if steps_left is not None:
            self._pace.warmup_done = min(self._pace.warmup_done, steps_left)
        if not self._pace.rounds and not replay.num_items:
            raise UsageError(
                f"{self.folder.path} holds no replay to train on offline. Resume it online, or "
                "start another run from a --starter_buffer."
            )
        if parts.get("measures"):
            self._events.measures.load_state_dict(parts["measures"])
        if self._breaches and breaches.PART in parts:
            self._breaches.load_state_dict(parts[breaches.PART])
        if "collector" in parts:
            self.collector.load_state_dict(parts["collector"])
        else:
            self.collector.env_steps = point.checkpoint.summary["env_steps"]
            replay.truncate_all()

    def _load_learning(self, parts: Mapping[str, State], checkpoint: Checkpoint) -> None:
        self.learner.load_state_dict(parts, checkpoint.train_step)
        self._triggers.load_state_dict(parts.get("triggers", {"due": []}))
        self.evaluations.load(checkpoint)

    def _open_with_records(self, parts: Mapping[str, State], backlog: Backlog) -> None:
        self._open(backlog, self.config.journal and self.config.save_replay)
        self._resources.callback(self._records.close)
        self._records.open(parts, self.collector.env_steps)

    def _commit_any_difference(self, point: ResumePoint) -> None:
        """A kill must lead back to the run as it now is, with its new options and its repairs."""
        now, then = self.parts(), point.checkpoint.parts
        occasional = {*self.learner.OCCASIONAL_PARTS, "recorder", breaches.PART}
        absent = sorted(now.keys() - then.keys() - occasional)
        for name in absent:
            log.warning("The checkpoint has no %s, so that part starts at its default.", name)
        differs = any(now.get(name) != then.get(name) for name in ("config", *RunRecords.PARTS))
        if point.damaged or absent or differs or not point.backlog.mark:
            self.saver.to_set_aside = point.damaged
            self.save()
        else:
            point.replay.publish(self.folder.replay)
            self.saver.tidy()

    def _keep_journal_as_data(self) -> None:
        """They count towards the warm-up."""
        if self.journal:
            self.learner.settle()
            self.learner.end_iteration()
            steps = self.collector.keep_journal_as_data(self.policy)
            self._pace.warmup_done += min(steps, self._pace.warmup_left())

    # Phases and triggers

    def _needs_warm_up(self) -> bool:
        pace = self._pace
        is_short = pace.warmup_left() or not self._replay.log.num_items
        return bool(is_short and pace.rounds and pace.updates_left())

    def _progress(self) -> int:
        return self.collector.env_steps if self._pace.rounds else self.learner.train_step

    def _training_steps(self) -> int:
        return self.collector.env_steps + self._pace.steps_left()

    def _begin_phase(self) -> None:
        self._is_warming_up = self._needs_warm_up()
        name, done = "Warming up" if self._is_warming_up else "Training", self._progress()
        if self._pace.rounds:
            self._status.begin_phase(name, self._training_steps(), done, "simulator steps")
        else:
            self._status.begin_phase(name, self._pace.train_steps, done, "train steps")

    def _awaits_last_evaluation(self) -> bool:
        return self.finished and self.evaluations.is_owed(self.learner.train_step)

    def _evaluate(self, is_extra: bool = False) -> None:
        def after_step() -> None:
            self.stop.raise_if_due()
            self._status.note_evaluation_step()

        learner = self.learner
        learner.require_finite_actor()
        figures = self.evaluations.evaluate(learner.actor, learner.train_step, after_step, is_extra)
        if figures:
            self._events.log_evaluation(figures)

    def _export(self) -> None:
        self.learner.require_finite_actor()
        self._exports.export(self.learner.train_step)

    # The ways to begin and end the loop

    def _before_the_loop(self) -> None:
        self._events.start_clock()
        self.evaluations.announce(self.learner.train_step)
        self._begin_phase()
        if not self._pace.updated:
            self._triggers.fire()  # left over if the run was stopped in the middle of them
            self._is_warming_up = self._needs_warm_up()

    def _after_the_loop(self) -> None:
        if reason := self.evaluations.reason_to_finish():
            log.info("Finishing, since %s.", reason)
        self._keep_journal_as_data()
        if self._awaits_last_evaluation():
            self.learner.settle()
            self._evaluate(is_extra=True)

    def _end(self, status: str) -> None:
        self._status.close()
        self.save(status)
        if status == "finished" or (status == "stopped" and self.learner.train_step):
            self._export()
        self.folder.mark_active(False)

    def _take_back_learning(self) -> Checkpoint:
        """To the last checkpoint in all but the experience, which is the costly part."""
        self.folder.require_in_place()
        last = read_checkpoint(self.folder.checkpoints.paths()[-1])
        self._load_learning(self.learner.without_experience(last.parts), last)
        self._pace.begin_iteration()
        return last

    def _go_back(self, error: Diverged) -> Diverged:
        last = self._take_back_learning()
        self._keep_journal_as_data()
        self._records.rewind_metrics(last.parts)
        self._exports.repair(last.train_step)
        self._end("failed")
        advice = divergence.advice(self.config, self._replay.log, self.learner.corrections)
        return Diverged(
            f"{error} Every collected step is saved, with the weights of train step "
            f"{last.train_step:,}. {advice}"
        )
