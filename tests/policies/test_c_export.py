"""What is particular to C. `test_guard_properties.py` holds it to the guards and to load_policy."""

import dataclasses
import json
import re
import subprocess
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rl_service
from rl_service import TrainConfig, load_policy
from rl_service.cli.main import run_command
from rl_service.envs.heater import PID
from rl_service.envs.plant import Plant, spaces_of
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.exports.c import rows
from rl_service.exports.c.ops import COps
from rl_service.exports.export import export_policy
from rl_service.exports.ports import describe_interface
from rl_service.networks.ops import Ops
from rl_service.policies.stages import chain
from rl_service.policies.stages.base import Stage
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.replay.log.folder import write_steps
from support.c_exports import SANITIZED, CompiledPolicy, build, cc, run_program
from support.chains import chain_of, untrained
from support.guarded_plants import PLANT
from support.live_plant import Tank, live_run
from support.random_plants import Case
from support.training_runs import train

HEATER = {"env": "rl_service/Heater-v0", "controller": "rl_service.envs.heater:PID"}


def exported(policy, folder):
    export_policy(policy, folder, "c")
    return folder


def under(file, both, names):
    plant = Plant.bind(file, both, names["observation"], names["action"])
    policy = untrained(Chain(both, spec_for(SimpleNamespace(), plant)))
    return dataclasses.replace(policy, names=names, plant=plant)


@pytest.fixture(scope="module")
def refining():
    """With every stage that there is."""
    return Case(7, has_controller=True, agent="refine", history=3, normalize_observations=True)


@pytest.fixture(scope="module")
def folder(refining, tmp_path_factory):
    return exported(refining.policy, tmp_path_factory.mktemp("c"))


def test_its_own_test_passes_under_the_sanitizers(folder):
    done = run_program(folder, *SANITIZED)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.endswith(" 0 failures.\n")


@pytest.mark.parametrize(
    "damage",
    [("x >= low && x <= high", "!(x < low || x > high)"), ("expf(", "exp2f("), ("+= ", "-= ")],
)
def test_its_own_test_fails_a_policy_that_was_built_wrong(refining, tmp_path, damage):
    source = exported(refining.policy, tmp_path) / "policy.c"
    source.write_text(source.read_text().replace(*damage))
    done = run_program(tmp_path)
    assert done.returncode == 1 and done.stdout.startswith("Step ")


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_it_refuses_to_build_where_nan_cannot_be_seen(folder, flag):
    assert "Fast math removes the tests" in cc(folder, flag, "-fsyntax-only", "policy.c").stderr
    build(folder, flag, "-fno-fast-math", "-fsyntax-only", "policy.c")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_it_needs_only_math_keeps_nothing_and_stays_within_its_stack(folder, level):
    build(folder, level, "-fstack-usage", "-fno-stack-protector", "-c", "policy.c")
    source, header = ((folder / name).read_text() for name in ("policy.c", "policy.h"))
    assert re.findall("#include (.*)", source + header) == ['"policy.h"', "<math.h>"]
    listing = subprocess.check_output(["nm", "-P", folder / "policy.o"], text=True)
    kinds = dict(line.lstrip("_").split()[:2] for line in listing.splitlines())
    assert not set(kinds.values()) & set("bBcCdD")
    assert {name for name in kinds if kinds[name] == "T"} == {"policy_reset", "policy_step"}
    needed = {name for name in kinds if kinds[name] == "U" and not name.isupper()}
    # Any compiler may call the last few by itself.
    assert all(re.fullmatch("(exp|expm1|log|sqrt|tanh|floor|trunc)f?|mem...", x) for x in needed)
    frames = [line.split("\t") for line in (folder / "policy.su").read_text().splitlines()]
    used = sum(int(size) for _, size, _ in frames)
    assert used <= int(re.search(r"POLICY_STACK_BYTES (\d+)", header)[1])
    assert "dynamic" not in {kind for *_, kind in frames}


def test_a_null_controller_action_or_a_damaged_state_is_safe(refining, folder):
    compiled, space = CompiledPolicy(folder, refining.policy), refining.spaces
    readings, advice = refining.usual_readings(), space.action.low
    assert compiled(readings, advice)[0] == -1  # its state is NaN until it is reset
    compiled.reset()
    assert [compiled(readings, each)[0] for each in (advice, None, advice)] == [0, 1, 0]
    low, high = refining.policy.actor.chain.guard.range
    for seed in range(50):
        compiled.state[:] = np.frombuffer(
            np.random.default_rng(seed).bytes(compiled.state.nbytes), "f"
        )
        status, action = compiled(readings, [advice, None][seed % 2])
        assert status == -1 or (status in (0, 1) and ((low <= action) & (action <= high)).all())


