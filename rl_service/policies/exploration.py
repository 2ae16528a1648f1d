"""The actions that collect experience: the actor's, with noise derived from episode and step."""

import functools
from collections.abc import Sequence

import numpy as np

from rl_service.networks.ops import NUMPY
from rl_service.policies.actor import Actor
from rl_service.policies.base import Policy, StepContext
from rl_service.seeds import derive_seed

OU_DECAY = 0.85
_BLOCK_STEPS = 64


@functools.lru_cache(maxsize=1024)
def _noise_block(seed: int, block: int, normals: int, gumbels: int) -> np.ndarray:
    """Drawn many steps at a time, since seeding a generator costs more than an action does."""
    generator = np.random.default_rng(derive_seed(seed, "exploration", block))
    normal = generator.standard_normal((_BLOCK_STEPS, normals))
    return np.hstack([normal, generator.gumbel(size=(_BLOCK_STEPS, gumbels))])


class Explorer(Policy):
    """A stochastic actor is sampled. A deterministic one gets Gaussian or correlated noise."""

    keeps_to_bounds = True

    def __init__(self, actor: Actor, correlated: bool, deviation: float = 0.0) -> None:
        self.actor, self.deviation = actor, deviation
        self._correlated = correlated and not actor.head.choices
        self._widths = actor.head.continuous, sum(actor.head.choices)

    def act(self, context: StepContext) -> np.ndarray:
        return self.act_in_all([context])[0]

    def act_in_all(self, contexts: Sequence[StepContext]) -> np.ndarray:
        actor, noise = self.actor, np.array([self._noise(context) for context in contexts])
        outputs = actor.outputs(turn := actor.turn_at(contexts))
        code = actor.head.explore(NUMPY, outputs, noise, self.deviation)
        return actor.action(turn, code, outputs)

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        self.actor.follow(context, action)
        if self._correlated:
            context.memory["drift"] = self._noise(context)  # the Ornstein-Uhlenbeck value

    def _noise(self, context: StepContext) -> np.ndarray:
        block, row = divmod(context.step, _BLOCK_STEPS)
        fresh = _noise_block(context.seed, block, *self._widths)[row]
        if not self._correlated or "drift" not in context.memory:
            return fresh
        # Scaled to keep a variance of 1, so that the deviation means the same for both kinds.
        return OU_DECAY * context.memory["drift"] + (1 - OU_DECAY**2) ** 0.5 * fresh
