"""Using a policy that corrects a controller: evaluating, loading and exporting it."""

import dataclasses
import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from rl_service import ExperimentEvaluator, TrainConfig, load_policy
from rl_service.cli.main import run_command
from rl_service.collection.observers import Observer
from rl_service.config.loading import read_config
from rl_service.envs.heater import PID, HeaterEnv
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.exports.export import export_policy
from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.chain import Chain, Turn, spec_for
from rl_service.training.inspection import inspect_run
from support.chains import untrained
from support.exports import pick, served
from support.training_runs import as_flags, train

HEATER, ITS_PID = "rl_service/Heater-v0", "rl_service.envs.heater:PID"
SHORT = {"env": HEATER, "max_episode_steps": 12, "train_steps": 5}


class Switched(gymnasium.ActionWrapper):
    def __init__(self):
        super().__init__(HeaterEnv())
        parts = {"boost": gymnasium.spaces.Discrete(2), "power": self.env.action_space}
        self.action_space = gymnasium.spaces.Dict(parts)

    def action(self, action):
        return np.minimum(action["power"] + 5 * int(action["boost"]), 100).astype(np.float32)


class SwitchingPID(PID):
    def __call__(self, observation):
        return {
            "boost": int(observation[0] < observation[1]),
            "power": super().__call__(observation),
        }


def half_power(observation):
    return [50.0]


class Steps(Observer):
    def __init__(self):
        self.seen = []

    def on_step(self, step):
        self.seen.append(step)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("corrected") / "run"
    train(path, **SHORT, controller=ITS_PID, learning_rate=0.1)
    return path


