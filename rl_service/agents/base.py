"""What every agent shares: networks, the clock, the shape of an update, and state."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents import data_converter, tf_agent
from tf_agents.specs import BoundedTensorSpec

from rl_service.agents.rnd import RandomNetworkDistillation
from rl_service.config.agents import Task
from rl_service.config.schedule import Schedule
from rl_service.config.train import TrainConfig
from rl_service.networks import graph_heads
from rl_service.networks.graph import Pass
from rl_service.networks.heads import ActionHead
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.variables import Network, TrainedNetwork, Variables
from rl_service.policies import graph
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
    weight: tf.Tensor | None = None  # of each row in the critics' loss, if they differ

    def mean(self, losses: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(losses if self.weight is None else self.weight * losses)


class Update(NamedTuple):
    metrics: Metrics
    errors: tf.Tensor  # how far the critics were off on each row, for a sampler that asks


class ActorCriticAgent(tf_agent.TFAgent):
    """An agent is its losses (`_learn`), its extra state (`variables_by_part`) and its defaults.

    It sees flat float32 inputs and the codes of actions. An update is a pure function of the
    variables and the batch: its noise and its scheduled values are computed from `train_step`.
    That is what makes a resume exact.
    """

    critic_count: ClassVar[int]
    critic_outputs: ClassVar[int] = 1
    critic_loss_weight: ClassVar[float] = 1.0
    is_stochastic: ClassVar[bool] = False  # which it must be to take discrete actions
    scales_rewards: ClassVar[bool] = False  # by the spread of returns; see `reward_factor`

    def __init__(self, config: TrainConfig, input_size: int, actions: ActionHead) -> None:
        self.config = config
        self.head = dataclasses.replace(actions, is_stochastic=self.is_stochastic)
        actor, critic = self.network_specs(config, input_size, actions)
        limit = config.max_gradient_norm
        self.actor = TrainedNetwork(actor, derive_seed(config.seed, "actor"), limit)
        seeds = [derive_seed(config.seed, "critic", index) for index in range(self.critic_count)]
        self.critics = [TrainedNetwork(critic, seed, limit) for seed in seeds]
        self.target_critics = [Network(critic, seed) for seed in seeds]
        self.rnd = None
        if not config.rnd_weight.is_zero:
            self.rnd = RandomNetworkDistillation(input_size, config.seed)
        # Figures of the experience so far, which the learner keeps current.
        self.shift_and_scale = tf.Variable([[0.0] * input_size, [1.0] * input_size])
        self.reward_factor = tf.Variable(1.0)

        inputs = tf.TensorSpec([input_size])
        codes = BoundedTensorSpec([actions.code_size], tf.float32, -1, 1)
        weights = [*self.actor.variables().values(), self.shift_and_scale]
        greedy = graph.FunctionPolicy(inputs, codes, self._act_greedily, weights)
        super().__init__(
            greedy.time_step_spec,
            greedy.action_spec,
            policy=greedy,
            collect_policy=graph.FunctionPolicy(inputs, codes, self._explore, weights),
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Options whose default is not that of `TrainConfig`."""
        return {}

    @classmethod
    def network_specs(
        cls, config: TrainConfig, input_size: int, actions: ActionHead
    ) -> tuple[NetworkSpec, NetworkSpec]:
        """The actor's and a critic's."""
        head = dataclasses.replace(actions, is_stochastic=cls.is_stochastic)
        actor = (input_size, *config.hidden_sizes, head.output_size)
        hidden = config.critic_hidden_sizes or config.hidden_sizes
        critic = (input_size + actions.code_size, *hidden, cls.critic_outputs)
        style = config.activation, "layer" if config.layer_norm else None
        return NetworkSpec(actor, *style), NetworkSpec(critic, *style)

    def update(self, batch: Batch) -> Update:
        """One gradient update, which advances `train_step` by one."""
        metrics: Metrics = {}
        if self.scales_rewards:
            batch = batch._replace(reward=batch.reward * self.reward_factor)
        elif self.config.reward_scale != 1:
            batch = batch._replace(reward=batch.reward * self.config.reward_scale)
        if self.rnd:
            rate = self.scheduled("learning_rate")
            bonus, metrics = self.rnd.update(batch.next_observation, rate)
            weight = self.scheduled("rnd_weight", self.rnd.schedule_offset)
            if self.scales_rewards:  # returns then spread by about 1, and so must its sum
                weight *= (1 - self.config.gamma) or 0.01  # 1 leaves discounting to the simulator
            batch = batch._replace(reward=batch.reward + weight * bonus)
        batch = batch._replace(
            observation=self._normalized(batch.observation),
            next_observation=self._normalized(batch.next_observation),
        )
        learned = self._learn(batch)
        self.train_step_counter.assign_add(1, read_value=False)
        return learned._replace(metrics=metrics | learned.metrics)

    def scheduled(self, name: str, offset: tf.Tensor | int = 0) -> tf.Tensor:
        """`Schedule.value` of that option at the current train step, inside the graph."""
        schedule: Schedule = getattr(self.config, name)
        if schedule.kind == "constant":
            return tf.constant(schedule.start, tf.float32)
        begin, length = schedule.ramp
        share = tf.clip_by_value((self.train_step_counter + offset - begin) / length, 0.0, 1.0)
        return tf.cast(schedule.start + share * (schedule.end - schedule.start), tf.float32)

    def actor_rate(self) -> tf.Tensor:
        has_own = self.config.actor_learning_rate is not None
        return self.scheduled("actor_learning_rate" if has_own else "learning_rate")

    def noise(self, purpose: str, like: tf.Tensor) -> graph_heads.Noise:
        """Draws for each row of `like`, decided by the seed, the purpose and the train step."""

        def draw(kind: str, width: int) -> tf.Tensor:
            name = purpose if kind == "normal" else f"{purpose} {kind}"
            key = tf.constant(derive_seed(self.config.seed, name), tf.int64)
            shape, seed = [tf.shape(like)[0], width], [key, self.train_step_counter.value()]
            if kind == "normal":
                return tf.raw_ops.StatelessRandomNormal(shape=shape, seed=seed)
            return graph_heads.gumbel(tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed))

        return draw

    def variables_by_part(self) -> dict[str, Variables]:
        """All state but `train_step`, under the names that `--init_parts` uses."""
        parts = {
            "actor": self.actor.variables(),
            "critic": {},
            "optimizers": self.actor.optimizer.variables("actor"),
        }
        for index, critic in enumerate(self.critics):
            parts["critic"] |= critic.variables(f"_{index}")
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
    def _learn(self, batch: Batch) -> Update:
        """The algorithm: steps the critics, the actor and the targets."""

    def _fit_critics(
        self, batch: Batch, next_action: tf.Tensor, next_value: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Steps each critic towards the Bellman target. Returns their summed loss, and `errors`."""
        target = batch.reward + self.config.gamma * batch.discount * next_value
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

    def _normalized(self, observation: tf.Tensor) -> tf.Tensor:
        if not self.config.normalize_observations:
            return observation
        return graph.standardize(observation, self.shift_and_scale)

    def _act_greedily(self, observation: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        outputs = self.actor.read()(self._normalized(observation))
        return graph_heads.greedy(self.head, outputs), state

    def _explore(self, observation: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        outputs = self.actor.read()(self._normalized(observation))
        return graph_heads.explore(self.head, outputs, self.scheduled("exploration_noise")), state

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        """`TFAgent.train`, on a `Transition` or on a `Trajectory` of two steps."""
        to_transition = data_converter.AsTransition(self.data_context, squeeze_time_dim=True)
        now, choice, after = to_transition(experience)
        reward, discount = after.reward[:, None], after.discount[:, None]
        weight = None if weights is None else tf.reshape(tf.cast(weights, tf.float32), [-1, 1])
        batch = Batch(now.observation, choice.action, reward, discount, after.observation, weight)
        metrics = self.update(batch).metrics
        losses = [value for name, value in metrics.items() if name.endswith("_loss")]
        return tf_agent.LossInfo(tf.add_n(losses), metrics)


def lowest_value(
    critics: Sequence[Network], observation: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """The smallest of the critics' estimates, row by row."""
    inputs = tf.concat([observation, action], axis=1)
    first, *others = (critic.read()(inputs) for critic in critics)
    return tf.minimum(first, *others) if others else first
