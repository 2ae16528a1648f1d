"""An agent, the replay that it learns from, and the learner that joins them."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rl_service.agents.base import Agent
from rl_service.config.train import TrainConfig
from rl_service.envs.answers import EnvTraits
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.learning.corrector import Corrector
from rl_service.learning.learner import Learner
from rl_service.learning.return_scale import ReturnScale
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.policies.stages.guard import Guard
from rl_service.replay.manager import ReplayBufferManager, store_of
from rl_service.replay.samplers.goals import ACHIEVED
from rl_service.replay.store import ReplayStore
from rl_service.storage.state import State

if TYPE_CHECKING:
    from rl_service.collection.simulators import Simulators


def assemble(
    config: TrainConfig,
    agent: type[Agent],
    spaces: Spaces,
    folder: Path,
    resources: contextlib.ExitStack,
    traits: EnvTraits | None = None,
    envs: "Simulators | None" = None,
    stages: State | None = None,
    notes: Mapping[str, int] = {},
) -> tuple[Learner, ReplayStore]:
    """Both are empty, and `resources` closes them. Nothing is written in `folder` yet.

    `stages` is the spec of a stored run. `notes` are columns to record and never learn from.
    """
    chain = Chain(spaces, stages or spec_for(config))
    if chain.actions.choices and not (agent.is_stochastic or agent.takes_switches):
        raise UsageError(
            f"The action space {spaces.action.space} is discrete, at least in part, and "
            f"{config.agent.upper()} needs continuous actions. Use --agent=sac or --agent=frugal."
        )
    if config.imagined_share and chain.spec.get(Guard.kind, {}).get("shown"):
        raise UsageError(
            "imagined_share would imagine moves beyond the plant file's max_change. Drop it."
        )
    view = agent.view(chain, config.gamma, config.clip_reward)
    view.keep_notes(notes)
    sampler = view.sampler or config.replay_sampler
    view.relabels_goals = sampler == "hindsight"
    goal_env = _GoalEnv(config.env, envs) if view.relabels_goals else None
    manager = ReplayBufferManager(
        view,
        config.replay_capacity,
        folder,
        config.n_step + 1,
        config.replay_backend,
        sampler=sampler,
        goal_env=goal_env,
    )
    replay = store_of(resources.enter_context(manager))
    replay.log.persists = config.save_replay
    ignores_units = agent.scales_rewards or agent.standardises_rewards
    corrector, scale = Corrector(config, config, traits, ignores_units), None
    if agent.scales_rewards:
        scale = ReturnScale(
            config.gamma, config.clip_reward, lambda: goal_env.reward_at_goal if goal_env else 0.0
        )
    # With no steps the two rules are one, and overlap never lets the queue run dry.
    overlaps = config.overlap == "on" or not config.collect_steps_per_iteration
    learner = Learner(agent(config, chain, config.seed), replay, view, corrector, scale, overlaps)
    resources.callback(learner.close)
    return learner, replay


class _GoalEnv:
    """The simulator's goal methods as Gymnasium spells them, wherever it runs."""

    judges_each_goal = True

    def __init__(self, name: str, envs: "Simulators | None") -> None:
        if envs is None or not envs.traits.has_compute_reward:
            raise UsageError(
                f"The hindsight sampler needs a goal environment, and {name} has no "
                "compute_reward(achieved_goal, desired_goal, info). Add one, or use another "
                "--replay_sampler."
            )
        self._envs = envs

    @functools.cached_property
    def reward_at_goal(self) -> float:
        """Asked of one fixed goal, so that a resume gets the same answer."""
        space = self._envs.spaces.observation
        leaf = next(leaf for leaf in space.leaves if leaf.name == ACHIEVED)
        goal = np.clip(1, space.low[leaf.columns], space.high[leaf.columns])
        goals = goal.astype(leaf.dtype).reshape(1, *leaf.shape)
        return float(self._envs.compute_reward(goals, goals)[0])

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, _: object) -> np.ndarray:
        return self._envs.compute_reward(achieved, desired)

    def compute_terminated(
        self, achieved: np.ndarray, desired: np.ndarray, _: object
    ) -> np.ndarray:
        return self._envs.compute_terminated(achieved, desired)
