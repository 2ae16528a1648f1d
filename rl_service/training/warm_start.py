"""What a new run takes from elsewhere: a starter buffer, and parts of another run."""

import logging
from dataclasses import dataclass

from rl_service.config.train import TrainConfig
from rl_service.envs.spaces import Spaces
from rl_service.errors import DamageError, UsageError
from rl_service.progress import Progress
from rl_service.replay.folder import StoredSteps, open_steps
from rl_service.replay.log import ReplayLog
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.training.model import Model

log = logging.getLogger(__name__)

_DEFAULT_PARTS = ("actor", "critic", "normalizer")


@dataclass(frozen=True)
class WarmStart:
    parts: dict[str, State]
    steps: StoredSteps | None

    def apply(self, model: Model, replay: ReplayLog) -> int:
        """Copies everything in, and returns the number of steps taken."""
        model.load_state_dict(self.parts, train_step=0)
        if not self.steps:
            return 0
        with Progress("Copying the starter buffer", self.steps.num_frames) as progress:
            for rows in self.steps.chunks():
                replay.append(rows)
                if "normalizer" not in self.parts:
                    model.observe(rows)
                progress.advance(len(rows))
        replay.truncate_all()
        kept, offered = f"{replay.num_rows:,}", f"{self.steps.num_frames:,}"
        log.info(
            "Replay starts with the newest %s of %s steps in %s.", kept, offered, self.steps.folder
        )
        return self.steps.num_frames


def plan_warm_start(config: TrainConfig, spaces: Spaces, model: Model) -> WarmStart:
    """Reads and checks the sources, and writes nothing."""
    parts: dict[str, State] = {}
    steps = open_steps(config.starter_buffer) if config.starter_buffer else None
    if config.init_from:
        source = RunFolder(config.init_from)
        checkpoint = source.read_newest(lambda newest: newest)
        stored = StoredSteps.of_checkpoint(source, checkpoint)
        _require_same_spaces(config.init_from, stored.spaces, spaces)
        parts = _chosen_parts(config, checkpoint, model)
        steps = stored if "replay" in config.init_parts else steps
    if steps:
        _require_same_spaces(str(steps.folder), steps.spaces, spaces)
        for problem in steps.segments.damage(steps.metadata.all_segments).values():
            raise DamageError(f"{problem} Restore it from a copy, or make the buffer again.")
    if config.collect_steps_per_iteration == 0 and not (steps and steps.num_frames):
        raise UsageError(
            "collect_steps_per_iteration=0 trains offline, so it needs steps. Add --starter_buffer."
        )
    return WarmStart(parts, steps)


def _require_same_spaces(source: str, theirs: Spaces, ours: Spaces) -> None:
    for name, there, here in theirs.differences(ours):
        raise UsageError(
            f"{source} has the {name} {there}, but the environment has {here}. "
            "Give the same --env and --env_kwargs for both."
        )


def _chosen_parts(config: TrainConfig, source: Checkpoint, model: Model) -> dict[str, State]:
    fresh, parts = model.state_dict(), {}
    for name in config.init_parts or _DEFAULT_PARTS:
        if name == "replay" or not (config.init_parts or name in fresh):
            continue
        if name not in fresh:
            switch = "--rnd_weight" if name == "rnd" else "--normalize_observations"
            raise UsageError(f"init_parts has {name}, which this run does not use. Add {switch}.")
        if name not in source.parts:
            log.warning("%s has no %s, so that part starts fresh.", config.init_from, name)
            continue
        _require_fit(name, source, fresh[name], config)
        parts[name] = source.parts[name]
    if "normalizer" in source.parts.keys() - parts.keys() and parts.keys() & {"actor", "critic"}:
        log.warning("The networks were trained with a normalizer, which this run does not take.")
    if "rnd" in parts:
        offset = parts["rnd"]["schedule_offset"] + source.train_step
        parts["rnd"] = {**parts["rnd"], "schedule_offset": offset}
    log.info(
        "From %s at train step %d: %s.",
        config.init_from,
        source.train_step,
        ", ".join(parts) or "no weights",
    )
    return parts


def _require_fit(name: str, source: Checkpoint, fresh: State, config: TrainConfig) -> None:
    if name not in ("actor", "critic", "optimizers"):
        return
    stored = source.parts["config"]
    same_sizes = tuple(stored["hidden_sizes"]) == config.hidden_sizes
    if not same_sizes or source.parts[name].keys() != fresh.keys():
        raise UsageError(
            f"The {name} of {config.init_from} ({stored['agent']}, hidden_sizes "
            f"{stored['hidden_sizes']}) does not fit this run ({config.agent}, hidden_sizes "
            f"{list(config.hidden_sizes)}). Match them, or leave it out of --init_parts."
        )
