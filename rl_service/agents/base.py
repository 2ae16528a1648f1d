"""What the learner needs of an agent, and what a batch is."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf
from tf_agents.agents import data_converter, tf_agent
from tf_agents.specs import BoundedTensorSpec

from rl_service.agents.transitions import TransitionView
from rl_service.config.agents import AgentOptions, Task
from rl_service.networks import graph_heads
from rl_service.networks.graph_ops import GRAPH
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.variables import HasVariables, TrainedNetwork, Variables, scheduled
from rl_service.policies.graph import FunctionPolicy
from rl_service.policies.stages.chain import Chain
from rl_service.seeds import derive_seed

Metrics = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Batch:
    """The fields that the agent's view declares, each [rows, width], as items or attributes."""

    fields: Mapping[str, tf.Tensor]
    weight: tf.Tensor | None = None  # of each row in a loss, if they differ
    # Of the measured stages, for an agent that calls `Chain.to_network` on inputs of its own.
    statistics: Mapping[str, tf.Tensor] = dataclasses.field(default_factory=dict)

    def __getitem__(self, name: str) -> tf.Tensor:
        return self.fields[name]

    def __getattr__(self, name: str) -> tf.Tensor:
        if name not in vars(self).get("fields", ()):
            raise AttributeError(f"The batch has no field {name!r}.")
        return self[name]

    def replace(self, **fields: tf.Tensor) -> "Batch":
        return dataclasses.replace(self, fields={**self.fields, **fields})

    def mean(self, losses: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(losses if self.weight is None else self.weight * losses)


class Update(NamedTuple):
    metrics: Metrics
    errors: tf.Tensor  # how far off it was on each row, for a sampler that asks


class Agent(HasVariables, tf_agent.TFAgent):
    """An agent is its losses (`_learn`), its state (`variables_by_part`) and its defaults.

    It lies within the stages, so it sees the network's inputs and the codes of actions. An update
    is a pure function of the variables and the batch: its noise and its scheduled values are
    computed from `train_step`. That is what makes a resume exact.
    """

    view: ClassVar[type[TransitionView]] = TransitionView  # makes its batches' items from the log
    search_space: ClassVar[tuple[str, ...]] = ()  # for `tune`, each written as a --search
    is_stochastic: ClassVar[bool] = False
    takes_switches: ClassVar[bool] = False  # as any stochastic one does
    scales_rewards: ClassVar[bool] = False  # by the spread of returns, in place of reward_scale
    standardises_rewards: ClassVar[bool] = False  # by itself, so that their unit does not matter
    uses_xla: ClassVar[bool] = False
    needs_controller: ClassVar[bool] = False

    def __init__(self, config: AgentOptions, chain: Chain, seed: int) -> None:
        self.config, self.chain, self.seed = config, chain, seed
        is_stochastic = self.is_stochastic or bool(chain.actions.choices)
        self.head = dataclasses.replace(chain.actions, is_stochastic=is_stochastic)
        spec = self.network_spec(chain.input_size, *config.hidden_sizes, self.head.output_size)
        spec = dataclasses.replace(spec, starts_at_zero=chain.has_controller)
        # The network that acts, is evaluated and is exported.
        self.actor = TrainedNetwork(spec, derive_seed(seed, "actor"), config.max_gradient_norm)

        inputs = tf.TensorSpec([chain.input_size])
        codes = BoundedTensorSpec([self.head.code_size], tf.float32, -1, 1)
        weights = list(self.actor.variables().values())
        greedy = FunctionPolicy(inputs, codes, self._act_greedily, weights)
        super().__init__(
            greedy.time_step_spec,
            greedy.action_spec,
            policy=greedy,
            collect_policy=FunctionPolicy(inputs, codes, self._explore, weights),
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Options whose default is not that of `TrainConfig`."""
        return {}

    def network_spec(self, *sizes: int) -> NetworkSpec:
        return NetworkSpec(
            sizes, self.config.activation, "layer" if self.config.layer_norm else None
        )

    def has_correlated_noise(self) -> bool:
        return self.config.noise_type == "ou" and not self.is_stochastic

    def expected_gain(self) -> float | None:
        """Over the controller, in reward a step, if the agent has a way to estimate that."""
        return None

    def variables_by_part(self) -> dict[str, Variables]:
        optimizer = self.actor.optimizer.variables("actor")
        return {"actor": self.actor.variables(), "optimizers": optimizer}

    def update(self, batch: Batch) -> Update:
        """One gradient update, which advances `train_step` by one."""
        learned = self._learn(batch)
        self.train_step_counter.assign_add(1, read_value=False)
        return learned

    def schedules(self) -> list[str]:
        """The scheduled options that it uses, whose values are logged."""
        own_rate = ["actor_learning_rate"] * (self.config.actor_learning_rate is not None)
        return ["learning_rate", *own_rate] + ["exploration_noise"] * (not self.is_stochastic)

    def scheduled(self, name: str) -> tf.Tensor:
        """That option's value at the current train step."""
        return scheduled(getattr(self.config, name), self.train_step_counter)

    def actor_rate(self) -> tf.Tensor:
        has_own = self.config.actor_learning_rate is not None
        return self.scheduled("actor_learning_rate" if has_own else "learning_rate")

    def noise(self, purpose: str, like: tf.Tensor) -> graph_heads.Noise:
        """Draws for each row of `like`, decided by the seed, the purpose and the train step."""

        def draw(kind: str, width: int) -> tf.Tensor:
            name = purpose if kind == "normal" else f"{purpose} {kind}"
            key = tf.constant(derive_seed(self.seed, name), tf.int64)
            shape, seed = [tf.shape(like)[0], width], [key, self.train_step_counter.value()]
            if kind == "normal":
                return tf.raw_ops.StatelessRandomNormal(shape=shape, seed=seed)
            return graph_heads.gumbel(tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed))

        return draw

    @abc.abstractmethod
    def _learn(self, batch: Batch) -> Update:
        """The algorithm: one step of each of its networks."""

    def _act_greedily(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        return self.head.greedy(GRAPH, self.actor.read()(inputs)), state

    def _explore(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        deviation = self.scheduled("exploration_noise")
        return graph_heads.explore(self.head, self.actor.read()(inputs), deviation), state

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        """`TFAgent.train`, on a `Transition` or on a `Trajectory` of two steps."""
        to_transition = data_converter.AsTransition(self.data_context, squeeze_time_dim=True)
        now, choice, after = to_transition(experience)
        fields = {
            "observation": now.observation,
            "action": choice.action,
            "reward": after.reward[:, None],
            "discount": after.discount[:, None],
            "next_observation": after.observation,
        }
        weight = None if weights is None else tf.reshape(tf.cast(weights, tf.float32), [-1, 1])
        metrics = self.update(Batch(fields, weight)).metrics
        losses = [value for name, value in metrics.items() if name.endswith("_loss")]
        return tf_agent.LossInfo(tf.add_n(losses), metrics)
