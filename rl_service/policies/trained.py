"""The policy of one of our runs, read from its checkpoints: in NumPy, even while it trains."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rl_service.config.private import Secrets
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.envs.plant import Plant
from rl_service.envs.plant.file import PlantSource
from rl_service.envs.plant.order import Names
from rl_service.envs.spaces import FlatSpace, Leaf, Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import DamageError, UsageError
from rl_service.policies.actor import Actor
from rl_service.policies.base import Policy
from rl_service.policies.choice import Choice
from rl_service.policies.controller import LocalController
from rl_service.policies.policy_folder import exported_steps
from rl_service.policies.readings import columns_of, reading
from rl_service.policies.serving import serve_in_numpy
from rl_service.replay.log.folder import StoredSteps
from rl_service.storage.checkpoints import Checkpoint, read_checkpoint, read_summary
from rl_service.storage.lag import newest_with_lag
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State, digest

DECISION = "decision"  # the checkpoint part that says whether a run falls back to its controller


@dataclass
class _LastCall:
    state: np.ndarray | None = None
    used_fallback: Any = False


@dataclass(frozen=True)
class TrainedPolicy:
    """Call it on a raw observation, or a batch, for greedy actions in the environment's units.

    Columns that its stages read are given as keywords, or in `info`. It keeps the stages' state,
    such as a history, itself, so `reset` it between episodes.
    """

    path: Path
    train_step: int
    actor: Actor
    env: EnvSpec
    seed: int  # the run's
    names: Names = field(default_factory=dict)
    steps_behind: int = 0  # simulator steps that the run took after its newest checkpoint
    fell_back: bool = False  # its run did, and no strength was asked for
    plant: Plant | None = field(default=None, compare=False, repr=False)  # for units and the period
    controller: LocalController | None = field(default=None, compare=False, repr=False)
    _last: _LastCall = field(default_factory=_LastCall, init=False, compare=False, repr=False)

    @property
    def used_fallback(self) -> Any:
        """Whether the last call's action was the fallback's; for a batch, an array."""
        flags = self._last.used_fallback
        return flags if np.ndim(flags) else bool(flags)

    @property
    def observation_space(self) -> gymnasium.Space:
        return self.actor.spaces.observation.space

    @property
    def action_space(self) -> gymnasium.Space:
        return self.actor.spaces.action.space

    @property
    def strength(self) -> float | None:
        """From 0, which is the controller, to 1, the whole correction; None with no controller."""
        return self.actor.strength

    def with_strength(self, strength: float) -> "TrainedPolicy":
        if self.strength is None:
            raise no_controller(self.path, "strength")
        if not (isinstance(strength, numbers.Real) and 0 <= float(strength) <= 1):
            raise UsageError(f"strength is {strength!r}, but must be a number from 0 to 1.")
        return replace(self, actor=self.actor.with_strength(float(strength)), fell_back=False)

    def with_plant(self, source: PlantSource) -> "TrainedPolicy":
        """Under that plant file's guards, in the place of its run's."""
        names = self.names.get("observation"), self.names.get("action")
        plant = Plant.bind(source, self.actor.spaces, *names)
        return replace(self, actor=self.actor.with_plant(plant), plant=plant, names=plant.names)

    def with_controller(self, controller: Callable[..., Any]) -> "TrainedPolicy":
        if self.strength is None:
            raise no_controller(self.path, "controller=")
        if not callable(controller):
            raise UsageError(
                f"controller is {controller!r}, but must be a function or a class. Import it, and "
                "give that."
            )
        local = LocalController(controller, self.actor.spaces, bool(self.actor.chain.guard))
        return replace(self, controller=local)

    def __call__(self, observation: Any, info: Mapping[str, Any] = {}, **columns: Any) -> Any:
        spaces, may_fail = self.actor.spaces, bool(self.actor.chain.guard)
        flat = _flatten(spaces.observation, observation, may_fail)
        rows, last = flat.reshape(-1, spaces.observation.size), self._last
        if last.state is not None and len(last.state) != len(rows):
            raise UsageError(
                "The batch has changed its size within an episode. Call reset() first."
            )
        info = {**info, **columns}
        if self.controller:
            info = self.controller.complete(rows, info)
        values = {"observation": rows, **columns_of(info, spaces.columns, len(rows), may_fail)}
        actions, used_fallback, state = serve_in_numpy(self.actor, values, last.state)
        if (used_fallback < 0).any():
            raise UsageError(
                "The policy cannot act on that observation, and there is nothing to fall back on, "
                "so nothing is commanded. Give each action a `fallback` in the plant file."
            )
        last.state, last.used_fallback = state, used_fallback.reshape(flat.shape[:-1]) > 0
        actions = actions.reshape(*flat.shape[:-1], spaces.action.size)
        return spaces.action.nest([_as_given(leaf, actions) for leaf in spaces.action.leaves])

    def reset(self) -> None:
        """Begins an episode, for its controller too."""
        self._last.state = None
        if self.controller:
            self.controller.reset()

    def fingerprint(self) -> str:
        return digest(self.actor.arrays())

    def bind(self, spaces: Spaces) -> Policy:
        if not (self.env.env == NO_SIMULATOR and _lies_within(self.actor.spaces, spaces)):
            require_fit(self.actor.spaces, spaces, str(self.path), "--env and --env_kwargs")
        return self.actor


def no_controller(policy: object, option: str) -> UsageError:
    return UsageError(f"{policy} is no run with a controller, so leave out {option}.")


def falls_back(parts: Mapping[str, State]) -> bool:
    return parts.get(DECISION, {}).get("falls_back", False)


def shareable_names(names: Names, options: Mapping[str, Any]) -> Names:
    """A simulator may build a name from its arguments, and an export is made to be passed on."""
    mask = Secrets.of(options).name
    return {kind: labels and list(map(mask, labels)) for kind, labels in names.items()}


def require_fit(ours: Spaces, theirs: Spaces, policy: str, flags: str) -> None:
    """The bounds of continuous observations may differ, as they do not enter the network."""
    same_inputs = _inputs(ours.observation) == _inputs(theirs.observation)
    for name, trained, offered in ours.differences(theirs):
        if name == "action space" or not same_inputs:
            raise UsageError(
                f"{policy} was trained on the {name} {trained}, but the environment has "
                f"{offered}. Check {flags}."
            )


def read_trained_policy(
    path: str | os.PathLike[str], choice: Choice | None, strength: float | None = None
) -> TrainedPolicy:
    """Unless a `strength` is given, all weights of a run that fell back have a strength of 0."""
    run = RunFolder(path)
    newest, steps_behind = admit_weights(run, choice)
    policy = _read(run, newest, "latest" if choice is None else choice)
    # Named as it was given, since reports that are passed on show it.
    policy = replace(policy, path=Path(path).expanduser(), steps_behind=steps_behind)
    if strength is not None:
        return policy.with_strength(strength)
    if policy.fell_back or falls_back(newest.parts):
        return replace(policy.with_strength(0), fell_back=True)
    return policy


def admit_weights(run: RunFolder, choice: Choice | None) -> tuple[Checkpoint, int]:
    """The newest checkpoint, and how many simulator steps it is behind the run."""
    newest, lag = newest_with_lag(run)
    lag.admit(choice is not None, "To take them all the same, ask for the checkpoint 'latest'. ")
    return newest, lag.steps


def _read(run: RunFolder, newest: Checkpoint, choice: Choice) -> TrainedPolicy:
    latest, best = _policy_of(run, newest), newest.parts.get("best")
    if choice in ("latest", latest.train_step):
        return latest
    if isinstance(choice, int) and (checkpoint := _read_retained(run, choice)):
        return _policy_of(run, checkpoint)
    leader = best or newest.parts.get("evaluations", {}).get("withheld")
    if leader and (choice == leader["train_step"] or (choice == "best" and best)):
        actor = Actor.from_state(latest.actor.spaces, leader["actor"])
        return replace(latest, train_step=leader["train_step"], actor=actor)
    if not isinstance(choice, int):
        why = newest.summary.get("no_best") or "it has not been evaluated yet (see --eval_interval)"
        raise UsageError(f"{run.path} has no best policy, since {why}. Use --checkpoint=latest.")
    if export := exported_steps(run.policies).get(choice):
        from rl_service.policies.saved_model import read_exported_actor

        try:
            actor = read_exported_actor(export, like=latest.actor)
            return replace(latest, train_step=choice, actor=actor)
        except DamageError:
            if export.exists():
                raise
    kept = {
        "checkpoints": sorted(set(_retained_steps(run).values())),
        "policy exports": sorted(exported_steps(run.policies)),
        "the best evaluation": [best["train_step"]] if best else [],
    }
    listing = "; ".join(f"{name} at {', '.join(map(str, s))}" for name, s in kept.items() if s)
    raise UsageError(f"{run.path} has no policy of train step {choice}. It has {listing}.")


def _policy_of(run: RunFolder, checkpoint: Checkpoint) -> TrainedPolicy:
    parts, config = checkpoint.parts, checkpoint.parts["config"]
    spaces = StoredSteps.of_checkpoint(run, checkpoint).spaces
    actor = Actor.from_state(spaces, parts | parts["actor"])
    env, own_names = EnvSpec.of(config), parts.get("names", {})
    plant = Plant.bind(env.plant, spaces, own_names.get("observation"), own_names.get("action"))
    names = shareable_names(own_names, config)
    policy = TrainedPolicy(run.path, checkpoint.train_step, actor, env, config["seed"], names)
    # A schedule is data. Code that a run names is never imported here.
    schedule = LocalController(env.controller, spaces) if isinstance(env.controller, dict) else None
    return replace(policy, fell_back=falls_back(parts), plant=plant, controller=schedule)


def _retained_steps(run: RunFolder) -> dict[Path, int]:
    steps = {}
    for path in run.checkpoints.paths():
        with contextlib.suppress(DamageError):
            steps[path] = read_summary(path)["train_step"]
    return steps


def _read_retained(run: RunFolder, train_step: int) -> Checkpoint | None:
    for path, step in reversed(_retained_steps(run).items()):
        try:
            if step == train_step:
                return read_checkpoint(path)
        except DamageError:
            if path.exists():  # or else the live run has pruned it, which is no damage
                raise
    return None


def _lies_within(ours: Spaces, theirs: Spaces) -> bool:
    """A plant file's spaces are plain vectors, perhaps with narrower ranges."""
    pairs = (ours.observation, theirs.observation), (ours.action, theirs.action)
    if any(a.size != b.size or a.is_choice.any() or b.is_choice.any() for a, b in pairs):
        return False
    low, high = (x.astype(ours.action.dtype) for x in (theirs.action.low, theirs.action.high))
    return bool(((low <= ours.action.low) & (ours.action.high <= high)).all())


