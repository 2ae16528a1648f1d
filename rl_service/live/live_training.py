"""A training run whose every answer comes from the journal, since a plant is never asked."""

import contextlib
import copy
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from rl_service.collection.requests import Answer
from rl_service.live.deciding import NOTE, Learned
from rl_service.live.events import LiveEvents
from rl_service.live.options import LEARNING
from rl_service.policies.base import Policy
from rl_service.policies.trained import DECISION, falls_back
from rl_service.storage.journal_format import Backlog, Kind
from rl_service.storage.lag import LIVE
from rl_service.storage.shared_journal import SharedJournal
from rl_service.storage.state import State
from rl_service.training.recovery import ResumePoint
from rl_service.training.training_run import TrainingRun

log = logging.getLogger(__name__)

_OWN_EVIDENCE = 1000  # updates on the plant, before they outweigh another run's falling back


class LiveTraining(TrainingRun):
    """A step *counts* if learning mode took it, the plant obeyed, and it can be learned from. Only
    those spend the warm-up and the budget. Those of the other modes move no statistic either.
    """

    journal: SharedJournal
    _events: LiveEvents
    _journal_kind = SharedJournal
    _events_kind = LiveEvents

    def __init__(self, *arguments: Any, mode: str, inherited: State | None) -> None:
        """`inherited` is the decision of the run that a new one takes its actor from."""
        super().__init__(*arguments)
        self.last_note: State = {}
        self._mode, self._inherited = mode, inherited
        self._untrained = self.learner.agent.state_dict()["actor"]
        self._only_recorded = self._counted = self._unsaved = 0  # `_counted` since this start
        self._has_diverged = self._is_spent = False  # the second as of the last save

    # Starting

    def get_ready(self, has_strength: bool) -> None:
        """After recovery. Leaves nothing slow for the first steps to wait for."""
        if self._mode == LEARNING and self._pace.has_work():
            if self._still_falls_back() and not has_strength:
                log.info("The correction that it began with fell back, so it learns a new one.")
                self.learner.load_state_dict({"actor": self._untrained}, self.learner.train_step)
                self._inherited = None
            self.learner.rehearse()
            every, now = self.config.export_interval, self.learner.train_step
            if every and now // every < self.config.train_steps // every:
                self._exports.trace_ahead()
        self._counted = 0
        self.save()
        self.journal.begin_posting(is_within_episode=bool(self.collector.episodes))

    def begin_recovery(self) -> None:
        self._events.start_clock()
        self._begin_phase()

    def _recover(
        self, backlog: Backlog, before: Mapping[str, Any], now: Mapping[str, Any], asks: bool = True
    ) -> None:
        if backlog.steps:
            log.info("Recovering %s steps from the journal.", f"{backlog.steps:,}")

    # The loop

    @property
    def finished(self) -> bool:
        return False  # the plant goes on

    @property
    def policy(self) -> Policy:
        return self.learner.policy

    @property
    def next_episode(self) -> int:
        return self._replay.log.next_episode

    @property
    def has_work(self) -> bool:
        return bool(self.journal or self._owes_updates() or self._triggers.due)

    def safe_point(self) -> None:
        self.journal.sync_if_due()
        self._replay.raise_if_failed()
        # Replay writes a full segment in the middle of a step, where a failure could not be mended.
        is_filling = self._unsaved >= self._replay.log.segments.rows_a_segment // 2
        if self._unsaved and (is_filling or self.saver.is_overdue()):
            self.save()

    def learning(self) -> contextlib.AbstractContextManager[None]:
        self._goal = None  # a trigger may have fired since, in a turn that brought no round
        return super().learning()

    def tell(self, answers: Iterable[tuple[int, Answer]] = ()) -> None:
        """Takes the journal's next record, unless updates come first."""
        if (kind := self.journal.next_kind(0)) is None or self._owes_updates():
            return
        is_step = kind == Kind.STEP
        learns = is_step and self._note()["learns"] and self._can_learn()
        with contextlib.nullcontext() if learns else self.learner.only_recording():
            self.collector.recall(self.policy, 0)
        self._unsaved += 1
        if self.collector.episodes:
            self.last_note = self._note()
        if learns and self.last_note["counts"]:
            self._counted += 1
            self._count_a_round()
        else:
            self._only_recorded += is_step

    def fire_triggers(self) -> None:
        self._events.report_if_due()
        self._triggers.fire()
        if self._counted and not (self._pace.has_work() or self._is_spent):
            log.info("The budget is spent, so the policy is fixed from now on.")
            self.save()

    def learned(self) -> Learned:
        learner = self.learner
        learner.settle()
        learner.require_finite_actor()
        network, pace = learner.actor.network, self._pace
        return Learned(
            (network.weights.copy(), network.statistics.copy()),
            learner.actor.chain.statistics(),
            self.config.exploration_noise.value(learner.train_step),
            falls_back(self._decision()),
            self._counted + (max(pace.steps_left(), 1) if self._can_learn() else 0),
        )

    def stop_learning(self) -> None:
        """After a divergence: with the last checkpoint's weights, and every step."""
        self._has_diverged = True
        self._exports.repair(self._take_back_learning().train_step)

    def end(self) -> None:
        self._end("stopped" if self._pace.has_work() else "finished")

    def _note(self) -> State:
        return self.collector.episodes[0].context.info[NOTE]

    def _can_learn(self) -> bool:
        return self._pace.has_work() and not self._has_diverged

    def _owes_updates(self) -> bool:
        pace = self._pace
        return bool(not (self._is_warming_up or pace.owes_a_round) and pace.updates_due())

    # State

    def summary(self) -> State:
        live = {"mode": self._mode, "only_recorded": self._only_recorded}
        return super().summary() | {LIVE: live}

    def parts(self) -> dict[str, State]:
        own = {"note": self.last_note, "inherited": self._inherited, "span": self._events.span}
        return super().parts() | {LIVE: own}

    def save(self, status: str = "running") -> None:
        super().save(status)
        self._unsaved, self._is_spent = 0, not self._pace.has_work()

    def _load(self, point: ResumePoint) -> None:
        super()._load(point)
        own = copy.deepcopy(point.checkpoint.parts[LIVE])
        self.last_note, self._inherited, self._events.span = (
            own[name] for name in ("note", "inherited", "span")
        )
        self._only_recorded = point.checkpoint.summary[LIVE]["only_recorded"]

    def _decision(self) -> dict[str, State]:
        """No trial can be run on a plant. So it is that of the run whose weights these are, and
        later the agent's own estimate.
        """
        if self._inherited and (self._still_falls_back() or not self.learner.train_step):
            return {DECISION: self._inherited}
        return super()._decision()

    def _still_falls_back(self) -> bool:
        fell_back = self._inherited and self._inherited["falls_back"]
        return bool(fell_back and self.learner.train_step < _OWN_EVIDENCE)
