"""Choosing the checkpoint to resume from. Only reads, so a refusal leaves the run as it was."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rl_service.collection.journal_records import can_feed
from rl_service.config.train import TrainConfig
from rl_service.errors import DamageError, UsageError
from rl_service.replay.log.folder import StoredSteps
from rl_service.replay.log.journal_tail import JournalTail
from rl_service.replay.log.metadata import FILE_NAME, ReplayMetadata
from rl_service.storage.checkpoints import Checkpoint, read_checkpoint
from rl_service.storage.journal_format import Backlog
from rl_service.storage.lag import LIVE
from rl_service.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from rl_service.replay.store import ReplayStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumePoint:
    checkpoint: Checkpoint
    steps: StoredSteps
    replay: ReplayMetadata  # that of `steps`, less any segments that were dropped
    damaged: list[Path]  # to set aside
    backlog: Backlog  # what the journal holds since

    def feeds(self, config: TrainConfig) -> bool:
        """Whether the loop can recover from the journal. If not, its steps are only data."""
        before = self.checkpoint.parts["config"]
        is_online = bool(config.collect_steps_per_iteration)
        return is_online and can_feed(self.backlog, before, vars(config))


def find_resume_point(run: RunFolder, drop_damaged_replay: bool) -> ResumePoint | None:
    """The newest checkpoint that verifies, replay included; or None for a new run."""
    paths = run.checkpoints.paths()
    if not paths:
        _require_unused(run)
        return None
    problems: list[str] = []
    damaged: list[Path] = []
    with_whole_weights = None
    for path in reversed(paths):
        try:
            checkpoint = read_checkpoint(path)
        except DamageError as error:
            problems.append(str(error))
        else:
            steps = StoredSteps.of_checkpoint(run, checkpoint)
            lost = steps.segments.damage(steps.metadata.all_segments)
            if not lost:
                for problem in dict.fromkeys(problems):
                    log.warning(problem)
                if problems:
                    log.warning("Falling back to checkpoint %s, which verifies.", path.name)
                backlog = JournalTail.of_checkpoint(run, checkpoint).to_resume()
                return ResumePoint(checkpoint, steps, steps.metadata, damaged, backlog)
            with_whole_weights = with_whole_weights or (checkpoint, steps, lost)
            problems += lost.values()
            damaged += map(steps.segments.path, lost)
        damaged.append(path)

    listing = "\n".join(f"  {problem}" for problem in list(dict.fromkeys(problems))[:10])
    if not with_whole_weights:
        raise DamageError(
            f"No checkpoint in {run.path} verifies:\n{listing}\n"
            "Restore those files from a copy, or start again in another folder."
        )
    checkpoint, steps, lost = with_whole_weights
    remaining = steps.segments.without(steps.metadata, lost)
    cost = f"{steps.num_frames - remaining.num_frames:,} of {steps.num_frames:,} replay steps"
    if not drop_damaged_replay:
        raise DamageError(
            f"No checkpoint in {run.path} verifies:\n{listing}\nRestore those files from a copy, "
            f"or add --drop_damaged_replay to resume without {cost}."
        )
    log.warning("Resuming without %s:\n%s", cost, listing)
    backlog = JournalTail.of_checkpoint(run, checkpoint).to_resume()
    return ResumePoint(checkpoint, steps, remaining, damaged, backlog)


def charge_to_budget(config: TrainConfig, point: ResumePoint) -> TrainConfig:
    """Steps that are kept as data were taken all the same, so `env_steps` counts them."""
    if not config.env_steps or point.feeds(config) or LIVE in point.checkpoint.summary:
        return config
    last = point.checkpoint
    warming = max(config.warmup_steps - last.parts.get("loop", {}).get("warmup_done", 0), 0)
    steps = max(point.backlog.steps - warming, 0)
    iterations = math.ceil(steps / (config.collect_steps_per_iteration * config.num_envs))
    goal = config.train_steps - iterations * config.updates_per_iteration
    return dataclasses.replace(config, train_steps=max(goal, last.train_step))


def refill_replay(replay: "ReplayStore", point: ResumePoint) -> int | None:
    """Returns the number of steps left, if some that the run had collected are lost."""
    saved = point.replay
    replay.restore(saved)
    if saved.num_frames > replay.log.capacity:
        kept, held = f"{replay.log.capacity:,}", f"{saved.num_frames:,}"
        log.warning("Replay keeps the newest %s of its %s steps.", kept, held)
    if not point.checkpoint.parts["config"]["save_replay"]:
        log.warning("Replay was not saved (--nosave_replay), so there is a new warm-up.")
        return 0
    return saved.num_frames if saved.num_frames < point.steps.num_frames else None


def _require_unused(run: RunFolder) -> None:
    """A new run must not overwrite what is left of an old one, or someone else's files."""
    if (run.replay / FILE_NAME).exists():
        raise DamageError(
            f"{run.checkpoints.folder} is missing or empty, though a run was saved here. Restore "
            "it from a copy, or use another folder."
        )
    for path in (run.policies, run.path / FILE_NAME):
        if path.exists():
            raise UsageError(f"{run.path} holds {path.name} but no checkpoint. Use another folder.")
    if run.metrics.exists() and run.metrics.stat().st_size:
        raise UsageError(f"{run.path} holds metrics but no checkpoint. Use another folder.")
