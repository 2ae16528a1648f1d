"""Environments stepped side by side, whose episodes outlive their workers and the trainer."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from rl_service.collection.pool import MOST_RETRIES, Answers, WorkerPool
from rl_service.collection.restoring import Restorer
from rl_service.collection.running_episode import RunningEpisode
from rl_service.collection.worker import Placement
from rl_service.envs.factory import EnvSpec
from rl_service.envs.host import Outcome
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError

__all__ = ["MOST_RETRIES", "EnvGroup"]

log = logging.getLogger(__name__)


class EnvGroup:
    """Holds a running episode for each worker. Whoever sees one end takes it out of `episodes`."""

    def __init__(self, spec: EnvSpec, placement: Placement, env_restore: str = "auto") -> None:
        self.episodes: dict[int, RunningEpisode] = {}  # by worker
        self._pool = WorkerPool(spec, placement)
        self._restorer = Restorer(self._pool, env_restore)
        self.traits = self._pool.traits
        self.spaces = Spaces.from_description(self.traits.spaces)

    def __len__(self) -> int:
        return len(self._pool)

    def close(self) -> None:
        self._pool.close()

    def begin(self, starts: Mapping[int, tuple[int, int]]) -> None:
        """Resets each of those workers for an (episode id, seed). Raises after trying all."""

        def reset(indices: Iterable[int]) -> Answers:
            with_snapshot = self._restorer.may_snapshot
            return self._pool.call("reset", {i: (starts[i][1], with_snapshot) for i in indices})

        faults = []
        for index, answer in self._pool.despite_losses(reset(starts), reset).items():
            self.episodes.pop(index, None)
            if isinstance(answer, RunError):
                where = f"the reset of episode {starts[index][0]}"
                faults.append(self._located(answer, index, where))
            else:
                self.episodes[index] = RunningEpisode.begin(*starts[index], answer)
        if faults:
            raise faults[0]

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome | RunError | None]:
        """Advances the episodes. None means that one was lost with its worker, beyond restoring."""

        def step(indices: Iterable[int]) -> Answers:
            calls = {index: (actions[index], self._wants_snapshot(index)) for index in indices}
            return self._pool.call("step", calls)

        def restore_and_step(indices: list[int]) -> Answers:
            verdicts = self._restorer.bring_back({index: self.episodes[index] for index in indices})
            failures = {index: verdict or None for index, verdict in verdicts.items()}
            return failures | step(index for index in indices if verdicts[index] is True)

        outcomes = self._pool.despite_losses(step(actions), restore_and_step)
        for index, outcome in outcomes.items():
            episode = self.episodes[index]
            if isinstance(outcome, RunError):
                where = f"step {episode.length + 1} of episode {episode.id}"
                outcomes[index] = self._located(outcome, index, where)
            elif outcome:
                episode.advance(actions[index], outcome, self._restorer.record_limit)
                self._pool.forgive(index)
        return outcomes

    def take_snapshots(self) -> None:
        """Brings the snapshots up to date. A worker lost meanwhile is replaced at its next step."""
        if self._restorer.may_snapshot:
            stale = {index: () for index, each in self.episodes.items() if each.snapshot is None}
            for index, snapshot in self._pool.call("snapshot", stale).items():
                if not isinstance(snapshot, RunError):
                    self.episodes[index].snapshot = snapshot

    def restore(self, episodes: Mapping[int, RunningEpisode]) -> None:
        """Brings back those episodes that can be; they then appear in `self.episodes`."""

        def bring_back(indices: Iterable[int]) -> Answers:
            return self._restorer.bring_back({index: episodes[index] for index in indices})

        for index, verdict in self._pool.despite_losses(bring_back(episodes), bring_back).items():
            if verdict is True:
                self.episodes[index] = episodes[index]
            elif verdict:
                # Given up, or every later resume would end the same way.
                log.warning("Episode %d could not be restored: %s.", episodes[index].id, verdict)
                self._pool.forgive(index)

    def restore_method(self) -> str:
        """How a running episode would come back: by state, replay or restart."""
        self.take_snapshots()
        if self._restorer.may_snapshot and any(each.snapshot for each in self.episodes.values()):
            return "state"
        return "replay" if self._restorer.may_replay else "restart"

    def _wants_snapshot(self, index: int) -> bool:
        """A remote worker may be gone by the time one is needed, so it sends one at every step."""
        may_need = self._pool.is_remote and self._restorer.may_snapshot
        return may_need and bool(self.episodes[index].snapshot)

    def _located(self, error: RunError, index: int, where: str) -> RunError:
        name = f"Environment {index}" if len(self) > 1 else "The environment"
        located = RunError(f"{name} failed at {where}: {error}.")
        located.__cause__ = error
        return located
