"""Running a policy for whole, seeded episodes."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from rl_service.collection.env_group import MOST_RETRIES, EnvGroup
from rl_service.collection.observers import Audience
from rl_service.errors import RunError
from rl_service.policies.base import Policy
from rl_service.seeds import episode_seed


class Score(NamedTuple):
    total_reward: float
    length: int


def run_episodes(
    envs: EnvGroup,
    policy: Policy,
    seed: int,
    count: int,
    audience: Audience | None = None,
    after_step: Callable[[], None] = lambda: None,
    max_steps: int | None = None,
) -> list[Score]:
    """Episode i depends on `seed` and i alone, not on the policy or on the number of workers.

    An episode lost with its worker is run again from its start; the audience sees it interrupted.
    One that reaches `max_steps` ends there, as truncated.
    """
    audience = audience or Audience(envs.spaces)
    waiting = collections.deque(range(count))
    scores: dict[int, Score] = {}
    losses: collections.Counter[int] = collections.Counter()
    envs.episodes.clear()
    while len(scores) < count:
        idle = [index for index in range(len(envs)) if index not in envs.episodes][: len(waiting)]
        if starts := {index: waiting.popleft() for index in idle}:
            envs.begin({i: (n, episode_seed(seed, "evaluation", n)) for i, n in starts.items()})
        moments = {index: episode.moment for index, episode in sorted(envs.episodes.items())}
        actions = {index: policy.act(moment) for index, moment in moments.items()}
        for index, outcome in envs.step(actions).items():
            if isinstance(outcome, RunError):
                raise outcome
            if outcome:
                if envs.episodes[index].length == max_steps and not outcome.terminated:
                    outcome = outcome._replace(truncated=True)
                audience.step(moments[index], actions[index], outcome)
                if not (outcome.terminated or outcome.truncated):
                    continue
            episode = envs.episodes.pop(index)
            audience.episode(episode, outcome)
            if outcome:
                scores[episode.id] = Score(episode.total_reward, episode.length)
            elif losses[episode.id] < MOST_RETRIES:
                losses[episode.id] += 1
                waiting.appendleft(episode.id)
            else:
                raise RunError(f"Evaluation episode {episode.id} keeps losing its worker.")
        after_step()
    return [scores[number] for number in range(count)]
