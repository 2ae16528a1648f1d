"""An update may run while the environments step. That must change nothing but the time."""

import pytest

from rl_service.training.model import Model
from support.training_runs import outcome, resume, train, train_and_stop


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "sac", "replay_capacity": 25},
        {"num_envs": 3, "collect_steps_per_iteration": 2, "updates_per_iteration": 3},
    ],
)
def test_starting_early_changes_no_bit(tmp_path, monkeypatch, options):
    options = options | {"train_steps": 90}
    started, start = [], Model.start_update_early

    def watched(model):
        started.append(start(model))
        return started[-1]

    monkeypatch.setattr(Model, "start_update_early", watched)
    train_and_stop(tmp_path / "early", 45, **options)
    resume(tmp_path / "early")
    assert set(started) == {True, False}  # some batches hold a new step, and so have to wait

    monkeypatch.setattr(Model, "start_update_early", lambda _: False)
    train(tmp_path / "in_turn", **options)
    assert outcome(tmp_path / "early") == outcome(tmp_path / "in_turn")
