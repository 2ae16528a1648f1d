"""What an actor's outputs mean, in NumPy. `graph_heads.py` says the same in TensorFlow.

Networks see an action as its *code*: each continuous value in [-1, 1], then each choice one-hot.
"""

import itertools
from dataclasses import dataclass

import numpy as np

LOG_STD_RANGE = (-20.0, 2.0)


@dataclass(frozen=True)
class ActionHead:
    """The outputs are means before tanh, log deviations if `is_stochastic`, then logits."""

    continuous: int
    choices: tuple[int, ...] = ()  # how many values each switch has
    is_stochastic: bool = False

    @property
    def code_size(self) -> int:
        return self.continuous + sum(self.choices)

    @property
    def output_size(self) -> int:
        return self.code_size + self.continuous * self.is_stochastic

    @property
    def choice_columns(self) -> list[slice]:
        """Where each switch lies in a code."""
        ends = itertools.accumulate(self.choices, initial=self.continuous)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        """A code, but with scores in place of one-hots: the highest is the one chosen."""
        return self._scored(np.tanh(outputs[..., : self.continuous]), outputs, 0.0)

    def explore(
        self, outputs: np.ndarray, normal: np.ndarray, gumbel: np.ndarray, deviation: float
    ) -> np.ndarray:
        """As `greedy`. A stochastic actor sets its own deviation, and ignores the one given."""
        if not self.is_stochastic:
            return np.tanh(outputs) + deviation * normal
        size = self.continuous
        mean, log_std = outputs[..., :size], outputs[..., size : 2 * size]
        # The lower limit matters only to log probabilities.
        unit = np.tanh(mean + np.exp(np.minimum(log_std, LOG_STD_RANGE[1])) * normal)
        return self._scored(unit, outputs, gumbel)

    def _scored(
        self, unit: np.ndarray, outputs: np.ndarray, noise: np.ndarray | float
    ) -> np.ndarray:
        if not self.choices:
            return unit
        return np.concatenate([unit, outputs[..., -sum(self.choices) :] + noise], axis=-1)
