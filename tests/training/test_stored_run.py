"""What an earlier release wrote must open, mean the same, and go on."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from rl_service import load_policy
from rl_service.cli.main import run_command
from rl_service.collection.simulators import Simulators
from rl_service.envs.spec import EnvSpec
from rl_service.episodes.files import read_episodes
from rl_service.evaluation.rollouts import run_episodes
from rl_service.policies.actor import Actor
from rl_service.policies.base import StepContext
from rl_service.storage.state import digest
from rl_service.training.inspection import inspect_run
from rl_service.workers.worker import Placement
from support.training_envs import Counter
from support.training_journals import STEP
from support.training_processes import run_process, signal_on_call
from support.training_runs import metrics, newest, resume, rows

pytestmark = pytest.mark.real_agent
STORED = Path(__file__).parents[1] / "fixtures/run_format_1"


@pytest.fixture
def run(run_dir):
    return shutil.copytree(STORED, run_dir, copy_function=shutil.copyfile)


def test_it_verifies_with_the_same_steps(run):
    report = inspect_run(run, verify=True)
    assert (report["state"], report["train_step"], report["damage"]) == ("stopped", 36, [])
    assert report["digests"]["replay"] == "d6352ca0308033f9f25e131c703c6421"


def test_its_best_weights_still_earn_their_returns(run):
    best, spec = newest(run).parts["best"], EnvSpec("Pendulum-v1", {"max_episode_steps": 13})
    with contextlib.closing(Simulators(spec, Placement())) as envs:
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
    assert report["digests"]["replay"] == "d811d2f49a5fb983cf591f464e7edcd4"
    assert "iteration" in newest(run_dir).parts

    assert resume(run_dir).env_steps == 40 and Counter.steps_by_instance[-1] == 40 - 37
    assert "default" not in said.text and "truncated" not in said.text
    assert rows(run_dir)["step"].tolist() == [step % 7 for step in range(40)]
    assert [record["train_step"] for record in metrics(run_dir, "train")] == [10, 20, 30, 40]
    stored = newest(run_dir).parts["config"]
    assert (stored["horizon_ramp"], stored["replay_sampler"], stored["tau"]) == (
        0,
        "uniform",
        0.005,
    )


def copy_of(name, folder):
    return shutil.copytree(STORED.with_name(name), folder, copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    ("name", "checkpoint", "weights", "fingerprint", "actions"),
    [
        ("run_format_1", "latest", "ea01b56e", "d81c287b", [0.110234, -0.309847, 0.541545]),
        ("run_format_1", "best", "ea01b56e", "46ac2afd", [0.157562, -0.262144, 0.487196]),
        ("run_format_2", "latest", "e1a46f47", "6a27dcb1", [0.431109, 0.789509, 0.988636]),
        ("run_0_2", "latest", "2cef6337", "0ecd38c6", [0.068787, -0.862799, 0.179824]),
        ("run_0_2", "best", "2cef6337", "3ed0f87f", [-0.00303, -0.904857, 0.194177]),
        ("run_format_3", "best", "cfc3d963", "fa643756", [0.497713, 0.575284, 0.234183]),
    ],
)
def test_it_acts_as_it_did_in_its_release(run_dir, name, checkpoint, weights, fingerprint, actions):
    parts, policy = newest(copy_of(name, run_dir)).parts, load_policy(run_dir, checkpoint)
    assert parts["critic"].pop("caution", None) == (1 if name == "run_format_2" else None)
    assert digest([parts[each] for each in ("actor", "critic", "optimizers")]).startswith(weights)
    assert policy.fingerprint().startswith(fingerprint)
    readings = [np.full(policy.observation_space.shape, value) for value in (0.5, 2, -1)]
    assert [policy(each).item() for each in readings] == pytest.approx(actions, abs=1e-5)


def test_the_history_of_a_running_episode_of_format_2_is_in_its_memory(run_dir):
    (episode,) = newest(copy_of("run_format_2", run_dir)).parts["collector"]["episodes"].values()
    before = rows(run_dir)[29]  # the checkpoint's last step
    context = StepContext(0, 0, 1, before["observation"], {})
    load_policy(run_dir, "latest").actor.follow(context, before["action"])
    np.testing.assert_array_equal(episode["moment"]["memory"]["stages"], context.memory["stages"])


def test_a_killed_run_of_0_2_opens_whole_and_catches_up(run_dir, said):
    report = inspect_run(copy_of("run_0_2", run_dir), verify=True)
    assert (report["env_steps"], report["journal_steps"], report["damage"]) == (30, 12, [])
    assert report["digests"]["replay"] == "91948d3c3d5df43e6f5f860d2b08a57a"
    before = rows(run_dir)
    assert len(before) == 42 and (before["observation"][:, 1] == before["step"]).all()
    best = load_policy(run_dir, "best")
    assert (best.train_step, best.steps_behind) == (4, 12)

    assert resume(run_dir).env_steps == 50 and "Recovering 12 simulator steps" in said.text
    assert {row.tobytes() for row in before} < {row.tobytes() for row in rows(run_dir)}
    assert "default" not in said.text and "truncated" not in said.text
    assert load_policy(run_dir).train_step == 20


def test_a_killed_run_of_format_3_opens_whole_and_catches_up(run_dir, said):
    report = inspect_run(copy_of("run_format_3", run_dir), verify=True)
    assert (report["env_steps"], report["journal_steps"], report["damage"]) == (30, 4, [])
    assert report["digests"]["replay"] == "4ecda4d099d2b557d4122df00b852578"
    assert resume(run_dir).env_steps == 40 and "Recovering 4 simulator steps" in said.text
    assert "default" not in said.text and "truncated" not in said.text
    assert rows(run_dir)["step"].tolist() == [step % 7 for step in range(40)]


def test_a_killed_buffer_of_0_2_opens_whole_and_fills_as_it_would_have(run_dir, said):
    assert len(rows(copy_of("buffer_0_2", run_dir))) == 8 + 11
    assert run_command(["populate", f"--output_dir={run_dir}", "--steps=30"]) == 0
    assert "Recovering 11 simulator steps" in said.text
    report = inspect_run(run_dir, verify=True)
    assert (report["digests"]["replay"], report["damage"]) == (
        "4b952e520d6a444c275ed0d39f5d27a3",
        [],
    )


def test_a_study_of_0_2_keeps_its_trials_and_its_winner(tmp_path, capfd):
    pytest.importorskip("optuna")
    study = copy_of("study_0_2", tmp_path / "study")
    assert run_command(["tune", f"--study_dir={study}", "--episodes=2", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    found = [(each["options"], each["state"], each["env_steps"]) for each in result["trials"]]
    assert found == [
        ({"learning_rate": 0.05}, "complete", 18),
        ({"learning_rate": 0.01}, "pruned", 10),
    ]
    assert result["best"]["score"] == pytest.approx(6.916053)
    assert result["best"]["fresh_mean_return"] == pytest.approx(6.690329, rel=1e-4)
    assert (study / "report.html").exists()