def _inputs(space: FlatSpace) -> list[Any]:
    choices = [(at, space.low[at], space.high[at]) for at in np.flatnonzero(space.is_choice)]
    return [[(leaf.path, leaf.shape) for leaf in space.leaves], choices]


def _as_given(leaf: Leaf, actions: np.ndarray) -> Any:
    """One choice is an int, as in training, since environments look it up."""
    part = actions[..., leaf.columns].astype(leaf.dtype).reshape(actions.shape[:-1] + leaf.shape)
    return int(part) if leaf.categorical and not part.shape else part


def _flatten(space: FlatSpace, observation: Any, may_fail: bool) -> np.ndarray:
    """As `FlatSpace.flatten`, but keeping leading dimensions."""
    try:
        columns = []
        for leaf in space.leaves:
            part = reading(leaf.pick(observation), leaf.dtype, leaf.name or "it", may_fail)
            outer = part.shape[: max(part.ndim - len(leaf.shape), 0)]
            if part.shape != outer + leaf.shape:
                raise ValueError(f"{leaf.name or 'it'} has the shape {part.shape}")
            part = part.reshape(*outer, math.prod(leaf.shape))
            low, high = space.low[leaf.columns], space.high[leaf.columns]
            if leaf.categorical and not may_fail and ((part < low) | (part > high)).any():
                raise ValueError(f"{leaf.name or 'it'} is none of its choices")
            columns.append(part)
        return np.concatenate(columns, axis=-1)
    except (ValueError, TypeError, LookupError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"The observation does not fit {space.space}: {cause}.") from None
