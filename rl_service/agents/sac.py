"""Soft Actor-Critic with a tuned temperature (Haarnoja et al., 2018)."""

import math

import tensorflow as tf

from rl_service.agents.actor_critic import ActorCriticAgent, lowest_value
from rl_service.agents.base import Batch, Metrics, Update
from rl_service.config.agents import AgentOptions
from rl_service.networks.graph import Pass, Tensors
from rl_service.networks.graph_heads import Draw, Noise, alternatives, sample
from rl_service.networks.variables import Adam, Variables
from rl_service.policies.stages.chain import Chain

SWITCH_ENTROPY_SHARE = 0.4  # of the most that a switch can have, as its target
STATISTICS_SHARE = 0.2  # that a batch has in what a batch norm remembers


class SacAgent(ActorCriticAgent):
    critic_count = 2
    critic_loss_weight = 0.5
    is_stochastic = True
    entropy_an_action = -1.0
    search_space = (*ActorCriticAgent.search_space, "initial_temperature=log:0.01:0.3")

    def __init__(self, config: AgentOptions, chain: Chain, seed: int) -> None:
        super().__init__(config, chain, seed)
        self.log_temperature = tf.Variable(math.log(config.initial_temperature))
        self._temperature_optimizer = Adam(self.log_temperature)
        switches = SWITCH_ENTROPY_SHARE * sum(map(math.log, self.head.choices))
        usual = self.entropy_an_action * self.head.continuous + switches
        self._target_entropy = usual if config.target_entropy is None else config.target_entropy

    def variables_by_part(self) -> dict[str, Variables]:
        parts = super().variables_by_part()
        parts["actor"]["log_temperature"] = self.log_temperature
        parts["optimizers"] |= self._temperature_optimizer.variables("temperature")
        return parts

    def _learn(self, batch: Batch) -> Update:
        following, penalty = self._next_action(batch, self.noise("next", batch.reward))
        next_value = lowest_value(self.target_critics, batch.next_observation, following)
        critic_loss, errors = self._fit_critics(batch, following, next_value - penalty)
        metrics = self._improve_actor(batch, self.noise("current", batch.reward))
        self._move_target_critics()
        return Update({"critic_loss": critic_loss, **metrics}, errors)

    def _next_action(self, batch: Batch, noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
        """An action at each next observation, and what its lack of entropy costs."""
        outputs = self.actor.read()(batch.next_observation)
        draw = sample(self.head, outputs, noise)
        return draw.action, tf.exp(self.log_temperature.value()) * draw.log_prob

    def _improve_actor(self, batch: Batch, noise: Noise) -> Metrics:
        """Steps the actor, then the temperature."""
        log_temperature = self.log_temperature.value()
        temperature = tf.exp(log_temperature)

        def loss(actor: Pass) -> tuple[tf.Tensor, tuple[tf.Tensor, Tensors]]:
            outputs, statistics = actor.on_batch(batch.observation)
            draw = sample(self.head, outputs, noise)
            value = self._value(batch.observation, draw.action)
            if self.head.choices:
                value += self._gain_of_switching(batch.observation, draw, value)
            entropy = -tf.reduce_mean(draw.log_prob)
            objective = tf.reduce_mean(value) + temperature * entropy
            loss = self._with_cloning(-objective, value, draw.soft_action, batch)
            return loss, (entropy, statistics)

        actor_loss, (entropy, statistics) = self.actor.minimize(loss, self.actor_rate())
        self.actor.update_statistics(statistics, STATISTICS_SHARE)

        # The temperature's loss is log(temperature) * surplus, so the surplus is its gradient.
        surplus = entropy - self._target_entropy
        self._temperature_optimizer.apply(surplus, self.scheduled("learning_rate"))
        return {
            "actor_loss": actor_loss,
            "temperature_loss": log_temperature * surplus,
            "temperature": temperature,
            "entropy": entropy,
        }

    def _value(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return lowest_value(self.critics, observation, action)

    def _gain_of_switching(self, observation: tf.Tensor, draw: Draw, value: tf.Tensor) -> tf.Tensor:
        """Zero, with the gradient of the value by the switches' probabilities.

        Each switch is tried at each of its values with the others as drawn, which is unbiased and
        costs their sum, not their product (Titsias and Lazaro-Gredilla, 2015).
        """
        options = sum(self.head.choices)
        tried = tf.reshape(alternatives(self.head, draw.action), [-1, self.head.code_size])
        values = self._value(tf.tile(observation, [options, 1]), tf.stop_gradient(tried))
        gains = tf.stop_gradient(tf.transpose(tf.reshape(values, [options, -1])) - value)
        probabilities = draw.soft_action[:, self.head.continuous :]
        return tf.reduce_sum(
            (probabilities - tf.stop_gradient(probabilities)) * gains, axis=1, keepdims=True
        )
