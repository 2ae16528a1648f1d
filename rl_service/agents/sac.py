"""Soft Actor-Critic with a tuned temperature (Haarnoja et al., 2018)."""

import math

import tensorflow as tf

from rl_service.agents.base import ActorCriticAgent, Batch, Metrics, lowest_value
from rl_service.agents.networks import Adam, Variables
from rl_service.config.train import TrainConfig
from rl_service.policies.graph import Layers, mean_and_log_std, perceptron


class SacAgent(ActorCriticAgent):
    critic_count = 2
    outputs_an_action = 2
    critic_loss_weight = 0.5

    def __init__(self, config: TrainConfig, observation_size: int, action_size: int) -> None:
        super().__init__(config, observation_size, action_size)
        self.log_temperature = tf.Variable(math.log(config.initial_temperature))
        self._temperature_optimizer = Adam(self.log_temperature)
        chosen = config.target_entropy
        self._target_entropy = -float(action_size) if chosen is None else chosen

    def variables_by_part(self) -> dict[str, Variables]:
        parts = super().variables_by_part()
        parts["actor"]["log_temperature"] = self.log_temperature
        parts["optimizers"] |= self._temperature_optimizer.variables("temperature")
        return parts

    def _learn(self, batch: Batch) -> Metrics:
        rate, log_temperature = self.scheduled("learning_rate"), self.log_temperature.value()
        temperature = tf.exp(log_temperature)

        next_action, next_log_prob = self._sample(
            self.actor.layers(), batch.next_observation, "next"
        )
        next_value = lowest_value(self.target_critics, batch.next_observation, next_action)
        critic_loss = self._fit_critics(
            batch, next_action, next_value - temperature * next_log_prob
        )

        def loss(actor: Layers) -> tuple[tf.Tensor, tf.Tensor]:
            action, log_prob = self._sample(actor, batch.observation, "current")
            value = lowest_value(self.critics, batch.observation, action)
            entropy = -tf.reduce_mean(log_prob)
            objective = tf.reduce_mean(value) + temperature * entropy
            return self._with_cloning(-objective, value, action, batch), entropy

        actor_loss, entropy = self.actor.minimize(loss, rate)

        # The temperature's loss is log(temperature) * surplus, so the surplus is its gradient.
        surplus = entropy - self._target_entropy
        self._temperature_optimizer.apply(surplus, rate)
        self._move_target_critics()
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "temperature_loss": log_temperature * surplus,
            "temperature": temperature,
            "entropy": entropy,
        }

    def _sample(
        self, actor: Layers, observation: tf.Tensor, purpose: str
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """An action from the squashed Gaussian, and its log probability."""
        mean, log_std = mean_and_log_std(perceptron(actor, observation))
        noise = self.noise(purpose, observation)
        raw = mean + tf.exp(log_std) * noise
        # log(1 - tanh(raw)^2), in a form that stays finite where tanh saturates.
        log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        log_density = -0.5 * (tf.square(noise) + math.log(2 * math.pi)) - log_std
        return tf.tanh(raw), tf.reduce_sum(log_density - log_slope, axis=1, keepdims=True)
