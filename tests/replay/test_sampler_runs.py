"""The samplers in whole runs."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from goal_kit import Slider
from rl_service import load_policy
from rl_service.errors import RunError, UsageError
from rl_service.replay.samplers.prioritized import PrioritizedSampler
from rl_service.storage.state import digest
from support.training_runs import REVERB, metrics, newest, outcome, rows, train, train_and_stop

slow = pytest.mark.slow
# The buffer wraps, and an iteration has more updates than the queue takes.
AWKWARD = {
    "env": "goal_kit:OneThreadSlider",
    "env_kwargs": {"ends": True},
    "env_restore": "replay",
    "train_steps": 150,
    "replay_capacity": 37,
    "collect_steps_per_iteration": 2,
    "updates_per_iteration": 7,
    "n_step": 2,
    "history": 2,
    "normalize_observations": True,
    "log_interval": 0,
    "checkpoint_interval": 0,
}
EXACT = pytest.mark.parametrize(
    ("sampler", "overlap"),
    [
        ("prioritized", "on"),
        ("hindsight", "on"),
        ("recent", "on"),
        pytest.param("prioritized", "off", marks=slow),
        pytest.param("hindsight", "off", marks=slow),
    ],
)
# Kills itself in the middle of an iteration's updates.
KILLED = """
import ast, signal, sys
from rl_service.learning.updater import Updater
from support.training_runs import train

def start(updater, scales, start=Updater.start):
    if updater.started == 101:
        signal.raise_signal(signal.SIGKILL)
    start(updater, scales)

Updater.start = start
train(sys.argv[1], **ast.literal_eval(sys.argv[2]))
"""


def learned(run_dir):
    parts = newest(run_dir).parts
    names = parts.keys() & {"actor", "critic", "optimizers", "priorities"}
    return {name: digest(parts[name]) for name in names}, rows(run_dir).tobytes()


def priorities(run_dir):
    return newest(run_dir).parts["priorities"]["samplers"]["prioritized"]


@EXACT
def test_stops_and_splits_change_no_bit(tmp_path, sampler, overlap):
    options = AWKWARD | {"replay_sampler": sampler, "overlap": overlap}
    train(tmp_path / "whole", **options)
    options |= {"log_interval": 3, "checkpoint_interval": 44}
    train_and_stop(tmp_path / "broken", 45, **options)
    train(tmp_path / "broken", **options)
    assert learned(tmp_path / "broken") == learned(tmp_path / "whole")


@slow
@EXACT
def test_a_kill_changes_no_bit(tmp_path, monkeypatch, sampler, overlap):
    options = AWKWARD | {"replay_sampler": sampler, "overlap": overlap, "checkpoint_interval": 30}
    train(tmp_path / "whole", **options)
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, Path(__file__).parents[:3])))
    command = [sys.executable, "-c", KILLED, tmp_path / "killed", repr(options)]
    assert subprocess.run(command, check=False, timeout=600).returncode == -signal.SIGKILL
    train(tmp_path / "killed", **options)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("backend", [REVERB, pytest.param("tf_uniform", marks=slow)])
def test_priorities_outlast_other_samplers_capacities_and_backends(tmp_path, backend):
    train(tmp_path, replay_sampler="prioritized")
    before = priorities(tmp_path)
    assert len(set(before["values"])) > 25
    train(tmp_path, replay_sampler="uniform", train_steps=32, allow_config_change=True)
    changes = {"replay_backend": backend, "replay_capacity": 30, "allow_config_change": True}
    train(tmp_path, replay_sampler="prioritized", train_steps=33, **changes)
    after = priorities(tmp_path)
    kept = before["values"][after["first_key"] :]
    assert len(kept) > 20
    np.testing.assert_array_equal(after["values"][: len(kept)], kept)


def test_a_divergence_goes_back_to_the_priorities_of_its_checkpoint(tmp_path):
    options = {"replay_sampler": "prioritized", "learning_rate": "step:0.001:1e30:22"}
    train(tmp_path, train_steps=20, **options)
    kept = priorities(tmp_path)["values"]
    with pytest.raises(RunError, match="weights of train step 20"):
        train(tmp_path, **options)
    after = priorities(tmp_path)["values"]
    assert len(after) > len(kept)
    np.testing.assert_array_equal(after[: len(kept)], kept)


@slow
@pytest.mark.parametrize("sampler", ["recent", "prioritized", "hindsight"])
@pytest.mark.parametrize("backend", ["tf_uniform", REVERB])
def test_frugal_trains_with_several_workers(tmp_path, sampler, backend):
    options = AWKWARD | {"agent": "frugal", "num_envs": 2, "train_steps": 30}
    train(tmp_path, replay_sampler=sampler, replay_backend=backend, **options)
    assert outcome(tmp_path)["train_step"] == 30


class Weightless(PrioritizedSampler):
    def weights(self, probabilities):
        return np.zeros(len(probabilities))


@pytest.mark.real_agent
def test_the_weights_of_a_sampler_of_ones_own_reach_the_loss(tmp_path):
    train(tmp_path, replay_sampler=f"{__name__}:Weightless")
    assert {line["critic_loss"] for line in metrics(tmp_path, "train")} == {0}


@pytest.mark.parametrize(
    ("sampler", "message"), [("hindsight", "has no compute_reward"), ("her", "must be uniform")]
)
def test_a_refusal_writes_nothing(tmp_path, sampler, message):
    with pytest.raises(UsageError, match=message):
        train(tmp_path / "run", replay_sampler=sampler)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("sampler", ["hindsight", "uniform"])
def test_the_normaliser_knows_the_goals_that_are_learned_from(tmp_path, sampler):
    options = {"env": "goal_kit:Slider", "env_kwargs": {"away": 4}, "normalize_observations": True}
    train(tmp_path, replay_sampler=sampler, train_steps=5, **options)
    steps = rows(tmp_path)
    seen = steps["observation"].copy()  # achieved, desired, the clock
    if sampler == "hindsight":
        seen[:, 2:4] = seen[:, :2]
        seen = np.concatenate([steps["observation"], seen])
    moments = newest(tmp_path).parts["normalizer"]
    np.testing.assert_allclose(moments["mean"], seen.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(moments["squares"] / moments["count"], seen.var(axis=0), atol=1e-5)


@slow
@pytest.mark.parametrize("backend", ["tf_uniform", REVERB])
@pytest.mark.real_agent
def test_hindsight_learns_offline_from_steps_that_were_never_paid(tmp_path, backend):
    options = {"env": "goal_kit:Slider", "agent": "td3", "replay_capacity": 3000}
    train(tmp_path / "steps", env_kwargs={"away": 4}, warmup_steps=2000, train_steps=1, **options)
    assert (rows(tmp_path / "steps")["reward"] == -1).all()
    options |= {"starter_buffer": str(tmp_path / "steps"), "collect_steps_per_iteration": 0}
    options |= {"hidden_sizes": [64, 64], "batch_size": 128, "gamma": 0.8, "tau": 0.05}
    options |= {"train_steps": 2000, "checkpoint_interval": 0, "replay_backend": backend}
    train(tmp_path / "run", replay_sampler="hindsight", **options)

    env, policy, arrivals = Slider(), load_policy(tmp_path / "run"), 0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for _ in range(9):
            observation, reward, *_ = env.step(policy(observation))
        arrivals += reward == 0
    assert arrivals >= 16
