"""What the agents that learn an actor from critics share."""

from collections.abc import Sequence
from typing import ClassVar

import tensorflow as tf

from rl_service.agents.base import Agent, Batch
from rl_service.config.agents import AgentOptions
from rl_service.networks.graph import Pass
from rl_service.networks.variables import Network, TrainedNetwork, Variables
from rl_service.policies.stages.chain import Chain
from rl_service.seeds import derive_seed

FIRST_HORIZON = 50  # simulator steps


class ActorCriticAgent(Agent):
    critic_count: ClassVar[int]
    critic_outputs: ClassVar[int] = 1
    critic_loss_weight: ClassVar[float] = 1.0
    # Small networks are among the choices, since they learn most small tasks as well and far
    # sooner. Observations come in their own units, so they are always normalised.
    search_space: ClassVar[tuple[str, ...]] = (
        "hidden_sizes=[[64, 64], [128, 128], [256, 256]]",
        "normalize_observations=[true]",
        "learning_rate=falling:5e-4:3e-3",
        "gamma=[0.95, 0.98, 0.99]",
        "n_step=[1, 3, 5]",
    )

    def __init__(self, config: AgentOptions, chain: Chain, seed: int) -> None:
        super().__init__(config, chain, seed)
        hidden = config.critic_hidden_sizes or config.hidden_sizes
        spec = self.network_spec(
            chain.input_size + self.head.code_size, *hidden, self.critic_outputs
        )
        seeds = [derive_seed(seed, "critic", index) for index in range(self.critic_count)]
        self.critics = [TrainedNetwork(spec, each, config.max_gradient_norm) for each in seeds]
        self.target_critics = [Network(spec, each) for each in seeds]

    def variables_by_part(self) -> dict[str, Variables]:
        parts = super().variables_by_part()
        parts["critic"] = {}
        for index, critic in enumerate(self.critics):
            parts["critic"] |= critic.variables(f"_{index}")
            parts["critic"][f"target_{index}"] = self.target_critics[index].weights
            parts["optimizers"] |= critic.optimizer.variables(f"critic_{index}")
        return parts

    def schedules(self) -> list[str]:
        return super().schedules() + ["bc_weight"] * (not self.config.bc_weight.is_zero)

    def _discount(self, batch: Batch) -> tf.Tensor:
        """Of each row's next value. A horizon grows by equal factors (Schwarzer et al., 2023)."""
        gamma, ramp, first = self.config.gamma, self.config.horizon_ramp, 1 / FIRST_HORIZON
        if not ramp or 1 - gamma >= first:
            return gamma * batch.discount
        share = tf.minimum(self.train_step_counter / ramp, 1.0)
        present = 1 - first * ((1 - gamma) / first) ** share
        # The table's items hold gamma. Only where they end does the difference add up.
        return tf.cast(gamma * (present / gamma) ** self.config.n_step, tf.float32) * batch.discount

    def _fit_critics(
        self, batch: Batch, next_action: tf.Tensor, next_value: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Steps each critic towards the Bellman target. Returns their summed loss, and `errors`."""
        target = batch.reward + self._discount(batch) * next_value
        # Only for speed. TensorFlow runs ready ops in any order; holding these back starts the
        # longest chain first, and leaves two products ready at almost every moment.
        with tf.control_dependencies([next_action]):
            inputs = tf.concat([batch.observation, batch.action], axis=1)

        def loss(critic: Pass) -> tuple[tf.Tensor, tf.Tensor]:
            error = critic(inputs) - target
            return self.critic_loss_weight * batch.mean(tf.square(error)), error

        rate = self.scheduled("learning_rate")
        losses, errors = zip(*(critic.minimize(loss, rate) for critic in self.critics), strict=True)
        return tf.add_n(losses), tf.reduce_max(tf.abs(errors), axis=0)

    def _with_cloning(
        self, loss: tf.Tensor, value: tf.Tensor, action: tf.Tensor, batch: Batch
    ) -> tf.Tensor:
        """TD3+BC (Fujimoto and Gu, 2021), divided by its alpha so that a weight can fade to 0."""
        if self.config.bc_weight.is_zero:
            return loss
        scale = tf.stop_gradient(tf.reduce_mean(tf.abs(value))) + 1e-6
        distance = tf.reduce_mean(tf.square(action - batch.action))
        return loss / scale + self.scheduled("bc_weight") * distance

    def _move_target_critics(self) -> None:
        for target, critic in zip(self.target_critics, self.critics, strict=True):
            target.move_towards(critic, self.config.tau)


def lowest_value(
    critics: Sequence[Network], observation: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """The smallest of the critics' estimates, row by row."""
    inputs = tf.concat([observation, action], axis=1)
    first, *others = (critic.read()(inputs) for critic in critics)
    return tf.minimum(first, *others) if others else first
