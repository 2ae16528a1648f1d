"""The actions that collect experience: the actor's, with noise derived from episode and step."""

import functools
from collections.abc import Sequence

import numpy as np

from rl_service.policies.actor import LOG_STD_RANGE, Actor
from rl_service.policies.base import Moment
from rl_service.seeds import derive_seed
from rl_service.storage.state import State

OU_DECAY = 0.85
_BLOCK_STEPS = 64


@functools.lru_cache(maxsize=1024)
def _noise_block(seed: int, block: int, size: int) -> np.ndarray:
    """Drawn many steps at a time, since seeding a generator costs more than an action does."""
    generator = np.random.default_rng(derive_seed(seed, "exploration", block))
    return generator.standard_normal((_BLOCK_STEPS, size))


class Explorer:
    """SAC samples its own Gaussian. A deterministic actor gets Gaussian or correlated noise."""

    def __init__(self, actor: Actor, correlated: bool) -> None:
        self._actor, self._size = actor, actor.spaces.action.size
        self._correlated = correlated and not actor.is_gaussian
        self._drift: dict[int, np.ndarray] = {}  # the Ornstein-Uhlenbeck value, by episode

    def actions(self, moments: Sequence[Moment], deviation: float) -> np.ndarray:
        """One action for each running episode, in the environment's units."""
        outputs = self._actor.outputs(np.array([moment.observation for moment in moments]))
        noise = np.array([self._noise(moment) for moment in moments])
        if self._correlated:
            self._drift = {m.episode: row for m, row in zip(moments, noise, strict=True)}
        if self._actor.is_gaussian:
            mean, log_std = outputs[:, : self._size], outputs[:, self._size :]
            # The lower limit matters only to log probabilities.
            unit = np.tanh(mean + np.exp(np.minimum(log_std, LOG_STD_RANGE[1])) * noise)
        else:
            unit = np.tanh(outputs) + deviation * noise
        return self._actor.spaces.from_unit_action(unit)

    def state_dict(self) -> State:
        return {"drift": dict(self._drift)}

    def load_state_dict(self, state: State) -> None:
        self._drift = dict(state["drift"]) if self._correlated else {}

    def _noise(self, moment: Moment) -> np.ndarray:
        block, row = divmod(moment.step, _BLOCK_STEPS)
        fresh = _noise_block(moment.seed, block, self._size)[row]
        if moment.episode not in self._drift:
            return fresh
        # Scaled to keep a variance of 1, so that the deviation means the same for both kinds.
        return OU_DECAY * self._drift[moment.episode] + (1 - OU_DECAY**2) ** 0.5 * fresh
