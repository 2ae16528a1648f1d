"""A run on top of a controller: its column, its memory, and what is refused."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from rl_service import TrainConfig
from rl_service.cli.main import run_command
from rl_service.config.train import run_dir_of
from rl_service.errors import RunError, UsageError
from rl_service.replay.log.folder import open_steps
from support import controllers
from support.training_processes import run_process, signal_on_call
from support.training_runs import TINY, newest, outcome, resume, rows, train, train_and_stop

HERE = "support.controllers"
OVEN = {"env": f"{HERE}:Oven", "controller": f"{HERE}:Plain", "checkpoint_interval": 7}
SCHEDULE = """
start: 2024-01-15 00:00
step_minutes: 60
default: [0.25]
windows:
  - {days: mon, from: 02:00, to: 10:30, action: [0.75]}
"""
PLANT = "readings:\n  heat: {unit: K, tracks: target}\n  target: {unit: K}\nactions:\n  gas:\n"


def written(path, text):
    path.write_text(text)
    return str(path)


def assert_is_the_pi(steps):
    for episode in set(steps["episode"]):
        own, control = steps[steps["episode"] == episode], controllers.Plain()
        seen = [*own["observation"], own["next_observation"][-1]]
        wanted = np.clip(np.float32([control(each) for each in seen]), 0, 1)
        assert np.array_equal(own["controller_action"], wanted[:-1])
        assert np.array_equal(own["next_controller_action"], wanted[1:])


@pytest.mark.parametrize(
    ("name", "restore"),
    [("Saving", "auto"), ("Plain", "auto"), ("with_a_global", "auto"), ("Plain", "replay")],
)
def test_the_column_is_a_fresh_controllers_action_across_a_stop(run_dir, name, restore):
    options = OVEN | {"controller": f"{HERE}:{name}", "env_restore": restore, "num_envs": 1}
    train_and_stop(run_dir, 29, **options)
    resume(run_dir)
    steps = rows(run_dir)
    assert steps["step"].tolist() == [step % 12 for step in range(50)]
    assert_is_the_pi(steps)
    assert ("seen" in newest(run_dir).parts["collector"]["episodes"]["0"]) == (
        name != "Saving" and restore == "auto"
    )


@pytest.mark.parametrize("name", ["Plain", "Saving"])
def test_a_lost_workers_controller_gets_its_memory_back(tmp_path, run_dir, name):
    dying = {"env": f"{HERE}:OvenThatDiesOnce", "env_kwargs": {"mark": str(tmp_path / "died")}}
    train(run_dir, **dying, controller=f"{HERE}:{name}", worker_type="process", train_steps=2)
    assert (tmp_path / "died").exists() and rows(run_dir)["step"].tolist()[:13] == [*range(12), 0]
    assert_is_the_pi(rows(run_dir))


slow = pytest.mark.slow
WORKERS, OWN_PYTHON = {"num_envs": 2, "worker_type": "process"}, {"env_python": sys.executable}


@pytest.mark.parametrize(
    ("name", "where"),
    [
        pytest.param("Dithering", {}, id="recalled"),
        pytest.param("SavingDithering", {}, id="saved", marks=slow),
        pytest.param("Dithering", WORKERS, id="recalled-workers", marks=slow),
        pytest.param("SavingDithering", WORKERS, id="saved-workers", marks=slow),
        pytest.param("Dithering", OWN_PYTHON, id="recalled-own-python", marks=slow),
        pytest.param("SavingDithering", OWN_PYTHON, id="saved-own-python", marks=slow),
    ],
)
def test_ten_kills_change_no_bit(tmp_path, monkeypatch, name, where):
    monkeypatch.chdir(Path(controllers.__file__).parents[1])  # where another Python finds it
    options = TINY | OVEN | where | {"controller": f"{HERE}:{name}", "train_steps": 60}
    train(tmp_path / "whole", **options)
    for count in (3, 9, 5, 8, 4, 7, 2, 10, 6, 7):  # each counts the answers that are new
        kill = signal_on_call, "rl_service.collection.journal_records.write", count, signal.SIGKILL
        run_process(tmp_path / "killed", options, kill, status=-signal.SIGKILL)
    resume(tmp_path / "killed")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_schedule_and_a_plant_file_are_stored_by_content(tmp_path, run_dir):
    files = {
        "controller": written(tmp_path / "week.yaml", SCHEDULE),
        "plant": written(tmp_path / "plant.yaml", PLANT),
    }
    train_and_stop(run_dir, 25, **OVEN | files)
    resume(run_dir, **files)
    for path in tmp_path.glob("*.yaml"):
        path.unlink()
    resume(run_dir, train_steps=35)
    steps = rows(run_dir)
    is_on = (steps["step"] >= 2) & (steps["step"] <= 10)
    assert np.array_equal(steps["controller_action"][:, 0], np.where(is_on, 0.75, 0.25))
    assert newest(run_dir).parts["names"] == {"observation": ["heat", "target"], "action": ["gas"]}
    assert run_command(["train", f"--run_dir={run_dir}", f"--config={run_dir}/config.yaml"]) == 0


def test_an_external_controller_comes_in_the_info_and_is_clipped(run_dir):
    train(run_dir, env=f"{HERE}:OvenWithItsOwn", controller="external")
    steps = rows(run_dir)
    assert np.array_equal(steps["controller_action"][:, 0], np.where(steps["step"], 1, 0.25))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Tiring", "Tiring failed at step 6 of episode 0: it raised ZeroDivisionError"),
        ("not_a_number", r"not_a_number failed at step 1 of episode 0: it returned \[nan\]"),
        ("in_percent", "in_percent seems to act in other units"),
    ],
)
def test_a_failing_controller_is_named_and_is_no_fault_of_the_simulator(run_dir, name, said):
    faults = {"max_env_faults": 100, "fault_reward": -1e6, "warmup_steps": 200}
    with pytest.raises(RunError, match=said):
        train(run_dir, **OVEN | faults | {"controller": f"{HERE}:{name}"})
    assert newest(run_dir).parts["collector"]["faults"] == 0


def test_a_controller_need_not_cope_with_an_episodes_last_observation(run_dir):
    train(run_dir, **OVEN | {"controller": f"{HERE}:TiringAtTheEnd"})
    assert (rows(run_dir)["next_controller_action"] == 0.5).all()


def test_a_controller_brings_its_own_defaults():
    config = TrainConfig(env="E", controller="external")
    assert (config.agent, config.env_steps) == ("refine", 10_000)
    assert run_dir_of(config).name == "refine-E-seed0"
    config = TrainConfig(controller="external", agent="sac", train_steps=5)
    assert (config.agent, config.env_steps) == ("sac", None)


REFINE = {"agent": "refine"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (REFINE | {"controller": None}, "Add --controller"),
        (REFINE | {"n_step": 2}, "n_step above 1"),
        (REFINE | {"replay_sampler": "prioritized"}, "replay_sampler=prioritized"),
        (REFINE | {"rnd_weight": 1, "bc_weight": "linear:0:1:9"}, "rnd_weight or bc_weight"),
        ({"move_penalty": 1}, "ddpg would ignore it"),
        ({"controller": None, "reach": 0.2}, "reach bounds a correction"),
        ({"controller": "extrenal"}, "Did you mean 'external'"),
        ({"controller": f"{HERE}:Plan"}, "The controller .* Did you mean 'Plain'"),
        ({"controller": {"default": [7]}}, "schedule: default: .* outside"),
        ({"plant": {"limits": {"heat": {"max": 1}}}}, "heat.*not a reading or a number"),
        ({"agent": "imitate"}, "would have only its own"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_written(run_dir, options, said):
    with pytest.raises(UsageError, match=said):
        train(run_dir, **OVEN | options)
    assert not run_dir.exists()


def test_a_plant_file_that_does_not_fit_the_simulator_is_refused_by_line(tmp_path, run_dir):
    plant = written(tmp_path / "plant.yaml", PLANT.replace("tracks: target", "tracks: targt"))
    with pytest.raises(UsageError, match=r"plant\.yaml, line 2 .* Did you mean 'target'"):
        train(run_dir, **OVEN, plant=plant)


def test_on_resume_labels_are_free_the_controller_is_guarded_and_inputs_are_fixed(
    tmp_path, run_dir
):
    train_and_stop(run_dir, 29, **OVEN, plant=written(tmp_path / "a.yaml", PLANT))
    untracked = written(tmp_path / "b.yaml", PLANT.replace(", tracks: target", ""))
    for change in ({"controller": None}, {"plant": untracked}):
        with pytest.raises(UsageError, match="cannot change within a run"):
            resume(run_dir, **change, allow_config_change=True)
    other = {
        "controller": f"{HERE}:Saving",
        "plant": written(tmp_path / "c.yaml", PLANT + "period: 5 s"),
    }
    with pytest.raises(UsageError, match="allow_config_change"):
        resume(run_dir, **other)
    resume(run_dir, **other, allow_config_change=True)
    steps = rows(run_dir)
    assert steps["truncated"][28] and steps["step"][28:30].tolist() == [4, 0]
    assert_is_the_pi(steps)


def test_a_buffer_of_the_controllers_steps_starts_a_run_also_by_way_of_a_table(tmp_path, run_dir):
    env, (first, second, bare) = f"--env={OVEN['env']}", (tmp_path / name for name in "abc")
    fill = ["populate", env, f"--output_dir={first}"]
    assert run_command([*fill, "--steps=17", f"--controller={OVEN['controller']}"]) == 0
    assert run_command([*fill, "--steps=24"]) == 0
    steps = np.concatenate(list(open_steps(first).chunks()))
    assert_is_the_pi(steps)
    assert np.array_equal(steps["action"], steps["controller_action"])
    table = tmp_path / "steps.csv"
    assert run_command(["export-replay", f"--input={first}", f"--output={table}"]) == 0
    assert run_command(["import-replay", env, f"--input={table}", f"--output_dir={second}"]) == 0
    train(run_dir, **OVEN, starter_buffer=second)
    assert_is_the_pi(rows(run_dir))

    assert run_command(["populate", env, f"--output_dir={bare}", "--steps=5"]) == 0
    with pytest.raises(UsageError, match="populate --controller"):
        train(tmp_path / "other", **OVEN, starter_buffer=bare)


def test_weights_are_taken_only_from_a_run_with_the_same_controller(tmp_path, run_dir):
    plant = {"plant": written(tmp_path / "plant.yaml", PLANT)}
    train(run_dir, **OVEN | plant)
    for change, said in (
        ({"controller": None}, "on top of a controller"),
        ({"controller": f"{HERE}:saturating"}, "with another controller"),
        ({"reach": 0.1}, "--reach=0.5"),
        ({"plant": None}, "other tracks"),
    ):
        with pytest.raises(UsageError, match=said):
            train(tmp_path / "next", **OVEN | plant | change, init_from=run_dir)
    train(tmp_path / "next", **OVEN | plant, init_from=run_dir, train_steps=0)
    theirs, ours = (newest(each).parts for each in (run_dir, tmp_path / "next"))
    np.testing.assert_equal(*([parts["actor"], parts["tracking"]] for parts in (theirs, ours)))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("SavingDithering", None),
        ("saturating", "out of bounds on"),
        ("in_percent", "other units"),
        ("Leaking", "not repeatable"),
        ("Forgetful", "get_state misses something"),
        ("backwards", "no better than random"),
    ],
)
def test_check_env_runs_the_controller(capfd, name, said):
    flag = f"--controller={HERE}:{name}"
    assert run_command(["check-env", f"--env={OVEN['env']}", flag, "--json", "--output=none"]) == 0
    report = json.loads(capfd.readouterr().out.splitlines()[-1])
    assert flag in report["train_command"] and "--agent" not in report["train_command"]
    if said:
        assert said in " ".join(report["warnings"])
    else:
        assert report["controller"]["repeats"] and report["controller"]["takes_state_back"]
