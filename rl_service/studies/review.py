"""`evaluate --logs`: a run's policy against what was done in recorded steps."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.config.private import Secrets
from rl_service.envs.plant import Plant
from rl_service.envs.plant.order import require_same_order
from rl_service.envs.spaces import CONTROLLER_ACTION, PROPOSED_ACTION, Spaces
from rl_service.errors import UsageError
from rl_service.evaluation.logs.blocks import Block, blocks_of
from rl_service.evaluation.logs.experience import Experience
from rl_service.evaluation.logs.proposals import Proposer
from rl_service.evaluation.logs.survey import POLICY, RECORDED, Survey, good_rows
from rl_service.evaluation.output import REPORT, OutputFolder
from rl_service.evaluation.terms import Terms
from rl_service.policies.loading import PolicySource
from rl_service.policies.trained import TrainedPolicy
from rl_service.progress import Progress
from rl_service.replay.log.folder import StoredSteps, open_steps
from rl_service.reports.tables import counted
from rl_service.storage.run_folder import RunFolder
from rl_service.studies.review_result import Review


def review(
    source: PolicySource,
    logs: str | os.PathLike[str],
    output_dir: str | os.PathLike[str] | None = None,
    plant_file: str | dict[str, Any] | None = None,
    is_chosen: bool = False,
) -> Review:
    """A live run on its own steps is judged by what it proposed, unless its weights are chosen."""
    if not (policy := source.run):
        raise UsageError(f"{source.name} is no run, and only a run can be held against logs.")
    steps = open_steps(logs)
    _require_fit(policy, steps, str(logs))
    if plant_file or not (plant := policy.plant):
        names = policy.names.get("observation"), policy.names.get("action")
        plant = Plant.bind(plant_file, policy.actor.spaces, *names)
    terms = Terms.of(plant, Secrets(policy.env.kwargs))
    proposers: dict[str, Callable[[Block], np.ndarray]] = {}
    proposers[POLICY] = Proposer(policy.actor.with_plant(plant)).propose
    is_own = steps.folder.resolve() == RunFolder(policy.path).replay.resolve()
    if PROPOSED_ACTION in steps.spaces.columns:
        recorded = {RECORDED: _recorded}
        proposers = recorded | proposers if is_own and not is_chosen else proposers | recorded

    output = None if output_dir is None else OutputFolder(output_dir)
    with output.claimed() if output else contextlib.nullcontext():
        training, lost = _training_of(policy.path, policy.train_step)
        is_good = functools.partial(good_rows, plant)
        experience = Experience.of(training, is_good) if training else None
        survey = Survey(steps.num_frames, plant, terms, proposers, experience)
        with Progress("Reading the logs", steps.num_frames) as progress:
            for block in blocks_of(steps):
                survey.add(block)
                progress.advance(len(block.rows))
        result = Review(
            policy=policy,
            logs=os.fspath(logs),
            steps=steps.num_frames,
            terms=terms,
            survey=survey,
            training_steps=sum(each.num_frames for each in training) if experience else 0,
            lost_training=lost,
            lacks_controller=CONTROLLER_ACTION in _missing_columns(policy, steps),
        )
        if output:
            from rl_service.studies.review_report import review_report  # Matplotlib is slow to load

            with output.publishing(result.to_json()) as folder:
                chosen = policy.train_step if is_chosen or not is_own else None
                review_report(result, chosen, plant_file).write(folder / REPORT)
            output.finish()
    return result


def _recorded(block: Block) -> np.ndarray:
    return block.rows[PROPOSED_ACTION]


def _training_of(run: Path, train_step: int | None = None) -> tuple[list[StoredSteps], bool]:
    """The steps of a run that has learned, and of those it began from; and whether one is gone."""
    found: dict[Path, list[StoredSteps]] = {}
    folder = RunFolder(run)
    while folder.is_run():
        newest = folder.read_newest(lambda checkpoint: checkpoint)
        has_learned = newest.train_step if train_step is None else train_step
        found[folder.path.resolve()] = [open_steps(folder.path)] if has_learned else []
        config, train_step = newest.parts["config"], None
        if not config.get("init_from") or set(config.get("init_parts") or ()) == {"replay"}:
            break
        if (folder := RunFolder(config["init_from"])).path.resolve() in found:
            break
    return [steps for each in found.values() for steps in each], not folder.is_run()


def _missing_columns(policy: TrainedPolicy, steps: StoredSteps) -> list[str]:
    return [name for name, _ in policy.actor.spaces.columns.items() - steps.spaces.columns.items()]


def _require_fit(policy: TrainedPolicy, steps: StoredSteps, logs: str) -> None:
    """Bounds may differ: a log's come from a plant file, and a policy's from its simulator."""
    if not steps.num_frames:
        raise UsageError(f"{logs} holds no steps yet.")
    require_same_order(policy.names, steps.names, policy.path, logs)
    ours, theirs = map(_layout, (policy.actor.spaces, steps.spaces))
    if ours != theirs:
        raise UsageError(
            f"{policy.path} has {ours}, but {logs} has {theirs}. Import the logs with the run's "
            "own --plant or --env."
        )
    for name in set(_missing_columns(policy, steps)) - {CONTROLLER_ACTION}:
        raise UsageError(f"The policy needs {name!r} at every step, and {logs} has no such column.")


def _layout(spaces: Spaces) -> str:
    return (
        f"{counted(spaces.observation.size, 'reading')} and {counted(spaces.action.size, 'action')}"
    )