def test_names_and_units_stay_text(tmp_path):
    names = ["a */ b", "/* c", "d??/", "e\\", "f\n#error g", "int", "T", "t", "T_7", "温度", "9"]
    names += ["", "{0} %s", "\u202e", "x" * 5000, "x" * 5001, "s", "zoneAir"]
    both = Spaces(spaces.Box(-1, 1, (len(names),)), spaces.Box(0, 1, (2,)))
    file = {"readings": {"int": {"unit": "*/ ??/ °C\\"}}, "actions": {"*/": {"unit": "/*"}}}
    policy = under(file, both, {"observation": names, "action": ["*/", "NULL"]})
    header = (exported(policy, tmp_path) / "policy.h").read_text(encoding="utf-8")
    assert run_program(tmp_path).returncode == 0
    constants = re.findall(r"^ +(POLICY_READING_\w+), +/\* '", header, re.MULTILINE)
    assert len({each[:63] for each in constants}) == len(names)
    assert constants[-1] == "POLICY_READING_ZONE_AIR" and "温度" in header and "°C" in header
    places = " && ".join(f"{name} == {place}" for place, name in enumerate(constants))
    (tmp_path / "main.c").write_text(
        f'#include "policy.h"\nint main(void) {{ return !({places}); }}\n'
    )
    assert run_program(tmp_path, main="main.c").returncode == 0


def test_the_header_and_the_interface_give_the_plant_files_own_figures(tmp_path, run_dir):
    plant = PLANT | {"period": "5 min", "limits": {}}
    plant["readings"] = {"level": {"unit": "m", "valid": [-0.3, None]}}
    plant["actions"] = {
        "valve": {"unit": "%", "range": [10.1, 90], "max_change": 0.3, "fallback": 30}
    }
    train(run_dir, env="support.guarded_plants:Tank", plant=plant, train_steps=1)
    flags = f"--run_dir={run_dir}", "--format=c", f"--output={tmp_path / 'c'}"
    assert run_command(["export-policy", *flags]) == 0
    assert sorted(x.name for x in (tmp_path / "c").iterdir()) == [
        "policy.c",
        "policy.h",
        "policy_test.c",
    ]
    header = re.sub(" +", " ", (tmp_path / "c/policy.h").read_text())
    assert "POLICY_READING_LEVEL, /* 'level'; in 'm'; valid from -0.3 */" in header
    assert "in '%'; from 10.1 to 90; changes by at most 0.3 a step; fallback 30 */" in header
    assert "#define POLICY_PERIOD_SECONDS 300.0\n" in header
    assert run_command(["export-policy", *flags]) == 2

    policy = load_policy(run_dir)
    interface = json.loads(describe_interface(policy.actor, policy.names, policy.plant))
    readings, valve = interface["inputs"][0], interface["outputs"][0]
    assert (readings["units"], readings["valid"]) == (["m", None], [[-0.3, None], None])
    figures = [valve[key] for key in ("units", "range", "max_change", "fallback")]
    assert figures == [["%"], [[10.1, 90]], [0.3], [30]] and interface["period_seconds"] == 300


def test_a_live_run_exports_while_it_runs(tmp_path, run_dir):
    with live_run(run_dir, "learning") as live:
        Tank().poll(live, 45)
        live.catch_up()
        folder = exported(load_policy(run_dir), tmp_path / "c")
    header = (folder / "policy.h").read_text()
    assert "'level'; valid from -50 to 500" in header and "PERIOD_SECONDS 10.0" in header
    assert run_program(folder).returncode == 0


def test_a_run_on_logs_alone_exports(tmp_path, run_dir):
    plant = {"readings": {"zone": {"unit": "K"}}, "actions": {"fan": {"range": [0.1, 0.3]}}}
    steps, draw = np.zeros(99, (both := spaces_of(plant)).step_dtype), np.random.default_rng(0)
    steps["step"], steps["action"] = range(99), draw.uniform(0.1, 0.3, (99, 1))
    steps["observation"] = steps["next_observation"] = 290
    write_steps(tmp_path / "log", both, [steps])
    offline = {"starter_buffer": tmp_path / "log", "collect_steps_per_iteration": 0}
    train(run_dir, **offline, env="none", plant=plant, train_steps=1)
    folder = exported(load_policy(run_dir), tmp_path / "c")
    assert "/* 'zone'; in 'K' */" in (folder / "policy.h").read_text()
    assert run_program(folder).returncode == 0


def test_a_files_name_is_refused_for_the_folder(refining, tmp_path):
    for format in (None, "c"):
        with pytest.raises(UsageError, match="--format=c --output=FOLDER"):
            export_policy(refining.policy, tmp_path / "policy.c", format)


