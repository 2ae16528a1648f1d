"""The simulators that answer a run's requests, and bring back an episode that they lack."""

import collections
import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rl_service.collection.controller_column import ControllerColumn
from rl_service.collection.env_warnings import EndlessWatch
from rl_service.collection.requests import Answer, Reset, Step, located
from rl_service.collection.restoring import Restorer
from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.answers import EnvFault, Outcome
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RunError, Stopped
from rl_service.policies.base import StepContext
from rl_service.seeds import episode_seed
from rl_service.workers.pool import Answers, WorkerPool
from rl_service.workers.worker import Placement, WorkerLost

log = logging.getLogger(__name__)

# A scheduler signals every process of a job, and one that the simulator started may die first.
SIGNAL_GRACE_SECONDS = 2.0


class Simulators:
    """One for each worker. One thread at a time may call them.

    A run keeps its own episodes, and uses `answer`. For a caller with no run, `begin` and `step`
    keep them in `episodes`; whoever sees one end takes it out.

    With a controller, each `info` has its action. Its failure is raised, and is no `EnvFault`.
    """

    def __init__(self, spec: EnvSpec, placement: Placement, env_restore: str = "auto") -> None:
        self.spec = spec
        self.episodes: dict[int, RunningEpisode] = {}  # by worker
        self.check_for_stop: Callable[[], None] | None = None  # raises once one is asked for
        self._pool = WorkerPool(spec, placement)
        try:
            self.spaces = Spaces.from_description(self._pool.traits.spaces)
            self.plant = Plant.of(spec.plant, self._pool.traits)
            self.controller = None
            if spec.controller:
                self.controller = ControllerColumn(spec, self.spaces, self.plant)
        except BaseException:
            self.close()
            raise
        limits = filter(None, (self._pool.traits.max_episode_steps, spec.max_episode_steps))
        self.traits = self.plant.label(self._pool.traits)._replace(
            spaces=self.spaces.describe(), max_episode_steps=min(limits, default=None)
        )
        self._restorer = Restorer(self._pool, env_restore)
        # A remote worker may be gone by the time one is needed.
        self._snapshots_every_step = self._pool.is_remote and self._restorer.may_snapshot
        self._endless = EndlessWatch(self.traits)
        self._places: dict[int, tuple[int, int]] = {}  # each worker's episode, and its length
        self._faults_in_a_row: collections.Counter[int] = collections.Counter()
        self._known_failures: set[str] = set()
        self._can_render, self._serves_a_run, self._has_told = True, False, False
        self._has_checked_info = not self.plant.info_names

    def __len__(self) -> int:
        return len(self._pool)

    def close(self) -> None:
        self._pool.close()

    def serve_a_run(self, check_for_stop: Callable[[], None], has_journal: bool) -> None:
        self.check_for_stop, self._serves_a_run = check_for_stop, True
        self._snapshots_every_step |= has_journal and self._restorer.may_snapshot
        if self.controller:
            self.controller.refuses_other_units = True

    def answer(self, requests: Mapping[int, Any]) -> Iterator[tuple[int, Answer]]:
        """To resets or to steps, each as it arrives. One that a stop has cut off gets none."""
        if not requests:
            return
        if isinstance(next(iter(requests.values())), Reset):
            answers: Iterable[tuple[int, Answer]] = self._reset(requests).items()
        else:
            lost = self._bring_back(requests)
            yield from ((worker, None) for worker in lost)
            answers = self._step({w: requests[w] for w in requests if w not in lost})
        failures = []  # of the controller; they wait until the other workers' steps are kept
        for worker, answer in answers:
            if isinstance(answer, Outcome):
                outcome = self._note(worker, requests[worker], answer)
                try:
                    if self.controller:
                        self.controller.fill(requests[worker], outcome)
                except RunError as error:
                    failures.append(error)
                    del self._places[worker]
                else:
                    yield worker, outcome
                continue
            self._places.pop(worker, None)
            if not self._is_a_stops_doing(answer):
                self._faults_in_a_row[worker] += answer is not None
                yield worker, answer
        if failures:
            raise failures[0]

    def begin(self, starts: Mapping[int, tuple[int, int]]) -> None:
        """Resets each of those workers for an (episode id, seed). Raises after trying all."""
        for fault in self.try_to_begin(starts).values():
            raise fault

    def try_to_begin(self, starts: Mapping[int, tuple[int, int]]) -> dict[int, EnvFault]:
        """As `begin`, but returns the faults, by worker."""
        results = self._advance({worker: Reset(*start) for worker, start in starts.items()})
        return {worker: each for worker, each in results.items() if isinstance(each, EnvFault)}

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome | EnvFault | None]:
        return self._advance({w: Step(self.episodes[w], action) for w, action in actions.items()})

    def render(self, worker: int) -> np.ndarray | None:
        """That environment as rows, columns and RGB bytes, or None. See `EnvSpec.rendering`."""
        try:
            return self._ask(worker, "render") if self._can_render else None
        except RunError as error:
            self._can_render = False
            log.warning("The environment gives no pictures: %s.", error)
            return None

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A goal environment's reward for each row of goals. It is given empty infos."""
        return self._judge_goals("compute_reward", achieved, desired)

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """As `compute_reward`. All false if the environment has no such method."""
        if not self.traits.has_compute_terminated or self.spec.ends_are_time_limits:
            return np.zeros(len(achieved), bool)
        return self._judge_goals("compute_terminated", achieved, desired).astype(bool)

    def load_policy(self, reference: str) -> None:
        """Refuses a `module:callable` that cannot be loaded beside the simulator."""
        self._ask(0, "load_policy", reference)

    def act(self, reference: str, context: StepContext, notes: list[Any] | None) -> Any:
        """`EnvHost.act`, in the worker whose episode that is."""
        place = context.episode, context.step
        seen = context.observation, dict(context.info)
        seeded = notes and [(_policy_seed(context.seed, step), *note) for step, note in notes]
        seed = _policy_seed(context.seed, context.step)
        try:
            return self._ask(context.worker, "act", reference, place, *seen, seed, seeded)
        except RunError as error:
            raise RunError(f"The policy {reference} failed at {context.place}: {error}.") from error

    def why_no_snapshot(self) -> str | None:
        return self._ask(0, "why_no_snapshot")

    def take_snapshots(self, episodes: Mapping[int, RunningEpisode]) -> None:
        """For those that lack one. A worker lost meanwhile is replaced at its next step."""
        stale = [w for w, each in episodes.items() if not each.snapshot and self._holds(w, each)]
        if self._restorer.may_snapshot:
            for worker, snapshot in self._pool.call("snapshot", dict.fromkeys(stale, ())).items():
                if not isinstance(snapshot, RunError):
                    episodes[worker].snapshot = snapshot

    def restore(self, episodes: Mapping[int, RunningEpisode]) -> list[int]:
        """Puts each in its worker. Returns the workers for which that cannot be done."""

        def bring_back(workers: Iterable[int]) -> Answers:
            return self._restorer.bring_back({w: episodes[w] for w in workers}, self.check_for_stop)

        for worker, verdict in self._pool.despite_losses(bring_back(episodes), bring_back).items():
            episode = episodes[worker]
            if verdict is True:
                self._places[worker] = episode.id, episode.length
            elif verdict:  # given up, or every later resume would end the same way
                log.warning("Episode %d could not be restored: %s.", episode.id, verdict)
                self._pool.forgive(worker)
        return [worker for worker, each in episodes.items() if not self._holds(worker, each)]

    def _holds(self, worker: int, episode: RunningEpisode) -> bool:
        return self._places.get(worker) == (episode.id, episode.context.step)

    def _bring_back(self, steps: Mapping[int, Step]) -> list[int]:
        absent = {w: step.episode for w, step in steps.items() if not self._holds(w, step.episode)}
        return self.restore(absent) if absent else []

    def _reset(self, resets: Mapping[int, Reset]) -> Answers:
        """After a fault a reset is tried first, since making a simulator can take minutes. It is
        made anew if that fails, or did not help the last time.
        """

        def reset(workers: Iterable[int]) -> Answers:
            with_snapshot = self._restorer.may_snapshot
            return self._pool.call("reset", {w: (resets[w].seed, with_snapshot) for w in workers})

        new = {
            w: (r.seed, r.after, 0) for w, r in resets.items() if r.after and w not in self._places
        }
        if new and self._restorer.may_snapshot:
            self._pool.call("restore", new)  # if that fails, the episode begins all the same
        faults = self._faults_in_a_row
        answers = reset(worker for worker in resets if faults[worker] < 2)
        broken = [w for w in resets if faults[w] and not isinstance(answers.get(w), Outcome)]
        answers |= self._pool.renew(broken)
        answers |= reset(worker for worker in broken if not isinstance(answers[worker], RunError))
        return dict(sorted(self._pool.despite_losses(answers, reset).items()))

    def _step(self, steps: Mapping[int, Step]) -> Iterator[tuple[int, Answer]]:
        def calls(workers: Iterable[int]) -> dict[int, tuple[Any, ...]]:
            wants = self._snapshots_every_step
            return {
                w: (steps[w].action, wants and bool(steps[w].episode.snapshot)) for w in workers
            }

        def restore_and_step(workers: list[int]) -> Answers:
            verdicts = self._restorer.bring_back({w: steps[w].episode for w in workers})
            answers = self._pool.call("step", calls(w for w in workers if verdicts[w] is True))
            return {worker: verdict or None for worker, verdict in verdicts.items()} | answers

        lost = {}
        for worker, answer in self._pool.stream("step", calls(steps)):
            if isinstance(answer, WorkerLost):
                lost[worker] = answer
            else:
                yield worker, answer
        if lost:
            yield from self._pool.despite_losses(lost, restore_and_step).items()

    def _note(self, worker: int, request: Reset | Step, outcome: Outcome) -> Outcome:
        if isinstance(request, Reset):
            self._places[worker] = request.episode, 0
            return outcome
        before = request.episode.context
        self._places[worker], self._faults_in_a_row[worker] = (before.episode, before.step + 1), 0
        self._pool.forgive(worker)
        outcome = self.spec.interpret(outcome, before.step + 1, before.discount)
        if outcome.is_last and self._serves_a_run and not self._snapshots_every_step:
            taken = (
                self._restorer.may_snapshot and self._pool.call("snapshot", {worker: ()})[worker]
            )
            outcome = outcome._replace(snapshot=taken if isinstance(taken, bytes) else None)
        self._endless.after_step(outcome, before.step + 1)
        if not self._has_checked_info:
            self._has_checked_info = True
            self.plant.check_info(outcome.info)
        if self._serves_a_run and not self._has_told:
            self._has_told = True
            log.info(self._restorer.describe(has_snapshot=bool(request.episode.snapshot)))
        return outcome

    def _advance(self, requests: Mapping[int, Reset | Step]) -> dict[int, Any]:
        results: dict[int, Any] = dict(sorted(self.answer(requests), key=lambda pair: pair[0]))
        for worker, request in requests.items():
            if isinstance(request, Reset):
                self.episodes.pop(worker, None)
            if isinstance(answer := results.get(worker), RunError):
                name = worker if len(self) > 1 else None
                results[worker] = located(answer, request, name, self._faults_in_a_row[worker])
            elif answer and isinstance(request, Reset):
                self.episodes[worker] = RunningEpisode.begin(*request[:2], answer, worker)
            elif answer and isinstance(request, Step):
                request.episode.advance(request.action, answer, self._restorer.may_replay)
            if isinstance(answer, Outcome):
                self.episodes[worker].keep_for_controller(self.traits.controller_recalls)
        return results

    def _is_a_stops_doing(self, failure: RunError | None) -> bool:
        """Waits a moment for the signal, unless the simulator has failed in that way before."""
        kind = re.sub(r"[-\d.]+", "", str(failure))
        deadline = time.monotonic() + SIGNAL_GRACE_SECONDS * (kind not in self._known_failures)
        self._known_failures.add(kind)
        try:
            while self.check_for_stop:
                self.check_for_stop()
                if time.monotonic() >= deadline:
                    break
                time.sleep(0.02)
        except Stopped:
            return True
        return False

    def _ask(self, worker: int, method: str, *arguments: Any) -> Any:
        """A call that leaves the episode as it is."""

        def ask(workers: list[int]) -> Answers:
            return self._pool.call(method, dict.fromkeys(workers, arguments))

        answers = ask([worker])
        if isinstance(answers[worker], WorkerLost):
            self._places.pop(worker, None)
        answer = self._pool.despite_losses(answers, ask)[worker]
        if isinstance(answer, RunError):
            raise answer
        return answer

    def _judge_goals(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if not len(achieved):
            return np.zeros(0)
        try:
            return self._ask(0, "judge_goals", method, np.array(achieved), np.array(desired))
        except RunError as error:
            raise RunError(f"The environment could not judge other goals: {error}.") from error


def _policy_seed(seed: int, step: int) -> int:
    return episode_seed(seed, "coded policy", step)


def spaces_of(spec: EnvSpec) -> Spaces:
    """Makes the simulator once, to ask it."""
    with contextlib.closing(Simulators(spec, Placement())) as envs:
        return envs.spaces
