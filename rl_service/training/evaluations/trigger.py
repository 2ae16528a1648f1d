"""The evaluations inside a run: what they cost and find, and whether they say to finish early."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rl_service.collection.observers import Listener
from rl_service.config.train import EvaluationOptions
from rl_service.envs.answers import Outcome
from rl_service.envs.spec import EnvSpec, laid_over
from rl_service.errors import RunError, UsageError
from rl_service.evaluation.terms import what_binds
from rl_service.policies.actor import Actor
from rl_service.policies.base import StepContext
from rl_service.policies.controller import ControllerPolicy
from rl_service.policies.guarded import under_the_guard_of
from rl_service.signals import StopRequest
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.run_folder import FolderLost, RunFolder
from rl_service.storage.state import State, digest
from rl_service.storage.upgrade import evaluation_steps, last_scored
from rl_service.training.evaluations.allowance import Allowance, Grant
from rl_service.training.evaluations.contest import Contest
from rl_service.training.evaluations.decision import PairedTrial, arm_of, decision_of
from rl_service.training.evaluations.evaluator import (
    Meter,
    OutOfSteps,
    PeriodicEvaluator,
    figures_of,
)
from rl_service.workers.worker import Placement

log = logging.getLogger(__name__)

_DECIDE_EPISODES = (
    "env",
    "env_kwargs",
    "eval_env_kwargs",
    "max_episode_steps",
    "seed",
    "controller",
)
_NO_ROOM = (
    "evaluating the final weights did not fit in a quarter of the budget "
    "(run again with --eval_episodes=N to do it)"
)


class Evaluations(Listener):
    """Watches training too, to learn how long an episode is where no limit is declared."""

    def __init__(
        self,
        config: EvaluationOptions,
        run: RunFolder,
        stop: StopRequest,
        episode_steps: int | None,
        training_steps: Callable[[], int],
    ) -> None:
        """`training_steps` gives the simulator steps of the whole run, those to come included."""
        self._config, self._run, self._stop = config, run, stop
        self._episode_steps, self._training_steps = episode_steps, training_steps
        self._contest = Contest()
        self._spent = self._longest = 0  # in simulator steps
        self._spent_earlier = 0  # under a release that set no limit
        self._error: str | None = None  # of the newest evaluation
        self._failures = 0
        self._scored_at = self._concluded_at = 0  # train steps
        self._controller: State = {}  # its side of every trial, so it is scored once
        self._trial: PairedTrial | None = None  # the newest
        self.evaluator = PeriodicEvaluator(
            held_out(config),
            Placement.of(config),
            run.evaluating,
            config.seed,
            env_restore=config.env_restore,
            # In a trial, a fault is evidence, and so is any number of pairs.
            survives_faults=config.max_env_faults > 0 or bool(config.controller),
            keeps_finished=bool(config.controller),
        )

    @property
    def best(self) -> State:
        return self._contest.best

    def step(self, before: StepContext, action: np.ndarray, outcome: Outcome) -> None:
        self._longest = max(self._longest, before.step + 1)

    def announce(self, train_step: int) -> None:
        config, allowance = self._config, self._allowance()
        unit = "simulator steps" if config.collect_steps_per_iteration else "train steps"
        evaluation = allowance.describe(train_step, self._spent_earlier + self._spent)
        log.info("The budget is %s %s, with %s.", f"{allowance.budget:,}", unit, evaluation)

    def is_owed(self, train_step: int) -> bool:
        """Whether a run that ended here would have yet to try its final weights."""
        is_on = self._config.eval_interval != 0
        return is_on and train_step not in (0, self._scored_at, self._concluded_at)

    def evaluate(
        self, actor: Actor, train_step: int, after_step: Callable[[], None], is_extra: bool = False
    ) -> dict[str, Any] | None:
        """Greedy. Returns the figures of the event, unless it found no room or failed.

        An extra one, for the final weights between two intervals, does not try the patience.
        """
        is_last = is_extra or train_step >= self._config.train_steps
        grant = self._allowance().last_grant() if is_last else self._allowance().grant(train_step)
        figures = self._score(actor, train_step, grant, after_step) if grant.episodes else None
        if figures:
            self._scored_at = train_step
            self._contest.enter(
                figures,
                lambda: {"train_step": train_step, "actor": actor.state_dict()},
                tries_patience=not is_extra,
            )
            if not self._contest.leader:
                self._fail("Every episode met a fault.")
        elif is_last and not self._error:
            self._contest.doubt = _NO_ROOM
        if is_last:
            self._concluded_at = train_step
        return figures

    def decision(self, train_step: int, estimate: float | None) -> State:
        """Whether to fall back to the controller. A trial speaks for its own weights alone."""
        is_current = self._trial and self._trial.train_step == train_step
        return decision_of(estimate, self._trial if is_current else None)

    def reason_to_finish(self) -> str | None:
        goal, patience = self._config.stop_at_return, self._config.patience
        if not (rival := self._contest.rival):
            return None
        if goal is not None and rival["mean_return"] >= goal and self._contest.is_rival_sound:
            return f"an evaluation reached --stop_at_return={goal:g}"
        if patience and (self._contest.since_leader or 0) >= patience:
            return f"--patience={patience} evaluations brought no new best"
        return None

    def summary(self) -> dict[str, Any]:
        """For a checkpoint's own."""
        return {
            "evaluation_steps": self._spent_earlier + self._spent,
            "evaluation_error": self._error,
            "failed_evaluations": self._failures,
            "no_best": self._contest.doubt,
        }

    def state_dict(self) -> dict[str, State]:
        own: State = {"spent": self._spent, "longest": self._longest, "scored_at": self._scored_at}
        if self._config.controller:
            trial = self._trial and dataclasses.asdict(self._trial)
            own |= {"controller": self._controller, "trial": trial}
        return {"best": self.best, "evaluations": self._contest.state_dict() | own}

    def load(self, checkpoint: Checkpoint) -> None:
        """Steps that were spent since stay spent."""
        parts, summary = checkpoint.parts, checkpoint.summary
        state, before = parts.get("evaluations", {}), parts["config"]
        self._contest.load_state_dict(state, parts.get("best", {}))
        in_all = evaluation_steps(parts, summary, self._run.metrics)
        self._spent_earlier = in_all - state.get("spent", 0)
        self._spent = max(self._spent, state.get("spent", 0))
        self._longest = max(self._longest, state.get("longest", 0))
        self._error = None if self._config.eval_interval == 0 else summary.get("evaluation_error")
        self._failures = summary.get("failed_evaluations", 0)
        self._scored_at = 0 if self._error else last_scored(parts, checkpoint.train_step)
        self._controller = state.get("controller", {})
        self._trial = PairedTrial(**state["trial"]) if state.get("trial") else None
        if _meet_other_episodes(before, vars(self._config)):
            if self._contest.rival:
                log.info("The evaluation's conditions have changed, so the next is the new best.")
            self._contest.begin_anew()
            self._scored_at, self._controller, self._trial = 0, {}, None
        if self._trial and len(self._trial.policy["returns"]) < (self._config.eval_episodes or 0):
            self._scored_at = 0

    def _allowance(self) -> Allowance:
        config = self._config
        is_online = config.collect_steps_per_iteration
        return Allowance(
            config,
            budget=config.env_steps
            or (self._training_steps() if is_online else config.train_steps),
            spent=self._spent,
            length=self._episode_steps or self._longest,
            is_declared=bool(self._episode_steps),
            usual_episodes=len(self._contest.rival.get("returns", [])),
            controller_episodes=len(self._controller.get("returns", [])),
        )

    def _score(
        self, actor: Actor, train_step: int, grant: Grant, after_step: Callable[[], None]
    ) -> dict[str, Any] | None:
        """Changes nothing until both sides are in, so that a stop between them decides nothing."""
        meter, figures = Meter(actor, grant.steps), None
        beside = Meter(under_the_guard_of(actor, ControllerPolicy(actor.spaces)), grant.steps / 2)
        try:
            # An earlier release did not note which episodes its best had met.
            rival = self._contest.rival
            if rival and "starts" not in rival and not self.evaluator.repeats_its_starts():
                self._contest.begin_anew()
            weights = digest((train_step, actor.arrays()))
            episodes, controller = grant.episodes, self._controller
            if self._config.controller and len(controller.get("returns", [])) < episodes:
                scores = self.evaluator.evaluate(beside, "controller", episodes, after_step)
                episodes, controller = len(scores.traces), arm_of(scores)
                meter.most -= beside.steps
            scores = self.evaluator.evaluate(meter, weights, episodes, after_step)
            figures = figures_of(scores)
            if controller:
                trial = PairedTrial(train_step, arm_of(scores), controller)
                self._controller, self._trial = controller, trial
                figures |= {"gain": trial.gain, "controller_steps": beside.steps}
            self._error = None
        except OutOfSteps:
            taken = f"{meter.steps + beside.steps:,}"
            log.info("An evaluation was given up after its share of %s steps.", taken)
        except FolderLost:
            raise
        except (RunError, UsageError) as error:
            self._stop.raise_if_requested()  # the signal ended the simulator too
            self._fail(str(error))
        self._spent += meter.steps + beside.steps
        self._longest = max(self._longest, meter.longest, beside.longest)
        return figures

    def _fail(self, message: str) -> None:
        log.warning("An evaluation failed, which does not stop training: %s", message)
        self._error = message
        self._failures += 1


def held_out(config: EvaluationOptions) -> EnvSpec:
    """The simulator that a run is evaluated on."""
    kwargs = laid_over(config.env_kwargs, config.eval_env_kwargs)
    return EnvSpec.of(vars(config) | {"env_kwargs": kwargs})


def _meet_other_episodes(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    if what_binds(before.get("plant")) != what_binds(now["plant"]):
        return True
    return any(name in before and before[name] != now[name] for name in _DECIDE_EPISODES)
