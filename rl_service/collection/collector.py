"""Says what each worker is to do, and puts the answers in the journal and the replay log."""

import collections
import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.collection import journal_records
from rl_service.collection.faults import FaultPolicy
from rl_service.collection.observers import Listener
from rl_service.collection.requests import Answer, Request, Reset, Step, located
from rl_service.collection.restoring import may_replay
from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.answers import EnvFault, EnvTraits, Outcome
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.policies.base import Policy
from rl_service.replay.log.replay_log import ReplayLog
from rl_service.seeds import episode_seed
from rl_service.storage.journal import Journal
from rl_service.storage.journal_format import Kind
from rl_service.storage.state import State

log = logging.getLogger(__name__)

SLOW_SECONDS = 0.1  # an answer that took this long is synced at once


@dataclasses.dataclass(frozen=True)
class CollectSettings:
    seed: int = 0
    num_envs: int = 1
    short_episodes: int = 0
    short_episode_steps: int = 0
    max_env_faults: int = 0
    fault_reward: float | None = None
    replays_episodes: bool = False  # then all of an episode's actions are kept, to send them again
    controller_recalls: str = ""
    has_fallback: bool = False  # then a column that is not finite is no fault

    @classmethod
    def of(cls, values: Mapping[str, Any], traits: EnvTraits) -> "CollectSettings":
        """From options by name. One that is absent or None takes its default."""
        given = {f.name: values.get(f.name) for f in dataclasses.fields(cls)}
        given["replays_episodes"] = may_replay(values["env_restore"], traits)
        given["has_fallback"] = values.get("plant") is not None
        if values["env_restore"] == "auto":  # a replay shows it the episode anyway
            given["controller_recalls"] = traits.controller_recalls
        return cls(**{name: value for name, value in given.items() if value is not None})


