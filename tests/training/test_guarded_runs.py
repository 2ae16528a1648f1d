"""Runs with a plant file: its guards bind all that acts, and bad readings teach nothing."""

import copy
import signal

import numpy as np
import pytest

import rl_service
from goal_kit import Slider
from rl_service.cli.main import run_command
from rl_service.errors import RunError, UsageError
from rl_service.training.inspection import inspect_run
from rl_service.training.populate import PopulateConfig, populate
from support.guarded_plants import FAILS_AT, PLANT, STEPS
from support.training_processes import run_process, signal_on_call
from support.training_runs import (
    BACKENDS,
    TINY,
    contents,
    metrics,
    newest,
    outcome,
    resume,
    rows,
    train,
    train_and_stop,
)

PLANTS = "support.guarded_plants"
TANK = {"env": f"{PLANTS}:Tank", "plant": PLANT, "env_kwargs": {"bad": "nan"}}
REFINE = {"agent": "refine", "controller": f"{PLANTS}:steady", "train_steps": 170}


class Glitching(Slider):
    def step(self, action):
        observation, *rest = super().step(action)
        self._count = getattr(self, "_count", 0) + 1
        if self._count % 5 == 0:
            observation = observation | {"achieved_goal": np.nan * observation["achieved_goal"]}
        return observation, *rest


def changed(*path, to):
    plant = holder = copy.deepcopy(PLANT)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = to
    return plant


def assert_guarded(steps, most=7):
    valve = steps["action"][:, 0].astype(float)
    assert ((valve >= 10) & (valve <= 90)).all()
    moves = np.abs(np.diff(valve))[steps["step"][1:] > 0]
    assert most - 0.01 < moves.max() <= most


def test_the_warm_up_and_exploration_keep_to_range_and_rate_and_fall_back(tmp_path):
    result = train(tmp_path, **TANK, exploration_noise=1.0, history=2)
    assert_guarded(steps := rows(tmp_path))
    valve, failed = steps["action"][:, 0], np.flatnonzero(np.isin(steps["step"], FAILS_AT))
    assert np.isnan(steps["observation"][failed, 0]).all()
    towards_the_fallback = np.clip(30, valve[failed - 1] - 7, valve[failed - 1] + 7)
    np.testing.assert_allclose(valve[failed], towards_the_fallback, atol=1e-3)
    np.testing.assert_array_equal(steps["next_power"][:, 0], valve)
    assert result.breaches == {
        "steps": len(steps),
        "fallback_steps": len(failed),
        "broken_steps": {
            "level": (steps["next_observation"][:, 0] > 0.6).sum(),
            "power": (valve > 50).sum(),
        },
    }
    assert inspect_run(tmp_path)["breaches"] == result.breaches


@pytest.mark.parametrize(
    ("controller", "expected"), [("steady", 40), ("proportional", 30)], ids=["finite", "nan"]
)
def test_the_controller_is_the_fallback_while_its_action_is_finite(tmp_path, controller, expected):
    plant = changed("actions", "valve", to={"fallback": 30})
    train(tmp_path, **TANK | {"plant": plant}, controller=f"{PLANTS}:{controller}")
    steps = rows(tmp_path)
    assert set(steps["action"][np.isin(steps["step"], FAILS_AT), 0]) == {expected}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"agent": "frugal", "n_step": 2, "history": 2, "replay_sampler": "prioritized"},
        REFINE,
    ],
    ids=["frugal", "refine"],
)
@pytest.mark.real_agent
def test_neither_a_bad_reading_nor_a_stop_changes_what_is_learned(tmp_path, options):
    train(tmp_path / "a", **TANK | options)
    other = TANK | options | {"env_kwargs": {"bad": -9999}}
    train_and_stop(tmp_path / "b", 27, **other)
    resume(tmp_path / "b")
    first, second = (inspect_run(tmp_path / name)["digests"] for name in "ab")
    assert first["agent"] == second["agent"]
    assert first["replay"] != second["replay"]
    assert "multipliers" in newest(tmp_path / "a").parts["agent"]["parts"]