def printed(capfd, *arguments):
    assert run_command([*arguments, "--episodes=2", "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def test_the_controller_is_the_baseline_and_strength_zero_has_its_returns(run, capfd):
    alone = ExperimentEvaluator(ITS_PID, env=HEATER, max_episode_steps=12).evaluate(2)
    none, whole = (printed(capfd, "evaluate", f"--run_dir={run}", f"--strength={s}") for s in "01")
    assert none["returns"] == none["baseline"]["returns"] == alone.returns != whole["returns"]
    assert "controller_action" not in whole["info"]
    assert "baseline" not in printed(capfd, "evaluate", f"--run_dir={run}", "--baseline=none")

    result = ExperimentEvaluator(run).evaluate(6)
    share = (result.mean_return - (theirs := result.baseline.mean_return)) / abs(theirs)
    assert result.returns[:2] == whole["returns"]
    assert "gain over the controller" in str(result) and f"({share:+.1%})" in str(result)
    assert ExperimentEvaluator(run).evaluate(1, baseline="random").baseline.policy == "random"


def test_runs_that_are_compared_each_have_their_own_controller(run, tmp_path, capfd):
    train(other := tmp_path / "other", **SHORT, controller=f"{__name__}:half_power")
    runs = f"--run_dir={run}", f"--run_dir={other}"
    groups = printed(capfd, "compare", *runs, "--strength=0")["groups"]
    assert [bool(group["runs"]) for group in groups] == [False, True, False, True]
    first, second, third, fourth = (group["returns"] for group in groups)
    assert first == second != third == fourth


def test_a_strength_or_a_controller_that_cannot_apply_is_refused(run, tmp_path):
    train(plain := tmp_path / "plain", train_steps=1)
    for attempt, message in [
        (lambda: load_policy(plain, strength=1), "no run with a controller"),
        (lambda: load_policy(plain, controller=PID), "no run with a controller"),
        (lambda: ExperimentEvaluator("random", env=HEATER, strength=0), "no run with a controller"),
        (lambda: ExperimentEvaluator(plain).evaluate(1, baseline="controller"), "--controller"),
        (lambda: load_policy(run, strength=1.5), "from 0 to 1"),
        (lambda: load_policy(run, strength=np.nan), "from 0 to 1"),
        (lambda: load_policy(run, controller=ITS_PID), "a function or a class"),
        (lambda: load_policy(run)(np.ones(5)), "controller_action="),
    ]:
        with pytest.raises(UsageError, match=message):
            attempt()


def test_a_stored_schedule_needs_only_info(tmp_path):
    options = SHORT | {"env": "rl_service/Building-v0", "controller": "building_schedule"}
    train(tmp_path / "run", **options)
    steps, policy = Steps(), load_policy(tmp_path / "run")
    ExperimentEvaluator(tmp_path / "run").evaluate(1, observers=[steps])
    observation, info = (env := gymnasium.make(options["env"])).reset(seed=steps.seen[0].seed)
    for step in steps.seen:
        np.testing.assert_array_equal(action := policy(observation, info=info), step.action)
        observation, *_, info = env.step(action)


def refining(env, spec):
    """With all of refine's stages, measured on a few steps, and random weights."""
    options = {"agent": "refine", "controller": spec.controller, "normalize_observations": True}
    spaces = Spaces(env.observation_space, env.action_space)
    chain = Chain(spaces, spec_for(SimpleNamespace(**options)))
    chance = np.random.default_rng(0)
    readings = chance.uniform([36, 36, 4, 10, 0], [48, 48, 8, 16, 100], (60, 5)).astype("f")
    values = {
        "observation": readings,
        "controller_action": chance.uniform(0, 100, (60, spaces.action.size)),
    }
    chain.measure(Turn(chain, NUMPY, values).inputs, -np.abs(readings[:, 0] - readings[:, 1]))
    assert {"trends", "familiarity", "tracking"} <= chain.spec.keys()
    return dataclasses.replace(untrained(chain, gain=0.3), env=spec).with_strength(0.7)


@pytest.mark.parametrize(
    ("env", "controller"),
    [pytest.param(HeaterEnv, PID, marks=pytest.mark.slow), (Switched, SwitchingPID)],
)
def test_a_loaded_policy_and_every_export_act_as_in_evaluate(env, controller, tmp_path):
    env_name, controller_name = (f"{each.__module__}:{each.__name__}" for each in (env, controller))
    policy, steps = refining(env(), EnvSpec(env_name, controller=controller_name)), Steps()
    result = ExperimentEvaluator(policy).evaluate(1, observers=[steps])
    assert len(steps.seen) == 120 and result.returns != result.baseline.returns
    flatten, own = policy.actor.spaces.action.flatten, controller()
    advice = [flatten(own(step.observation)) for step in steps.seen]

    coded = policy.with_controller(controller)
    for _ in range(2):
        coded.reset()
        policy.reset()
        for step, given in zip(steps.seen, advice, strict=True):
            fed = policy(step.observation, controller_action=given)
            assert [*flatten(fed)] == [*flatten(coded(step.observation))] == [*flatten(step.action)]

    for name in ("model", "model.onnx", "model.tflite"):
        export_policy(policy, tmp_path / name)
        call, interface = served(tmp_path / name)
        _, port, state = interface["inputs"]
        assert (port["name"], port["shape"]) == ("controller_action", [len(advice[0])])
        assert interface["strength"] == 0.7
        state = np.zeros([1, *state["shape"]], np.float32)
        for step, given in zip(steps.seen, advice, strict=True):
            inputs = {"observation": step.observation[None], "controller_action": given[None]}
            outputs = call(**inputs, state=state)
            for each in interface["outputs"][:-2]:
                found, wanted = outputs[each["name"]][0], pick(step.action, each["path"])
                np.testing.assert_allclose(found, wanted, atol=1e-3)
            assert not np.any(outputs["used_fallback"])
            state = np.asarray(outputs["next_state"])


@pytest.mark.slow
def test_tune_searches_refine_and_holds_its_winner_against_the_controller(tmp_path, capfd):
    pytest.importorskip("optuna")
    options = {"env": HEATER, "controller": ITS_PID, "plant": "heater_plant", "env_steps": 600}
    options |= {"max_episode_steps": 20, "eval_episodes": 2, "replay_backend": "tf_uniform"}
    found = printed(capfd, "tune", *as_flags(options), "--trials=1", f"--study_dir={tmp_path}")
    assert found["best"]["options"].keys() == {"learning_rate", "gamma", "reach"}
    assert {group["name"] for group in found["fresh"]["groups"]} == {"trial 0", "controller"}
    (run,) = found["best"]["runs"]
    assert found["steps_spent"] == inspect_run(run)["total_env_steps"]
    best = TrainConfig(**read_config(str(tmp_path / "best.yaml")))
    assert (best.agent, best.controller, best.plant["period"]) == ("refine", ITS_PID, "5 s")
