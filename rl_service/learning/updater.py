"""The one graph call that samples a batch and updates on it, queued so that no core waits."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from rl_service.agents.base import Agent, Batch, Metrics, Update
from rl_service.agents.transitions import TransitionView
from rl_service.learning.errors import Diverged
from rl_service.learning.feed import Feed
from rl_service.learning.graph_call import GraphCall
from rl_service.learning.rnd import RandomNetworkDistillation
from rl_service.networks.graph_ops import GRAPH
from rl_service.networks.spec import NumpyNetwork
from rl_service.noise import lines_dropped
from rl_service.replay.store import ReplayStore
from rl_service.seeds import derive_seed

QUEUE_DEPTH = 4
_XLA_CHATTER = "Compiled cluster using XLA|before absl::InitializeLog"

REWARD_FACTOR, PRICES = "reward_factor", "prices"

# Figures of the experience so far: each measured stage's statistics, any REWARD_FACTOR, and any
# PRICES of breaking limits.
Scales = dict[str, np.ndarray]


def update(
    agent: Agent,
    bonus: RandomNetworkDistillation | None,
    batch: Batch,
    scales: Mapping[str, tf.Tensor],
) -> Update:
    """The agent's, after what a table cannot hold because it keeps changing."""
    figures: Metrics = {}
    if PRICES in scales:
        batch = batch.replace(reward=batch.reward - tf.matmul(batch.breaches, scales[PRICES]))
    if agent.scales_rewards or agent.config.reward_scale != 1:
        factor = scales.get(REWARD_FACTOR, agent.config.reward_scale)
        batch = batch.replace(reward=batch.reward * factor)
    if bonus:
        batch, figures = bonus.add_to(batch)
    inputs = {n: agent.chain.to_network(GRAPH, batch[n], scales) for n in agent.view.input_fields}
    metrics, errors = agent.update(Batch({**batch.fields, **inputs}, batch.weight, scales))
    return Update(figures | metrics, errors)


def update_if_usable(
    agent: Agent, view: TransitionView, batch: Batch, learn: Callable[[Batch], Update]
) -> Update:
    """On the rows with no bad reading. If there is none, only the clock moves."""
    fields, has_any = view.screened(batch.fields)
    traced: list[Update] = []

    def take() -> Update:
        traced.append(learn(Batch(fields, batch.weight)))
        return traced[0]

    def skip() -> Update:
        agent.train_step_counter.assign_add(1, read_value=False)
        return Update(dict.fromkeys(traced[0].metrics, tf.zeros(())), tf.zeros_like(batch.reward))

    metrics, errors = tf.cond(has_any, take, skip)
    return Update({name: metrics[name] for name in traced[0].metrics}, errors * batch.is_usable)


class Updater:
    """Updates run on TensorFlow's threads, in order. Nothing else may touch the agent meanwhile."""

    def __init__(self, agent: Agent, replay: ReplayStore, view: TransitionView) -> None:
        self.started = 0  # the train step that the queued updates lead to
        self.metrics: dict[str, float] = {}  # of the newest update that was waited for
        network = agent.actor
        self.network = NumpyNetwork(
            network.spec, network.weights.numpy(), network.statistics.numpy()
        )
        self._agent, self._will_compile = agent, agent.uses_xla
        self.bonus = None if agent.config.rnd_weight.is_zero else RandomNetworkDistillation(agent)
        self.feed = Feed(
            replay,
            agent.config.batch_size + view.extra_rows,
            sum(view.fields.values()),
            QUEUE_DEPTH,
        )
        self._metric_names: list[str] = []
        self._call = self._compile(view)

    @property
    def finished(self) -> int:
        """The train step of `network` and `metrics`."""
        return self.started - self._call.pending

    def start(self, scales: Scales) -> None:
        """Queues the next update, on replay as it is now."""
        self.wait_until(self.started - QUEUE_DEPTH + 1)
        seed = derive_seed(self._agent.seed, "batch", self.started)
        inputs = [*map(scales.__getitem__, self._shapes), *self.feed.draw(self.started, seed)]
        if self._will_compile:
            with lines_dropped(_XLA_CHATTER):
                self._call.start(inputs)
                self._call.settle()
            self._will_compile = False
        else:
            self._call.start(inputs)
        self.started += 1

    def rehearse(self) -> None:
        """Runs the graph once on made-up items. That spoils the agent, for the caller to mend."""
        inputs = [np.ones(shape, np.float32) for shape in self._shapes.values()]
        for spec in self.feed.signature():  # floats are items and weights, and the others slots
            shape = [size or 0 for size in spec.shape]
            inputs.append(np.full(shape, spec.dtype.is_floating, spec.dtype.as_numpy_dtype))
        with lines_dropped(_XLA_CHATTER):
            self._call.start(inputs)
            self._call.drain()
        self._will_compile = False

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

    def _compile(self, view: TransitionView) -> GraphCall:
        agent, feed, fields = self._agent, self.feed, view.fields
        shapes = {kind: statistics.shape for kind, statistics in agent.chain.statistics().items()}
        shapes |= {REWARD_FACTOR: ()} if agent.scales_rewards else {}
        shapes |= {PRICES: (fields["breaches"], 1)} if "breaches" in fields else {}
        self._shapes = shapes

        def sample_and_update(*inputs: tf.Tensor) -> list[tf.Tensor]:
            items, weights = feed.read(*inputs[len(shapes) :])
            parts = tf.split(items, list(fields.values()), axis=1)
            batch = Batch(dict(zip(fields, parts, strict=True)), weights)
            scales = dict(zip(shapes, inputs, strict=False))
            learn = functools.partial(update, agent, self.bonus, scales=scales)
            is_guarded = bool(agent.chain.guard)
            metrics, errors = (
                update_if_usable(agent, view, batch, learn) if is_guarded else learn(batch)
            )
            self._metric_names = list(metrics)
            actor = agent.actor.weights.value(), agent.actor.statistics.value()
            return [tf.stack(list(metrics.values())), *actor] + [errors] * feed.wants_errors

        signature = [*map(tf.TensorSpec, shapes.values()), *feed.signature()]
        return GraphCall(sample_and_update, signature)
