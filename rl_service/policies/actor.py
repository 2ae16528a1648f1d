"""The trained policy in NumPy: one action takes a tenth of the time of a call into TensorFlow."""

from collections.abc import Sequence

import numpy as np

from rl_service.envs.features import Features
from rl_service.envs.spaces import Spaces
from rl_service.policies.base import Moment
from rl_service.policies.layout import split_layers
from rl_service.policies.normalizer import Normalizer
from rl_service.storage.state import State

LOG_STD_RANGE = (-20.0, 2.0)


class Actor:
    """A ReLU network whose outputs are action means, then (for SAC) log deviations, before tanh."""

    def __init__(
        self,
        spaces: Spaces,
        sizes: Sequence[int],
        weights: np.ndarray,
        normalizer: Normalizer | None,
    ) -> None:
        self.spaces, self.sizes, self.normalizer = spaces, tuple(sizes), normalizer
        self.features = Features(spaces.observation)
        self.weights = weights.copy()  # assign into it: `layers` are views
        self.layers = split_layers(self.weights, sizes)

    @property
    def is_gaussian(self) -> bool:
        return self.sizes[-1] > self.spaces.action.size

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        x = self.features(observations)
        if self.normalizer:
            x = self.normalizer(x)
        for index in range(0, len(self.layers), 2):
            # einsum, not @: BLAS would wake threads that compete with TensorFlow's, and its
            # rounding would depend on how many environments share the batch.
            x = np.einsum("...i,io->...o", np.maximum(x, 0) if index else x, self.layers[index])
            x += self.layers[index + 1]
        return x

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        means = self.outputs(observations)[..., : self.spaces.action.size]
        return self.spaces.from_unit_action(np.tanh(means))

    def act(self, moment: Moment) -> np.ndarray:
        return self.greedy_actions(moment.observation)

    def state_dict(self) -> State:
        """All that acting needs, but for the spaces."""
        normalizer = self.normalizer and self.normalizer.state_dict()
        return {"sizes": list(self.sizes), "weights": self.weights.copy(), "normalizer": normalizer}

    @classmethod
    def from_state(cls, spaces: Spaces, state: State) -> "Actor":
        normalizer = None
        if state["normalizer"]:
            normalizer = Normalizer(state["sizes"][0])
            normalizer.load_state_dict(state["normalizer"])
        return cls(spaces, state["sizes"], state["weights"], normalizer)
