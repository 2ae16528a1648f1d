"""Imagined transitions, against a plant whose answer to every action is known."""

import numpy as np
import pytest
import tensorflow as tf
from agent_fixtures import (
    ACTION_SIZE,
    OBSERVATION_SIZE,
    ROWS,
    assert_close,
    gradient,
    make_batch,
    new_agent,
    noise,
    update,
)

from rl_service.agents.base import Batch
from rl_service.agents.imagination import Imagination
from rl_service.config.train import TrainConfig, check_consistent
from rl_service.errors import UsageError
from rl_service.networks.spec import NumpyNetwork

# Of each reading's change, then of the reward. One reading never moves, and one hardly does.
UNITS = np.array([1, 0, 1e-3, 1, 30, 1e-4], np.float32)
GAINS = np.random.default_rng(0).normal(size=(ACTION_SIZE, OBSERVATION_SIZE + 1)) * UNITS


def frugal(**options):
    return new_agent(TrainConfig(agent="frugal", hidden_sizes=[8], activation="silu", **options))


def as_batch(rows):
    return Batch({name: tf.cast(x, tf.float32) for name, x in rows._asdict().items()})


def outcome(batch):
    return np.hstack([batch.next_observation - batch.observation, batch.reward])


def recorded(seed):
    """Its weather is half as strong as its actions, and no model can foretell it."""
    rows = make_batch(seed)
    weather = 0.5 * UNITS * np.hstack([rows.next_observation, rows.reward])
    change, reward = np.hsplit(rows.action @ GAINS + weather, [OBSERVATION_SIZE])
    return as_batch(rows._replace(next_observation=rows.observation + change, reward=reward))


def test_an_imagined_step_has_the_new_actions_effect_and_the_recorded_weather():
    spec = frugal().network_spec(OBSERVATION_SIZE + ACTION_SIZE, 64, 64, 64, len(UNITS))
    imagination = Imagination(spec, seed=0)
    fit = tf.function(lambda fields, rate: imagination.fit(Batch(fields), rate))
    for step, rate in enumerate(np.linspace(3e-3, 1e-4, 800, dtype=np.float32)):
        fit(recorded(step).fields, tf.constant(rate))

    batch, actions = recorded(1000), make_batch(1001).action[:24]
    imagined = imagination.with_actions(batch, tf.constant(actions))
    effect, expected = outcome(imagined) - outcome(batch), (actions - batch.action[:24]) @ GAINS
    errors, sizes = (np.linalg.norm(x, axis=0) for x in (effect[:24] - expected, expected))
    assert (errors <= 0.25 * sizes).all(), errors / sizes
    assert not effect[24:].any()
    np.testing.assert_array_equal(imagined.action, np.vstack([actions, batch.action[24:]]))
    np.testing.assert_array_equal(imagined.discount, batch.discount)


@pytest.mark.slow
def test_critics_learn_from_imagined_rows_and_the_actor_clones_recorded_ones():
    options = {"learning_rate": 0, "bc_weight": 1e4}
    agent, rows = frugal(imagined_share=0.25, **options), make_batch()
    actor, count = agent.actor, ROWS // 4
    network = NumpyNetwork(actor.spec, actor.weights.numpy(), actor.statistics.numpy())
    mean, log_std = np.hsplit(network(rows.observation), 2)
    actions = np.tanh(mean + np.exp(np.minimum(log_std, 2)) * noise(agent, "imagined"))[:count]
    assert "model_loss" in update(agent, rows)

    imagined = agent._imagination.with_actions(as_batch(rows), tf.constant(actions))
    for part, fields in ("critic_0", imagined.fields), ("actor", rows._asdict()):
        plain = frugal(**options)
        update(plain, rows._replace(**fields))
        assert_close(gradient(agent, part), gradient(plain, part), 2e-3, part)


def test_other_agents_refuse_a_share():
    with pytest.raises(UsageError, match="imagined_share is for frugal, and td3"):
        check_consistent(TrainConfig(agent="td3", imagined_share=0.5))
