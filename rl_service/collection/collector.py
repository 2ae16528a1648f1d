"""Steps environments and appends what happens to the replay log, always in worker order."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import Audience
from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.host import Outcome
from rl_service.policies.base import Moment, Policy
from rl_service.replay.log import ReplayLog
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


def one_by_one(policy: Policy) -> Choose:
    return lambda moments: [policy.act(moment) for moment in moments]


class Collector:
    """Episodes run on from call to call: only the environment ends one."""

    def __init__(
        self,
        envs: EnvGroup,
        replay: ReplayLog,
        audience: Audience,
        seed: int,
        on_rows: Callable[[np.ndarray], None] = lambda _: None,
    ) -> None:
        self.env_steps = 0
        self._envs, self._replay, self._audience = envs, replay, audience
        self._seed, self._on_rows = seed, on_rows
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

    def collect(self, choose: Choose, at_most: int | None = None) -> None:
        """One step in each environment. If one fails, the others' steps are kept before raising."""
        episodes = sorted(self._envs.episodes.items())[:at_most]
        moments = [episode.moment for _, episode in episodes]
        actions = {
            index: action for (index, _), action in zip(episodes, choose(moments), strict=True)
        }
        outcomes = self._envs.step(actions)

        fault = None
        for (index, _), before in zip(episodes, moments, strict=True):
            outcome = outcomes[index]
            if isinstance(outcome, Outcome):
                self._record(before, actions[index], outcome)
                if outcome.terminated or outcome.truncated:
                    self._audience.episode(self._envs.episodes.pop(index), outcome)
            else:
                # Closed now, or a resume would lead it straight back to the same fault.
                self._interrupt(self._envs.episodes.pop(index))
                fault = fault or outcome
        if fault:
            raise fault
        if len(self._envs.episodes) < len(self._envs):
            self._begin_episodes()

    def state_dict(self) -> State:
        self._envs.take_snapshots()
        episodes = sorted((self._dormant | self._envs.episodes).items())
        return {
            "env_steps": self.env_steps,
            "episodes": {str(index): episode.state_dict() for index, episode in episodes},
        }

    def load_state_dict(self, state: State) -> None:
        self.env_steps = state["env_steps"]
        saved = state["episodes"].items()
        self._dormant = {int(index): RunningEpisode.from_state(each) for index, each in saved}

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
        starts = {}
        for index in range(len(self._envs)):
            if index not in self._envs.episodes:
                number = self._replay.next_episode
                self._replay.next_episode += 1
                starts[index] = number, episode_seed(self._seed, "collection", number)
        self._envs.begin(starts)
