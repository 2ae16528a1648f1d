"""The training loop."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rl_service.collection.collector import Collector, one_by_one
from rl_service.config.train import TrainConfig
from rl_service.policies.base import Moment
from rl_service.policies.random import RandomPolicy
from rl_service.replay.log import ReplayLog
from rl_service.training.learner import Learner
from rl_service.training.model import Diverged, Model
from rl_service.training.status import StatusObserver


@dataclass
class Position:
    """Where the loop stands. It is checkpointed, so a run can stop between any two steps."""

    warmup_done: int = 0  # steps, those of a starter buffer included
    collected: int = 0  # in this iteration; -1 if the last one's final step failed and is owed
    updated: int = 0


def run_loop(
    config: TrainConfig,
    position: Position,
    collector: Collector,
    replay: ReplayLog,
    model: Model,
    learner: Learner,
    status: StatusObserver,
    between_steps: Callable[[], None],
    wants_pause: Callable[[], bool],
) -> None:
    """`between_steps` may save, or raise to stop. It is called only where the state is whole, and
    always before the next step if `wants_pause`.
    """
    learner.fire_due_triggers()  # left over if the run was stopped in the middle of them

    if config.collect_steps_per_iteration and model.train_step < config.train_steps:
        status.begin_phase("Warming up", config.warmup_steps, position.warmup_done)
        at_random = one_by_one(RandomPolicy(model.actor.spaces))
        while position.warmup_done < config.warmup_steps or not replay.num_items:
            between_steps()
            collector.collect(at_random)
            position.warmup_done += config.num_envs
            status.progress.advance(config.num_envs)

    steps_an_iteration = config.collect_steps_per_iteration
    explore = functools.partial(_finite_actions, model)

    def collect() -> None:
        collector.collect(explore)
        position.collected += 1
        status.progress.advance(0)

    def finish_update() -> None:
        learner.update()
        position.updated += 1
        if position.updated >= config.updates_per_iteration:
            position.collected = min(position.collected - steps_an_iteration, 0)
            position.updated = 0
        status.progress.advance()

    def steps_due() -> int:
        return max(steps_an_iteration - position.collected, 0) if steps_an_iteration else 0

    def queue_next_update() -> None:
        """Spares TensorFlow a wait for Python, unless something needs the state in between."""
        step = model.train_step + 1
        if step < config.train_steps and not learner.triggers_at(step) and not wants_pause():
            ends_iteration = position.updated + 1 >= config.updates_per_iteration
            model.start_update(steps_an_iteration if ends_iteration else 0)

    status.begin_phase("Training", config.train_steps, model.train_step)
    while model.train_step < config.train_steps:
        between_steps()
        is_owed = steps_due() and position.updated  # a step failed beside an earlier update
        if is_owed or not model.start_update(steps_due()):
            collect()
        while model.is_updating:
            try:
                if steps_due():
                    collect()  # while TensorFlow's threads run the update
                queue_next_update()
            finally:
                finish_update()  # also after a fault, since the weights have moved by now
        learner.fire_due_triggers()


def _finite_actions(model: Model, moments: Sequence[Moment]) -> np.ndarray:
    """A ruined actor acts before any loss shows it, and no environment may be sent a NaN."""
    actions = model.explore(moments)
    if not np.isfinite(actions).all():
        raise Diverged(f"The actor's action is not finite at train step {model.train_step:,}.")
    return actions
