"""How `refine` keeps limits: a penalty on replayed steps that come within a margin of one.

A replay understates breaches, since the policy is fitted to the model's errors. So the margin is
measured in those errors, and the penalty's weight rises while replays come within half of it.
"""

import math

import tensorflow as tf

from rl_service.agents.base import Metrics
from rl_service.agents.plant_model import OPS, PlantModel, Replayed
from rl_service.networks.variables import Variables
from rl_service.policies.stages.limits import Limits

ERRORS, CHANGES = 2.5, 0.5  # the margin: the model's mean errors or mean changes a step, if more
WEIGHT_START, WEIGHT_RANGE = 3.0, (0.01, 30.0)  # at the limit, in deviations of the reward
WEIGHT_RATE = 0.01  # of its logarithm
RAREST = 0.001  # a share of the steps
SETTLING = 8  # the first steps of a stretch, which exploration may have left past a limit


class LimitPenalty:
    def __init__(self, limits: Limits, model: PlantModel) -> None:
        self._limits, self._model, count = limits, model, len(limits.limits)
        self._log_weights = tf.Variable(tf.fill([count], math.log(WEIGHT_START)))

    def variables(self) -> Variables:
        return {"log_weights": self._log_weights, "mean_error": self._model.mean_error}

    def figures(self) -> Metrics:
        names = (f"multiplier_{limit.name}" for limit in self._limits.limits)
        return dict(zip(names, tf.unstack(tf.exp(self._log_weights)), strict=True))

    def nearness(self, replayed: Replayed) -> tf.Tensor:
        """After each step, for each limit: 0 up to the margin, 1 at the limit, and more past it."""
        limits, model, after = self._limits, self._model, replayed.signals[1:]
        sizes = tf.maximum(ERRORS * model.mean_error, CHANGES * model.means["change"])
        margin = limits.quantities(OPS, model.named(sizes[None])) + 1e-20
        excess = limits.excess(OPS, model.named(tf.reshape(after, [-1, after.shape[2]])))
        return tf.reshape(OPS.clip(1 + excess / margin, 0.0, 1e6), [*after.shape[:2], -1])

    def cost(self, nearness: tf.Tensor) -> tf.Tensor:
        """It grows slowly far past a limit, or one runaway would be all that the value learns."""
        costs = tf.exp(self._log_weights) * tf.math.log1p(tf.square(nearness))
        return tf.reduce_sum(costs, 2, keepdims=True)

    def adapt(self, nearness: tf.Tensor, is_real: tf.Tensor) -> None:
        near, is_real = tf.cast(nearness[SETTLING:] > 0.5, tf.float32), is_real[SETTLING:]
        share = tf.reduce_sum(near * is_real, [0, 1]) / tf.maximum(tf.reduce_sum(is_real), 1.0)
        aim = self._limits.shares / 2  # so where no breach is allowed, the weight never falls
        surplus = (share - aim) / OPS.maximum(aim, RAREST)
        moved = self._log_weights + WEIGHT_RATE * tf.minimum(surplus, 5.0)
        self._log_weights.assign(OPS.clip(moved, *map(math.log, WEIGHT_RANGE)))
