"""What a new run takes from elsewhere: a starter buffer, and parts of another run."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.recfunctions import require_fields

from rl_service.config.options import plain
from rl_service.config.train import TrainConfig
from rl_service.envs.contents import EXTERNAL
from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import DamageError, UsageError
from rl_service.networks.spec import NetworkSpec
from rl_service.policies.stages.chain import Chain
from rl_service.policies.stages.guard import FIXED, Guard
from rl_service.progress import Progress
from rl_service.replay.log.folder import StoredSteps, open_steps
from rl_service.replay.log.replay_log import ReplayLog
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.lag import newest_with_lag
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State

if TYPE_CHECKING:
    from rl_service.learning.learner import Learner

log = logging.getLogger(__name__)

_DEFAULT_PARTS = ("actor", "critic", "normalizer")
_SHAPING = (
    "hidden_sizes",
    "critic_hidden_sizes",
    "activation",
    "layer_norm",
    "history",
    "increments",
)
_RECORD_CONTROLLER = "a buffer from populate --controller, or import a log that has that column"
_RECORD_OTHER = "steps that were recorded or imported with the same --plant"


class WarmStart:
    """Opens its sources at once. `prepare` checks them, and only `apply` changes anything."""

    def __init__(self, config: TrainConfig) -> None:
        self.steps = open_steps(config.starter_buffer) if config.starter_buffer else None
        self._source: tuple[Checkpoint, StoredSteps] | None = None
        self._parts: dict[str, State] = {}
        self.inherited: State = {}  # the options that the networks which it brings rest on
        if config.init_from:
            run = RunFolder(config.init_from)
            newest, lag = newest_with_lag(run)
            if set(config.init_parts) != {"replay"}:
                lag.admit(is_chosen=False, otherwise="--starter_buffer takes its steps alone. ")
            self._source = newest, StoredSteps.of_checkpoint(run, newest)
            taken = newest.parts.keys() & (config.init_parts or _DEFAULT_PARTS)
            self.inherited = _options_behind(taken, newest.parts["config"])
            if "replay" in config.init_parts:
                self.steps = open_steps(run.path)
        self.num_frames = self.steps.num_frames if self.steps else 0
        if config.collect_steps_per_iteration == 0 and not self.num_frames:
            raise UsageError(
                "collect_steps_per_iteration=0 trains offline, so it needs steps. Add "
                "--starter_buffer."
            )

    def prepare(self, config: TrainConfig, learner: "Learner") -> None:
        spaces = learner.spaces
        if self._source:
            _require_same_spaces(str(config.init_from), self._source[1].spaces, spaces)
            source, chain = self._source[0], learner.actor.chain
            if set(config.init_parts) != {"replay"}:
                _require_same_controller(
                    config, source, chain.spec, (self._source[1].spaces, spaces)
                )
            self._parts = _chosen_parts(config, source, learner.state_dict())
            if self._parts.keys() & {"actor", "critic"}:  # what else their inputs rest on
                kinds = {stage.kind for stage in chain.measured} - {"normalizer"}
                self._parts |= {kind: source.parts[kind] for kind in kinds & source.parts.keys()}
        if steps := self.steps:
            self.require_columns(learner.actor.chain)
            for problem in steps.segments.damage(steps.metadata.all_segments).values():
                raise DamageError(f"{problem} Restore it from a copy, or make the buffer again.")
            if not learner.actor.chain.guard and not all(map(_is_finite, steps.chunks())):
                raise UsageError(
                    f"{steps.folder} has steps with a failed sensor or no reward. Give its "
                    "--plant, so that they are kept out of learning."
                )

    def with_codes_of_the_source(self, config: TrainConfig, stages: State) -> State:
        """So that its networks fit under other guards, as when a policy is tried on a plant."""
        if not self._source or set(config.init_parts) == {"replay"}:
            return stages
        theirs = self._source[0].parts["stages"].get(Guard.kind, {})
        ours = {name: x for name, x in stages[Guard.kind].items() if name not in FIXED}
        return stages | {
            Guard.kind: ours | {name: theirs[name] for name in FIXED if name in theirs}
        }

    def require_columns(self, chain: Chain) -> None:
        """Refuses steps that lack what those stages need."""
        if not (steps := self.steps):
            return
        _require_same_spaces(str(steps.folder), steps.spaces, chain.spaces)
        for name, size in chain.row_spaces.columns.items() - steps.spaces.columns.items():
            fix = _RECORD_CONTROLLER if name == CONTROLLER_ACTION else _RECORD_OTHER
            raise UsageError(
                f"This run needs the column {name!r} of size {size} at every step, and "
                f"{steps.folder} lacks it. Give {fix}."
            )

    def apply(self, learner: "Learner", replay: ReplayLog) -> None:
        learner.load_state_dict(self._parts, train_step=0)
        if not (steps := self.steps):
            return
        dtype = learner.spaces.step_dtype
        with Progress("Copying the starter buffer", self.num_frames) as progress:
            for held in steps.chunks():
                rows = held if held.dtype == dtype else require_fields(held, dtype)
                for note in set(dtype.names or ()) - set(held.dtype.names or ()):
                    rows[note] = np.nan
                replay.append(rows)
                learner.observe(rows, known=self._parts)
                progress.advance(len(rows))
        replay.truncate_all()
        learner.actor.chain.load_state_dict(self._parts)  # statistics that were given stay as given
        kept, offered = f"{replay.num_rows:,}", f"{self.num_frames:,}"
        log.info("Replay starts with the newest %s of %s steps in %s.", kept, offered, steps.folder)
        self.steps = self._source = None  # lets go of their files


def _shape_of(stored: State) -> TrainConfig:
    """An option that a stored run lacks has the value that it behaved as."""
    return TrainConfig(**{key: stored[key] for key in _SHAPING if key in stored})


def _options_behind(parts: Collection[str], stored: State) -> State:
    shape, options = _shape_of(stored), State()
    if "actor" in parts:
        options |= {"hidden_sizes": shape.hidden_sizes, "activation": shape.activation}
    if "critic" in parts or "optimizers" in parts:
        widths = shape.critic_hidden_sizes or shape.hidden_sizes
        options |= {"critic_hidden_sizes": widths, "activation": shape.activation}
    if "critic" in parts:
        options["gamma"] = stored["gamma"]
    return options


def _is_finite(rows: np.ndarray) -> bool:
    names = "observation", "next_observation", "reward"
    return all(np.isfinite(rows[name]).all() for name in names)


def tracked(stages: State) -> list[list[float | None]]:
    """The tracking errors that a plant file has declared, from the spec of a run's stages."""
    return [list(pair) for pair in stages.get("tracking", {}).get("pairs", ())]


