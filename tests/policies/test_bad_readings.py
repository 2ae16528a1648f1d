"""No form of a policy turns a reading that it cannot use into a command that looks valid."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rl_service import load_policy
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.exports.export import export_policy
from rl_service.policies.stages.chain import Chain
from support.chains import chain_of, untrained
from support.exports import served

READINGS = spaces.Dict(
    level=spaces.Box(-9, 9, (2,), np.float64),
    mode=spaces.Discrete(3, start=1),
    ticks=spaces.Box(0, 60_000, (1,), np.uint16),
)
COMMANDS = spaces.Dict(
    heat=spaces.Box(0, 1, (1,)), pumps=spaces.MultiBinary(2), stage=spaces.Discrete(4)
)
GOOD = {"level": [0.5, -1.0], "mode": 2, "ticks": [50_000]}
BAD = [{"level": [0.5, value]} for value in (np.nan, np.inf, -np.inf, 1e300)]
BAD += [{"mode": 0}, {"mode": 4}]


def policy_for(observations, actions, history=1):
    """With a normaliser, whose clipping would make an infinite reading finite."""
    both = Spaces(observations, actions)
    return untrained(chain_of(both, history=history, normalize_observations=True), seed=1)


@pytest.mark.parametrize("name", ["model", "model.onnx", "model.tflite"])
def test_an_export_marks_the_rows_that_it_cannot_use_and_keeps_their_state(tmp_path, name):
    pytest.importorskip("tf2onnx" if name.endswith("onnx") else "tensorflow")
    policy = policy_for(READINGS, COMMANDS, history=3)
    export_policy(policy, tmp_path / name)
    model, interface = served(tmp_path / name)
    *inputs, state_port = interface["inputs"]

    def step(readings, state):
        columns = {
            port["name"]: np.array([each[port["path"][0]] for each in readings], port["dtype"])
            for port in inputs
        }
        return {key: np.asarray(value) for key, value in model(**columns, state=state).items()}

    all_good = [GOOD] * (1 + len(BAD))
    first = step(all_good, np.zeros((len(all_good), *state_port["shape"]), np.float32))
    second = step([GOOD, *(GOOD | change for change in BAD)], first["next_state"])
    assert [port.get("invalid") for port in interface["outputs"]] == ["NaN", 2, 4, None]
    assert np.isnan(second["action_heat"][1:]).all()
    assert (second["action_pumps"][1:] == 2).all() and (second["action_stage"][1:] == 4).all()
    assert np.array_equal(second["next_state"][1:], first["next_state"][1:])

    third = step(all_good, second["next_state"])
    _, expected = policy(GOOD), policy(GOOD)
    for key, value in expected.items():
        for found in (second[f"action_{key}"][0], *third[f"action_{key}"][1:]):
            np.testing.assert_allclose(found, value, atol=1e-5)

    spoiled = step(all_good, np.where(third["next_state"] == 1, 1, np.nan).astype(np.float32))
    assert np.isnan(spoiled["action_heat"]).all()


def test_a_saved_model_does_not_clip_an_invalid_choice_into_a_valid_one(tmp_path, said):
    import tensorflow as tf
    from tf_agents.trajectories import time_step

    policy = policy_for(READINGS, spaces.Discrete(4))
    export_policy(policy, tmp_path / "model")
    readings = {key: np.array([value], READINGS[key].dtype) for key, value in GOOD.items()}
    readings["level"][0, 0] = np.nan
    model = tf.saved_model.load(str(tmp_path / "model"))
    assert model.action(time_step.restart(readings, batch_size=1)).action.numpy().tolist() == [4]

    loaded = load_policy(tmp_path / "model")
    assert type(loaded(GOOD)) is int and loaded(GOOD) == policy(GOOD) and not said.text
    for change in [*BAD, {"mode": 1.5}]:
        with pytest.raises(UsageError):
            loaded(GOOD | change)


@pytest.mark.parametrize(
    "change",
    [*BAD, {"mode": 1.5}, {"mode": np.array(np.nan)}, {"ticks": [-1]}, {"ticks": [0.5]}],
    ids=str,
)
def test_a_loaded_policy_refuses_it_by_name(change):
    with pytest.raises(UsageError, match=f": {next(iter(change))} is no"):
        policy_for(READINGS, COMMANDS)(GOOD | change)


def test_a_rate_that_rounding_would_swallow_is_refused():
    both = Spaces(READINGS, spaces.Box(0, 1e6, dtype=np.float64))
    with pytest.raises(UsageError, match=r"max_change of 0\.01 is lost in the rounding"):
        Chain(both, {"features": {}, "guard": {"max_change": [0.01]}, "scale": {}})


def test_a_saved_models_act_says_when_it_fell_back(tmp_path):
    import tensorflow as tf

    guard = {"valid": [[1], [2]], "fallback": [0.25]}
    both = Spaces(spaces.Box(1, 2), spaces.Box(0, 1))
    export_policy(untrained(Chain(both, {"features": {}, "guard": guard, "scale": {}})), tmp_path)
    state = np.float32([[0, 0, 0], [0, 0, 0], [np.nan] * 3])
    model = tf.saved_model.load(str(tmp_path))
    action, _, flags = model.act(np.float32([[1], [3], [3]]), state)
    assert flags.numpy().tolist() == [0, 1, -1] and action[1] == 0.25 and np.isnan(action[2])


def test_one_choice_is_an_int_that_an_environment_can_look_up():
    env = gymnasium.make("CliffWalking-v1")
    policy = policy_for(env.observation_space, env.action_space)
    observation, _ = env.reset(seed=0)
    env.step(policy(observation))
    assert policy([0, 5.0]).shape == (2,)
    assert type(policy_for(READINGS, COMMANDS)(GOOD)["stage"]) is int


@pytest.mark.parametrize("name", ["policy.xyz", "policy.pb", "policy.onnx.gz"])
def test_a_suffix_of_no_format_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="No format has the suffix"):
        export_policy(policy_for(READINGS, COMMANDS), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_tflite_can_be_fed_every_type_of_reading_that_it_does_not_refuse(tmp_path):
    kinds = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16"]
    readings = spaces.Dict({kind: spaces.Box(0, 1, (1,), np.dtype(kind).type) for kind in kinds})
    policy = policy_for(readings, spaces.Box(-1, 1))
    export_policy(policy, tmp_path / "model.tflite")
    model, interface = served(tmp_path / "model.tflite")
    found = model(**{port["name"]: np.ones((1, 1), port["dtype"]) for port in interface["inputs"]})
    np.testing.assert_allclose(found["action"][0], policy({k: [1] for k in kinds}), atol=1e-5)