def test_without_a_guard_a_reading_that_its_type_cannot_hold_commands_nothing(tmp_path):
    kinds = {"a": np.float16, "b": np.uint8, "c": np.bool_}
    readings = spaces.Dict({key: spaces.Box(0, 1, (1,), kind) for key, kind in kinds.items()})
    policy = untrained(chain_of(Spaces(readings, spaces.Box(0, 9, (2,), np.float16))))
    assert run_program(exported(policy, tmp_path), *SANITIZED).returncode == 0
    compiled = CompiledPolicy(tmp_path, policy)
    for bad in ([np.nan, 1, 1], [7e4, 1, 1], [0, 256, 1], [0, -1, 1], [0, 0.5, 1], [0, 1, 2]):
        assert compiled(bad)[0] == -1
    for value in (0.3337, -1e-7, 2.0007):
        status, action = compiled([value, 2, 1])
        assert (status, *action) == (0, *policy({"a": [value], "b": [2], "c": [1]}))


class Arithmetic(Stage):
    """Uses the operators that no stage of ours does."""

    kind = "arithmetic"

    def inward(self, ops, x, state, values):
        x = abs(x[:, ::-1]) ** 1.5 - -(x - (1 - x)) / (2 / (3 + x * x)) * ops.cast(x > 0.1)
        return ops.take(x, np.array([2, -3, 1])) + ops.cast(x[:, -1:] <= np.float32([[0, 1, -1]]))


def test_a_stage_may_use_any_operator(tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "STAGES", [*chain.STAGES, Arithmetic])
    policy = untrained(chain_of(Spaces(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1))))
    compiled = CompiledPolicy(exported(policy, tmp_path), policy)
    for readings in np.random.default_rng(0).uniform(-1, 1, (20, 3)):
        assert compiled(readings)[1] == pytest.approx(policy(readings), abs=1e-6)
    with pytest.raises(TypeError, match="cannot branch"):
        bool(rows.Argument("x", 1, np.float32) > 0)


def test_every_operation_is_written_for_c():
    inherited = {name for name in vars(Ops) if not name.startswith("_")} - vars(COps).keys()
    assert inherited == {"wide", "clip", "is_surely_set"}


def assert_agrees_over_ten_thousand_steps(policy, folder):
    """The loop is closed by load_policy. C sees the same readings, and keeps its own state."""
    compiled = CompiledPolicy(exported(policy, folder), policy, "-O2")
    env, is_over, gaps, corrections = gymnasium.make(HEATER["env"]), True, [], []
    for step in range(10_000):
        if is_over:
            observation, controller = env.reset(seed=step)[0], PID()
            policy.reset()
            compiled.reset()
        advice = np.ravel(controller(observation))
        readings = observation * (np.nan if step % 97 == 5 else 1)
        action = policy(readings, controller_action=advice)
        status, found = compiled(readings, advice)
        assert status == policy.used_fallback
        gaps.append(abs(found - action))
        corrections.append(abs(action - advice))
        observation, _, *ends, _ = env.step(action)
        is_over = any(ends)
    assert np.max(gaps) <= 1e-5 * 100 and np.mean(corrections) > 0.1


def test_it_agrees_with_load_policy_over_ten_thousand_steps(tmp_path):
    """With refine's stages as the heater measures them, and random weights."""
    env = gymnasium.make(HEATER["env"])
    both = Spaces(env.observation_space, env.action_space)
    plant = Plant.bind("heater_plant", both, env.unwrapped.observation_names, ["power"])
    options = SimpleNamespace(**HEATER, agent="refine", normalize_observations=True)
    stages = Chain(both, spec_for(options, plant))
    for seed in range(5):
        observation, controller, state = env.reset(seed=seed)[0], PID(), None
        for _ in range(120):
            advice = np.reshape(controller(observation), (1, 1))
            turn = stages.turn(
                {"observation": observation[None], "controller_action": advice}, state
            )
            stages.measure(turn.inputs, np.zeros(1))
            action = turn.action(np.float32([[np.sin(observation.sum() * 99) / 2]]))
            state, observation = turn.applied(action)[1], env.step(action[0].astype("f"))[0]
    assert_agrees_over_ten_thousand_steps(untrained(stages), tmp_path)


@pytest.mark.slow
@pytest.mark.real_agent
def test_a_trained_policy_agrees_over_ten_thousand_steps(tmp_path, run_dir):
    config = TrainConfig(**HEATER, plant="heater_plant", env_steps=2000, run_dir=str(run_dir))
    rl_service.train(config)
    assert_agrees_over_ten_thousand_steps(load_policy(run_dir, strength=1), tmp_path / "c")
