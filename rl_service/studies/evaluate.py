"""`ExperimentEvaluator`: a policy and a baseline, on the same seeded episodes."""

import contextlib
import dataclasses
import functools
import os
import shutil
from collections.abc import Iterable, Mapping
from typing import Any, Self

from rl_service.collection.observers import Observer
from rl_service.config.simulator import NO_SIMULATOR, GivenSimulator
from rl_service.errors import UsageError
from rl_service.evaluation.output import REPORT, TRAJECTORIES, VIDEOS, OutputFolder
from rl_service.evaluation.runner import (
    DEFAULT_EPISODES,
    PolicyJob,
    Runner,
    check_counts,
    choose_seed,
    read_baselines,
    read_policy,
)
from rl_service.evaluation.scoreboard import Group
from rl_service.evaluation.settings import EvalSettings
from rl_service.evaluation.video import FILM, require_encoder
from rl_service.policies.loading import PolicyLike, PolicySource
from rl_service.signals import StopRequest, handling_signals
from rl_service.studies.evaluate_result import Evaluation
from rl_service.studies.review import review
from rl_service.studies.review_result import Review
from rl_service.workers.worker import Placement


class ExperimentEvaluator:
    """Scores a policy, alone or against a baseline.

        with ExperimentEvaluator("runs/sac", checkpoint="best") as evaluator:
            result = evaluator.evaluate(baseline="schedule.yaml", output_dir="verdict")
        print(result.difference.ci95)

    A policy is "random", a schedule's file, a run, a folder of TF-Agents SavedModel policies, or a
    function from an observation to an action, also as "module:callable". A run brings its own
    simulator for the options left at None, and may be training: its weights are read once, here.
    One that was killed is refused until it has caught up, unless `checkpoint` is given.
    A SavedModel is code, so it must be trusted. `strength` is as for `load_policy`.
    """

    def __init__(
        self,
        policy: PolicyLike,
        checkpoint: str | int | None = None,
        *,
        strength: float | None = None,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        env_python: str | os.PathLike[str] | None = None,
        max_episode_steps: int | None = None,
        ends_are_time_limits: bool | None = None,
        env_discount: bool | None = None,
        controller: str | dict[str, Any] | None = None,
        plant: str | dict[str, Any] | None = None,
        max_env_faults: int | None = None,
        fault_reward: float | None = None,
        num_envs: int = Placement.num_envs,
        worker_type: str = Placement.worker_type,
        ray_address: str | None = Placement.ray_address,
        env_timeout: float = Placement.env_timeout,
    ) -> None:
        given = GivenSimulator(
            env=env,
            env_python=None if env_python is None else os.fspath(env_python),
            max_episode_steps=max_episode_steps,
            ends_are_time_limits=ends_are_time_limits,
            env_discount=env_discount,
            controller=controller,
            plant=plant,
            max_env_faults=max_env_faults,
            fault_reward=fault_reward,
            worker_type=worker_type,
            ray_address=ray_address,
            env_timeout=env_timeout,
        )
        self._source = read_policy(policy, checkpoint, strength)
        self._choose = functools.partial(
            EvalSettings.choose, self._source, given, num_envs, env_kwargs
        )
        has_no_simulator = not env and self._source.run and self._source.run.env.env == NO_SIMULATOR
        self._settings = None if has_no_simulator else self._choose()
        self._plant, self._is_chosen = plant, checkpoint is not None or strength is not None
        self._group = _group("policy", self._source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Nothing is left open: each evaluation ends its own simulators."""

    def evaluate(
        self,
        episodes: int = DEFAULT_EPISODES,
        seed: int | None = None,
        *,
        baseline: PolicyLike | None = None,
        baseline_checkpoint: str | int | None = None,
        output_dir: str | os.PathLike[str] | None = None,
        max_episode_steps: int | None = None,
        observers: Iterable[Observer] = (),
        reuse_baseline: bool = False,
        video: bool = False,
    ) -> Evaluation:
        """A run's own `seed` gives its trainer's evaluation episodes; the default, unseen ones.

        Where there is a controller, that is the default `baseline`; "none" leaves it out.
        `observers` watch the policy's episodes. SIGINT and SIGTERM raise a `KeyboardInterrupt`;
        with an `output_dir`, the same call then carries on after the episodes that had finished.
        """
        check_counts(episodes, seed)
        settings = self._settings or self._choose()  # which refuses
        output = None if output_dir is None else OutputFolder(output_dir)
        given = [] if baseline is None else [baseline]
        baselines = read_baselines(given, settings, [self._source], baseline_checkpoint)
        _check_wishes(output, bool(baselines), reuse_baseline, video)
        limit = GivenSimulator(max_episode_steps=max_episode_steps).max_episode_steps
        spec = settings.spec.with_options({"max_episode_steps": limit})
        settings = dataclasses.replace(settings, spec=spec.rendering() if video else spec)

        with handling_signals(stop := StopRequest()), contextlib.ExitStack() as stack:
            sources = {"policy": self._source}
            groups = {"policy": self._group}
            if baselines:
                (sources["baseline"],) = baselines
                groups["baseline"] = _group("baseline", sources["baseline"])
            seed = choose_seed(seed, sources.values())
            if output:
                stack.enter_context(output.claimed())
            runner = stack.enter_context(contextlib.closing(Runner(settings, episodes, seed)))
            jobs = {
                role: runner.job(
                    source,
                    f"the {role}",
                    output.work / role if output else None,
                    recorded=range(episodes),
                    is_baseline=role == "baseline",
                    observers=observers if role == "policy" else (),
                )
                for role, source in sources.items()
            }
            if output and reuse_baseline and (cache := jobs["baseline"].cache):
                output.bring_back_baseline(cache.folder)
            turns = {groups[role]: [job] for role, job in jobs.items()}
            result = Evaluation.of(runner.score(turns, stop.raise_if_requested))
            if output:
                _publish(result, jobs, output)
            return result

    def evaluate_logs(
        self, logs: str | os.PathLike[str], *, output_dir: str | os.PathLike[str] | None = None
    ) -> Review:
        """Holds a run's policy against the actions in a buffer or a run, with no simulator.

        It claims no return. Proposals that a live run recorded there are shown too.
        """
        return review(self._source, logs, output_dir, self._plant, self._is_chosen)


def _check_wishes(
    output: OutputFolder | None, has_baseline: bool, reuse_baseline: bool, video: bool
) -> None:
    for name, is_wanted in (("reuse_baseline", reuse_baseline), ("video", video)):
        if is_wanted and not output:
            raise UsageError(f"--{name} needs a folder. Add --output_dir.")
    if reuse_baseline and not has_baseline:
        raise UsageError("--reuse_baseline needs to know which. Add --baseline.")
    if video:
        require_encoder()


def _group(role: str, source: PolicySource) -> Group:
    runs = [source.run.path.absolute()] if source.run else []  # now: a simulator may call chdir
    return Group(f"The {role}", runs=runs, role=role.capitalize())


def _publish(result: Evaluation, jobs: Mapping[str, PolicyJob], output: OutputFolder) -> None:
    from rl_service.studies.evaluate_report import evaluation_report  # Matplotlib is slow to load

    with output.publishing(result.to_json()) as folder:
        for role, job in jobs.items():
            assert job.cache and job.recording
            job.recording.join(range(len(result.traces)), folder / TRAJECTORIES[role])
            if (job.cache.folder / FILM).exists():
                shutil.copyfile(job.cache.folder / FILM, folder / VIDEOS[role])
        evaluation_report(result).write(folder / REPORT)
    cache = jobs["baseline"].cache if "baseline" in jobs else None
    output.finish(cache.folder if cache else None)
