"""The verdict on the user's own terms: limits, travel, tracking and `no_worse`."""

import json

import gymnasium
import numpy as np
import pytest

from rl_service import ExperimentEvaluator
from rl_service.cli.main import run_command
from rl_service.errors import UsageError

ENV, STEPS = f"{__name__}:Mixer", 10
READINGS = {"level": {"unit": "m", "valid": [-5, 5], "tracks": "target"}}


class Mixer(gymnasium.Env):
    """The level is at once what the first valve is set to, and is the reward."""

    observation_names, action_names = ("level", "target", "clock"), ("feed", "drain")
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(0, 1, (2,))

    def __init__(self, bad=None, bad_steps=(), bursts_in_odd=False):
        self._bad, self._bad_steps, self._bursts = bad, bad_steps, bursts_in_odd
        self._episode = -1

    def reset(self, *, seed=None, options=None):
        self._step, self._luck = 0, np.random.default_rng(seed).uniform()
        self._episode += 1
        return np.float32([2 + self._luck, 0.5, 0]), {}

    def step(self, action):
        self._step, level = self._step + 1, float(action[0])
        if self._bursts and self._episode % 2:
            level = 3.0
            if self._step == 4:
                raise RuntimeError("it burst")
        seen = float(self._bad) if self._step in self._bad_steps else level
        info = {"power": 10 * level, "grid": {"sold": -level}}
        reward = 1 + level + self._luck * (1 + level / 10)
        return np.float32([seen, 0.5, self._step]), reward, False, self._step == STEPS, info


def low(observation):
    return [0.25, 0.5]


def high(observation):
    return [0.75, 0.5]


def swinging(observation):
    return [1.0 - observation[2] % 2 / 2, 0.5]


def wobbling(observation):
    return [0.25 + observation[2] % 2 / 8, 0.5]


def judge(policy, baseline=None, plant=None, output_dir=None, faults=0, **kwargs):
    plant = plant and {"readings": READINGS} | plant
    evaluator = ExperimentEvaluator(
        policy, env=ENV, env_kwargs=kwargs, plant=plant, max_env_faults=faults
    )
    return evaluator.evaluate(6, baseline=baseline, output_dir=output_dir)


def test_the_figures_are_those_of_the_steps_that_the_policy_led_to():
    limits = {"level": {"min": 0.4, "max": 0.9, "share": "50%"}, "power": {"max": 20}}
    found = judge(swinging, low, {"limits": limits}).to_json()
    assert found["limits"] == {
        "level": {"broken_steps": 30, "share": 0.5, "worst": 1.0},
        "power": {"broken_steps": 0, "share": 0.0, "worst": 10.0},
    }
    assert found["baseline"]["limits"]["level"] == {"broken_steps": 60, "share": 1, "worst": 0.25}
    assert found["travel"] == {"feed": 4.5, "drain": 0}
    assert (found["tracking_error"], found["fallback_steps"]) == ({"level": 0.25}, 0)
    assert [(x["name"], x["met"]) for x in found["requirements"]] == [("level", 1), ("power", 1)]
    assert found["passed"] and found["headline"].startswith("Passed")


def test_a_higher_return_that_breaks_a_limit_is_not_called_better():
    result = judge(swinging, low, {"limits": {"level": {"max": 0.9, "share": "49%"}}})
    assert (result.verdict, result.passed) == ("better", False)
    assert "(at most 0.9 m) is broken on 50.0% of steps, where 49% is allowed" in str(result)
    assert "better" not in str(result)


def test_meeting_the_requirements_is_not_enough_against_a_better_baseline():
    plant = {"limits": {"level": {"max": 0.9}}}
    assert judge(low, None, plant).passed and not judge(low, high, plant).passed


@pytest.mark.parametrize(
    ("policy", "baseline", "words"),
    [
        (swinging, wobbling, "earns more than the baseline, but moves feed 4.0 times as far."),
        (swinging, low, "but moves feed by 4.50 an episode where that holds it still."),
        (wobbling, swinging, "The policy is worse than the baseline. "),
        (lambda x: [0.75 + x[2] * 1e-4, 0.5], low, "The policy is better than the baseline. "),
    ],
)
def test_far_more_travel_is_in_the_headline_with_no_plant_file(policy, baseline, words):
    result = judge(policy, baseline)
    low_end, _ = result.difference.ci95
    assert words in result.headline and f"95% interval of {low_end:+.2f} to" in result.headline
    assert f"({result.gain_share:+.1%})" in result.headline and result.requirements == []


