"""The seeded episodes on which policies are scored, one after another."""

import contextlib
import dataclasses
import itertools
import logging
import operator
import uuid
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.collection.observers import EpisodeEvent, Observer, ObserverList, StepEvent
from rl_service.collection.simulators import Simulators
from rl_service.config.private import Secrets
from rl_service.envs.bounds import misfit
from rl_service.envs.plant import Plant
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RunError, UsageError
from rl_service.evaluation.episode_cache import EpisodeCache
from rl_service.evaluation.measures import InfoMeasures
from rl_service.evaluation.recording import Recording
from rl_service.evaluation.repeats import repeats
from rl_service.evaluation.results import Scores
from rl_service.evaluation.rollouts import MOST_EPISODES, run_episodes
from rl_service.evaluation.scoreboard import Group, Scoreboard
from rl_service.evaluation.settings import EvalSettings
from rl_service.evaluation.terms import Terms
from rl_service.evaluation.video import Camera
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.loading import (
    CONTROLLER,
    PolicyLike,
    PolicySource,
    is_word,
    resolve_policy,
    source_checksum,
)
from rl_service.policies.stages.guard import Guard, figures_of
from rl_service.policies.trained import TrainedPolicy
from rl_service.progress import Progress

log = logging.getLogger(__name__)

DEFAULT_EPISODES = 20
DEFAULT_SEED = 1_000_000  # far from the seeds that people give their runs


@dataclasses.dataclass(frozen=True)
class PolicyJob:
    """One policy's turn."""

    source: PolicySource
    name: str  # as the log calls it
    is_baseline: bool
    observers: Iterable[Observer]
    cache: EpisodeCache | None = None  # without it, nothing is written
    recording: Recording | None = None


class Runner:
    """Each policy gets new environments, since some carry state from one episode to the next."""

    def __init__(self, settings: EvalSettings, episodes: int, seed: int) -> None:
        self.settings, self.episodes, self.seed = settings, operator.index(episodes), seed
        count = min(settings.placement.num_envs, self.episodes)
        self._placement = dataclasses.replace(settings.placement, num_envs=count)
        self._measures = InfoMeasures()
        self._secrets = Secrets(settings.spec.kwargs)
        self.envs = Simulators(settings.spec, self._placement)
        self._terms = Terms.of(self.envs.plant, self._secrets)
        self._is_used = False

    def close(self) -> None:
        self.envs.close()

    def job(
        self,
        source: PolicySource,
        name: str,
        folder: Path | None,
        recorded: Container[int],
        is_baseline: bool,
        observers: Iterable[Observer] = (),
    ) -> PolicyJob:
        """Refuses a policy that does not fit. `folder` keeps every step of those `recorded`."""
        source.bind(self.envs)
        if source.run and _has_other_guards(source.run, self.envs.plant):
            log.warning(
                "%s is scored under other guards than its own. To ship it so, give export-policy "
                "the same --plant.",
                source.name,
            )
        spec = self.settings.spec_for(source)
        if source is CONTROLLER and not spec.controller:
            raise UsageError("There is no controller here to score. Add --controller.")
        if not folder:
            return PolicyJob(source, name, is_baseline, observers)
        # Nothing tells whether a function still does what it did, so its work is never reused.
        weights = source.fingerprint or uuid.uuid4().hex
        weights += source_checksum(spec.controller) if isinstance(spec.controller, str) else ""
        cache = EpisodeCache(folder, (weights, spec.options(), spec.renders, self.seed), name)
        if any(path.parent != cache.folder for path in folder.glob("*/[0-9]*.json")):
            log.info(
                "Unfinished episodes of %s are not reused where their weights, environment, "
                "settings or seeds were, or may have been, others.",
                name,
            )
        recording = Recording(cache.folder, recorded, self._secrets)
        return PolicyJob(source, name, is_baseline, observers, cache, recording)

    def score(
        self, jobs: Mapping[Group, Sequence[PolicyJob]], may_stop: Callable[[], None]
    ) -> Scoreboard:
        """Baselines go first, so that a broken one costs nothing."""
        order = sorted(jobs, key=lambda group: not jobs[group][0].is_baseline)
        scored = {group: [self._score(job, may_stop) for job in jobs[group]] for group in order}
        # An episode that is a repeat for one policy is so for all, even if they act at random.
        everyone = itertools.chain(*scored.values())
        found = (repeats(each.traces, self._placement.num_envs) for each in everyone)
        shared = frozenset[int]().union(*found)
        groups: list[Group] = []
        for group, its in jobs.items():
            is_baseline = its[0].is_baseline
            groups.append(
                dataclasses.replace(
                    group,
                    scores=[dataclasses.replace(each, repeats=shared) for each in scored[group]],
                    recordings=[job.recording for job in its],
                    is_baseline=is_baseline,
                    number=sum(each.is_baseline == is_baseline for each in groups),
                )
            )
        if baselines := [group for group in groups if group.is_baseline]:
            (best,) = max(baselines, key=operator.attrgetter("standing")).scores
            groups = [dataclasses.replace(group, baseline=best) for group in groups]
        return Scoreboard(groups, self.settings, self.episodes, self.seed, self.envs.plant)

    def _score(self, job: PolicyJob, may_stop: Callable[[], None]) -> Scores:
        source, done = job.source, self._count_finished(job)
        if done < self.episodes:
            self._renew_envs(self.settings.spec_for(source))
        policy = source.bind(self.envs)
        with contextlib.ExitStack() as stack:
            title = f"Evaluating {job.name}"
            progress = stack.enter_context(Progress(title, self.episodes, "episodes", done))
            own: list[Observer | None] = [_Counter(progress), job.recording]
            if job.cache and self.settings.spec.renders:
                camera = Camera(self.envs, job.cache.folder)
                own.append(stack.enter_context(contextlib.closing(camera)))
            observer_list = ObserverList(self.envs.spaces, filter(None, own), job.observers)
            traces = run_episodes(
                self.envs,
                _OnProbation(policy) if job.is_baseline else policy,
                self.seed,
                self.episodes,
                observer_list,
                may_stop,
                max_faults=self.settings.max_faults,
                measures=self._measures,
                cache=job.cache,
            )
        tallies, steps = [each.asked for each in traces], sum(each.length for each in traces)
        names = [action.name for action in self._terms.actions]
        scores = Scores(
            policy=source.name,
            train_step=source.train_step,
            steps_behind=source.run.steps_behind if source.run else 0,
            strength=source.run.strength if source.run else None,
            fell_back=bool(source.run and source.run.fell_back),
            is_controller=source.make is CONTROLLER.make,
            traces=traces,
            terms=self._terms,
            fault_reward=self.settings.fault_reward,
            misfit=misfit(tallies, steps, self.envs.spaces.action, names),
        )
        observer_list.metrics({"event": "eval", **scores.to_json()})
        return scores

    def _count_finished(self, job: PolicyJob) -> int:
        """First forgets those whose recording is missing or damaged, so that they run again."""
        if not (job.cache and job.recording):
            return 0
        for number, trace in job.cache.read(self.episodes).items():
            if trace.length and not job.recording.is_whole(number):
                job.cache.forget(number)
        return sum(number < self.episodes for number in job.cache.numbers())

    def _renew_envs(self, spec: EnvSpec) -> None:
        if self._is_used or spec.controller != self.settings.spec.controller:
            self.envs.close()
            self.envs = Simulators(spec, self._placement)
        self._is_used = True


