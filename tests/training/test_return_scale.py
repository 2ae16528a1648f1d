"""The reward scale of frugal: values fit the critic's range, and a freak reward is named."""

import numpy as np
import pytest

from goal_kit import Slider
from rl_service.episodes.steps import step_dtype
from rl_service.learning.return_scale import ReturnScale
from support.training_runs import metrics, train


class Freak(Slider):
    """Pays `usual`, but a billion at its 120th step."""

    def __init__(self, usual):
        super().__init__()
        self._usual, self._steps = usual, 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        self._steps += 1
        return observation, 1e9 if self._steps == 120 else self._usual, *rest


def options(usual):
    plant = {"env": f"{__name__}:Freak", "env_kwargs": {"usual": usual}, "agent": "frugal"}
    return plant | {"warmup_steps": 130, "log_interval": 1, "updates_per_iteration": 1}


def test_a_freak_reward_is_named_and_clipping_on_resume_undoes_it(tmp_path, caplog):
    train(tmp_path, train_steps=2, **options(1.0))
    assert caplog.text.count("1e+09 at step 3 of episode 13") == 1
    assert metrics(tmp_path, "train")[-1]["reward_factor"] < 1e-7
    train(tmp_path, train_steps=4, clip_reward=2, allow_config_change=True, **options(1.0))
    assert metrics(tmp_path, "train")[-1]["reward_factor"] > 0.01


@pytest.mark.slow
def test_a_first_sparse_reward_is_no_freak(tmp_path, caplog):
    train(tmp_path, train_steps=1, **options(0.0))
    assert "--clip_reward" not in caplog.text


def measured(rewards, length, gamma, discount=1.0, end="truncated"):
    rows = np.zeros(len(rewards), step_dtype(1, np.float32, 1, np.float32))
    rows["episode"], rows["step"] = np.divmod(np.arange(len(rows)), length)
    rows[end] = rows["step"] == length - 1
    rows["discount"] = np.where(rows["terminated"], 0, discount)
    scale = ReturnScale(gamma)
    for index in range(len(rows)):
        scale.update(rows[index : index + 1], rewards[index : index + 1])
    return scale


@pytest.mark.parametrize(
    ("length", "gamma", "discount"),
    [(1, 0.95, 1), (12, 0.95, 1), (24, 0.99, 1), (96, 0.99, 1), (12, 0.99, 0.9), (200, 1, 0.9)],
)
def test_the_value_of_a_steady_reward_just_fits_however_short_the_episode(length, gamma, discount):
    factor = measured(np.full(3 * length, -3.0), length, gamma, discount).factor
    assert factor * -3 / (1 - gamma * discount) == pytest.approx(-5, rel=0.01)


@pytest.mark.parametrize(("gamma", "end"), [(0.99, "terminated"), (1, "truncated")])
def test_nothing_is_added_past_a_termination_or_without_any_discount(gamma, end):
    factor = measured(np.ones(6), 2, gamma, end=end).factor
    assert factor == pytest.approx(1 / np.std([1, 1 + gamma]))


@pytest.mark.parametrize("at", [0, 50, 150])
def test_a_freak_is_named_once_wherever_it_comes(at, caplog):
    rewards = np.ones(300)
    rewards[at] = -1e5
    measured(rewards, 200, 0.95)
    assert caplog.text.count(f"-100000 at step {at + 1} of episode 0") == 1


def test_a_goals_bonus_is_no_freak(caplog):
    measured(np.array([*[-0.05] * 200, 100]), 201, 0.99, end="terminated")
    assert not caplog.text
