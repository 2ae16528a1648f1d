"""The one graph call that samples a batch and updates on it, queued so that no core waits."""

import math

import numpy as np
import tensorflow as tf

from rl_service.agents.base import ActorCriticAgent, Batch
from rl_service.learning.errors import Diverged
from rl_service.learning.feed import Feed
from rl_service.learning.graph_call import GraphCall
from rl_service.learning.transitions import TransitionView
from rl_service.networks.spec import NumpyNetwork
from rl_service.replay.store import ReplayStore
from rl_service.seeds import derive_seed

QUEUE_DEPTH = 4

Scales = list[np.ndarray]  # the values of an agent's `shift_and_scale` and `reward_factor`


class Updater:
    """Updates run on TensorFlow's threads, in order. Nothing else may touch the agent meanwhile."""

    def __init__(self, agent: ActorCriticAgent, replay: ReplayStore, view: TransitionView) -> None:
        self.started = 0  # the train step that the queued updates lead to
        self.metrics: dict[str, float] = {}  # of the newest update that was waited for
        network = agent.actor
        self.network = NumpyNetwork(
            network.spec, network.weights.numpy(), network.statistics.numpy()
        )
        self._agent, self._replay = agent, replay
        self.feed = Feed(self._replay, agent.config.batch_size, sum(view.widths), QUEUE_DEPTH)
        self._metric_names: list[str] = []
        self._call = self._compile(view.widths)

    @property
    def finished(self) -> int:
        """The train step of `network` and `metrics`."""
        return self.started - self._call.pending

    def start(self, scales: Scales) -> None:
        """Queues the next update, on replay as it is now."""
        self.wait_until(self.started - QUEUE_DEPTH + 1)
        seed = derive_seed(self._agent.config.seed, "batch", self.started)
        self._call.start(scales + self.feed.draw(seed))
        self.started += 1

    def wait_until(self, train_step: int) -> None:
        while self.finished < train_step:
            figures, weights, statistics, *errors = self._call.wait()
            self.network.assign(weights, statistics)
            self.metrics = dict(zip(self._metric_names, figures.tolist(), strict=True))
            for name, value in self.metrics.items():
                if not math.isfinite(value):
                    raise Diverged(f"{name} is {value} at train step {self.finished:,}.")
            if errors:
                self.feed.finish(*errors)

    def drop_queued(self) -> None:
        """For when the agent's state is about to be replaced."""
        self._call.drain()

    def reload(self, train_step: int) -> None:
        """Takes up the agent's state, after it was replaced."""
        self._agent.train_step_counter.assign(train_step)
        self.started, actor = train_step, self._agent.actor
        self.network.assign(actor.weights.numpy(), actor.statistics.numpy())

    def _compile(self, widths: tuple[int, ...]) -> GraphCall:
        agent, feed = self._agent, self.feed
        scales = [agent.shift_and_scale] * agent.config.normalize_observations
        scales += [agent.reward_factor] * agent.scales_rewards

        def sample_and_update(*inputs: tf.Tensor) -> list[tf.Tensor]:
            for variable, value in zip(scales, inputs, strict=False):
                variable.assign(value, read_value=False)
            items, weights = feed.read(*inputs[len(scales) :])
            batch = Batch(*tf.split(items, widths, axis=1))._replace(weight=weights)
            metrics, errors = agent.update(batch)
            self._metric_names = list(metrics)
            actor = agent.actor.weights.value(), agent.actor.statistics.value()
            return [tf.stack(list(metrics.values())), *actor] + [errors] * feed.wants_errors

        signature = [tf.TensorSpec(variable.shape) for variable in scales] + feed.signature()
        return GraphCall(sample_and_update, signature)
