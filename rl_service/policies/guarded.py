"""The plant file's guards around a policy that has no stages: a baseline, or the warm-up."""

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.networks.ops import NUMPY
from rl_service.policies.actor import Actor, NoCommand
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.stages.guard import Guard, figures_of
from rl_service.policies.stages.screen import Screen

_STATE, _ASKED = "guard", "asked"  # in an episode's memory


def guarded(policy: Policy, plant: Plant, has_controller: bool) -> Policy:
    if isinstance(policy, Actor):
        return policy.with_plant(plant)
    if not plant.has_file:
        return policy
    columns = {CONTROLLER_ACTION: plant.spaces.action.size} if has_controller else {}
    spaces = plant.spaces.with_columns(columns)
    return Guarded(policy, Guard(spaces, np.arange(0), **figures_of(plant)), spaces)


def under_the_guard_of(actor: Actor, policy: Policy) -> Policy:
    guard = actor.chain.guard
    return Guarded(policy, guard, actor.spaces) if guard else policy


def as_asked(context: StepContext, action: np.ndarray) -> np.ndarray:
    """The action that was last chosen there, as it was before any guard around its policy."""
    return context.memory.get(_ASKED, action)


class Guarded(Policy):
    """The policy is not shown a step that goes to the fallback, as stages are not."""

    def __init__(self, policy: Policy, guard: Guard, spaces: Spaces) -> None:
        """`spaces` has the controller's column, if there is one to fall back on."""
        self._policy, self._guard, self._spaces = policy, guard, spaces
        self._screen = Screen(spaces, guard.valid)

    def act(self, context: StepContext) -> np.ndarray:
        values, state = self._values(context), self._state(context)
        if self._screen.passes(NUMPY, values):
            context.memory[_ASKED] = asked = self._policy.act(context)
            action = self._guard.outward(NUMPY, asked[None], state, values)
        else:
            context.memory.pop(_ASKED, None)
            action, exists = self._guard.fall_back(NUMPY, state, values)
            if not exists:
                raise NoCommand
        return action[0].astype(self._spaces.action.dtype)

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        values, state = self._values(context), self._state(context)
        context.memory[_STATE] = self._guard.next_state(NUMPY, None, action[None], state, values)
        if self._screen.passes(NUMPY, values):
            self._policy.follow(context, action)

    def _values(self, context: StepContext) -> dict[str, np.ndarray]:
        columns = self._spaces.read_columns(context.info, may_fail=True)
        return {
            name: x[None] for name, x in {"observation": context.observation, **columns}.items()
        }

    def _state(self, context: StepContext) -> np.ndarray:
        return context.memory.get(_STATE, np.zeros((1, self._guard.state_size), np.float32))
