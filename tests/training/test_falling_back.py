"""The trial against the controller, and the decision that rests on it."""

import signal
from unittest import mock

import gymnasium
import numpy as np
import pytest

from rl_service import ExperimentEvaluator, load_policy
from rl_service.cli.main import run_command
from rl_service.training.evaluations.decision import PairedTrial, decide
from rl_service.training.inspection import inspect_run
from support.training_processes import run_process, signal_on_call
from support.training_runs import TINY, metrics, outcome, resume, train


class Valve(gymnasium.Env):
    """Any departure from its controller's action costs, or with `pays` earns."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, pays=False, length=5, trips=False):
        self._sign, self._length, self._trips = 1 if pays else -1, length, trips

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step, self._level = 0, self.np_random.uniform(0.2, 0.4, 1).astype(np.float32)
        return self._level, {}

    def step(self, action):
        self._step, departure = self._step + 1, float(abs(action - self._level)[0])
        if self._trips and departure:
            raise RuntimeError("tripped")
        return self._level, 1 + self._sign * departure, False, self._step == self._length, {}


def follow(observation):
    return observation


def halve(observation):
    return observation / 2


OPTIONS = {"env": f"{__name__}:Valve", "controller": f"{__name__}:follow", "learning_rate": 0.1}
OPTIONS |= {"train_steps": 140, "checkpoint_interval": 70, "log_interval": 70}
OPTIONS |= {"eval_interval": None, "eval_episodes": None}


def trial(gains, lengths=None, start="a"):
    ours, count = [None if gain is None else -100 + gain for gain in gains], len(gains)
    controller = {"returns": [-100] * count, "lengths": [9] * count, "starts": ["a"] * count}
    policy = {"returns": ours, "lengths": lengths or [9] * count, "starts": [start] * count}
    return PairedTrial(1, policy, controller)


@pytest.mark.parametrize(
    ("estimate", "tried", "expected"),
    [
        (None, None, (False, "untested")),
        (0.0, None, (True, "no_gain")),
        (0.1, None, (False, "estimate")),
        (-0.1, trial([3, -1]), (False, "trial")),
        (None, trial([0, 0]), (True, "no_gain")),
        (0.1, trial([-1.1]), (True, "loss")),
        (0.1, trial([-0.9]), (False, "estimate")),
        (None, trial([-0.9]), (True, "no_gain")),
        # The margin is 1.386 / sqrt(3) = 0.80 for these two.
        (0.1, trial([-1.82, -0.82, 0.18]), (True, "loss")),
        (0.1, trial([-1.78, -0.78, 0.22]), (False, "estimate")),
        (0.1, trial([-3, 2, None]), (True, "failures")),
        (0.1, trial([30, 20, None]), (True, "failures")),
        (None, trial([3, -1], start="b"), (True, "no_gain")),
        (None, trial([3], start="b"), (True, "no_gain")),
        (None, trial([3, 2.5], start="b"), (False, "trial")),
        (0.1, trial([None]), (True, "failures")),
        (0.1, trial([-3, 2], lengths=[4, 9]), (True, "failures")),
        (0.1, trial([3, 2], lengths=[4, 9]), (False, "trial")),
    ],
)
def test_the_rule(estimate, tried, expected):
    assert decide(estimate, tried) == expected


def test_a_run_that_loses_its_trial_gives_the_controller_and_trains_on(tmp_path, run_dir, capsys):
    result = train(run_dir, **OPTIONS, export=True)
    decision = result.decision
    assert (decision["reason"], decision["trial"]["pairs"]) == ("loss", 4)
    assert result.evaluation_steps == 40 and len(metrics(run_dir, "eval")) == 1
    assert inspect_run(run_dir)["decision"] == decision
    run_command(["inspect", f"--run_dir={run_dir}"])
    assert "--strength=1" in (shown := capsys.readouterr().out) and "showed a loss" in shown

    def action(path, *checkpoint, **options):
        return load_policy(path, *checkpoint, **options)([0.3], controller_action=[0.25])[0]

    assert action(run_dir) == action(run_dir, "best") == action(run_dir, 70) == 0.25
    assert action(run_dir / "policies") == 0.25 != action(run_dir, strength=1)
    by_default = ExperimentEvaluator(run_dir).evaluate(2)
    assert by_default.gains == [0, 0] and "fell back" in str(by_default)
    whole = ExperimentEvaluator(run_dir, strength=1).evaluate(4, seed=0)
    assert whole.gains == decision["trial"]["differences"]

    assert resume(run_dir, train_steps=150).decision["trial"] is None  # no room for another
    train(tmp_path / "twin", **OPTIONS | {"train_steps": 150, "eval_interval": 0})
    assert outcome(run_dir)["digests"] == outcome(tmp_path / "twin")["digests"]


def test_with_an_interval_the_controller_is_scored_once(run_dir):
    options = {"eval_interval": 60, "eval_episodes": 2, "env_kwargs": {"pays": True}}
    result = train(run_dir, **OPTIONS | options)
    assert result.evaluation_steps == (3 + 1) * 10
    assert result.decision["trial"]["gain"] == metrics(run_dir, "eval")[-1]["gain"] > 0
    assert load_policy(run_dir).strength == 1


@pytest.mark.parametrize(
    ("held_out", "reason", "pairs"), [({"length": 8}, "loss", 2), ({"trips": True}, "failures", 0)]
)
def test_longer_episodes_and_faults_still_give_evidence(run_dir, held_out, reason, pairs):
    result = train(run_dir, **OPTIONS, eval_env_kwargs=held_out)
    assert (result.decision["reason"], result.decision["trial"]["pairs"]) == (reason, pairs)
    assert result.evaluation_steps <= 40


@pytest.mark.slow
def test_a_finished_run_can_have_a_larger_trial_and_a_new_controller_voids_it(run_dir):
    assert train(run_dir, **OPTIONS).decision["trial"]["pairs"] == 4
    changed = resume(run_dir, controller=f"{__name__}:halve", allow_config_change=True)
    assert changed.decision["trial"] is None
    for pairs in (2, 6):
        assert resume(run_dir, eval_episodes=pairs).decision["trial"]["pairs"] == pairs


def test_without_room_for_a_pair_the_estimate_decides(run_dir):
    with mock.patch("rl_service.agents.ddpg.DdpgAgent.expected_gain", return_value=-0.5):
        result = train(run_dir, **OPTIONS | {"train_steps": 10})
    assert result.evaluation_steps == 0 and result.decision["expected_gain"] == -0.5
    assert load_policy(run_dir).strength == 0


@pytest.mark.slow
def test_a_stop_and_a_kill_within_the_trial_change_nothing(tmp_path, run_dir):
    flags = {name: value for name, value in (TINY | OPTIONS).items() if value is not None}
    act = "rl_service.training.evaluations.evaluator.Meter.act"
    for count, number, status in ((23, signal.SIGTERM, 143), (8, signal.SIGKILL, -9)):
        run_process(run_dir, flags, (signal_on_call, act, count, number), status=status)
    resumed, unbroken = resume(run_dir), train(tmp_path / "twin", **OPTIONS)
    assert (resumed.decision, resumed.evaluation_steps) == (unbroken.decision, 40)
    assert outcome(run_dir) == outcome(tmp_path / "twin")
