"""What breaking a limit costs: the multipliers, the view that they price, and refine's penalty."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

from rl_service.agents.limit_penalty import SETTLING, WEIGHT_START, LimitPenalty
from rl_service.agents.transitions import TransitionView
from rl_service.config.agents import AgentOptions
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.learning.multipliers import Multipliers
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.replay.log.rows import find_windows

SPACES = Spaces(Box(-np.inf, np.inf, (1,)), Box(0, 1, (1,)))
LIMITS = {"level": {"min": -1, "max": 2}, "heat": {"max": 10, "share": "20%"}}


@pytest.fixture
def chain():
    plant = Plant.bind({"readings": ["level"], "limits": LIMITS}, SPACES)
    return Chain(SPACES, spec_for(AgentOptions(), plant))


def after(levels, heats):
    return {"observation": np.c_[levels], "heat": np.c_[heats]}


def test_an_item_sums_the_breaches_of_its_window_with_its_discounts(chain):
    view = TransitionView(chain, gamma=0.5)
    rows = np.zeros(3, view.row_dtype)
    rows["step"], rows["discount"], rows["truncated"][-1] = range(3), [0.8, 1, 1], True
    rows["next_observation"][:, 0], rows["next_heat"][:, 0] = [2, 5, -3], [11, 10, 14]
    found = view.split(view.items(find_windows(rows, 2)[0]))["breaches"]
    np.testing.assert_allclose(found, [[0.4, 1, 1.2, 1], [1.5, 0.5, 4, 2], [1, 1, 2, 4]])


def test_a_multiplier_rises_only_beyond_its_share_and_falls_within_it(chain):
    multipliers, one_in_ten = Multipliers(chain.limits), np.arange(2000) % 10 == 0
    multipliers.update(after(3.0 * one_in_ten, 11.0 * one_in_ten), np.ones(2000))
    level, heat = multipliers.values
    assert level > 4 and heat == 0
    multipliers.update(after(np.zeros(200), np.full(200, 11.0)), np.ones(200))
    raised = multipliers.values[1]
    multipliers.update(after(np.zeros(500), np.zeros(500)), np.ones(500))
    assert 0 < multipliers.values[1] < raised / 2


def test_prices_follow_the_units_of_reward_and_limit_and_not_the_batching(chain):
    draw = np.random.default_rng(0)
    levels, heats, rewards = draw.normal(1, 2, 300), draw.normal(10, 1, 300), draw.normal(size=300)
    plain, scaled, stepwise = (Multipliers(chain.limits) for _ in range(3))
    plain.update(after(levels, heats), rewards)
    scaled.update(after(levels, 10 + 50 * (heats - 10)), 1000 * rewards + 7)
    np.testing.assert_allclose(scaled.prices[:, 0], plain.prices[:, 0] * [1e3, 1e3, 1e3, 20], 1e-4)
    for step in np.arange(300)[:, None]:
        stepwise.load_state_dict(stepwise.state_dict())
        stepwise.update(after(levels[step], heats[step]), rewards[step])
    np.testing.assert_array_equal(stepwise.prices, plain.prices)


def test_refines_penalty_begins_at_a_margin_of_the_models_error_or_the_usual_change(chain):
    model = SimpleNamespace(
        mean_error=tf.constant([0.2, 0.1]),  # so the margins are 0.5 and, by the change, 2
        means={"change": tf.constant([0.1, 4.0])},
        named=lambda x: {"observation": x[:, :1], "heat": x[:, 1:]},
    )
    penalty = LimitPenalty(chain.limits, model)
    signals = tf.constant([[[9.0, 99]], [[1.5, 8]], [[2, 9]], [[-2, 0]]])  # the first is a given
    nearness = penalty.nearness(SimpleNamespace(signals=signals))
    np.testing.assert_allclose(nearness[:, 0], [[0, 0], [1, 0.5], [3, 0]], atol=1e-6)
    expected = WEIGHT_START * np.log([1, 2 * 1.25, 10])
    np.testing.assert_allclose(penalty.cost(nearness)[:, 0, 0], expected, atol=1e-5)

    def weights_after(near_steps):
        near = np.zeros((SETTLING + 50, 1, 2), np.float32)
        near[: SETTLING + near_steps] = 0.6
        before = np.array(list(penalty.figures().values()))
        penalty.adapt(tf.constant(near), tf.ones_like(near[..., :1]))
        return np.sign(np.array(list(penalty.figures().values())) - before).tolist()

    assert [weights_after(count) for count in (0, 1, 10)] == [[0, -1], [1, -1], [1, 1]]
