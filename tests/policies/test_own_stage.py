"""A stage with state and a column, added in this one file, works wherever a policy does."""

import signal

import numpy as np
import pytest

from rl_service import ExperimentEvaluator, load_policy
from rl_service.errors import RunError, UsageError
from rl_service.exports.export import export_policy
from rl_service.policies.stages import chain
from rl_service.policies.stages.base import Stage
from rl_service.policies.stages.history import History
from support.c_exports import CompiledPolicy, run_program
from support.exports import assert_exports_act_as_the_policy
from support.training_envs import Snapshotting
from support.training_journals import STEP
from support.training_processes import run_process, signal_on_call
from support.training_runs import TINY, metrics, outcome, resume, rows, train


class FeedForward(Stage):
    """Shows the network the change in a measured load, and adds the load to what it chooses."""

    kind, columns, state_size, memory = "feed_forward", {"load": 1}, 1, 1

    def __init__(self, spaces, origins, gain):
        super().__init__(spaces, np.array([*origins, -1]))
        self._gain = gain

    @classmethod
    def spec_for(cls, options):
        return {"gain": 0.25}

    def inward(self, ops, x, state, values):
        return ops.join([x, ops.cast(values["load"]) - state])

    def outward(self, ops, action, state, values):
        return ops.cast(action) + self._gain * ops.cast(values["load"])

    def undo(self, ops, action, state, values):
        return action - self._gain * ops.cast(values["load"])

    def next_state(self, ops, x, action, state, values):
        return values["load"]


def register(kill_at=None):
    if FeedForward not in chain.STAGES:
        chain.STAGES.insert(chain.STAGES.index(History), FeedForward)
    if kill_at:
        signal_on_call(STEP, kill_at, signal.SIGKILL)


class Loaded(Snapshotting):
    def __init__(self, dropout=None, **kwargs):
        super().__init__(**kwargs)
        self._dropout = dropout

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self._info()

    def step(self, action):
        return *super().step(action)[:4], self._info()

    def _info(self):
        return {"load": np.nan if self._step == self._dropout else np.sin(self._name + self._step)}


OPTIONS = TINY | {"env": f"{__name__}:Loaded", "n_step": 2, "history": 2, "noise_type": "ou"}
OPTIONS |= {"normalize_observations": True, "replay_capacity": 25, "eval_interval": 30}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(chain, "STAGES", list(chain.STAGES))
    register()


@pytest.mark.slow
def test_it_survives_a_kill_bit_for_bit_and_reaches_every_export(tmp_path, run_dir):
    run_process(run_dir, OPTIONS, (register, 38), status=-signal.SIGKILL)
    held = rows(run_dir)  # the newest of them from the journal
    for name, at in (("load", "observation"), ("next_load", "next_observation")):
        np.testing.assert_allclose(held[name][:, 0], np.sin(held[at].sum(axis=1)), atol=1e-6)
    assert held["step"][-1] == 36 % 7

    resume(run_dir)
    train(tmp_path / "twin", **OPTIONS)
    assert outcome(run_dir) == outcome(tmp_path / "twin")

    interface = assert_exports_act_as_the_policy(run_dir, Loaded())
    assert [port["name"] for port in interface["inputs"]] == ["observation", "info_load", "state"]
    with ExperimentEvaluator(run_dir) as evaluator:
        result = evaluator.evaluate(2, seed=0, baseline=tmp_path / "model")
    assert result.returns == metrics(run_dir, "eval")[-1]["returns"]
    assert result.baseline.returns == pytest.approx(result.returns, abs=1e-4)

    for path in (run_dir, tmp_path / "model"):
        policy = load_policy(path)
        with pytest.raises(UsageError, match="needs 'load' too"):
            policy([0.5, 0])
        with pytest.raises(UsageError, match="not finite"):
            policy([0.5, 0], load=np.inf)
        assert policy([0.5, 0], load=0.3) == pytest.approx(
            load_policy(run_dir)([0.5, 0], info={"load": 0.3}), abs=1e-5
        )


def test_in_c_its_column_follows_the_readings(tmp_path, run_dir):
    train(run_dir, **OPTIONS | {"train_steps": 1, "eval_interval": 0})
    export_policy(policy := load_policy(run_dir), folder := tmp_path / "c", "c")
    assert "POLICY_READING_LOAD," in (folder / "policy.h").read_text()
    assert run_program(folder).returncode == 0
    compiled = CompiledPolicy(folder, policy)
    compiled.reset()
    for load in (0.3, -0.2, 0.1):
        assert compiled([0.5, 0, np.nan])[0] == -1
        status, action = compiled([0.5, 0, load])
        assert status == 0 and action == pytest.approx(policy([0.5, 0], load=load), abs=1e-6)


def test_a_starter_buffer_may_have_more_columns_than_a_run_needs_but_not_fewer(tmp_path):
    train(tmp_path / "with", **OPTIONS | {"train_steps": 1, "eval_interval": 0})
    chain.STAGES.remove(FeedForward)
    train(tmp_path / "without", starter_buffer=tmp_path / "with", train_steps=0)
    theirs, ours = rows(tmp_path / "with"), rows(tmp_path / "without")
    assert "load" not in ours.dtype.names and (ours["action"] == theirs["action"]).all()
    register()
    with pytest.raises(UsageError, match="needs the column 'load'"):
        train(tmp_path / "next", **OPTIONS, starter_buffer=tmp_path / "without")


def test_a_column_that_is_missing_or_not_finite_is_a_fault(tmp_path):
    with pytest.raises(RunError, match="reset of episode 0: info has no 'load'"):
        train(tmp_path / "missing")
    options = OPTIONS | {"env_kwargs": {"dropout": 3}, "eval_interval": 0, "train_steps": 1}
    train(tmp_path / "gaps", **options, max_env_faults=99, fault_reward=-5)
    assert metrics(tmp_path / "gaps", "fault")[0]["reason"] == "info['load'] is not a finite number"
    penalties = (held := rows(tmp_path / "gaps"))[held["terminated"]]
    assert len(penalties) and (penalties["next_load"] == penalties["load"]).all()
