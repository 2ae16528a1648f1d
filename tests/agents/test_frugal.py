"""The frugal update, held to a plain statement of its maths in NumPy and float64."""

import itertools
from functools import partial

import numpy as np
import pytest
from agent_fixtures import (
    ACTION_SIZE,
    HIDDEN,
    OBSERVATION_SIZE,
    ROWS,
    SPACES,
    assert_close,
    gradient,
    make_batch,
    new_agent,
    noise,
    update,
)
from gymnasium.spaces import Box

from rl_service.agents.frugal import FrugalAgent
from rl_service.config.train import TrainConfig
from rl_service.envs.spaces import Spaces
from rl_service.policies.stages.chain import Chain, spec_for

GAMMA, TEMPERATURE, FACTOR, TAU = 0.9, 0.2, 1.7, 0.1
ATOMS = np.array([5 * np.sign(k) * (k / 50) ** 2 for k in range(-50, 51)])
ACTOR = (OBSERVATION_SIZE, *HIDDEN, 2 * ACTION_SIZE)
CRITIC = (OBSERVATION_SIZE + ACTION_SIZE, *HIDDEN, len(ATOMS))


def make_agent(caution, **options):
    options |= {"gamma": GAMMA, "initial_temperature": TEMPERATURE, "tau": TAU}
    config = TrainConfig(agent="frugal", hidden_sizes=HIDDEN, learning_rate=0, **options)
    agent = new_agent(config)
    for step in range(3):  # so that targets, scales and statistics are no longer as they began
        update(agent, make_batch(10 + step), reward_factor=FACTOR)
    state, draw = agent.state_dict(), np.random.default_rng(0)
    for name in ("target_0", "target_1"):
        state["critic"][name] += draw.normal(0, 0.1, state["critic"][name].shape).astype("f")
    state["optimizers"] = {k: 0 * v if "moment" in k else v for k, v in state["optimizers"].items()}
    state["critic"]["caution"] = caution
    agent.load_state_dict(state)
    return agent


def layers(weights, sizes):
    """Each block's kernel, scale and offset, then the head's kernel and bias."""
    for inputs, width in itertools.pairwise(sizes[:-1]):
        ends = np.cumsum([inputs * width, width, width])
        kernel, scale, offset, weights = np.split(weights.astype(np.float64), ends)
        yield kernel.reshape(inputs, width), scale, offset
    yield weights[: -sizes[-1]].reshape(sizes[-2:]), weights[-sizes[-1] :]


def normed_relu(x, mean, variance, scale, offset):
    return np.maximum((x - mean) / np.sqrt(variance + 1e-3) * scale + offset, 0)


def forward(weights, sizes, x, statistics=None):
    """Dense, batch norm, ReLU; on the given statistics, or else the batch's, which it returns."""
    *blocks, (head, bias) = layers(weights, sizes)
    measured = []
    for kernel, scale, offset in blocks:
        x = x @ kernel
        mean, variance = x.mean(0), x.var(0)
        measured += [mean, variance]
        if statistics is not None:
            mean, variance, statistics = np.split(statistics, [len(scale), 2 * len(scale)])
        x = normed_relu(x, mean, variance, scale, offset)
    return x @ head + bias, np.hstack(measured)


def renormalised(weights, start, joined):
    """A critic on the first half of `joined`, at weights that have moved a little from `start`.

    The statistics are those of all rows at `start`, and move as those of the first half do.
    """
    *blocks, (head, bias) = layers(weights, CRITIC)
    x = joined[:ROWS]
    *old_blocks, _ = layers(start, CRITIC)
    for (kernel, *affine), (old_kernel, *old_affine) in zip(blocks, old_blocks, strict=True):
        x, joined = x @ kernel, joined @ old_kernel
        mean, variance, old_x = joined.mean(0), joined.var(0), joined[:ROWS]
        widening = ((x - mean) ** 2 - (old_x - mean) ** 2).mean(0)
        x = normed_relu(x, mean + (x - old_x).mean(0), variance + widening, *affine)
        joined = normed_relu(joined, mean, variance, *old_affine)
    return x @ head + bias


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def squash(outputs, normal):
    mean, log_std = np.split(outputs, 2, axis=1)
    log_std = np.minimum(log_std, 2)
    raw = mean + np.exp(log_std) * normal
    log_slope = -2 * (np.logaddexp(raw, -raw) - np.log(2))
    log_density = -(normal**2) / 2 - log_std - np.log(2 * np.pi) / 2 - log_slope
    return np.tanh(raw), log_density.sum(1, keepdims=True)


def joined_and_target(state, batch, normal, can_end):
    actor, temperature = state["actor"], np.exp(state["actor"]["log_temperature"])
    outputs, _ = forward(actor["weights"], ACTOR, batch.next_observation, actor["statistics"])
    action, log_prob = squash(outputs, normal)
    joined = np.block([[batch.observation, batch.action], [batch.next_observation, action]])
    first, second = (
        softmax(forward(state["critic"][f"target_{i}"], CRITIC, joined)[0][ROWS:]) for i in (0, 1)
    )
    is_first = (first @ ATOMS <= second @ ATOMS)[:, None]
    assert 0 < is_first.sum() < ROWS
    moved = FACTOR * batch.reward + GAMMA * batch.discount * (ATOMS - temperature * log_prob)
    assert np.abs(moved).max() > 5
    nearness = np.stack([np.interp(moved, ATOMS, peak) for peak in np.eye(len(ATOMS))], axis=2)
    lower, higher = np.where(is_first, [first, second], [second, first])
    chances = lower if can_end else 0.75 * lower + 0.25 * higher
    return joined, np.einsum("ri,rij->rj", chances, nearness)


