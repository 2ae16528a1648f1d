"""What SAC, DDPG and TD3 share: networks, the clock, the shape of an update, and state."""

import abc
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents import data_converter, tf_agent
from tf_agents.specs import BoundedTensorSpec

from rl_service.agents.networks import Network, TrainedNetwork, Variables
from rl_service.agents.rnd import RandomNetworkDistillation
from rl_service.config.schedule import Schedule
from rl_service.config.train import TrainConfig
from rl_service.policies import graph
from rl_service.policies.graph import Layers
from rl_service.seeds import derive_seed
from rl_service.storage.state import State

Metrics = dict[str, tf.Tensor]


class Batch(NamedTuple):
    """Transitions, each part shaped [batch, width]. `discount` does not include gamma."""

    observation: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: tf.Tensor


class ActorCriticAgent(tf_agent.TFAgent):
    """Sees flat float32 observations, and acts in [-1, 1].

    An update is a pure function of the variables and the batch: its noise and its scheduled values
    are computed from `train_step`. That is what makes a resume exact.
    """

    critic_count: int
    outputs_an_action = 1
    critic_loss_weight = 1.0

    def __init__(self, config: TrainConfig, observation_size: int, action_size: int) -> None:
        self.config, self.action_size = config, action_size
        hidden = config.hidden_sizes
        self.actor = TrainedNetwork(
            (observation_size, *hidden, action_size * self.outputs_an_action),
            derive_seed(config.seed, "actor"),
        )
        critic_sizes = (observation_size + action_size, *hidden, 1)
        seeds = [derive_seed(config.seed, "critic", index) for index in range(self.critic_count)]
        self.critics = [TrainedNetwork(critic_sizes, seed) for seed in seeds]
        self.target_critics = [Network(critic_sizes, seed) for seed in seeds]
        self.rnd = None
        if not config.rnd_weight.is_zero:
            self.rnd = RandomNetworkDistillation(observation_size, config.seed)
        # A copy of the normaliser's figures, which the trainer keeps current.
        self.shift_and_scale = tf.Variable([[0.0] * observation_size, [1.0] * observation_size])

        specs = (
            tf.TensorSpec([observation_size]),
            BoundedTensorSpec([action_size], tf.float32, -1, 1),
        )
        weights = [self.actor.weights, self.shift_and_scale]
        greedy = graph.FunctionPolicy(*specs, lambda x: self._act(x, explore=False), weights)
        super().__init__(
            greedy.time_step_spec,
            greedy.action_spec,
            policy=greedy,
            collect_policy=graph.FunctionPolicy(
                *specs, lambda x: self._act(x, explore=True), weights
            ),
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )

    def update(self, batch: Batch) -> Metrics:
        """One gradient update, which advances `train_step` by one."""
        metrics: Metrics = {}
        if self.config.reward_scale != 1:
            batch = batch._replace(reward=batch.reward * self.config.reward_scale)
        if self.rnd:
            bonus, metrics = self.rnd.update(
                batch.next_observation, self.scheduled("learning_rate")
            )
            weight = self.scheduled("rnd_weight", self.rnd.schedule_offset)
            batch = batch._replace(reward=batch.reward + weight * bonus)
        batch = batch._replace(
            observation=self._normalized(batch.observation),
            next_observation=self._normalized(batch.next_observation),
        )
        metrics |= self._learn(batch)
        self.train_step_counter.assign_add(1, read_value=False)
        return metrics

    def scheduled(self, name: str, offset: tf.Tensor | int = 0) -> tf.Tensor:
        """`Schedule.value` of that option at the current train step, inside the graph."""
        schedule: Schedule = getattr(self.config, name)
        if schedule.kind == "constant":
            return tf.constant(schedule.start, tf.float32)
        begin, length = schedule.ramp
        share = tf.clip_by_value((self.train_step_counter + offset - begin) / length, 0.0, 1.0)
        return tf.cast(schedule.start + share * (schedule.end - schedule.start), tf.float32)

    def noise(self, purpose: str, like: tf.Tensor) -> tf.Tensor:
        """Standard normal, one value an action for each row of `like`."""
        key = tf.constant(derive_seed(self.config.seed, purpose), tf.int64)
        return tf.raw_ops.StatelessRandomNormal(
            shape=[tf.shape(like)[0], self.action_size], seed=[key, self.train_step_counter.value()]
        )

    def variables_by_part(self) -> dict[str, Variables]:
        """All state but `train_step`, under the names that `--init_parts` uses."""
        parts = {
            "actor": {"weights": self.actor.weights},
            "critic": {},
            "optimizers": self.actor.optimizer.variables("actor"),
        }
        for index, critic in enumerate(self.critics):
            parts["critic"][f"weights_{index}"] = critic.weights
            parts["critic"][f"target_{index}"] = self.target_critics[index].weights
            parts["optimizers"] |= critic.optimizer.variables(f"critic_{index}")
        return parts | ({"rnd": self.rnd.variables()} if self.rnd else {})

    def state_dict(self) -> dict[str, State]:
        return {
            part: {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
            for part, variables in self.variables_by_part().items()
        }

    def load_state_dict(self, state: dict[str, State]) -> None:
        """Parts that `state` lacks stay as they are."""
        for part, variables in self.variables_by_part().items():
            if part in state:
                for name, variable in variables.items():
                    variable.assign(state[part][name])

    @abc.abstractmethod
    def _learn(self, batch: Batch) -> Metrics:
        """The algorithm: steps the critics, the actor and the targets."""

    def _fit_critics(
        self, batch: Batch, next_action: tf.Tensor, next_value: tf.Tensor
    ) -> tf.Tensor:
        """Steps each critic towards the Bellman target; returns their summed squared errors."""
        target = batch.reward + self.config.gamma * batch.discount * next_value
        # Only for speed. TensorFlow runs ready ops in any order; holding these back starts the
        # longest chain first, and leaves two products ready at almost every moment.
        with tf.control_dependencies([next_action]):
            inputs = tf.concat([batch.observation, batch.action], axis=1)

        def loss(layers: Layers) -> tuple[tf.Tensor, None]:
            error = graph.perceptron(layers, inputs) - target
            return self.critic_loss_weight * tf.reduce_mean(tf.square(error)), None

        rate = self.scheduled("learning_rate")
        return tf.add_n([critic.minimize(loss, rate)[0] for critic in self.critics])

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

    def _normalized(self, observation: tf.Tensor) -> tf.Tensor:
        if not self.config.normalize_observations:
            return observation
        return graph.standardize(observation, self.shift_and_scale)

    def _act(self, observation: tf.Tensor, explore: bool) -> tf.Tensor:
        outputs = graph.perceptron(self.actor.layers(), self._normalized(observation))
        noise = self.scheduled("exploration_noise") if explore else None
        return graph.unit_actions(outputs, self.action_size, noise)

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        """`TFAgent.train`, on a `Transition` or on a `Trajectory` of two steps."""
        if weights is not None:
            raise NotImplementedError("These agents weigh every transition the same.")
        to_transition = data_converter.AsTransition(self.data_context, squeeze_time_dim=True)
        now, choice, after = to_transition(experience)
        reward, discount = after.reward[:, None], after.discount[:, None]
        metrics = self.update(
            Batch(now.observation, choice.action, reward, discount, after.observation)
        )
        losses = [value for name, value in metrics.items() if name.endswith("_loss")]
        return tf_agent.LossInfo(tf.add_n(losses), metrics)


def lowest_value(critics: list[Any], observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """The smallest of the critics' estimates, row by row."""
    inputs = tf.concat([observation, action], axis=1)
    first, *others = (graph.perceptron(critic.layers(), inputs) for critic in critics)
    return tf.minimum(first, *others) if others else first
