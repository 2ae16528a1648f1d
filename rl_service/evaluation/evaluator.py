"""`ExperimentEvaluator`: a policy and a baseline, on the same seeded episodes."""

import contextlib
import json
import logging
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.observers import Audience, Observer
from rl_service.collection.worker import Placement, checked_placement
from rl_service.errors import UsageError
from rl_service.evaluation.output import RESULTS, TRAJECTORIES, staged_output
from rl_service.evaluation.results import Evaluation, Scores
from rl_service.evaluation.rollouts import run_episodes
from rl_service.evaluation.tally import Tally, WholeEpisodeRecorder
from rl_service.policies.loading import PolicyLike, PolicySource, choose_env, resolve_policy
from rl_service.progress import Progress
from rl_service.signals import handling_signals, raise_stopped

log = logging.getLogger(__name__)

DEFAULT_EPISODES = 20
DEFAULT_SEED = 1_000_000  # far from the seeds that people give their runs


class ExperimentEvaluator:
    """Scores a policy, alone or against a baseline.

        with ExperimentEvaluator("runs/sac", checkpoint="best") as evaluator:
            result = evaluator.evaluate(baseline="schedule.yaml", output_dir="verdict")
        print(result.difference.ci95)

    A policy is "random", a schedule's file, a run, a folder of TF-Agents SavedModel policies, or a
    function from an observation to an action. A run brings its own `env` and `env_kwargs`, and may
    be training: its weights are read once, here. A SavedModel is code, so it must be trusted.
    """

    def __init__(
        self,
        policy: PolicyLike,
        checkpoint: str | int = "latest",
        *,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        num_envs: int = Placement.num_envs,
        worker_type: str = Placement.worker_type,
        ray_address: str | None = Placement.ray_address,
        env_timeout: float = Placement.env_timeout,
    ) -> None:
        self._placement = checked_placement(
            Placement(num_envs, worker_type, ray_address, env_timeout)
        )
        self._source = resolve_policy(policy, checkpoint)
        run = self._source.run
        if not (spec := choose_env(run.env if run else None, env, env_kwargs)):
            raise UsageError(f"{self._source.name} does not name its environment. Add --env.")
        self._spec = spec
        self._envs: EnvGroup | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        envs, self._envs = self._envs, None
        if envs is not None:
            envs.close()

    def evaluate(
        self,
        episodes: int = DEFAULT_EPISODES,
        seed: int | None = None,
        *,
        baseline: PolicyLike | None = None,
        baseline_checkpoint: str | int = "latest",
        output_dir: str | os.PathLike[str] | None = None,
        max_episode_steps: int | None = None,
        observers: Iterable[Observer] = (),
    ) -> Evaluation:
        """A run's own `seed` gives its trainer's evaluation episodes; the default, unseen ones.

        `observers` watch the policy's episodes. SIGINT and SIGTERM raise a `KeyboardInterrupt`.
        """
        _require_at_least(1, episodes=episodes, max_episode_steps=max_episode_steps)
        _require_at_least(0, seed=seed)
        with handling_signals(raise_stopped), contextlib.ExitStack() as stack:
            sources = {"policy": self._source}
            if baseline is not None:
                sources["baseline"] = resolve_policy(baseline, baseline_checkpoint)
            seed = _choose_seed(seed, sources.values())
            folder = None
            if output_dir is not None:
                folder = stack.enter_context(staged_output(Path(output_dir).expanduser()))
            stack.callback(self.close)
            envs = self._open_envs(episodes)
            policies = {role: source.bind(envs.spaces) for role, source in sources.items()}

            scores: dict[str, Scores] = {}
            for role, source in sources.items():
                if scores:  # new environments, since some carry state from one episode to the next
                    envs, observers = self._open_envs(episodes), ()
                with _watching(role, envs, episodes, folder) as (tally, recorders):
                    audience = Audience(envs.spaces, [tally, *recorders], observers)
                    run_episodes(
                        envs, policies[role], seed, episodes, audience, max_steps=max_episode_steps
                    )
                scores[role] = Scores(
                    policy=source.name, train_step=source.train_step, traces=tally.traces
                )
                audience.metrics({"event": "eval", **scores[role].to_json()})

            result = Evaluation(
                **vars(scores["policy"]), env=self._spec, seed=seed, baseline=scores.get("baseline")
            )
            if not result.same_starts:
                log.warning(
                    "The environment gave policy and baseline different first observations for "
                    "one seed, so the interval is wider than need be. Have reset() use its seed."
                )
            if folder:
                _write_results(result, envs, folder)
            return result

    def _open_envs(self, episodes: int) -> EnvGroup:
        self.close()
        count = min(self._placement.num_envs, episodes)
        self._envs = EnvGroup(self._spec, checked_placement(self._placement, num_envs=count))
        return self._envs


@contextlib.contextmanager
def _watching(
    role: str, envs: EnvGroup, episodes: int, folder: Path | None
) -> Iterator[tuple[Tally, list[Observer]]]:
    """Our own observers for one side: its tally, and a recorder if there is a folder."""
    with Progress(f"Evaluating the {role}", episodes, "episodes") as progress:
        tally = Tally(envs.spaces, progress)
        if folder:
            with contextlib.closing(WholeEpisodeRecorder(folder / TRAJECTORIES[role])) as recorder:
                yield tally, [recorder]
        else:
            yield tally, []


def _choose_seed(seed: int | None, sources: Iterable[PolicySource]) -> int:
    seen = {source.run.seed: source.name for source in sources if source.run}
    if seed is None:
        return min(set(range(DEFAULT_SEED, DEFAULT_SEED + len(seen) + 1)) - seen.keys())
    if seed in seen:
        log.info("Seed %d gives the episodes on which %s chose its best policy.", seed, seen[seed])
    return operator.index(seed)


def _require_at_least(minimum: int, **values: Any) -> None:
    for name, value in values.items():
        if value is not None and not (hasattr(value, "__index__") and value >= minimum):
            raise UsageError(f"{name} is {value!r}, but must be a whole number, {minimum} or more.")


def _write_results(result: Evaluation, envs: EnvGroup, folder: Path) -> None:
    from rl_service.evaluation.plots import write_plots  # Matplotlib takes half a second to import

    (folder / RESULTS).write_text(json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n")
    write_plots(result, envs.spaces.action, envs.traits.action_names, folder)
