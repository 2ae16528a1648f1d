"""Improving on a controller, by replaying recorded stretches through a model of the plant.

The policy climbs the gradient of the replayed return, as in stochastic value gradients (Heess et
al., 2015). docs/refine.md has the whole method, and `plant_model.py` the replay.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.agents.base import Agent, Batch, Metrics, Update
from rl_service.agents.limit_penalty import LimitPenalty
from rl_service.agents.plant_model import PlantModel, Replayed, over_steps
from rl_service.agents.stretch_view import StretchView
from rl_service.config.agents import AgentOptions, Task
from rl_service.networks.graph import Pass
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.variables import Network, TrainedNetwork, Variables
from rl_service.policies.exploration import OU_DECAY
from rl_service.policies.stages.chain import Chain
from rl_service.replay.samplers.stretches import STRETCH_PERIOD, STRETCH_STEPS, STRETCHES
from rl_service.seeds import derive_seed

MODEL_LEAD = 150  # updates of the model before the first of the policy
CHECK_PERIOD = 8 * STRETCH_PERIOD
OUTPUT_GAIN = 0.3
POLICY_RATE = 0.6  # of the model's
PULL = 0.05  # towards the controller, in deviations of the reward for a whole code
POLICY_AVERAGING, VALUE_AVERAGING, GAIN_AVERAGING = 0.02, 0.05, 0.04
NOISE_START, NOISE_RANGE = 0.3, (0.02, 0.5)
# Exploring may cost this share of the reward or, if that is more, this share of the gain.
NOISE_COST, NOISE_COST_OF_GAIN = 0.05, 0.4
_GRADIENT_LENGTH = 1e-3  # shorter than any that comes, so each counts alike to Adam
_FIGURES = ("actor_loss", "critic_loss", "replay_gain", "noise_cost", "exploration_noise")


class RefineAgent(Agent):
    """`actor`, which acts and is kept, is a running average of `policy`, which is trained."""

    view = StretchView
    is_stochastic = True
    needs_controller = True
    standardises_rewards = True
    uses_xla = True
    search_space = (
        "learning_rate=falling:1e-3:6e-3",
        "gamma=[0.9, 0.95, 0.97, 0.99]",
        "reach=0.1:0.5",
    )

    def __init__(self, config: AgentOptions, chain: Chain, seed: int) -> None:
        super().__init__(config, chain, seed)
        self.policy_network = TrainedNetwork(
            self.actor.spec, derive_seed(seed, "actor"), _GRADIENT_LENGTH
        )
        self.model = PlantModel(chain, self._model_spec, seed)
        self.penalty = LimitPenalty(chain.limits, self.model) if chain.limits else None
        value = self._model_spec(chain.input_size, 1), derive_seed(seed, "value")
        self.value, self.target_value = TrainedNetwork(*value), Network(*value)
        self.figures = {name: tf.Variable(0.0) for name in _FIGURES}
        self._set_noise(tf.constant(NOISE_START))
        # A replay is a long chain of tiny operations, which XLA fuses.
        self._compiled = tf.function(self._step, autograph=False, jit_compile=True)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return {
            "hidden_sizes": (64, 64),
            "activation": "silu",
            "normalize_observations": True,
            "gamma": 0.97,
            "batch_size": 128,
            "updates_per_iteration": max(task.steps_an_iteration, 1),
            "warmup_steps": min(max(task.env_steps // 10, 200), 1000),
            "learning_rate": f"linear:3e-3:3e-4:{max(task.train_steps, 1)}",
            **task.short_episodes(),
        }

    def network_spec(self, *sizes: int) -> NetworkSpec:
        norm = "layer" if self.config.layer_norm else None
        return NetworkSpec(sizes, self.config.activation, norm, has_shortcut=True, gain=OUTPUT_GAIN)

    def has_correlated_noise(self) -> bool:
        return True

    def expected_gain(self) -> float:
        return float(self.figures["replay_gain"] * self.model.reward_spread[0])

    def variables_by_part(self) -> dict[str, Variables]:
        model, optimizers = self.model.variables()
        optimizers |= self.policy_network.optimizer.variables("actor")
        optimizers |= self.value.optimizer.variables("value")
        return {
            "actor": self.actor.variables()
            | {"unaveraged": self.policy_network.weights}
            | self.figures,
            "critic": model | {"value": self.value.weights, "target": self.target_value.weights},
            "optimizers": optimizers,
            **({"multipliers": self.penalty.variables()} if self.penalty else {}),
        }

    def _model_spec(self, inputs: int, outputs: int) -> NetworkSpec:
        sizes = inputs, *(self.config.critic_hidden_sizes or self.config.hidden_sizes), outputs
        return NetworkSpec(sizes, self.config.activation, has_shortcut=True, starts_at_zero=True)

    def _learn(self, batch: Batch) -> Update:
        lags = np.subtract.outer(*[np.arange(STRETCH_STEPS)] * 2)
        correlate = np.float32(np.linalg.cholesky(OU_DECAY ** np.abs(lags)))
        normal = self.noise("replay", correlate)("normal", STRETCHES * self.head.continuous)
        noise = tf.reshape(tf.matmul(correlate, normal), [STRETCH_STEPS, STRETCHES, -1])
        metrics = self._compiled(dict(batch.fields), dict(batch.statistics), noise)
        return Update(metrics, tf.zeros_like(batch.reward))

    def _step(self, fields: Metrics, statistics: Metrics, noise: tf.Tensor) -> Metrics:
        count, clock = STRETCHES * STRETCH_STEPS, self.train_step_counter.value()
        steps, stretches = (
            Batch({name: x[rows] for name, x in fields.items()}, statistics=statistics)
            for rows in (slice(-count), slice(-count, None))
        )
        losses = self.model.fit(steps, clock, self.scheduled("learning_rate"))
        has_model = clock >= MODEL_LEAD
        improves, checks = (has_model & (clock % n == 0) for n in (STRETCH_PERIOD, CHECK_PERIOD))
        tf.cond(improves, lambda: self._improve(stretches), lambda: None)
        tf.cond(checks, lambda: self._check(stretches, noise), lambda: None)
        losses |= self.penalty.figures() if self.penalty else {}
        return losses | {name: figure.value() for name, figure in self.figures.items()}

    def _improve(self, stretches: Batch) -> None:
        """One step of the policy, and one of the value that ends each stretch."""
        replay, target = self.model.replayer(stretches), self.target_value.read()
        is_real = tf.reshape(stretches.is_real, [STRETCH_STEPS, STRETCHES, 1])
        no_noise = tf.zeros([STRETCH_STEPS, STRETCHES, self.head.continuous])

        def policy_loss(policy: Pass) -> tuple[tf.Tensor, tuple[Replayed, tf.Tensor]]:
            replayed = replay(policy, no_noise)
            payoff = replayed.reward - self._cost(replayed)
            returns = self._returns(stretches, replayed, payoff, target(replayed.inputs[-1]))
            return -tf.reduce_mean(returns[0]), (replayed, returns)

        rate = self.actor_rate() * (1 if self.config.actor_learning_rate else POLICY_RATE)
        actor_loss, (replayed, returns) = self.policy_network.minimize(policy_loss, rate)
        inputs = replayed.inputs[:-1]
        if self.penalty:
            self.penalty.adapt(self.penalty.nearness(replayed), is_real)

        def value_loss(value: Pass) -> tuple[tf.Tensor, None]:
            return tf.reduce_mean(is_real * tf.square(over_steps(value, inputs) - returns)), None

        critic_loss, _ = self.value.minimize(value_loss, self.scheduled("learning_rate"))
        self.target_value.move_towards(self.value, VALUE_AVERAGING)
        self.actor.move_towards(self.policy_network, POLICY_AVERAGING)
        self._set_noise(self.figures["exploration_noise"].value())
        self.figures["actor_loss"].assign(actor_loss)
        self.figures["critic_loss"].assign(critic_loss)

    def _check(self, stretches: Batch, noise: tf.Tensor) -> None:
        """Replays the controller, the kept policy and the exploring one side by side."""
        figures, quiet = self.figures, tf.zeros_like(noise)
        strength = np.repeat(np.array([[0], [1], [1]], np.float32), STRETCHES, axis=0)
        noise = tf.concat([quiet, quiet, figures["exploration_noise"] * noise], 1)
        replayed = self.model.replayer(stretches)(self.actor.read(), noise, strength)
        returns = self._returns(stretches, replayed, replayed.reward, 0.0)[0]
        controller, kept, exploring = tf.unstack(tf.reduce_mean(tf.reshape(returns, [3, -1]), 1))
        figures["replay_gain"].assign_add(
            GAIN_AVERAGING * (kept - controller - figures["replay_gain"])
        )
        held = 1 - self.config.gamma**STRETCH_STEPS or 1.0  # the share of a return in a stretch
        whole = held * tf.maximum(tf.abs(self.model.reward_level[0]), 1.0)
        cost, gain = (kept - exploring) / whole, figures["replay_gain"] / whole
        figures["noise_cost"].assign_add(GAIN_AVERAGING * (cost - figures["noise_cost"]))
        room = tf.clip_by_value(
            1 - cost / tf.maximum(NOISE_COST, NOISE_COST_OF_GAIN * gain), -2.0, 2.0
        )
        deviation = figures["exploration_noise"] * tf.exp(0.1 * room)
        self._set_noise(tf.clip_by_value(deviation, *NOISE_RANGE))

    def _cost(self, replayed: Replayed) -> tf.Tensor:
        cost = PULL * tf.reduce_sum(tf.square(replayed.wish), 2, keepdims=True)
        if self.config.move_penalty:
            moves = tf.sqrt(tf.square(replayed.action[1:] - replayed.action[:-1]) + 1e-8)
            moved = tf.pad(tf.reduce_sum(moves, 2, keepdims=True), [[1, 0], [0, 0], [0, 0]])
            cost += self.config.move_penalty * moved
        if self.penalty:
            cost += self.penalty.cost(self.penalty.nearness(replayed))
        return cost

    def _returns(
        self, stretches: Batch, replayed: Replayed, payoff: tf.Tensor, last: Any
    ) -> tf.Tensor:
        """From each step on, as a mean payoff. After a termination the reward is 0 for ever."""
        gamma, model, copies = self.config.gamma, self.model, payoff.shape[1] // STRETCHES
        share = max(1 - gamma, 0.01)
        is_real, own = (
            tf.tile(tf.reshape(x, [STRETCH_STEPS, STRETCHES, 1]), [1, copies, 1])
            for x in (stretches.is_real, tf.where(stretches.discount > 0, stretches.discount, 1.0))
        )
        excess = tf.math.divide_no_nan(model.means["excess"], model.means["ends"])
        at_the_end = share * excess - gamma * model.reward_level
        gained = is_real * (share * payoff + replayed.end * at_the_end)
        carried = 1 - is_real + is_real * gamma * own * (1 - replayed.end)
        first = last + tf.zeros_like(payoff[0])
        return tf.scan(
            lambda later, now: now[0] + now[1] * later, (gained, carried), first, reverse=True
        )

    def _set_noise(self, deviation: tf.Tensor) -> None:
        """The actor's last biases are the logarithms of its deviations, so they travel with it."""
        size = self.head.continuous
        biases = tf.fill([size], tf.math.log(deviation) / OUTPUT_GAIN)
        self.actor.weights.assign(tf.concat([self.actor.weights[:-size], biases], 0))
        self.figures["exploration_noise"].assign(deviation)
