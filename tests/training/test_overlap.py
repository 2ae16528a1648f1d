"""What the two halves of an iteration see of each other, and that timing changes nothing."""

import signal
import threading

import numpy as np
import pytest

from rl_service import Observer, load_policy
from rl_service.errors import RunError, Stopped, UsageError
from rl_service.learning.updater import Updater
from support.training_envs import Counter
from support.training_runs import BACKENDS, newest, outcome, resume, rows, train, train_and_stop

BURSTS = {"collect_steps_per_iteration": 3, "updates_per_iteration": 11, "overlap": "on"}


@pytest.mark.parametrize(("overlap", "seen"), [("on", 0), ("off", 3)])
def test_what_an_iterations_updates_see(run_dir, monkeypatch, overlap, seen):
    held, means = [], []

    def start(updater, scales, start=Updater.start):
        held.append(updater.feed._replay.log.num_items)
        means.append(scales["normalizer"][0])
        start(updater, scales)

    monkeypatch.setattr(Updater, "start", start)
    train(run_dir, **BURSTS | {"overlap": overlap}, train_steps=33, normalize_observations=True)
    assert held == [20 + 3 * (step // 11) + seen for step in range(33)]
    expected = [rows(run_dir)["observation"][:count].mean(axis=0) for count in held]
    np.testing.assert_allclose(means, expected, rtol=1e-5)


def test_an_iterations_steps_are_chosen_by_the_weights_from_before_it(run_dir):
    options = {"exploration_noise": 0, "checkpoint_interval": 11, "keep_checkpoints": 9}
    train(run_dir, **BURSTS, **options, train_steps=33, learning_rate=0.05)
    for iteration in range(3):
        taken = rows(run_dir)[20 + 3 * iteration :][:3]
        chosen = load_policy(run_dir, 11 * iteration)(taken["observation"])
        np.testing.assert_array_equal(taken["action"], chosen)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_long_run_of_updates_goes_on_while_the_simulator_waits(run_dir, monkeypatch, backend):
    done = threading.Event()

    def start(updater, scales, start=Updater.start):
        start(updater, scales)
        if updater.started == 50:
            done.set()

    class Waits(Observer):
        waited = False

        def on_step(self, step):
            if step.episode * 7 + step.step == 20:  # the first after the warm-up
                Waits.waited = done.wait(60)

    monkeypatch.setattr(Updater, "start", start)
    options = {"updates_per_iteration": 50, "log_interval": 0, "checkpoint_interval": 0}
    train(run_dir, Waits(), train_steps=50, replay_backend=backend, **options)
    assert Waits.waited


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "frugal", "n_step": 3, "num_envs": 2, "history": 3, "imagined_share": 0.5},
        {"normalize_observations": True, "noise_type": "ou"},
    ],
)
def test_stops_saves_and_triggers_within_an_iteration_change_no_bit(tmp_path, run_dir, options):
    options = BURSTS | options | {"train_steps": 60, "replay_capacity": 25, "learning_rate": 0.01}
    train(tmp_path / "twin", **options, log_interval=0, checkpoint_interval=0)
    train_and_stop(run_dir, 28, **options, log_interval=4, eval_interval=5)
    assert "iteration" in newest(run_dir).parts
    assert len(rows(run_dir)) == 25
    resume(run_dir, checkpoint_seconds=1e-6)
    assert outcome(run_dir)["digests"] == outcome(tmp_path / "twin")["digests"]


def test_a_stop_does_not_wait_for_a_long_run_of_updates(run_dir, monkeypatch):
    def start(updater, scales, start=Updater.start):
        if updater.started == 40:
            signal.raise_signal(signal.SIGTERM)
        start(updater, scales)

    monkeypatch.setattr(Updater, "start", start)
    options = {"log_interval": 0, "checkpoint_interval": 0}
    with pytest.raises(Stopped):
        train(run_dir, train_steps=10**6, updates_per_iteration=10**6, **options)
    assert 40 < newest(run_dir).train_step < 10**4


@pytest.mark.parametrize(("updates", "env_steps"), [(1, 50), (3, 30)])
def test_a_step_that_fails_beside_its_updates_is_still_owed(
    run_dir, monkeypatch, updates, env_steps
):
    train_and_stop(run_dir, 20, updates_per_iteration=updates)
    with monkeypatch.context() as broken:
        broken.setattr(Counter, "step", lambda *_: 1 / 0)
        for _ in range(2):
            with pytest.raises(RunError, match="ZeroDivisionError"):
                resume(run_dir)
            assert newest(run_dir).train_step == updates
    assert resume(run_dir).env_steps == env_steps


@pytest.mark.parametrize(("steps", "rule", "other"), [(1, "on", "off"), (2, "off", "on")])
def test_a_run_keeps_the_rule_that_it_began_with(run_dir, steps, rule, other):
    train(run_dir, collect_steps_per_iteration=steps, train_steps=2)
    resume(run_dir, overlap="auto", collect_steps_per_iteration=3 - steps, allow_config_change=True)
    assert newest(run_dir).parts["config"]["overlap"] == rule
    with pytest.raises(UsageError, match=f"overlap: stored {rule}, requested {other}"):
        resume(run_dir, overlap=other)
