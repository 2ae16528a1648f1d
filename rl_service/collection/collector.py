"""Steps environments and appends what happens to the replay log, always in worker order."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.faults import FaultPolicy
from rl_service.collection.habits import HabitWatch
from rl_service.collection.observers import Audience
from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.host import EnvFault, Outcome
from rl_service.policies.base import Moment, Policy
from rl_service.seeds import episode_seed
from rl_service.storage.state import State

log = logging.getLogger(__name__)

Choose = Callable[[Sequence[Moment]], Sequence[np.ndarray] | np.ndarray]

_RESTORE_NOTES = {
    "state": "A resume restores the running episode with the environment's get_state and "
    "set_state.",
    "replay": "A resume restores the running episode by replaying its actions from its seed.",
    "restart": "A resume closes the running episode as truncated and starts another, so it is not "
    "bit for bit. For that, give the environment get_state and set_state, or pass "
    "--env_restore=replay if old actions are safe to send again.",
}


class StepSink(Protocol):
    """What collection needs of a replay buffer."""

    next_episode: int

    def append(self, rows: np.ndarray) -> None: ...

    def truncate(self, episode: int) -> None: ...


def one_by_one(policy: Policy) -> Choose:
    return lambda moments: [policy.act(moment) for moment in moments]


class Collector:
    """Episodes run on from call to call: only the environment, or a fault of it, ends one."""

    def __init__(
        self,
        envs: EnvGroup,
        replay: StepSink,
        audience: Audience,
        seed: int,
        on_rows: Callable[[np.ndarray], None] = lambda _: None,
        faults: FaultPolicy = FaultPolicy(),  # noqa: B008 (it is frozen)
    ) -> None:
        self.env_steps = 0
        self.faults = 0  # that were survived
        self._envs, self._replay, self._audience = envs, replay, audience
        self._seed, self._on_rows, self._fault_policy = seed, on_rows, faults
        self._habits = HabitWatch(envs.spec, envs.traits)
        self._dormant: dict[int, RunningEpisode] = {}  # loaded, but not yet in an environment

    def start(self, restore: bool = True) -> None:
        """Brings back the loaded episodes where it can, and begins new ones where it cannot."""
        if restore:
            self._envs.restore({i: e for i, e in self._dormant.items() if i < len(self._envs)})
        for index, episode in sorted(self._dormant.items()):
            if index not in self._envs.episodes and episode.length:
                log.info(
                    "Episode %d is closed as truncated after %d steps.", episode.id, episode.length
                )
                self._interrupt(episode)
        self._dormant = {}
        self._begin_episodes()
        log.info(_RESTORE_NOTES[self._envs.restore_method()])
        self._warn(self._habits.at_start())

    def collect(self, choose: Choose, at_most: int | None = None) -> None:
        """One step in each environment. The others' steps are kept before a fault is raised."""
        episodes = sorted(self._envs.episodes.items())[:at_most]
        moments = [episode.moment for _, episode in episodes]
        actions = {
            index: action for (index, _), action in zip(episodes, choose(moments), strict=True)
        }
        outcomes = self._envs.step(actions)

        fatal = None
        for (index, episode), before in zip(episodes, moments, strict=True):
            outcome = outcomes[index]
            if isinstance(outcome, EnvFault):
                try:
                    self._survive(outcome)
                    outcome = self._fault_policy.penalise(episode, outcome)
                except EnvFault as fault:
                    fatal, outcome = fatal or fault, None
            elif outcome:
                self._warn(self._habits.after_step(outcome, episode.length))
            if outcome:
                self._record(before, actions[index], outcome)
                if outcome.terminated or outcome.truncated:
                    self._audience.episode(self._envs.episodes.pop(index), outcome)
            else:
                # Closed now, or a resume would lead it straight back to the same fault.
                self._interrupt(self._envs.episodes.pop(index))
        if fatal:
            raise fatal
        self._begin_episodes()

    def state_dict(self) -> State:
        self._envs.take_snapshots()
        episodes = sorted((self._dormant | self._envs.episodes).items())
        return {
            "env_steps": self.env_steps,
            "episodes": {str(index): episode.state_dict() for index, episode in episodes},
            **({"faults": self.faults} if self.faults else {}),  # a clean run keeps its digest
        }

    def load_state_dict(self, state: State) -> None:
        self.env_steps, self.faults = state["env_steps"], state.get("faults", 0)
        saved = state["episodes"].items()
        self._dormant = {int(index): RunningEpisode.from_state(each) for index, each in saved}

    def _survive(self, fault: EnvFault) -> None:
        """Counts and reports the fault, or raises it if it is one too many."""
        self._fault_policy.admit(fault, self.faults, has_worked=self.env_steps > self.faults)
        self.faults += 1
        self._audience.fault(fault, self.faults)

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            log.warning("%s", warning)

    def _record(self, before: Moment, action: np.ndarray, outcome: Outcome) -> None:
        row = (
            before.episode,
            before.step,
            before.observation,
            action,
            outcome.reward,
            outcome.discount,
            outcome.observation,
            outcome.terminated,
            outcome.truncated,
        )
        rows = np.array([row], self._envs.spaces.step_dtype)
        self._replay.append(rows)
        self.env_steps += 1
        self._on_rows(rows)
        self._audience.step(before, action, outcome)

    def _interrupt(self, episode: RunningEpisode) -> None:
        if episode.length:
            self._replay.truncate(episode.id)
            self._audience.episode(episode, None)

    def _begin_episodes(self) -> None:
        while len(self._envs.episodes) < len(self._envs):
            starts = {}
            for index in range(len(self._envs)):
                if index not in self._envs.episodes:
                    number = self._replay.next_episode
                    self._replay.next_episode += 1
                    starts[index] = number, episode_seed(self._seed, "collection", number)
            for fault in self._envs.try_to_begin(starts).values():
                self._survive(fault)