def assert_is_gradient(found, loss, weights):
    directions = np.random.default_rng(1).normal(size=(8, len(weights)))
    slopes = [(loss(weights + 1e-7 * d) - loss(weights - 1e-7 * d)) / 2e-7 for d in directions]
    assert_close(directions @ found, slopes, 1e-3)


@pytest.mark.parametrize("an_end", ["now", "earlier", "never"])
def test_the_losses_and_their_gradients(an_end):
    agent, batch = make_agent(caution=float(an_end == "earlier")), make_batch()
    if an_end != "now":
        batch = batch._replace(discount=np.maximum(batch.discount, 0.5))
    before, normals = agent.state_dict(), [noise(agent, each) for each in ("next", "current")]
    metrics, after = update(agent, batch, reward_factor=FACTOR), agent.state_dict()
    joined, target = joined_and_target(before, batch, normals[0], an_end != "never")

    def critic_loss(start, weights):
        return -np.sum(target * np.log(softmax(renormalised(weights, start, joined)))) / ROWS

    critics = [before["critic"][f"weights_{index}"] for index in (0, 1)]
    assert_close(metrics["critic_loss"], sum(map(critic_loss, critics, critics)))
    remembered = []
    for index, weights in enumerate(critics):
        assert_is_gradient(
            gradient(agent, f"critic_{index}"), partial(critic_loss, weights), weights
        )
        old, new = before["critic"][f"statistics_{index}"], forward(weights, CRITIC, joined)[1]
        remembered.append(0.8 * old + 0.2 * new)
        assert_close(after["critic"][f"statistics_{index}"], remembered[-1])
        moved = (1 - TAU) * before["critic"][f"target_{index}"] + TAU * weights
        assert_close(after["critic"][f"target_{index}"], moved)

    def actor_loss(weights):
        action, log_prob = squash(forward(weights, ACTOR, batch.observation)[0], normals[1])
        inputs = np.hstack([batch.observation, action])
        values = [
            softmax(forward(critic, CRITIC, inputs, statistics)[0]) @ ATOMS
            for critic, statistics in zip(critics, remembered, strict=True)
        ]
        value = np.mean(values, 0) if an_end == "never" else np.min(values, 0)
        return TEMPERATURE * log_prob.mean() - value.mean()

    assert_close(metrics["actor_loss"], actor_loss(before["actor"]["weights"]), 1e-4)
    assert_is_gradient(gradient(agent, "actor"), actor_loss, before["actor"]["weights"])
    assert gradient(agent, "temperature") == pytest.approx(
        metrics["entropy"] + ACTION_SIZE / 2, 1e-4
    )


def test_cloning_makes_inherited_critics_cautious():
    agent = make_agent(caution=0.0, bc_weight=0.4)
    update(agent, make_batch()._replace(discount=np.ones((ROWS, 1))))
    assert agent.state_dict()["critic"]["caution"] == 1


@pytest.mark.parametrize(("actions", "expected"), [(3, [True] * 3), (4, [True, False, False])])
def test_an_actor_with_many_actions_moves_at_every_third_update(actions, expected):
    config = TrainConfig(agent="frugal", hidden_sizes=[4], learning_rate=0.01)
    spaces = Spaces(SPACES.observation.space, Box(-1, 1, (actions,)))
    agent, moves = FrugalAgent(config, Chain(spaces, spec_for(config)), 0), []
    for step in range(6):
        before, batch = agent.state_dict(), make_batch(step)
        update(agent, batch._replace(action=np.resize(batch.action, (ROWS, actions))))
        pairs = ("actor", "weights"), ("critic", "weights_1")
        moves.append([(agent.state_dict()[p][n] != before[p][n]).any() for p, n in pairs])
    assert np.array(moves).T.tolist() == [expected * 2, [True] * 6]


@pytest.mark.parametrize("kind", [pytest.param("frugal", marks=pytest.mark.slow), "td3"])
def test_a_ramp_learns_as_with_the_gamma_that_it_has_reached(kind):
    def make(**options):
        config = TrainConfig(agent=kind, hidden_sizes=[4], n_step=3, learning_rate=0, **options)
        return new_agent(config)

    def loss(agent, train_step, gamma):
        agent.train_step_counter.assign(train_step)
        batch = make_batch()  # whose items hold the discounts of two steps
        return update(agent, batch._replace(discount=batch.discount * gamma**2))["critic_loss"]

    ramped, plain = make(gamma=0.995, horizon_ramp=100), make(gamma=1)
    for train_step, horizon in (0, 50), (50, 100), (100, 200), (900, 200):
        expected = loss(plain, train_step, (1 - 1 / horizon) ** 1.5)
        assert loss(ramped, train_step, 0.995) == pytest.approx(expected, 2e-6)