def test_imagined_steps_are_refused_under_a_rate_limit(run_dir):
    with pytest.raises(UsageError, match="beyond the plant file's max_change"):
        train(run_dir, agent="frugal", imagined_share=0.5, **TANK)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, backend):
    options = TANK | {"replay_backend": backend, "replay_capacity": 25, "n_step": 2}
    train(tmp_path / "a", **options)
    for steps in (4, 19, 7):
        train_and_stop(tmp_path / "b", steps, **options)
    resume(tmp_path / "b")
    assert_guarded(rows(tmp_path / "b"))
    if backend == "tf_uniform":
        assert outcome(tmp_path / "a") == outcome(tmp_path / "b")


@pytest.mark.parametrize(
    ("options", "kills"),
    [
        ({"train_steps": 60}, (4, 25, 21)),
        pytest.param(REFINE | {"train_steps": 260}, (30, 160, 50), marks=pytest.mark.slow),
    ],
    ids=["multipliers", "refine"],
)
def test_kills_change_no_bit_and_the_multipliers_resume(tmp_path, options, kills):
    train(tmp_path / "whole", **TANK | options)
    for count in kills:
        kill = signal_on_call, "rl_service.collection.journal_records.write", count, signal.SIGKILL
        run_process(tmp_path / "killed", TINY | TANK | options, kill, status=-signal.SIGKILL)
    resume(tmp_path / "killed")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")
    whole, killed = (newest(tmp_path / name).parts for name in ("whole", "killed"))
    np.testing.assert_equal(killed["multipliers"], whole["multipliers"])
    assert killed["breaches"] == whole["breaches"]
    assert len({event["multiplier_power"] for event in metrics(tmp_path / "whole", "train")}) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"agent": "sac", "hidden_sizes": [32, 32], "gamma": 0.8, "initial_temperature": 0.1},
        {"agent": "refine", "controller": f"{PLANTS}:steady", "hidden_sizes": [16]},
    ],
    ids=["sac", "refine"],
)
def test_a_limit_that_it_pays_to_break_is_kept(tmp_path, options):
    plant = {"actions": {"valve": {"max_change": 30}}, "limits": {"level": {"max": 0.6}}}
    budget = {"train_steps": 2500, "batch_size": 64, "warmup_steps": 200, "replay_capacity": 9999}
    train(tmp_path, **TANK | {"plant": plant, "env_kwargs": {}} | options | budget)
    result = rl_service.ExperimentEvaluator(tmp_path).evaluate(10, baseline=f"{PLANTS}:steady")
    assert result.to_json()["limits"]["level"]["broken_steps"] == 0
    assert result.mean_return > 1.1 * result.baseline.mean_return


@pytest.mark.real_agent
def test_batches_with_no_good_row_teach_nothing(tmp_path):
    blind = TANK | {"env_kwargs": {"bad": -9999, "fails_at": list(range(1, STEPS + 1))}}
    train(tmp_path / "a", **blind, train_steps=10)
    before = newest(tmp_path / "a").parts["critic"]
    assert resume(tmp_path / "a", train_steps=20).train_step == 20
    np.testing.assert_equal(newest(tmp_path / "a").parts["critic"], before)


def test_a_valid_range_that_no_reading_meets_ends_the_run_by_name(tmp_path):
    plant = changed("readings", "level", "valid", to=[273, 373])
    plant["limits"].pop("level")
    with pytest.raises(RunError, match=r"all of 200 steps.*the reading 'level' is 0\.\d"):
        train(tmp_path, **TANK | {"plant": plant}, warmup_steps=500)


def test_with_nothing_to_fall_back_on_the_error_names_the_fix(tmp_path):
    plant = changed("actions", "valve", to={})
    with pytest.raises(RunError, match="Give each action a `fallback`"):
        train(tmp_path, **TANK | {"plant": plant, "env_kwargs": {"bad": 9, "fails_at": [0]}})


def test_without_a_plant_file_a_nan_is_still_a_fault(tmp_path):
    with pytest.raises(RunError, match=r"observation\[0\] is nan"):
        train(tmp_path, **TANK | {"plant": None})


def test_a_limit_on_an_unknown_name_is_refused_before_anything_is_written(tmp_path):
    (path := tmp_path / "plant.yaml").write_text("period: 1 s\nlimits:\n  powr: {max: 3}\n")
    with pytest.raises(UsageError, match=r"line 3.*Did you mean 'power'"):
        train(tmp_path / "run", **TANK | {"plant": str(path), "env_kwargs": {}})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("policy", ["random", f"{PLANTS}:swinging"])
