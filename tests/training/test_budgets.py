"""When a run ends: budgets in either unit, early stops and limits of time."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
from gymnasium.spaces import Box, MultiBinary

import rl_service
from rl_service import TrainConfig
from rl_service.agents.frugal import FrugalAgent
from rl_service.cli.main import run_command
from rl_service.collection.simulators import spaces_of
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.training import planning
from rl_service.training.warm_start import WarmStart
from support.training_processes import run_process
from support.training_runs import (
    TINY,
    as_flags,
    cheaply,
    metrics,
    newest,
    outcome,
    resume,
    train,
    train_and_stop,
)

UNBUDGETED = {name: value for name, value in TINY.items() if name != "train_steps"}


def test_env_steps_are_turned_into_whole_iterations_and_can_be_raised(tmp_path, run_dir):
    options = UNBUDGETED | {"num_envs": 3, "updates_per_iteration": 2}
    result = resume(run_dir, env_steps=41, **options)
    assert (result.env_steps, result.train_step) == (39, 12)
    assert resume(run_dir, env_steps=60).env_steps == 60
    assert resume(run_dir, env_steps=41).env_steps == 60
    resume(tmp_path / "twin", env_steps=60, **options)
    assert outcome(run_dir) == outcome(tmp_path / "twin")
    assert resume(run_dir, train_steps=30).env_steps == 66
    assert newest(run_dir).parts["config"]["env_steps"] is None

    started = resume(tmp_path / "started", env_steps=6, starter_buffer=run_dir, **options)
    assert (started.env_steps, started.train_step) == (6, 4)


def test_a_budget_overrides_a_files_in_the_other_unit_and_the_runs_own_file_is_valid(tmp_path):
    (tmp_path / "mine.yaml").write_text(json.dumps(TINY))
    for config, run in (("mine.yaml", "first"), ("first/config.yaml", "second")):
        flags = [f"--config={tmp_path / config}", f"--run_dir={tmp_path / run}"]
        with cheaply():
            assert run_command(["train", *flags, *["--env_steps=25"] * (run == "first")]) == 0
        assert outcome(tmp_path / run)["env_steps"] == 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_steps": 50, "train_steps": 5}, "Choose one"),
        ({"env_steps": 50, "collect_steps_per_iteration": 0}, "offline"),
        ({"env_steps": 20}, "no iteration after a warm-up of 20"),
        ({"patience": 2}, "need evaluations"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(run_dir, options, message):
    with pytest.raises(UsageError, match=message):
        resume(run_dir, **UNBUDGETED | options)
    assert not run_dir.exists()


def test_frugals_defaults_follow_the_task_and_a_raised_budget(run_dir):
    small = {"hidden_sizes": [8], "batch_size": 8, "replay_backend": "tf_uniform"}
    resume(run_dir, agent="frugal", env_steps=60, **small)
    stored = newest(run_dir).parts["config"]
    assert (stored["gamma"], stored["warmup_steps"], stored["train_steps"]) == (0.975, 30, 60)
    assert stored["critic_hidden_sizes"] is None and stored["learning_rate"].endswith(":60")
    resume(run_dir, env_steps=70)
    assert newest(run_dir).parts["config"]["learning_rate"].endswith(":80")


def test_a_rate_that_an_earlier_release_laid_out_is_stretched_too():
    old = TrainConfig(agent="frugal", train_steps=80, learning_rate="linear:1.5e-3:3e-4:60")
    last, spaces = SimpleNamespace(parts={"config": {"train_steps": 60}}), spaces_of(EnvSpec())
    stretched = planning.with_stretched_schedules(old, FrugalAgent, spaces, last, {})
    assert stretched.learning_rate.steps == 80
    own = dataclasses.replace(old, learning_rate="linear:1.5e-3:1e-3:60")
    assert planning.with_stretched_schedules(own, FrugalAgent, spaces, last, {}) == own


@pytest.mark.parametrize(
    ("actions", "episode", "options", "start", "expected"),
    [
        (3, 1000, {}, (0,), (0.995, 72_000, 2, "recent", 64)),
        (2, 1000, {"env_steps": 11_000}, (0,), (0.99, 15_000, 5, "recent", 64)),
        (6, 1000, {}, (0,), (0.99, 0, 3, "recent", 128)),
        (
            3,
            1000,
            {},
            (0, {"critic_hidden_sizes": [128], "gamma": 0.9}),
            (0.9, 0, 2, "recent", 128),
        ),
        (6, 200, {}, (500,), (0.975, 0, 3, "uniform", 128)),
        (6, 200, {"replay_backend": "own:Table"}, (0,), (0.975, 0, 3, "uniform", 128)),
    ],
    ids=["few actions", "small budget", "many", "inherited critics", "starter", "own backend"],
)
def test_frugals_defaults(actions, episode, options, start, expected):
    config = TrainConfig(agent="frugal", **{"env_steps": 50_000} | options)
    spaces = Spaces(Box(-1, 1, (4,)), Box(-1, 1, (actions,)))
    found = planning.with_agent_defaults(config, FrugalAgent, spaces, episode, *start)
    learning = found.gamma, found.horizon_ramp, found.n_step, found.replay_sampler
    assert (*learning, found.critic_hidden_sizes[0]) == expected


@pytest.mark.parametrize(
    ("action", "options", "expected"),
    [
        (Box(-1, 1, (2,)), {"env_steps": 9_000}, (0, 2, 5, "relu")),
        (Box(-1, 1, (3,)), {"env_steps": 90_000, "num_envs": 2}, (0.75, 8, 2, "silu")),
        (Box(-1, 1, (4,)), {"env_steps": 25_000}, (0.75, 4, 1, "silu")),
        (Box(-1, 1, (4,)), {"env_steps": 25_001}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"train_steps": 100_000}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"train_steps": 60_000}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"train_steps": 20_000}, (0.75, 4, 1, "silu")),
        (Box(-1, 1, (4,)), {"env_steps": 9_000, "imagined_share": 0}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"env_steps": 90_000, "imagined_share": 0.5}, (0.5, 4, 1, "silu")),
        (Box(-1, 1, (4,)), {"env_steps": 900, "replay_sampler": "prioritized"}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"controller": "own:Pid"}, (0, 2, 3, "relu")),
        (MultiBinary(4), {"env_steps": 9_000}, (0, 2, 3, "relu")),
        (Box(-1, 1, (4,)), {"env_steps": 9_000, "replay_sampler": "hindsight"}, (0, 2, 1, "relu")),
        (Box(-1, 1, (4,)), {"collect_steps_per_iteration": 0}, (0, 1, 3, "relu")),
    ],
)
def test_where_frugal_has_a_model(action, options, expected):
    config, spaces = TrainConfig(agent="frugal", **options), Spaces(Box(-1, 1, (4,)), action)
    found = planning.with_agent_defaults(config, FrugalAgent, spaces, 1000, 0)
    pace = found.imagined_share, found.updates_per_iteration, found.n_step, found.activation
    assert pace == expected


def test_a_warm_start_brings_the_shape_of_its_networks(tmp_path):
    cheap = {"agent": "frugal", "batch_size": 8, "replay_backend": "tf_uniform", "env_steps": 12}
    resume(tmp_path / "first", hidden_sizes=[8], critic_hidden_sizes=[4], **cheap)
    config = TrainConfig(agent="frugal", init_from=tmp_path / "first", env_steps=50_000)
    start = 0, WarmStart(config).inherited
    spaces = Spaces(Box(-1, 1, (4,)), Box(-1, 1, (3,)))  # which would have a model
    found = planning.with_agent_defaults(config, FrugalAgent, spaces, 200, *start)
    assert (found.hidden_sizes, found.critic_hidden_sizes) == ((8,), (4,))
    assert found.activation == "relu"


def test_only_what_the_caller_set_counts_after_a_replace(run_dir):
    train(run_dir, save_replay=False, replay_capacity=77)
    with cheaply():
        bare = TrainConfig(run_dir=run_dir)
        rl_service.train(dataclasses.replace(dataclasses.replace(bare, train_steps=31), tau=0.005))
        assert newest(run_dir).parts["config"]["replay_capacity"] == 77
        assert newest(run_dir).train_step == 31
        rl_service.train(dataclasses.replace(bare, save_replay=True))  # which is its default
    assert newest(run_dir).parts["config"]["save_replay"] is True


def test_patience_counts_across_a_resume_and_can_be_raised(run_dir, said):
    options = {"learning_rate": 0, "eval_interval": 4, "patience": 3}
    train_and_stop(run_dir, 30, **options)
    assert resume(run_dir).train_step == 16
    assert "--patience=3" in said.text and outcome(run_dir)["state"] == "finished"
    assert resume(run_dir).train_step == 16
    assert resume(run_dir, patience=4).train_step == 20


def test_held_out_conditions_are_evaluated_and_a_good_return_ends_the_run(run_dir):
    options = {"eval_interval": 5, "eval_env_kwargs": {"length": 30}, "stop_at_return": 1}
    assert train(run_dir, **options).train_step == 5
    assert [event["mean_length"] for event in metrics(run_dir, "eval")] == [30]
    assert {event["length"] for event in metrics(run_dir, "episode")} == {7}


def test_max_hours_leaves_with_75_and_is_not_stored(tmp_path, run_dir):
    assert "--max_hours" in run_process(run_dir, TINY | {"max_hours": 1e-6}, status=75)
    assert outcome(run_dir)["state"] == "stopped"
    resume(run_dir)
    train(tmp_path / "twin")
    assert outcome(run_dir) == outcome(tmp_path / "twin")


@pytest.mark.parametrize(
    "flag",
    [
        "--batch_size=3e7",
        "--hidden_sizes=20000000",
        "--critic_hidden_sizes=" + ",".join(["32768"] * 64),
        "--eval_episodes=1e12",
        "--num_envs=2e6",
        "--inter_op_threads=1e6",
        "--intra_op_threads=1e6",
        "--history=1e5",
    ],
    ids=lambda flag: flag[:24],
)
def test_a_size_past_its_limit_is_refused_by_name(run_dir, said, flag):
    assert run_command(["train", *as_flags(TINY), flag, f"--run_dir={run_dir}"]) == 2
    assert flag[2:].partition("=")[0].removeprefix("critic_") in said.text
    assert not run_dir.exists()
