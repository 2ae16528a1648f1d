"""An update may run while the environments step. That must change nothing but the time."""

import pytest

from rl_service.errors import RunError
from rl_service.training.model import Model
from support.training_envs import Counter
from support.training_runs import needs_reverb, newest, outcome, resume, train, train_and_stop

START = Model.start_update


@pytest.fixture
def starts(monkeypatch):
    """How each try to start an update went."""
    seen = []

    def watched(model, steps_due):
        kind = "queued" if model.is_updating else "early" if steps_due else "in turn"
        started = START(model, steps_due)
        seen.append(kind if started else "refused")  # a batch that holds a new step has to wait
        return started

    monkeypatch.setattr(Model, "start_update", watched)
    return seen


def only_in_turn(model, steps_due):
    return not steps_due and not model.is_updating and START(model)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"agent": "sac", "replay_capacity": 25, "eval_interval": 7}, {"early", "queued"}),
        (
            {"num_envs": 3, "collect_steps_per_iteration": 2, "updates_per_iteration": 3},
            {"early", "queued"},
        ),
        ({"normalize_observations": True, "n_step": 3, "updates_per_iteration": 4}, {"queued"}),
    ],
)
def test_starting_early_changes_no_bit(tmp_path, monkeypatch, starts, options, kinds):
    options = options | {"train_steps": 93}
    train_and_stop(tmp_path / "early", 41, **options)
    resume(tmp_path / "early")
    assert set(starts) == {*kinds, "in turn", "refused"}

    monkeypatch.setattr(Model, "start_update", only_in_turn)
    train(tmp_path / "in_turn", **options)
    assert outcome(tmp_path / "early") == outcome(tmp_path / "in_turn")


def test_a_signal_lets_no_further_update_be_queued(tmp_path, starts):
    train_and_stop(tmp_path, 1005, warmup_steps=1000)
    assert starts == ["early", *["queued"] * 4]
    assert (newest(tmp_path).train_step, newest(tmp_path).summary["env_steps"]) == (5, 1005)


@needs_reverb
def test_on_reverb_every_update_overlaps_its_step(tmp_path, starts):
    assert train(tmp_path, replay_backend="reverb").env_steps == 20 + 30
    assert starts == ["early", *["queued"] * 9] * 3


def test_a_queued_update_does_not_outlast_a_divergence(tmp_path, monkeypatch, starts):
    options = {"warmup_steps": 1000, "reward_scale": 1e30}
    with pytest.raises(RunError, match="critic_loss is inf at train step 1"):
        train(tmp_path / "early", **options)
    assert starts == ["early", "queued"]

    monkeypatch.setattr(Model, "start_update", only_in_turn)
    with pytest.raises(RunError):
        train(tmp_path / "in_turn", **options)
    assert outcome(tmp_path / "early") == outcome(tmp_path / "in_turn")


@pytest.mark.parametrize(("updates", "env_steps"), [(1, 1030), (3, 1010)])
def test_a_step_that_fails_beside_an_update_is_still_owed(
    tmp_path, monkeypatch, updates, env_steps
):
    options = {"warmup_steps": 1000, "updates_per_iteration": updates}
    train_and_stop(tmp_path, 1000, **options)
    with monkeypatch.context() as broken:
        broken.setattr(Counter, "step", lambda *_: 1 / 0)
        for _ in range(2):
            with pytest.raises(RunError, match="ZeroDivisionError"):
                resume(tmp_path)
            assert newest(tmp_path).train_step == 1
    assert resume(tmp_path).env_steps == env_steps