@pytest.mark.parametrize(
    ("policy", "baseline", "no_worse", "met"),
    [
        (swinging, wobbling, {"travel": "300%"}, True),
        (swinging, wobbling, {"travel": "299%"}, False),
        (wobbling, low, {"travel": "9000%"}, False),  # any share of nothing is nothing
        (high, low, {"travel": "0%", "tracking_error": "0%"}, True),
        (lambda x: [0.25, x[2] % 2], swinging, {"travel": "150%"}, False),  # each action counts
        (high, low, {"power": "200%"}, True),
        (high, low, {"power": "199%"}, False),
        (low, high, {"grid.sold": "67%"}, True),  # -2.5 against -7.5
        (low, high, {"grid.sold": "66%"}, False),
    ],
)
def test_no_worse(policy, baseline, no_worse, met):
    result = judge(policy, baseline, {"no_worse": no_worse})
    assert [(x.name, x.met) for x in result.requirements] == [(name, met) for name in no_worse]
    assert ("NOT MET" in str(result)) != met


def test_no_worse_cannot_be_met_with_no_baseline_nor_asked_of_what_is_not_there():
    result = judge(low, None, {"no_worse": {"travel": "10%"}})
    assert not result.passed and "there is no baseline" in result.headline
    with pytest.raises(UsageError, match="no reading tracks anything"):
        judge(low, high, {"readings": {}, "no_worse": {"tracking_error": "0%"}})
    with pytest.raises(UsageError, match="Did you mean 'power'"):
        judge(low, high, {"no_worse": {"powr": "0%"}})


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -9999])
def test_a_bad_reading_counts_in_no_limit_and_no_tracking_error(tmp_path, bad):
    plant = {"limits": {"level": {"min": 0, "max": 0.7}}}
    result = judge(high, low, plant, tmp_path, bad=bad and str(bad), bad_steps=[3, 4, STEPS])
    found = json.loads((tmp_path / "results.json").read_text())
    assert found["limits"]["level"] == {"broken_steps": 42, "share": 1, "worst": 0.75}
    assert found["baseline"]["limits"]["level"]["broken_steps"] == 0
    assert (found["tracking_error"], found["fallback_steps"]) == ({"level": 0.25}, 12)
    assert result.verdict == "better" and "12 steps to the fallback" in str(result)


def test_a_limit_whose_sensor_never_works_is_not_met():
    plant = {"limits": {"level": {"max": 0.9}}}
    result = judge(low, None, plant, bad=9, bad_steps=list(range(1, STEPS + 1)))
    assert not result.passed and "no step had a good value" in result.headline
    assert result.to_json()["limits"]["level"] == {"broken_steps": 0, "share": None, "worst": None}


def test_a_fault_hides_no_breach():
    result = judge(low, None, {"limits": {"level": {"max": 1}}}, faults=6, bursts_in_odd=True)
    assert (result.faults, result.passed) == (3, False)
    assert result.limits["level"] == (9, 39, 3.0) and result.tracking_error == {"level": 0.25}


def test_strict_gives_status_3_after_the_result_and_another_plant_file_reuses_nothing(
    tmp_path, capfd
):
    flags = f"--env={ENV}", f"--policy={__name__}:high", f"--baseline={__name__}:low", "--json"
    flags += "--episodes=6", f"--plant={tmp_path / 'plant.yaml'}", "--reuse_baseline"
    for most, strict, status in ((0.8, "strict", 0), (0.2, "strict", 3), (0.2, "nostrict", 0)):
        (tmp_path / "plant.yaml").write_text(f"limits:\n  level: {{max: {most}}}\n")
        assert (
            run_command(["evaluate", *flags, f"--{strict}", f"--output_dir={tmp_path}"]) == status
        )
        found = json.loads(capfd.readouterr().out)
        assert found["passed"] == (most > 0.75)
        assert found["baseline"]["limits"]["level"]["share"] == (most < 0.25)