def test_populate_is_guarded_and_its_buffer_starts_a_run(tmp_path, policy):
    populate(PopulateConfig(output_dir=str(tmp_path / "buffer"), steps=40, policy=policy, **TANK))
    assert_guarded(rows(tmp_path / "buffer"))
    train(tmp_path / "run", **TANK, starter_buffer=str(tmp_path / "buffer"), train_steps=2)
    assert len(rows(tmp_path / "run")) == 42


def test_a_baseline_is_guarded_and_a_given_plant_file_takes_the_place_of_the_runs(tmp_path):
    train(tmp_path / "run", **TANK)
    seen = []

    class Actions(rl_service.Observer):
        def on_step(self, step):
            seen.append((step.step, step.action))

    def played(policy, **options):
        seen.clear()
        rl_service.ExperimentEvaluator(policy, **options).evaluate(3, observers=[Actions()])
        steps, actions = zip(*seen, strict=True)
        return {"step": np.array(steps), "action": np.array(actions)}

    assert_guarded(played(f"{PLANTS}:swinging", **TANK))
    assert_guarded(played(tmp_path / "run"))
    wider = changed("actions", "valve", "max_change", to=9)
    assert_guarded(played(tmp_path / "run", plant=wider), most=9)


def test_a_resume_takes_new_figures_only_when_allowed_and_no_new_inputs(tmp_path):
    train(tmp_path, **TANK, exploration_noise=1.0)
    before, tighter = contents(tmp_path), changed("actions", "valve", "max_change", to=2)
    for plant, message in (
        (tighter, r"max_change: stored \[7.0\], requested \[2.0\]"),
        (changed("limits", "level", "max", to=0.7), "allow_config_change"),
        (changed("actions", "valve", to={"range": [10, 90]}), "cannot change within a run"),
        (changed("limits", to={}), "cannot change within a run"),
    ):
        with pytest.raises(UsageError, match=message):
            resume(tmp_path, plant=plant, train_steps=60)
    assert contents(tmp_path) == before
    resume(tmp_path, plant=changed("actions", "valve", "unit", to="%"), train_steps=31)
    resume(tmp_path, plant=tighter, train_steps=60, allow_config_change=True)
    assert_guarded(rows(tmp_path)[52:], most=2)
    assert rl_service.load_policy(tmp_path).actor.chain.spec["guard"]["max_change"] == [2]


def test_hindsight_takes_no_bad_reading_for_a_goal(tmp_path):
    options = {"env": f"{__name__}:Glitching", "replay_sampler": "hindsight"}
    result = train(tmp_path, **options, plant={"period": "1 s"})
    assert result.breaches["fallback_steps"] > 3 and result.train_step == TINY["train_steps"]


def test_a_limit_that_a_failed_sensor_would_hide_is_refused_or_not_met(tmp_path):
    with pytest.raises(UsageError, match=r"limits.level.*not inside.*-5 to 5"):
        train(tmp_path, **TANK | {"plant": changed("limits", "level", "max", to=6)})
    blind = TANK | {"env_kwargs": {"bad": 9, "fails_at": list(range(3, STEPS))}}
    result = rl_service.ExperimentEvaluator(f"{PLANTS}:steady", **blind).evaluate(2)
    assert [each.met for each in result.requirements] == [False, True]


def test_an_export_takes_the_guards_that_were_evaluated(tmp_path, caplog):
    train(run := tmp_path / "run", **TANK | {"plant": {"period": "1 s"}, "env_kwargs": {}})
    (plant := tmp_path / "calm.yaml").write_text("actions: {valve: {max_change: 2.75}}")
    rl_service.ExperimentEvaluator(run, plant=str(plant)).evaluate(1)
    assert "give export-policy the same --plant" in caplog.text
    flags = [f"--run_dir={run}", f"--plant={plant}", "--format=c", f"--output={tmp_path / 'c'}"]
    assert run_command(["export-policy", *flags]) == 0
    assert "2.75" in (tmp_path / "c" / "policy.h").read_text()
