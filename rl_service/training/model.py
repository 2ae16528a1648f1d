"""All that learns, and the one graph call that samples a batch and updates on it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rl_service.agents.base import ActorCriticAgent, Batch
from rl_service.agents.ddpg import DdpgAgent
from rl_service.agents.exploration import Explorer
from rl_service.agents.sac import SacAgent
from rl_service.agents.td3 import Td3Agent
from rl_service.config.train import TrainConfig
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.policies.actor import Actor
from rl_service.policies.base import Moment
from rl_service.policies.normalizer import Normalizer
from rl_service.replay.backend import ReplayBackend
from rl_service.replay.tf_uniform_backend import TFUniformBackend
from rl_service.seeds import derive_seed
from rl_service.storage.state import State, first_non_finite
from rl_service.training.graph_call import GraphCall

AGENTS: dict[str, type[ActorCriticAgent]] = {"sac": SacAgent, "ddpg": DdpgAgent, "td3": Td3Agent}


class Diverged(RunError):
    """A loss or a weight is no longer finite, so the weights must not be saved."""


class Model:
    """The agent learns in TensorFlow. `actor` is a copy in NumPy, refreshed by every update."""

    def __init__(
        self, config: TrainConfig, spaces: Spaces, table: ReplayBackend, widths: Sequence[int]
    ) -> None:
        self._config, self._table, self._widths = config, table, widths
        self._in_graph = table if type(table) is TFUniformBackend else None
        self.agent = AGENTS[config.agent](config, widths[0], spaces.action.size)
        self._normalizer = Normalizer(widths[0]) if config.normalize_observations else None
        network = self.agent.actor
        self.actor = Actor(spaces, network.sizes, network.weights.numpy(), self._normalizer)
        self.explorer = Explorer(self.actor, correlated=config.noise_type == "ou")
        self.train_step = 0  # the agent's counter, as of the last update
        self._statistics_are_current = False
        self._metric_names: list[str] = []
        self._metrics: list[float] = []
        self._sample_and_update = self._compile()

    def explore(self, moments: Sequence[Moment]) -> np.ndarray:
        return self.explorer.actions(moments, self._config.exploration_noise.value(self.train_step))

    def observe(self, rows: np.ndarray) -> None:
        """Lets the normaliser see recorded steps."""
        if self._normalizer:
            self._normalizer.update(self.actor.features(rows["observation"]))
            self._statistics_are_current = False

    @property
    def is_updating(self) -> bool:
        return bool(self._sample_and_update.pending)

    def start_update(self, steps_due: int = 0) -> bool:
        """Starts an update behind any that are running, unless it has to wait for `steps_due`.

        It can overlap one step of the environments if its batch holds none of the new transitions.
        Acting goes on from the NumPy copy. Only `update` may touch the agent while `is_updating`.
        """
        if steps_due > 1:
            return False
        inputs = self._inputs_a_step_ahead() if steps_due else self._graph_inputs()
        if inputs:
            self._sample_and_update.start(inputs)
        return bool(inputs)

    def update(self) -> None:
        """Waits for the oldest update that was started, or else runs one."""
        graph = self._sample_and_update
        if not graph.pending:
            self.start_update()
        metrics, self.actor.weights[:], train_step = graph.wait()
        self._metrics, self.train_step = metrics.tolist(), int(train_step)
        if not math.isfinite(sum(self._metrics)):
            graph.drain()
            name, value = next(pair for pair in self.losses().items() if not math.isfinite(pair[1]))
            raise Diverged(f"{name} is {value} at train step {self.train_step:,}.")

    def losses(self) -> dict[str, float]:
        """Those of the last update, with the agent's other figures."""
        return dict(zip(self._metric_names, self._metrics, strict=True))

    def scheduled_values(self) -> dict[str, float]:
        """What the schedules in use give at this train step, for the next update."""
        config, step = self._config, self.train_step
        values = {"learning_rate": config.learning_rate.value(step)}
        if not self.actor.is_gaussian:
            values["exploration_noise"] = config.exploration_noise.value(step)
        if rnd := self.agent.rnd:
            values["rnd_weight"] = config.rnd_weight.value(step + int(rnd.schedule_offset))
        if not config.bc_weight.is_zero:
            values["bc_weight"] = config.bc_weight.value(step)
        return values

    def state_dict(self) -> dict[str, State]:
        """One entry a checkpoint part."""
        parts = self.agent.state_dict()
        if name := first_non_finite(parts):
            raise Diverged(f"{name[1:]} is not finite at train step {self.train_step:,}.")
        parts["actor"]["sizes"] = list(self.actor.sizes)
        parts["noise"] = self.explorer.state_dict()
        return parts | ({"normalizer": self._normalizer.state_dict()} if self._normalizer else {})

    def load_state_dict(self, parts: Mapping[str, State], train_step: int) -> None:
        """Parts that are not given stay as they are."""
        self.agent.load_state_dict(dict(parts))
        self.agent.train_step_counter.assign(train_step)
        self.train_step = train_step
        self.actor.weights[:] = self.agent.actor.weights.numpy()
        if "noise" in parts:
            self.explorer.load_state_dict(parts["noise"])
        if self._normalizer and "normalizer" in parts:
            self._normalizer.load_state_dict(parts["normalizer"])
            self._statistics_are_current = False

    def _batch_size_and_seed(self) -> tuple[int, int]:
        train_step = self.train_step + self._sample_and_update.pending
        return self._config.batch_size, derive_seed(self._config.seed, "batch", train_step)

    def _graph_inputs(self) -> list[np.ndarray]:
        if self._normalizer and not self._statistics_are_current:
            self.agent.shift_and_scale.assign(self._normalizer.shift_and_scale, read_value=False)
            self._statistics_are_current = True
        if self._in_graph:
            return self._in_graph.graph_inputs(*self._batch_size_and_seed())
        return [np.asarray(self._table.sample(*self._batch_size_and_seed()), np.float32)]

    def _inputs_a_step_ahead(self) -> list[np.ndarray] | None:
        config = self._config
        if self._normalizer:  # its figures depend on the step
            return None
        if self._in_graph and config.n_step == 1:  # derived seeds tell what the batch will hold
            return self._in_graph.graph_inputs_ahead(*self._batch_size_and_seed(), config.num_envs)
        return self._graph_inputs() if getattr(self._table, "draws_ahead", False) else None

    def _compile(self) -> GraphCall:
        in_graph, agent, size = self._in_graph, self.agent, self._config.batch_size

        def sample_and_update(*inputs: tf.Tensor) -> list[tf.Tensor]:
            items = in_graph.sample_in_graph(*inputs) if in_graph else inputs[0]
            metrics = agent.update(Batch(*tf.split(items, self._widths, axis=1)))
            self._metric_names = list(metrics)
            state = agent.actor.weights.value(), agent.train_step_counter.value()
            return [tf.stack(list(metrics.values())), *state]

        if in_graph:
            return GraphCall(sample_and_update, in_graph.graph_signature(size))
        return GraphCall(sample_and_update, [tf.TensorSpec([size, sum(self._widths)])])
