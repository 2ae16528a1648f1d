"""`train`: starts a run, or resumes the one in its folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_service.collection.info_names import try_info_names
from rl_service.collection.observers import Observer
from rl_service.collection.simulators import Simulators
from rl_service.config.agents import AGENTS
from rl_service.config.given import given_values
from rl_service.config.private import holds_text
from rl_service.config.resume import refuse_changes
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.train import TrainConfig, run_dir_of
from rl_service.envs.answers import EnvTraits
from rl_service.envs.contents import with_contents
from rl_service.envs.plant import Plant
from rl_service.envs.plant.order import require_same_order
from rl_service.envs.spaces import PROPOSED_ACTION, Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import DamageError, UsageError
from rl_service.plugins import load_callable
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.replay.log.folder import StoredSteps
from rl_service.replay.log.metadata import ReplayMetadata
from rl_service.signals import StopRequest, stoppable
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State
from rl_service.storage.upgrade import evaluation_steps
from rl_service.training import offline, planning, plant_changes, privacy, threads
from rl_service.training.no_simulator import traits_without_simulator
from rl_service.training.recovery import ResumePoint, charge_to_budget, find_resume_point
from rl_service.training.run import drive
from rl_service.training.warm_start import WarmStart
from rl_service.workers.worker import Placement

if TYPE_CHECKING:
    from rl_service.training.training_run import TrainingRun

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    train_step: int
    env_steps: int  # those of training
    best_mean_return: float | None  # None if no evaluation is called best
    best_train_step: int | None
    evaluation_steps: int = 0
    evaluation_error: str | None = None  # if the last evaluation failed
    failed_evaluations: int = 0
    no_best: str | None = None  # why none is called best
    decision: dict[str, Any] | None = None  # with a controller: whether it falls back, and why
    breaches: dict[str, Any] | None = None  # with a plant file: the steps past each limit so far
    action_variation: list[float] | None = None  # offline: of each action, as a share of its range
    has_simulator: bool = True

    @property
    def total_env_steps(self) -> int:
        return self.env_steps + self.evaluation_steps


def train(config: TrainConfig, observers: Iterable[Observer] = ()) -> TrainResult:
    """Trains to the end of the budget, from the run's newest checkpoint if it has one.

    A signal to stop, or `max_hours`, saves a checkpoint and then raises a `KeyboardInterrupt`.
    """
    with stoppable(config.max_hours) as stop, contextlib.ExitStack() as resources:
        start = Start(config, stop, resources)
        if result := start.earlier_result():
            return result
        if start.config.agent == "imitate" and start.config.collect_steps_per_iteration:
            raise UsageError(
                "agent=imitate copies logged actions, and would have only its own. Give it a "
                "--starter_buffer and --collect_steps_per_iteration=0."
            )
        simulators = None
        if start.config.env != NO_SIMULATOR:
            where = Placement.of(start.config)
            simulators = Simulators(start.spec, where, start.config.env_restore)
            resources.callback(simulators.close)
            if start.is_new and start.config.collect_steps_per_iteration:
                try_info_names(simulators)
        elif start.config.collect_steps_per_iteration:
            raise UsageError(
                f"{start.shown} has no simulator to take steps in. Give --env, train offline with "
                "--collect_steps_per_iteration=0, or carry a live run on with LiveRun."
            )
        run = start.open(simulators.traits if simulators else None, observers, simulators)
        drive(run, simulators)
        return _result(start.config, start.shown, run.summary(), run.evaluations.best)


class Start:
    """All that comes before a run is opened. A refusal writes nothing."""

    def __init__(self, config: TrainConfig, stop: StopRequest, resources: contextlib.ExitStack):
        self.shown, self._given = run_dir_of(config), given_values(config)
        self._folder, self._stop, self._resources = RunFolder(self.shown), stop, resources
        self._point = _lock_and_find_resume_point(self._folder, config, resources)
        last = self._point.checkpoint if self._point else None
        read = with_contents({k: v for k, v in self._given.items() if k in ("controller", "plant")})
        self.config = planning.resolve(dataclasses.replace(config, **read), self.shown, last)
        if not self._point:
            self._warm_start = WarmStart(self.config)
            planning.check_budget(self.config, self._warm_start.num_frames)
            if logs := self._logs():
                config = offline.with_any_simulator(self.config, logs)
                self.config = planning.resolve(config, self.shown, None)
        self.spec = EnvSpec.of(vars(self.config) | read)  # whose plant knows its file's lines
        threads.prepare_tensorflow(self.config)

    @property
    def is_new(self) -> bool:
        return self._point is None

    def _logs(self) -> StoredSteps | None:
        """What a new offline run is to learn from."""
        is_offline = not (self._point or self.config.collect_steps_per_iteration)
        return self._warm_start.steps if is_offline else None

    def earlier_result(self) -> TrainResult | None:
        """If there is nothing to train, nothing to change and nothing to repair."""
        if self._point and _is_complete(self._folder, self._point, self.config):
            return _report_complete(self.config, self._folder, self.shown, self._point)
        return None

    def open(
        self,
        traits: EnvTraits | None,
        observers: Iterable[Observer] = (),
        goal_env: Any = None,
        live: Callable[..., "TrainingRun"] | None = None,
    ) -> "TrainingRun":
        """A run for any driver to ask and tell. Only hindsight needs a `goal_env`.

        `live` makes the run of a live plant, in the place of `TrainingRun`.
        """
        if self._point and not live and "live" in self._point.checkpoint.summary:
            raise UsageError(
                f"{self.shown} is a live plant's run, which only LiveRun carries on. Use another "
                f"--run_dir, with --starter_buffer={self.shown} to train on its steps."
            )
        if traits is None:
            own = (self._folder, self._point.checkpoint) if self._point else None
            traits = traits_without_simulator(self.config, self.spec.plant, own)
        config, point, spaces = self.config, self._point, Spaces.from_description(traits.spaces)
        if point and (differences := point.steps.spaces.differences(spaces)):
            refuse_changes(differences)
        plant = Plant.of(self.spec.plant, traits)
        stages = plant_changes.stages_to_resume(config, plant, point.checkpoint) if point else None
        traits = plant.label(traits)
        if not point and (steps := self._warm_start.steps):
            require_same_order(plant.names, steps.names, "this run", steps.folder)
        if logs := self._logs():
            self._warm_start.require_columns(Chain(spaces, spec_for(config, plant)))
            config = offline.with_safe_defaults(
                config, offline.variation_in(logs, config, plant), plant
            )
        planning.check_fit(config, spaces)
        episode_steps = planning.evaluation_episode_steps(config, spaces, traits)
        threads.configure_tensorflow(config)
        from rl_service.learning.assembly import assemble
        from rl_service.training.training_run import TrainingRun

        agent = load_callable(AGENTS[config.agent])
        if point:
            last = point.checkpoint
            config = planning.with_stretched_schedules(config, agent, spaces, last, self._given)
            config = charge_to_budget(config, point)
        else:
            starter = self._warm_start.num_frames
            facts = traits.max_episode_steps, starter, self._warm_start.inherited
            config = planning.with_agent_defaults(config, agent, spaces, *facts)
            planning.check_early_finish(config, episode_steps, starter)
        folder, stop, resources = self._folder, self._stop, self._resources
        stages = stages or spec_for(config, plant)
        if live and not point:
            stages = self._warm_start.with_codes_of_the_source(config, stages)
        notes = {PROPOSED_ACTION: spaces.action.size} if live else {}
        learning = assemble(
            config, agent, spaces, folder.replay, resources, traits, goal_env, stages, notes
        )
        run = (live or TrainingRun)(
            config,
            folder,
            *learning,
            traits,
            plant,
            episode_steps,
            list(observers),
            stop,
            resources,
        )
        if point:
            run.resume(point)
        else:
            self._warm_start.prepare(config, run.learner)
            _claim(folder, resources)  # last, so that a refusal leaves no folder behind
            where = "with no simulator" if config.env == NO_SIMULATOR else f"on {config.env}"
            log.info("Starting %s: %s %s.", self.shown, config.agent, where)
            run.begin(self._warm_start)
        return run


def _lock_and_find_resume_point(
    run: RunFolder, config: TrainConfig, resources: contextlib.ExitStack
) -> ResumePoint | None:
    """A folder with no run in it is only looked at; `_claim` locks it later."""
    if is_run := run.is_run():
        resources.enter_context(run.locked())
    point = find_resume_point(run, config.drop_damaged_replay)
    if is_run and point and holds_text(point.checkpoint.parts.get("config", {})):
        privacy.make_private(run)  # an earlier release left it readable, as a copy may
    return point if is_run else None


def _claim(run: RunFolder, resources: contextlib.ExitStack) -> None:
    resources.enter_context(run.locked())
    if run.is_run():
        raise UsageError(f"Another process has just run in {run.path}. Run again to resume.")
    if run.config.exists() and not run.is_marked_active():  # the user's own, then
        kept = run.config.rename(run.config.with_name(privacy.ORIGINAL_CONFIG))
        log.warning("The run writes its own %s, so yours is now %s.", run.config.name, kept)


def _is_complete(run: RunFolder, point: ResumePoint, config: TrainConfig) -> bool:
    derived = run.config, run.metrics, run.tensorboard, run.policies / "greedy_policy"
    try:
        ReplayMetadata.read(run.replay)
    except DamageError:
        return False
    return (
        point.checkpoint.summary["status"] == "finished"
        and not point.checkpoint.summary.get("evaluation_error")  # which is tried again
        and not planning.changes_any(config, point.checkpoint)
        and not point.damaged
        and not run.is_marked_active()
        and all(path.exists() for path in derived)
    )


def _report_complete(
    config: TrainConfig, run: RunFolder, folder: Path, point: ResumePoint
) -> TrainResult:
    last, stored = point.checkpoint, point.checkpoint.parts["config"]
    way_on = f"Raise --{'env_steps' if stored.get('env_steps') else 'train_steps'} to go on"
    if last.train_step < stored["train_steps"]:
        way_on = "It stopped early: raise --stop_at_return or --patience to go on"
    log.info("%s is already at train step %s. %s.", folder, f"{last.train_step:,}", way_on)
    summary = last.summary | {
        "evaluation_steps": evaluation_steps(last.parts, last.summary, run.metrics)
    }
    return _result(config, folder, summary, last.parts.get("best", {}))


def _result(config: TrainConfig, folder: Path, summary: State, best: State) -> TrainResult:
    names = {field.name for field in dataclasses.fields(TrainResult)} & summary.keys()
    is_offline = not config.collect_steps_per_iteration
    return TrainResult(
        run_dir=folder,
        action_variation=offline.variation_of_run(RunFolder(folder)) if is_offline else None,
        has_simulator=config.env != NO_SIMULATOR,
        best_mean_return=best.get("mean_return"),
        best_train_step=best.get("train_step"),
        **{name: summary[name] for name in names},
    )
