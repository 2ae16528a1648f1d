"""The reward scale of frugal, when one reward dwarfs the rest."""

import pytest
from goal_kit import Slider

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
    assert metrics(tmp_path, "train")[-1]["reward_factor"] > 0.1


@pytest.mark.slow
def test_a_first_sparse_reward_is_no_freak(tmp_path, caplog):
    train(tmp_path, train_steps=1, **options(0.0))
    assert "--clip_reward" not in caplog.text
