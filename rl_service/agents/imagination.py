"""What recorded transitions would have been under other actions, by a learned model.

A critic learns the effect of an action from one number a transition, and a model from every
reading. An imagined outcome is the recorded one, plus the model's for the new action, less its own
for the recorded action (Fröhlich et al., 2022). So noise, later actions and the model's bias carry
over. So does the discount: an episode ends where it did.
"""

import tensorflow as tf

from rl_service.agents.base import Batch
from rl_service.networks.graph import Pass, Tensors
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.variables import TrainedNetwork, Variables

RATE_FACTOR = 2.0  # on the critics' rate, since its targets stand still
BATCH_SHARE = 0.05  # that a batch has in the norms' statistics and in the outcomes' units


class Imagination:
    """An outcome is the change of the observation, and the reward. Each is in its own unit."""

    def __init__(self, spec: NetworkSpec, seed: int) -> None:
        self._model = TrainedNetwork(spec, seed)
        self._mean_squares = tf.Variable(tf.ones(spec.sizes[-1]))

    def variables(self) -> Variables:
        optimizer = self._model.optimizer.variables("optimizer")
        return {**self._model.variables(), **optimizer, "mean_squares": self._mean_squares}

    def fit(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        outcome = tf.concat([batch.next_observation - batch.observation, batch.reward], axis=1)
        squares = tf.reduce_mean(tf.square(outcome), axis=0)
        self._mean_squares.assign_add(BATCH_SHARE * (squares - self._mean_squares))
        target = tf.math.divide_no_nan(outcome, tf.sqrt(self._mean_squares))

        def loss(model: Pass) -> tuple[tf.Tensor, Tensors]:
            guess, statistics = model.on_batch(tf.concat([batch.observation, batch.action], axis=1))
            return batch.mean(tf.square(guess - target)), statistics

        value, statistics = self._model.minimize(loss, RATE_FACTOR * rate)
        self._model.update_statistics(statistics, BATCH_SHARE)
        return value

    def with_actions(self, batch: Batch, actions: tf.Tensor) -> Batch:
        """The batch, had its first rows taken those."""
        model, count = self._model.read(), actions.shape[0]
        imagined, recorded = (
            model(tf.concat([batch.observation[:count], each], axis=1))
            for each in (actions, batch.action[:count])
        )
        effect = tf.sqrt(self._mean_squares) * (imagined - recorded)
        effect = tf.pad(effect, [[0, batch.reward.shape[0] - count], [0, 0]])
        return batch.replace(
            action=tf.concat([actions, batch.action[count:]], axis=0),
            reward=batch.reward + effect[:, -1:],
            next_observation=batch.next_observation + effect[:, :-1],
        )
