"""Whole studies, with a process for each run."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import verdict_kit as kit
from rl_service.config.loading import read_config
from rl_service.training.inspection import inspect_run

pytest.importorskip("optuna")

TINY = (
    *(f"--env={kit.BOILER}", "--hidden_sizes=8", "--batch_size=8", "--warmup_steps=9"),
    *("--env_steps=36", "--eval_episodes=2", "--episodes=6", "--replay_backend=tf_uniform"),
    *("--replay_capacity=1000", "--checkpoint_interval=7", "--env_restore=replay", "--json"),
)


def start(folder, *flags, **variables):
    tests = Path(kit.__file__).parent
    variables["PYTHONPATH"] = os.pathsep.join([str(tests), str(tests.parent)])
    command = [sys.executable, "-m", "rl_service", "tune", *TINY, f"--study_dir={folder}", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | variables, **pipes)


def tune(folder, *flags, **variables):
    process = start(folder, *flags, **variables)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out)


def test_a_study_gives_a_winner_a_config_and_a_report(tmp_path):
    flags = "--search=learning_rate=[0.05]", "--baseline=verdict_kit:idle"
    diary = tmp_path / "diary"
    result = tune(tmp_path / "study", *flags, BOILER_DIARY=str(diary))
    (trial,) = result["trials"]
    assert (trial["state"], trial["env_steps"]) == ("complete", 36)
    assert diary.stat().st_size == result["steps_spent"] + 2 * 6 * 3
    logged = kit.logged_returns(Path(trial["runs"][0]))
    assert len(logged) == 9
    assert result["best"]["score"] == pytest.approx(max(sum(each) / 2 for each in logged.values()))
    assert "than verdict_kit:idle. The gain is +" in result["fresh"]["verdict"]
    assert result["fresh"]["verdict"] in (tmp_path / "study" / "report.html").read_text()
    (step,) = result["best"]["train_steps"]
    assert sum(logged[step]) / 2 == pytest.approx(result["best"]["score"])
    page = (tmp_path / "study" / "report.html").read_text()
    for words in (f"000-seed0, train step {step}", "Too few trials", "--config=study/best.yaml"):
        assert words in page
    best = read_config(tmp_path / "study" / "best.yaml")
    assert (best["learning_rate"], best["env"], "run_dir" in best) == (0.05, kit.BOILER, False)

    diary.unlink()
    assert tune(tmp_path / "study", *flags, BOILER_DIARY=str(diary)) == result
    assert not diary.exists()


@pytest.mark.slow
def test_seeds_are_averaged_side_by_side_and_a_diverged_trial_is_only_a_bad_one(tmp_path):
    result = tune(tmp_path, "--search=learning_rate=[0.05, 1e30]", "--seeds=2", "--jobs=2")
    good, bad = sorted(result["trials"], key=lambda trial: trial["options"]["learning_rate"])
    assert (bad["state"], bad["score"], len(bad["runs"])) == ("diverged", None, 1)
    assert result["best"]["options"] == good["options"] and good["env_steps"] == 72
    bests = [max(map(sum, kit.logged_returns(Path(run)).values())) / 2 for run in good["runs"]]
    assert good["score"] == pytest.approx(sum(bests) / 2) and bests[0] != bests[1]


@pytest.mark.slow
def test_a_study_killed_five_times_has_the_trials_and_the_winner_of_an_unbroken_one(tmp_path):
    flags = "--search=learning_rate=log:1e-4:0.1", "--search=gamma=[0.5, 0.9]", "--trials=7"
    diary = tmp_path / "diary"
    unbroken = tune(tmp_path / "unbroken", *flags, BOILER_DIARY=str(diary))
    assert {"pruned", "complete"} == {trial["state"] for trial in unbroken["trials"]}

    total = diary.stat().st_size
    diary.write_text("")
    for sixth in range(1, 7):
        process = start(tmp_path / "broken", *flags, BOILER_DIARY=str(diary))
        while diary.stat().st_size < total * sixth // 7:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.001)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM if sixth == 3 else signal.SIGKILL)
        process.communicate()
        assert process.returncode == (143 if sixth == 3 else -signal.SIGKILL)
        _, alive = psutil.wait_procs(children, timeout=10)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    broken = tune(tmp_path / "broken", *flags)

    assert json.dumps(broken).replace("/broken", "/unbroken") == json.dumps(unbroken)
    ours, theirs = (inspect_run(each["best"]["runs"][0]) for each in (broken, unbroken))
    assert ours["digests"] == theirs["digests"]


@pytest.mark.slow
def test_a_study_that_is_out_of_time_leaves_with_75_and_carries_on(tmp_path):
    process = start(tmp_path, "--search=gamma=[0.5]", "--max_hours=1e-4")
    process.communicate()
    assert process.returncode == 75
    assert tune(tmp_path)["best"]["options"] == {"gamma": 0.5}
