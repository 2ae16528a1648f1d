"""`compare`: groups of runs and baselines, scored on the same episodes."""

import contextlib
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_service.config.simulator import GivenSimulator
from rl_service.errors import UsageError
from rl_service.evaluation.output import COMPARISON, REPORT, OutputFolder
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
from rl_service.evaluation.settings import EvalSettings, evaluation_spec, stored_config
from rl_service.evaluation.terms import what_binds
from rl_service.policies.loading import PolicySource, choose_env
from rl_service.reports import run_groups
from rl_service.signals import StopRequest, handling_signals
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import digest
from rl_service.studies.compare_report import comparison_report
from rl_service.studies.compare_result import Comparison

MOST_RUNS = 1_000
_DECIDE_EPISODES = ("env", "env_kwargs", "max_episode_steps")

Lineup = dict[Group, list[PolicySource]]  # groups that have yet to be scored


def compare(
    patterns: Sequence[Path],
    baselines: Sequence[str] = (),
    checkpoint: str | int | None = None,
    episodes: int = DEFAULT_EPISODES,
    seed: int | None = None,
    output_dir: str | None = None,
    given: GivenSimulator | None = None,
    num_envs: int = 1,
    strength: float | None = None,
) -> Comparison:
    """With an `output_dir`, a comparison that was cut short carries on.

    Without `baselines`, the runs' controllers are ranked among them.
    """
    check_counts(episodes, seed)
    output = None if output_dir is None else OutputFolder(output_dir, COMPARISON)
    lineup = _read_groups(run_groups.find_runs(patterns), checkpoint, strength)
    sources, given = [each for its in lineup.values() for each in its], given or GivenSimulator()
    _require_alike(sources, given)
    settings = EvalSettings.choose(sources[0], given, num_envs)
    lineup |= lineup_of(read_baselines(list(dict.fromkeys(baselines)), settings, sources))
    claimed = output.claimed() if output else contextlib.nullcontext()
    with handling_signals(stop := StopRequest()), claimed:
        work = output.work if output else None
        result = rank(lineup, settings, episodes, seed, work, stop.raise_if_requested)
        if output:
            with output.publishing(result.to_json()) as folder:
                asked = [("baseline", name) for name in baselines]
                chosen = ("checkpoint", checkpoint), ("strength", strength)
                comparison_report(result, [*asked, *chosen]).write(folder / REPORT)
            output.finish()
    return result


def lineup_of(baselines: Sequence[PolicySource]) -> Lineup:
    return {Group(each.name): [each] for each in baselines}


def rank(
    lineup: Lineup,
    settings: EvalSettings,
    episodes: int,
    seed: int | None,
    work: Path | None,
    may_stop: Callable[[], None],
) -> Comparison:
    """Finished episodes are kept in `work`, and taken from there. A baseline wins a tie."""
    seed = choose_seed(seed, (source for its in lineup.values() for source in its))
    with contextlib.closing(Runner(settings, episodes, seed)) as runner:

        def job(group: Group, source: PolicySource) -> PolicyJob:
            folder = work / digest(source.fingerprint) if work else None
            return runner.job(source, source.name, folder, range(episodes), not group.runs)

        jobs = {group: [job(group, source) for source in its] for group, its in lineup.items()}
        board = runner.score(jobs, may_stop)
    groups = sorted(board.groups, key=lambda g: (g.standing, g.is_baseline), reverse=True)
    return Comparison(groups, settings, episodes, seed, board.plant)


def _read_groups(
    runs: Sequence[Path], checkpoint: str | int | None, strength: float | None
) -> Lineup:
    if len(runs) > MOST_RUNS:
        raise UsageError(f"--run_dir names {len(runs):,} runs, and the limit is {MOST_RUNS:,}.")
    for run in runs:
        if not RunFolder(run).is_run():
            raise UsageError(f"{run} is not a run with a checkpoint, nor a pattern that finds one.")
    sources = [read_policy(run, checkpoint, strength) for run in runs]
    keys = run_groups.reconciled([run_groups.settings_of(stored_config(s)) for s in sources])
    groups = run_groups.grouped(range(len(runs)), keys)
    names = run_groups.labels([keys[members[0]] for members in groups])
    lineup = {}
    for name, members in zip(names, groups, strict=True):
        its = [sources[index] for index in members]
        seeds = {source.run.seed for source in its if source.run}
        bias = f"Some runs of {name} share a seed." * (len(seeds) < len(its))
        paths = [runs[index] for index in members]
        lineup[Group(name, runs=paths, settings=keys[members[0]], bias=bias)] = its
    return lineup


def _require_alike(sources: Sequence[PolicySource], given: GivenSimulator) -> None:
    """Each run has to fit the first one's spaces, and all have to mean the same episodes."""
    first = sources[0]
    specs = [choose_env(evaluation_spec(s, stored_config(s)), **vars(given)) for s in sources]
    for source, spec in zip(sources, specs, strict=True):
        assert source.run and first.run and spec and specs[0]
        try:
            source.run.bind(first.run.actor.spaces)
        except UsageError:
            name, theirs, ours = source.run.actor.spaces.differences(first.run.actor.spaces)[0]
            ours, theirs = (textwrap.shorten(space, 150) for space in (ours, theirs))
            raise UsageError(
                f"{first.name} and {source.name} have unlike spaces, so they cannot meet the same "
                f"episodes. Compare them apart. The {name} of one is {ours}, and of the "
                f"other {theirs}."
            ) from None
        for option in _DECIDE_EPISODES:
            if (ours := specs[0].options()[option]) != (theirs := spec.options()[option]):
                what = f"{option}: {ours} and {theirs}"
                if option == "env_kwargs":  # by name, since a value may be a secret
                    what = f"{option}: {', '.join(run_groups.differing([ours, theirs]))}"
                raise UsageError(
                    f"{first.name} and {source.name} differ in {what}. Say which is to be used "
                    f"for all, with --{option}."
                )
        if _asked_by(specs[0].plant) != _asked_by(spec.plant):
            raise UsageError(
                f"{first.name} and {source.name} differ in their plant files' guards or "
                "requirements. Say which are to hold for all, with --plant."
            )


def _asked_by(plant: Mapping[str, Any] | None) -> tuple[Any, ...]:
    return what_binds(plant), (plant or {}).get("no_worse", {})
