"""What hindsight replay needs of a Gymnasium goal environment."""

from typing import Any

import numpy as np

from rl_service.envs.spaces import FlatSpace
from rl_service.errors import RunError, UsageError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class GoalJudge:
    """Asks an environment about a batch of goals, and gives one value for each."""

    def __init__(self, env: Any) -> None:
        self._env = env if hasattr(env, "compute_reward") else getattr(env, "unwrapped", env)
        if not callable(getattr(self._env, "compute_reward", None)):
            raise UsageError(
                "The hindsight sampler needs goal_env: an environment with "
                f"compute_reward(achieved_goal, desired_goal, info). It is {env!r}."
            )

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._ask("compute_reward", achieved, desired)

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if not hasattr(self._env, "compute_terminated"):
            return np.zeros(len(achieved), bool)
        return self._ask("compute_terminated", achieved, desired).astype(bool)

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.array([{} for _ in achieved])
        answer = np.asarray(getattr(self._env, method)(achieved, desired, infos), np.float64)
        if answer.shape == infos.shape:
            return answer
        if answer.shape == () and method == "compute_terminated" and not answer:
            return np.zeros(len(infos))  # as in Fetch, which never ends
        raise RunError(
            f"{method} gave shape {answer.shape} for {len(infos)} goals. Make it take a batch, and "
            "give one value for each."
        )


def parts_of(space: FlatSpace) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    return {leaf.name: (leaf.shape, leaf.dtype) for leaf in space.leaves}


def goal_columns(space: FlatSpace, name: str) -> slice:
    return next(leaf.columns for leaf in space.leaves if leaf.name == name)


def step_outcomes(space: FlatSpace, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`GoalView.outcomes` for a simulator's steps."""
    after = rows["next_observation"]
    achieved, desired = (after[:, goal_columns(space, name)] for name in (ACHIEVED, DESIRED))
    return achieved, desired, rows["discount"]
