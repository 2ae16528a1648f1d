"""The pieces of a policy that the agents and the exports share, in TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

# A SavedModel whose stages read columns takes {"observation": ..., COLUMNS: {name: values}}.
COLUMNS = "info_columns"


class FunctionPolicy(tf_policy.TFPolicy):
    """A TF-Agents policy around a function from observations and states to actions and states."""

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        function: Callable[[Any, Any], tuple[Any, ...]],
        variables: Sequence[tf.Variable],
        state_spec: Any = (),
        clip: bool = True,
        info_spec: Any = (),
    ) -> None:
        time_step = time_step_spec(observation_spec)
        super().__init__(time_step, action_spec, state_spec, info_spec, clip=clip)
        self._function, self._weights = function, list(variables)

    def _variables(self) -> list[tf.Variable]:
        return list(self._weights)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        given = time_step.observation, policy_state
        if time_step.step_type.shape.rank:
            return PolicyStep(*self._function(*given))
        batch = self._function(*tf.nest.map_structure(lambda part: part[None], given))
        return PolicyStep(*tf.nest.map_structure(lambda part: part[0], batch))
