"""The policies that a learner collects with."""

from collections.abc import Sequence

import numpy as np

from rl_service.config.agents import AgentOptions
from rl_service.learning.errors import Diverged
from rl_service.networks.spec import NumpyNetwork
from rl_service.policies.actor import Actor
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.exploration import Explorer
from rl_service.policies.guarded import under_the_guard_of
from rl_service.policies.random import RandomPolicy


class Acting(Explorer):
    """Explores with a copy of the weights, which stays still while updates run."""

    def __init__(self, actor: Actor, config: AgentOptions, is_correlated: bool) -> None:
        network = NumpyNetwork.from_state(actor.network.state_dict())
        super().__init__(Actor(actor.chain, network), is_correlated)
        self._deviations = config.exploration_noise
        self.take_weights(network, 0)

    def take_weights(self, network: NumpyNetwork, train_step: int) -> None:
        self.actor.network.assign(network.weights, network.statistics)
        self.train_step, self.deviation = train_step, self._deviations.value(train_step)

    def act_in_all(self, contexts: Sequence[StepContext]) -> np.ndarray:
        # A ruined actor acts before any loss shows it, and no environment may be sent a NaN.
        if np.count_nonzero(np.isnan(actions := super().act_in_all(contexts))):
            raise Diverged(f"The actor's action is not finite at train step {self.train_step:,}.")
        return actions


class WarmUp(Policy):
    """Random, within the guards. Keeps each episode's state for the policy that takes it over."""

    def __init__(self, successor: Explorer) -> None:
        self._successor, actor = successor, successor.actor
        spaces = actor.chain.guard.inner_spaces() if actor.chain.guard else actor.spaces
        self._random = under_the_guard_of(actor, RandomPolicy(spaces))

    def act(self, context: StepContext) -> np.ndarray:
        return self._random.act(context)

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        self._random.follow(context, action)
        self._successor.follow(context, action)
