"""The space and the decisions, without training anything."""

import json

import numpy as np
import pytest

import verdict_kit as kit
from rl_service.cli.main import run_command
from rl_service.config.agents import AGENTS
from rl_service.studies.search_state import SearchState
from rl_service.studies.space import default_space, parse_space
from rl_service.studies.study import Study

pytest.importorskip("optuna")


def play(folder, searches, count, reopens=False):
    """A study of made-up learning curves, which are highest at a gamma of 0.7."""
    study = Study.plan(folder, {"train_steps": 900}, parse_space(searches), None)
    state = SearchState(study.space, 0, [])
    for _ in range(count):
        trial = study.add_trial(state.draw())
        luck = np.random.default_rng(trial.number).normal(0, 0.01, 10)
        for ninth in range(1, 10):
            if reopens and ninth in (1, 3):
                study.save()
                study = Study.read(folder)
                state, trial = SearchState(study.space, 0, study.trials), study.trials[-1]
            mean = ninth / 9 - abs(trial.options.get("gamma", 0) - 0.7) + luck[ninth]
            figures = {
                "thousandths": 1000 * ninth // 9,
                "mean_return": mean,
                "faults": 0,
                "steps": 0,
            }
            trial.runs[0].evaluations.append(figures)
            trial.runs[0].env_steps = 100 * ninth
            if is_pruned := state.is_behind(trial) and ninth < 9:
                break
        trial.state = "pruned" if is_pruned else "complete"
        state.close(trial)
    return study


def test_the_search_closes_in_and_pruning_saves_half(tmp_path):
    study = play(tmp_path, ["gamma=0:1", "tau=log:1e-3:0.1"], 20)
    assert study.winner.options["gamma"] == pytest.approx(0.7, abs=0.03)
    assert study.steps_unpruned == 20 * 900 and study.steps_spent <= 10 * 900


def test_a_study_rebuilt_from_its_record_decides_the_same(tmp_path):
    searches = ["gamma=0:1", "n_step=1:9", "agent=[sac, td3]"]
    assert play(tmp_path, searches, 10, reopens=True).trials == play(tmp_path, searches, 10).trials


def test_lists_are_covered_before_anything_repeats(tmp_path):
    grid = play(tmp_path, ["gamma=[0.1, 0.7, 0.9]", "n_step=[1, 2, 3]"], 10).trials
    assert len({json.dumps(trial.options) for trial in grid[:9]}) == 9
    mixed = play(tmp_path, ["gamma=0:1", "n_step=[1, 2, 3, 4]"], 4).trials
    assert sorted(trial.options["n_step"] for trial in mixed) == [1, 2, 3, 4]


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_has_a_space_that_leaves_set_options_alone(tmp_path, agent):
    options = {"agent": agent, "gamma": 0.5, "env_steps": 10_000}
    if agent == "refine":
        options |= {"env": "rl_service/Heater-v0", "controller": "rl_service.envs.heater:PID"}
    study = Study.plan(tmp_path, options, {}, None)
    assert study.space.keys() == default_space(agent, ()).keys() - {"gamma"}
    config = study.config_of(study.add_trial(SearchState(study.space, 0, []).draw()))
    assert config["gamma"] == 0.5
    if agent == "imitate":
        assert config.keys() >= {"increments", "hidden_sizes"}
        return
    _, start, end, steps = config["learning_rate"].split(":")
    assert float(end) == pytest.approx(float(start) / 10)
    assert (
        int(steps) == 9 * config["eval_interval"] == 9000 * config.get("updates_per_iteration", 1)
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--search=gamma", "must be KEY=LOW:HIGH"),
        ("--search=gamma=0.9", "must be KEY=LOW:HIGH"),
        ("--search=gamma=0.9,0.99", "must be KEY=LOW:HIGH"),
        ("--search=gamma=[0.9", "not valid YAML"),
        ("--search=gamma=[]", "must list from 1"),
        ("--search=gamma=[0.9,0.90]", "twice"),
        ("--search=gamma=0.99:0.9", "low end first"),
        ("--search=gamma=0.9:2", "at most 1"),
        ("--search=gamma=a:b", "must be a number"),
        ("--search=gamma=log:0:1", "above 0"),
        ("--search=gamma=falling:0.1:1", "takes no schedule"),
        ("--search=n_step=1.5:3", "whole number"),
        ("--search=warmup_steps=[10,000]", "thousands"),
        ("--search=hidden_sizes=8:64", "has no range"),
        ("--search=env_kwargs.days=a:b", "finite number"),
        ("--search=gama=0:1", "Did you mean 'gamma'"),
        ("--search=seed=0:9", "Use --seeds"),
        ("--search=run_dir=[a,b]", "cannot be searched"),
        ("--search=eval_episodes=1:9", "cannot be searched"),
        ("--search=env_steps=100:900", "one budget"),
        ("--search=gamma=0:1 --search=gamma=[1]", "searched twice"),
        ("--search=gamma=0:1 --gamma=0.5", "both searched and set"),
        ("--search=init_parts=[actor]", "Add --init_from"),
        ("--eval_interval=0", "scored by their evaluations"),
        ("--eval_interval=50 --train_steps=10", "scored by their evaluations"),
        ("--train_steps=10 --env_steps=10", "Choose one"),
        ("--run_dir=run", "use --study_dir"),
        ("--baseline=randon", "Did you mean 'random'"),
        ("--trials=1e9", "at most 1"),
        ("--env=Nowhere-v0", "Nowhere"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(tmp_path, monkeypatch, said, flags, message):
    monkeypatch.chdir(tmp_path)
    assert run_command(["tune", *flags.split()]) == 2
    assert message in said.text and not kit.contents(tmp_path)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--search=gamma=0:0.5", "search: stored gamma=0.0:1.0, requested gamma=0.0:0.5"),
        ("--seeds=2", "seeds: stored 1, requested 2"),
        ("--train_steps=901", "train_steps: stored 900, requested 901"),
    ],
)
def test_a_study_is_not_reopened_as_another(tmp_path, said, flag, message):
    play(tmp_path, ["gamma=0:1"], 1).save()
    before = (tmp_path / "study.json").read_bytes()
    assert run_command(["tune", f"--study_dir={tmp_path}", flag]) == 2
    assert message in said.text and (tmp_path / "study.json").read_bytes() == before
