"""A run that an earlier release wrote must open, mean the same, and go on."""

import contextlib
import shutil
import signal
from pathlib import Path

import pytest

from rl_service.collection.env_group import EnvGroup
from rl_service.collection.worker import Placement
from rl_service.envs.factory import EnvSpec
from rl_service.episodes.files import read_episodes
from rl_service.evaluation.rollouts import run_episodes
from rl_service.policies.actor import Actor
from rl_service.training.inspection import inspect_run
from support.training_envs import Counter
from support.training_journals import STEP
from support.training_processes import run_process, signal_on_call
from support.training_runs import metrics, newest, resume, rows

STORED = Path(__file__).parents[1] / "fixtures/run_format_1"


@pytest.fixture
def run(run_dir):
    return shutil.copytree(STORED, run_dir, copy_function=shutil.copyfile)


def test_it_verifies_with_the_same_digests(run):
    report = inspect_run(run, verify=True)
    assert (report["state"], report["train_step"], report["damage"]) == ("stopped", 36, [])
    assert report["digests"] == {
        "agent": "75f054daa16434e86dc4ee2d8aa06070",
        "replay": "d6352ca0308033f9f25e131c703c6421",
    }


def test_its_best_weights_still_earn_their_returns(run):
    best, spec = newest(run).parts["best"], EnvSpec("Pendulum-v1", {"max_episode_steps": 13})
    with contextlib.closing(EnvGroup(spec, Placement())) as envs:
        scores = run_episodes(envs, Actor.from_state(envs.spaces, best["actor"]), seed=0, count=2)
    assert [score.total_reward for score in scores] == pytest.approx(best["returns"], rel=1e-4)


def test_it_resumes(run, said):
    before, temperature = rows(run), metrics(run, "train")[-1]["temperature"]
    result = resume(run)
    assert (result.train_step, result.env_steps) == (60, 60)
    assert "default" not in said.text and inspect_run(run, verify=True)["damage"] == []
    assert (rows(run)["observation"][:35] == before["observation"][10:]).all()
    logged = metrics(run, "train")
    assert [record["train_step"] for record in logged] == list(range(4, 61, 4))
    assert 0.98 * temperature < logged[9]["temperature"] < temperature
    (recording,) = run.glob("episodes/*")
    assert sum(map(len, read_episodes(recording))) == 60


def test_it_gains_a_journal(run):
    run_process(
        run, {"checkpoint_interval": 0}, (signal_on_call, STEP, 15, 9), status=-signal.SIGKILL
    )
    report = inspect_run(run)
    # Six of those calls replayed its running episode.
    assert (report["env_steps"], report["journal_steps"]) == (45, 8)
    assert resume(run).env_steps == 60


def test_a_killed_run_of_format_2_recovers_from_its_journal(run_dir, said):
    shutil.copytree(STORED.with_name("run_format_2"), run_dir, copy_function=shutil.copyfile)
    report = inspect_run(run_dir, verify=True)
    assert (report["env_steps"], report["journal_steps"], report["damage"]) == (30, 7, [])
    assert report["digests"] == {
        "agent": "04cc4b644a0f746e076e882d2b73e6da",
        "replay": "d811d2f49a5fb983cf591f464e7edcd4",
    }
    assert "iteration" in newest(run_dir).parts

    assert resume(run_dir).env_steps == 40 and Counter.steps_by_instance[-1] == 40 - 37
    assert "default" not in said.text and "truncated" not in said.text
    assert rows(run_dir)["step"].tolist() == [step % 7 for step in range(40)]
    assert [record["train_step"] for record in metrics(run_dir, "train")] == [10, 20, 30, 40]