def coded_range(stages: State, spaces: Spaces) -> list[list[float]]:
    """The actions' bounds that the network's codes span, and which last actions it is shown."""
    guard = stages.get(Guard.kind, {})
    inner = Guard(spaces, np.arange(0), **guard).inner_spaces().action
    return [inner.low.tolist(), inner.high.tolist(), list(guard.get("shown", ()))]


def _require_same_controller(
    config: TrainConfig, source: Checkpoint, stages: State, spaces: tuple[Spaces, Spaces]
) -> None:
    """Weights are a correction to one controller. An external one may be any, as on a plant."""
    stored = source.parts["config"]
    theirs, ours = stored.get("controller"), config.controller
    problem = ""
    if theirs != ours and not (theirs and ours and EXTERNAL in (theirs, ours)):
        name = EnvSpec(controller=theirs).controller_name
        problem = f"with another controller, {name}" if theirs else "with no controller"
        problem = problem if ours else f"on top of a controller, {name}"
    elif ours and stored["reach"] != config.reach:
        problem = f"with --reach={stored['reach']:g}"
    elif tracked(source.parts["stages"]) != tracked(stages):
        problem = "with other tracks in its --plant"
    elif coded_range(source.parts["stages"], spaces[0]) != coded_range(stages, spaces[1]):
        problem = "with other ranges or rate limits in its --plant"
    if problem:
        raise UsageError(
            f"{config.init_from} was trained {problem}, so its networks do not fit this run. Match "
            "that, or take only its steps with --init_parts=replay."
        )


def _require_same_spaces(source: str, theirs: Spaces, ours: Spaces) -> None:
    for name, there, here in theirs.differences(ours):
        raise UsageError(
            f"{source} has the {name} {there}, but the environment has {here}. "
            "Give the same --env and --env_kwargs for both."
        )


def _chosen_parts(
    config: TrainConfig, source: Checkpoint, fresh: dict[str, State]
) -> dict[str, State]:
    parts = {}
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
        if not config.init_parts:
            raise UsageError(
                f"The networks of {config.init_from} were trained on normalised observations, and "
                "would make no sense of raw ones. Add --normalize_observations."
            )
        log.warning("The networks were trained with a normalizer, which init_parts leaves out.")
    if "critic" in parts and "return_scale" in source.parts:  # the unit that the critics are in
        parts["return_scale"] = {**source.parts["return_scale"], "running": {}}
    if "critic" in parts and "model" in source.parts.keys() & fresh.keys():
        parts["model"] = source.parts["model"]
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


def _layout(part: State) -> object:
    shapes = {key: value.shape for key, value in part.items() if isinstance(value, np.ndarray)}
    return shapes, "sizes" in part and NetworkSpec.from_state(part)


def _require_fit(name: str, source: Checkpoint, fresh: State, config: TrainConfig) -> None:
    stored, theirs = source.parts["config"], source.parts[name]
    before = _shape_of(stored)
    is_network = name in ("actor", "critic", "optimizers")
    same_style = all(
        getattr(before, key) == getattr(config, key) for key in ("activation", "layer_norm")
    )
    if _layout(theirs) != _layout(fresh) or (is_network and not same_style):
        differing = [k for k in _SHAPING if getattr(before, k) != getattr(config, k)]

        def described(agent: str, options: TrainConfig) -> str:
            settings = (f"{k} {plain(getattr(options, k))}" for k in differing)
            return ", ".join([agent, *settings])

        raise UsageError(
            f"The {name} of {config.init_from} ({described(stored['agent'], before)}) does not fit "
            f"this run ({described(config.agent, config)}). Match the agent and those options, "
            "or leave it out of --init_parts."
        )
