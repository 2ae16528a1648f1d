"""Running a policy for whole, seeded episodes."""

import collections
import logging
from collections.abc import Callable

import numpy as np

from rl_service.collection.observers import ObserverList
from rl_service.collection.simulators import Simulators
from rl_service.config.private import Secrets
from rl_service.envs.answers import EnvFault
from rl_service.errors import RunError
from rl_service.evaluation.episode_cache import EpisodeCache
from rl_service.evaluation.measures import InfoMeasures
from rl_service.evaluation.starts import Starter
from rl_service.evaluation.terms import Terms
from rl_service.evaluation.traces import Trace, Tracer
from rl_service.policies.base import Policy
from rl_service.policies.guarded import as_asked
from rl_service.workers.pool import MOST_RETRIES

log = logging.getLogger(__name__)

MOST_EPISODES = 100_000
LONGEST_EPISODE = 200_000  # simulator steps, where neither simulator nor user declares a limit
_CUT_OFF = "Evaluation episode %d is cut off at %s simulator steps. Set --max_episode_steps."


def run_episodes(
    envs: Simulators,
    policy: Policy,
    seed: int,
    count: int,
    observer_list: ObserverList | None = None,
    after_step: Callable[[], None] = lambda: None,
    *,
    max_faults: int = 0,
    measures: InfoMeasures | None = None,
    cache: EpisodeCache | None = None,
) -> list[Trace]:
    """Episode i depends on `seed` and i alone, not on the policy or on the number of workers.

    If the simulator ignores its seed, that holds only for `envs` that have yet to be reset.
    An episode lost with its worker is run again from its start, and one that meets a fault ends
    there; observers see both interrupted. Those in `cache` are not run, and the rest join it.
    """
    observer_list, measures = observer_list or ObserverList(envs.spaces), measures or InfoMeasures()
    space, secrets = envs.spaces.action, Secrets(envs.spec.kwargs)
    terms = Terms.of(envs.plant, secrets)
    longest = None if envs.traits.max_episode_steps else LONGEST_EPISODE
    traces = cache.reuse(count) if cache else {}
    waiting = collections.deque(number for number in range(count) if number not in traces)
    starter = Starter(envs, seed, traces[0].start if 0 in traces else "")
    tracers: dict[int, Tracer] = {}  # by worker
    losses: collections.Counter[int] = collections.Counter()

    def finish(number: int, trace: Trace) -> None:
        traces[number] = trace
        if cache:
            cache.keep(number, trace)

    def survive(fault: EnvFault) -> str:
        after_step()  # a signal that stops us may be what ended the simulator
        faults = 1 + sum(bool(trace.fault) for trace in traces.values())
        if faults > max_faults:
            way_on = f"To count it and go on, set --max_env_faults above {max_faults}."
            raise RunError(f"{fault.with_action()} {way_on}") from fault
        log.warning("In an evaluation: %s", fault.with_action())
        observer_list.fault(fault, faults)
        return secrets.message(fault.reason)

    if max_faults:  # or else no fault is kept, so none can be a stop's doing
        envs.check_for_stop = after_step
    envs.episodes.clear()
    while len(traces) < count:
        idle = [index for index in range(len(envs)) if index not in envs.episodes][: len(waiting)]
        if numbers := {index: waiting.popleft() for index in idle}:
            for fault in starter.begin(numbers).values():
                finish(fault.episode, Trace(fault.seed, fault=survive(fault)))
            if numbers.keys() - envs.episodes.keys():
                after_step()  # a stop may have cut a reset off
            for index in numbers.keys() & envs.episodes.keys():
                tracers[index] = Tracer(envs.episodes[index], envs.plant, terms, measures, secrets)
        contexts = {index: episode.context for index, episode in sorted(envs.episodes.items())}
        wanted = {index: policy.act(context) for index, context in contexts.items()}
        actions = {index: np.clip(each, space.low, space.high) for index, each in wanted.items()}
        for index, outcome in envs.step(actions).items():
            episode, reason = envs.episodes[index], None
            if isinstance(outcome, EnvFault):
                reason, outcome = survive(outcome), None
            elif outcome:
                if episode.length == longest and not (outcome.terminated or outcome.truncated):
                    log.warning(_CUT_OFF, episode.id, f"{longest:,}")
                    outcome = outcome._replace(truncated=True)
                before, action = contexts[index], actions[index]
                policy.follow(before, action)
                tracers[index].step(before, as_asked(before, wanted[index]), action, outcome)
                observer_list.step(before, action, outcome)
                if not (outcome.terminated or outcome.truncated):
                    continue
            observer_list.episode(envs.episodes.pop(index), outcome)
            if outcome or reason:
                finish(episode.id, tracers[index].finish(reason))
            elif losses[episode.id] < MOST_RETRIES:
                losses[episode.id] += 1
                waiting.appendleft(episode.id)
            else:
                raise RunError(f"Evaluation episode {episode.id} keeps losing its worker.")
        after_step()
    return [traces[number] for number in range(count)]
