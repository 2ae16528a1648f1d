"""Environments stepped side by side, whose episodes outlive their workers and the trainer."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rl_service.collection.placement import start_worker
from rl_service.collection.running_episode import RunningEpisode
from rl_service.collection.worker import Placement, Worker, WorkerLost
from rl_service.envs.factory import EnvSpec
from rl_service.envs.host import EnvTraits, Outcome
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.progress import Progress

log = logging.getLogger(__name__)

MOST_RETRIES = 3  # in a row, for one worker
_UNPROMISED_RECORD = 20_000  # steps kept for a replay that only a later --env_restore may ask for


class EnvGroup:
    """Calls go to all workers first and are then read in order, so timing decides nothing."""

    def __init__(self, spec: EnvSpec, placement: Placement, env_restore: str = "auto") -> None:
        self.episodes: dict[int, RunningEpisode] = {}  # by worker
        self._workers: list[Worker] = []
        self._losses = [0] * placement.num_envs
        try:
            for _ in range(placement.num_envs):
                self._workers.append(start_worker(spec, placement))
            answers = self._call("traits", dict.fromkeys(range(len(self)), ()))
            for index, answer in answers.items():
                ask = functools.partial(self._call_one, index, "traits")
                self.traits: EnvTraits = _value(self._despite_losses(index, answer, ask))
        except BaseException:
            self.close()
            raise
        self.spaces = Spaces.from_description(self.traits.spaces)
        self._may_snapshot = env_restore == "auto"
        self._may_replay = env_restore == "replay" or (
            env_restore == "auto" and self.traits.ships_with_gymnasium
        )
        self._record_limit = math.inf if self._may_replay else _UNPROMISED_RECORD
        self._can_be_lost = placement.worker_type != "inline"

    def __len__(self) -> int:
        return len(self._workers)

    def close(self) -> None:
        while self._workers:
            with contextlib.suppress(RunError):
                self._workers.pop().close()

    def begin(self, starts: Mapping[int, tuple[int, int]]) -> None:
        """Resets each of those workers for an (episode id, seed). Raises after trying all."""
        calls = {index: (seed, self._may_snapshot) for index, (_, seed) in starts.items()}
        faults = []
        for index, answer in self._call("reset", calls).items():
            self.episodes.pop(index, None)
            again = functools.partial(self._call_one, index, "reset", *calls[index])
            answer = self._despite_losses(index, answer, again)
            if isinstance(answer, RunError):
                faults.append(
                    self._located(answer, index, f"the reset of episode {starts[index][0]}")
                )
            else:
                self.episodes[index] = RunningEpisode.begin(*starts[index], answer)
        if faults:
            raise faults[0]

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome | RunError | None]:
        """Advances the episodes. None means that one was lost with its worker, beyond restoring."""
        calls = {index: (action, self._wants_snapshot(index)) for index, action in actions.items()}
        outcomes = self._call("step", calls)
        for index, outcome in outcomes.items():
            episode = self.episodes[index]
            if isinstance(outcome, WorkerLost):
                again = functools.partial(self._restore_and_step, index, *calls[index])
                outcome = outcomes[index] = self._despite_losses(index, outcome, again)
            if isinstance(outcome, RunError):
                where = f"step {episode.length + 1} of episode {episode.id}"
                outcomes[index] = self._located(outcome, index, where)
            elif outcome:
                episode.advance(actions[index], outcome, self._record_limit)
                self._losses[index] = 0
        return outcomes

    def take_snapshots(self) -> None:
        """Brings the snapshots up to date. Remote workers send one with every step."""
        if self._may_snapshot and not self._can_be_lost:
            stale = {index: () for index, each in self.episodes.items() if each.snapshot is None}
            for index, snapshot in self._call("snapshot", stale).items():
                self.episodes[index].snapshot = snapshot

    def restore(self, episodes: Mapping[int, RunningEpisode]) -> None:
        """Brings back those episodes that can be; they then appear in `self.episodes`."""
        for index, answer in self._bring_back(episodes).items():
            again = functools.partial(self._bring_back_one, index, episodes[index])
            if _value(self._despite_losses(index, answer, again)):
                self.episodes[index] = episodes[index]

    def restore_method(self) -> str:
        """How a running episode would come back: by state, replay or restart."""
        self.take_snapshots()
        if self._may_snapshot and any(each.snapshot for each in self.episodes.values()):
            return "state"
        return "replay" if self._may_replay else "restart"

    def _wants_snapshot(self, index: int) -> bool:
        return self._can_be_lost and self._may_snapshot and bool(self.episodes[index].snapshot)

    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Each worker's answer, or its error."""
        for index, each in arguments.items():
            self._workers[index].submit(method, *each)
        answers = {}
        for index in arguments:
            try:
                answers[index] = self._workers[index].result()
            except RunError as error:
                answers[index] = error
        return answers

    def _call_one(self, index: int, method: str, *arguments: Any) -> Any:
        return self._call(method, {index: arguments})[index]

    def _despite_losses(self, index: int, answer: Any, again: Callable[[], Any]) -> Any:
        """Replaces the worker and asks `again` for as long as it is lost, within the bound."""
        while isinstance(answer, WorkerLost):
            if self._losses[index] == MOST_RETRIES:
                return RunError(f"{answer} (after {MOST_RETRIES} replacements in a row)")
            self._losses[index] += 1
            log.warning("Replacing worker %d: %s", index, answer)
            self._workers[index].restart()
            answer = again()
        return answer

    def _restore_and_step(self, index: int, action: np.ndarray, with_snapshot: bool) -> Any:
        restored = self._bring_back_one(index, self.episodes[index])
        if restored is True:
            return self._call_one(index, "step", action, with_snapshot)
        return restored or None

    def _bring_back_one(self, index: int, episode: RunningEpisode) -> bool | WorkerLost:
        return self._bring_back({index: episode})[index]

    def _bring_back(self, episodes: Mapping[int, RunningEpisode]) -> dict[int, bool | WorkerLost]:
        verdicts: dict[int, bool | WorkerLost] = dict.fromkeys(episodes, False)
        states = {
            index: (each.seed, each.snapshot, each.length)
            for index, each in episodes.items()
            if self._may_snapshot and each.snapshot
        }
        for index, error in self._call("restore", states).items():
            verdicts[index] = error if isinstance(error, WorkerLost) else error is None
            if verdicts[index] is False:
                log.warning("Episode %d did not take its state back: %s", episodes[index].id, error)
        # An episode of no steps needs only its reset, which is safe in any environment.
        replays = {
            index: each
            for index, each in episodes.items()
            if not verdicts[index] and each.is_replayable and (self._may_replay or not each.length)
        }
        return verdicts | self._replay(replays)

    def _replay(self, episodes: Mapping[int, RunningEpisode]) -> dict[int, bool | WorkerLost]:
        verdicts: dict[int, bool | WorkerLost] = {}
        answers = self._call("reset", {index: (each.seed,) for index, each in episodes.items()})
        longest = max((each.length for each in episodes.values()), default=0)
        with Progress("Replaying the running episode", longest) as progress:
            for step in range(longest + 1):
                for index, answer in answers.items():
                    episode = episodes[index]
                    if isinstance(answer, WorkerLost):
                        verdicts[index] = answer
                    elif (
                        isinstance(answer, RunError)
                        or answer.fingerprint() != episode.fingerprints[step]
                    ):
                        verdicts[index] = False
                        if self._may_replay:
                            log.warning(
                                "The environment did not reproduce episode %d: it differs from "
                                "the record at step %d.",
                                episode.id,
                                step,
                            )
                    elif step == episode.length:
                        verdicts[index] = True
                going = {
                    i: (each.actions[step],) for i, each in episodes.items() if i not in verdicts
                }
                answers = self._call("step", going)
                progress.advance()
        return verdicts

    def _located(self, error: RunError, index: int, where: str) -> RunError:
        name = f"Environment {index}" if len(self) > 1 else "The environment"
        located = RunError(f"{name} failed at {where}: {error}.")
        located.__cause__ = error
        return located


def _value(answer: Any) -> Any:
    if isinstance(answer, RunError):
        raise answer
    return answer
