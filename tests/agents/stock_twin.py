"""The stock TF-Agents agent that has the weights and settings of one of ours."""

from unittest import mock

import numpy as np
import tensorflow as tf
from agent_fixtures import ACTION_SIZE, HIDDEN, actor_sizes, as_transition, split_layers
from agent_fixtures import CRITIC_SIZES as CRITIC
from tensorflow_probability.python.internal import samplers
from tf_agents.agents import DdpgAgent, SacAgent, Td3Agent
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork

# The stock DDPG actor loss is the mean squared distance to action + dQ/da, over rows and actions.
DDPG_SURROGATE_FACTOR = 2 / ACTION_SIZE


class RecordingAdam:
    """Keras's Adam. Keeps the gradients it was last given, and can hold their step back."""

    def __init__(self, learning_rate, epsilon=1e-8, hold_back=False):
        self._adam = tf.keras.optimizers.legacy.Adam(learning_rate, epsilon=epsilon)
        self._hold_back, self.pairs = hold_back, []

    def apply_gradients(self, pairs):
        self.pairs = list(pairs)
        if not self._hold_back:
            self.step()

    def step(self):
        self._adam.apply_gradients(self.pairs)


class StockTwin:
    def __init__(self, ours):
        config, state = ours.config, ours.state_dict()
        self._kind, rate = config.agent, config.learning_rate.start
        self._specs = ours.time_step_spec.observation, ours.action_spec
        self.networks = {
            (part, name): self._make_network(part)
            for part in ("actor", "critic")
            for name in state[part]
            if name != "log_temperature"
        }
        # Adam ignores a constant factor in the gradient, if its epsilon is scaled along.
        epsilon = 1e-8 * (DDPG_SURROGATE_FACTOR if self._kind == "ddpg" else 1)
        self._optimizers = {
            "actor": RecordingAdam(rate, epsilon, hold_back=self._kind == "sac"),
            "critic": RecordingAdam(rate),
            "temperature": RecordingAdam(rate),
        }
        self._agent = self._make_agent(ours)
        self._agent.initialize()
        for (part, name), network in self.networks.items():
            sizes = actor_sizes(ours) if part == "actor" else CRITIC
            network.set_weights(split_layers(state[part][name], sizes))

    def train(self, batch, noises):
        """One stock update, whose normal draws are `noises`, in order. Returns its losses."""
        # SAC's multivariate normal draws its numbers action by action, not row by row.
        waiting = [each.T if self._kind == "sac" else each for each in noises]
        with mock.patch.object(
            samplers, "normal", lambda shape, **_: tf.reshape(waiting.pop(0), shape)
        ):
            losses = self._agent.train(as_transition(batch)).extra
        assert not waiting
        if self._kind == "sac":
            # The one difference of order. The stock agent tunes the temperature on a further pass
            # through the stepped actor, where ours reuses the actor loss's, as SBX does.
            self._optimizers["actor"].step()
        return losses

    def weights(self, part, name):
        if name == "log_temperature":
            return self._optimizers["temperature"].pairs[0][1].numpy()
        return flat(self.networks[part, name].get_weights())

    def gradient(self, part, name="weights"):
        if part == "temperature":
            return self._optimizers[part].pairs[0][0].numpy()
        found = {variable.ref(): each for each, variable in self._optimizers[part].pairs}
        return flat(found[each.ref()] for each in self.networks[part, name].trainable_variables)

    def _make_network(self, part):
        if part == "critic":
            return CriticNetwork(self._specs, joint_fc_layer_params=HIDDEN)
        if self._kind != "sac":
            return ActorNetwork(*self._specs, fc_layer_params=HIDDEN)
        return ActorDistributionNetwork(
            *self._specs,
            fc_layer_params=HIDDEN,
            continuous_projection_net=TanhNormalProjectionNetwork,
        )

    def _make_agent(self, ours):
        config = ours.config
        roles = {
            ("actor", "weights"): "actor_network",
            ("actor", "target"): "target_actor_network",
            ("critic", "weights_0"): "critic_network",
            ("critic", "target_0"): "target_critic_network",
            ("critic", "weights_1"): "critic_network_2",
            ("critic", "target_1"): "target_critic_network_2",
        }
        shared = {roles[key]: network for key, network in self.networks.items()} | {
            "time_step_spec": ours.time_step_spec,
            "action_spec": ours.action_spec,
            "actor_optimizer": self._optimizers["actor"],
            "critic_optimizer": self._optimizers["critic"],
            "td_errors_loss_fn": tf.math.squared_difference,
            "gamma": config.gamma,
            "target_update_tau": config.tau,
            "reward_scale_factor": config.reward_scale,
            "train_step_counter": tf.Variable(int(ours.train_step_counter), dtype=tf.int64),
        }
        if self._kind == "ddpg":
            return DdpgAgent(**shared)
        if self._kind == "td3":
            return Td3Agent(**shared, actor_update_period=2, target_update_period=2)
        entropy = config.target_entropy
        return SacAgent(
            **shared,
            alpha_optimizer=self._optimizers["temperature"],
            initial_log_alpha=np.log(config.initial_temperature),
            target_entropy=-ACTION_SIZE if entropy is None else entropy,
        )


def flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])
