"""Our agents beside the stock ones, on the same weights, batches and noise."""

import numpy as np
import pytest
from agent_fixtures import (
    KINDS,
    actor_sizes,
    assert_close,
    forward,
    gradient,
    make_agent,
    make_batch,
    noise,
    update,
    value,
)
from stock_twin import DDPG_SURROGATE_FACTOR, StockTwin

DRAWS = {"sac": ("next", "current", "current"), "ddpg": (), "td3": ("next",)}


def update_both(ours, stock, batch):
    noises = [noise(ours, purpose) for purpose in DRAWS[ours.config.agent]]
    return update(ours, batch), stock.train(batch, noises)


def make_pair(kind, train_step=0, **options):
    ours = make_agent(kind, **options)
    ours.train_step_counter.assign(train_step)
    if kind == "td3":
        # The stock agent does not clip its noisy target action, so keep that within bounds.
        state = ours.state_dict()
        state["actor"]["target"] *= 0.5
        ours.load_state_dict(state)
    return ours, StockTwin(ours)


def assert_same_critic_gradients(ours, stock, count):
    for index in range(count):
        assert_close(
            gradient(ours, f"critic_{index}"), stock.gradient("critic", f"weights_{index}")
        )


@pytest.mark.parametrize("options", [{}, {"reward_scale": 3, "target_entropy": 0.5, "seed": 1}])
def test_sac_losses_and_gradients(options):
    ours, stock = make_pair("sac", **options)
    metrics, losses = update_both(ours, stock, make_batch())

    assert_close(metrics["critic_loss"], losses.critic_loss)
    assert_close(metrics["actor_loss"], losses.actor_loss)
    assert_close(metrics["temperature_loss"], losses.alpha_loss)
    assert_same_critic_gradients(ours, stock, count=2)
    assert_close(gradient(ours, "actor"), stock.gradient("actor"))
    assert_close(gradient(ours, "temperature"), stock.gradient("temperature"))


def test_ddpg_losses_and_gradients():
    ours, stock = make_pair("ddpg", reward_scale=3)
    batch, state = make_batch(), ours.state_dict()
    metrics, losses = update_both(ours, stock, batch)

    assert_close(metrics["critic_loss"], losses.critic_loss)
    assert_same_critic_gradients(ours, stock, count=1)
    assert_close(DDPG_SURROGATE_FACTOR * gradient(ours, "actor"), stock.gradient("actor"), 1e-4)
    # The surrogate's value means nothing, so ours is held to the paper's.
    action = np.tanh(forward(state["actor"]["weights"], actor_sizes(ours), batch.observation))
    values = value(state["critic"]["weights_0"], batch.observation, action)
    assert metrics["actor_loss"] == pytest.approx(-values.mean(), abs=1e-6)


def test_td3_losses_and_gradients():
    ours, stock = make_pair("td3", reward_scale=3)
    metrics, losses = update_both(ours, stock, make_batch())

    assert_close(metrics["critic_loss"], losses.critic_loss)
    assert metrics["actor_loss"] == pytest.approx(float(losses.actor_loss), abs=1e-6)
    assert_same_critic_gradients(ours, stock, count=2)
    assert_close(gradient(ours, "actor"), stock.gradient("actor"))


@pytest.mark.parametrize("kind", KINDS)
def test_whole_updates_move_every_weight_and_target_alike(kind):
    # The stock TD3 steps its actor on even train steps, but its targets on every second call.
    # From an odd train step, those fall together as they do in the paper.
    ours, stock = make_pair(kind, train_step=1, learning_rate=3e-3)
    before = ours.state_dict()
    for seed in range(6):
        metrics, losses = update_both(ours, stock, make_batch(seed))
        assert_close(metrics["critic_loss"], losses.critic_loss)

    after = ours.state_dict()
    for part in ("actor", "critic"):
        for name, start in before[part].items():
            moved = after[part][name] - start
            assert_close(moved, stock.weights(part, name) - start, 2e-3, f"{part} {name}")
    assert int(ours.train_step_counter) == 7