def _has_other_guards(run: TrainedPolicy, plant: Plant) -> bool:
    own = run.actor.chain.spec.get(Guard.kind) or figures_of(Plant.bind(None, plant.spaces))
    return plant.has_file and any(own.get(key) != x for key, x in figures_of(plant).items())


class _OnProbation(Policy):
    """A baseline that cannot choose even one action is the user's mistake, and so a refusal."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._has_acted = policy, False

    def act(self, context: StepContext) -> np.ndarray:
        try:
            action = self._policy.act(context)
        except RunError as error:
            if self._has_acted:
                raise
            raise UsageError(f"The baseline cannot act here. {error}") from error
        self._has_acted = True
        return action

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        self._policy.follow(context, action)


class _Counter(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_step(self, step: StepEvent) -> None:
        self._progress.advance(0)

    def on_episode(self, episode: EpisodeEvent) -> None:
        self._progress.advance(not episode.interrupted)


def read_policy(
    policy: PolicyLike, checkpoint: str | int | None = None, strength: float | None = None
) -> PolicySource:
    """A run keeps the name that it was given by, which is what a reader knows it as."""
    source = resolve_policy(policy, checkpoint, strength)
    if source.run and not callable(policy):
        return dataclasses.replace(source, name=str(Path(policy).expanduser()))
    return source


def read_baselines(
    given: Sequence[PolicyLike],
    settings: EvalSettings,
    sources: Sequence[PolicySource],
    checkpoint: str | int | None = None,
) -> list[PolicySource]:
    """Those given, but for "none". If none is given, each controller that the `sources` have."""
    if given:
        return [read_policy(each, checkpoint) for each in given if not is_word(each, "none")]
    found: dict[str, PolicySource] = {}
    for source in sources:
        if source is not CONTROLLER and (controller := settings.spec_for(source).controller):
            name = f"controller of {source.name}" if found else CONTROLLER.name
            baseline = dataclasses.replace(CONTROLLER, name=name, controller=controller)
            found.setdefault(repr(controller), baseline)
    return list(found.values())


def choose_seed(seed: int | None, sources: Iterable[PolicySource]) -> int:
    """Unless one is given, a seed whose episodes none of the runs has met."""
    seen = {source.run.seed: source.name for source in sources if source.run}
    if seed is None:
        return min(set(range(DEFAULT_SEED, DEFAULT_SEED + len(seen) + 1)) - seen.keys())
    if seed in seen:
        log.info("Seed %d gives the episodes on which %s chose its best policy.", seed, seen[seed])
    return operator.index(seed)


def check_counts(episodes: Any, seed: Any) -> None:
    if not (hasattr(episodes, "__index__") and 1 <= episodes <= MOST_EPISODES):
        raise UsageError(
            f"episodes is {episodes!r}, but must be a whole number from 1 to {MOST_EPISODES:,}."
        )
    if seed is not None and not (hasattr(seed, "__index__") and seed >= 0):
        raise UsageError(f"seed is {seed!r}, but must be a whole number, 0 or more.")