class Collector:
    """It touches no simulator. A *round* is one step of each worker, and may take several turns
    of `ask` and `tell`, since resets take a turn of their own.

    Whatever the journal holds is answered from there, and never asked. That is all of recovery.
    """

    def __init__(
        self,
        spaces: Spaces,
        replay: ReplayLog,
        journal: Journal,
        settings: CollectSettings,
        listeners: Sequence[Listener] = (),
        on_rows: Callable[[np.ndarray], None] = lambda _: None,
    ) -> None:
        self.episodes: dict[int, RunningEpisode] = {}  # by worker
        self.env_steps = 0
        self.faults = 0  # that were survived
        self.is_recalling = False  # whether the newest answer came from the journal
        self._spaces, self._replay, self._journal = spaces, replay, journal
        self._settings, self._listeners, self._on_rows = settings, listeners, on_rows
        self._fault_policy = FaultPolicy(settings.max_env_faults, settings.fault_reward)
        self._faults_in_a_row: collections.Counter[int] = collections.Counter()
        self._stepped: set[int] = set()  # the workers that have had their turn in this round
        self._left: dict[int, bytes] = {}  # by idle worker: its last episode's last snapshot
        self._asked: dict[int, Request] = {}
        self._recorded: list[int] = []  # the workers of this turn that the journal answers for

    def ask(self, policy: Policy, at_most: int | None = None) -> dict[int, Request]:
        """Resets while a worker has no episode, and otherwise steps. Asking changes nothing."""
        workers = [w for w in range(self._settings.num_envs) if w not in self._stepped][:at_most]
        idle = [worker for worker in workers if worker not in self.episodes]
        self._recorded = [w for w in idle or workers if self._journal.next_kind(w) is not None]
        if idle:  # recorded ones first, since they bring their own numbers
            numbered = enumerate([] if self._recorded else idle, self._replay.next_episode)
            seed = self._settings.seed
            self._asked = {
                w: Reset(n, episode_seed(seed, "collection", n), self._left.get(w))
                for n, w in numbered
            }
        else:
            episodes, space = [self.episodes[worker] for worker in workers], self._spaces.action
            actions = policy.act_in_all([episode.context for episode in episodes])
            if not policy.keeps_to_bounds:
                actions = np.minimum(np.maximum(actions, space.low), space.high)
            self._asked = {
                worker: Step(episodes[index], actions[index])
                for index, worker in enumerate(workers)
                if worker not in self._recorded
            }
        return self._asked

    def tell(self, policy: Policy, answers: Iterable[tuple[int, Answer]]) -> bool:
        """Takes (worker, answer) as each arrives. Returns whether the round is complete.

        A request that gets no answer is made again. A fault that ends the run is raised last.
        """
        asked, recorded, self._asked, self._recorded = self._asked, self._recorded, {}, []
        heard = {w: journal_records.take(self._journal, w, self.episodes) for w in recorded}
        began = last = time.monotonic()
        try:
            for count, (worker, answer) in enumerate(answers, 1):
                request, now = asked[worker], time.monotonic()
                # Workers that ran side by side answer in a burst, which needs only one sync.
                is_slow, last = now - (began if count == len(asked) else last) >= SLOW_SECONDS, now
                answer = self._admitted(request, answer)
                journal_records.write(self._journal, worker, request, answer, is_slow)
                heard[worker] = journal_records.kind_of(request, answer), request, answer
        finally:
            fatal = [self._enter(policy, w, *heard[w], w in recorded) for w in sorted(heard)]
        for worker in recorded:
            # A gap's stand-ins share its ordinals, so a checkpoint between two would lose one.
            is_gap = heard[worker][0] == Kind.FAILED_STEP and heard[worker][2] is None
            if is_gap and self._journal.next_kind(worker) == Kind.RESET:
                self.recall(policy, worker)
        for fault in filter(None, fatal):
            raise fault
        if is_complete := len(self._stepped) == self._settings.num_envs:
            self._stepped.clear()
        return is_complete

    def recall(self, policy: Policy, worker: int) -> None:
        """Takes that worker's next record from the journal, though no round asked for it."""
        record = journal_records.take(self._journal, worker, self.episodes)
        stepped = set(self._stepped)
        self._enter(policy, worker, *record, is_recalled=True)
        self._stepped = stepped

    def keep_journal_as_data(self, policy: Policy) -> int:
        """Takes the steps that are left in the journal, which no run will ask for. How many."""
        steps_before = self.env_steps
        for worker in self._journal.workers_in_order():
            self.recall(policy, worker)
        if count := self.env_steps - steps_before:
            log.info("The journal's other %s simulator steps are kept in replay.", f"{count:,}")
        return count

    def close_episodes(self, first: int = 0) -> None:
        """Gives up the episodes of the workers from `first` on."""
        self.is_recalling = False
        self._left = {w: each for w, each in self._left.items() if w < first}
        for worker in sorted(self.episodes):
            if worker >= first:
                request = Step(self.episodes[worker], np.empty(0))
                journal_records.write(self._journal, worker, request, None, at_once=False)
                self._close(worker)

    def state_dict(self) -> State:
        return {
            "env_steps": self.env_steps,
            "faults": self.faults,
            "stepped": sorted(self._stepped),
            "left": {w: np.frombuffer(each, np.uint8) for w, each in self._left.items()},
            "episodes": {str(w): each.state_dict() for w, each in sorted(self.episodes.items())},
        }

    def load_state_dict(self, state: State) -> None:
        self.env_steps, self.faults = state["env_steps"], state.get("faults", 0)
        saved = {int(worker): each for worker, each in state["episodes"].items()}
        self.episodes = {w: RunningEpisode.from_state(each, w) for w, each in saved.items()}
        self._left = {w: each.tobytes() for w, each in state.get("left", {}).items()}
        stepped, workers = set(state.get("stepped", ())), set(range(self._settings.num_envs))
        self._stepped = stepped if stepped < workers else set()

    def _admitted(self, request: Request, answer: Answer) -> Answer:
        """Before it is journalled, or each resume would meet a bad column again."""
        settings = self._settings
        if self._spaces.columns and isinstance(answer, Outcome):
            try:
                is_reset = isinstance(request, Reset)
                self._spaces.check_columns(answer, is_reset, settings.has_fallback)
            except RunError as error:
                return error
        if (
            settings.short_episodes
            and isinstance(request, Step)
            and isinstance(answer, Outcome)
            and request.episode.id < settings.short_episodes
            and request.episode.length + 1 >= settings.short_episode_steps
        ):
            return answer._replace(truncated=answer.truncated or not answer.terminated)
        return answer

    def _enter(
        self,
        policy: Policy,
        worker: int,
        kind: int | None,
        request: Request,
        answer: Answer,
        is_recalled: bool,
    ) -> EnvFault | None:
        """Returns its fault, if that is to end the run. A recorded one has ended a run already."""
        self.is_recalling, fatal = is_recalled, None
        if isinstance(answer, RunError):
            fault = self._locate(worker, request, answer)
            fatal = None if self._survives(fault) else fault
            answer = None if fatal else self._fault_policy.penalty(request)
        elif answer and kind == Kind.STEP:
            self._faults_in_a_row[worker] = 0
        if isinstance(request, Reset):
            self._replay.next_episode = max(self._replay.next_episode, request.episode + 1)
            self._left.pop(worker, None)
            if answer:
                self.episodes[worker] = RunningEpisode.begin(*request[:2], answer, worker)
                self.episodes[worker].keep_for_controller(self._settings.controller_recalls)
        else:
            if answer:
                self._record(policy, request, answer)
            else:  # closed now, or a resume would lead it straight back to the same fault
                self._close(worker, is_announced=kind == Kind.CLOSE)
            if not (fatal or kind == Kind.CLOSE):
                self._stepped.add(worker)
        return None if is_recalled else fatal

    def _locate(self, worker: int, request: Request, error: RunError) -> EnvFault:
        self._faults_in_a_row[worker] += 1
        name = worker if self._settings.num_envs > 1 else None
        return located(error, request, name, self._faults_in_a_row[worker])

    def _survives(self, fault: EnvFault) -> bool:
        if not self._fault_policy.admits(fault, self.faults, self.env_steps > self.faults):
            return False
        self.faults += 1
        for listener in self._listeners:
            listener.fault(fault, self.faults)
        return True

    def _record(self, policy: Policy, request: Step, outcome: Outcome) -> None:
        (episode, action), before = request, request.episode.context
        rows = np.array([self._spaces.row(before, action, outcome)], self._spaces.step_dtype)
        policy.follow(before, action)
        episode.advance(action, outcome, self._settings.replays_episodes)
        episode.keep_for_controller(self._settings.controller_recalls)
        self._replay.append(rows)
        self.env_steps += 1
        self._on_rows(rows)
        for listener in self._listeners:
            listener.step(before, action, outcome)
        if outcome.is_last:
            self._end(before.worker, outcome)

    def _close(self, worker: int, is_announced: bool = True) -> None:
        if not (episode := self.episodes[worker]).length:
            del self.episodes[worker]
            return
        if is_announced:
            log.info(
                "Episode %d is closed as truncated after %d steps.", episode.id, episode.length
            )
        self._replay.truncate(episode.id)
        self._end(worker, None)

    def _end(self, worker: int, last: Outcome | None) -> None:
        episode = self.episodes.pop(worker)
        if last and last.snapshot:
            self._left[worker] = last.snapshot
        for listener in self._listeners:
            listener.episode(episode, last)
