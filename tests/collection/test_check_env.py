"""`check-env` finds out by trying, within its budget."""

import json
import shlex
import time
from pathlib import Path

import numpy as np
import pytest

from rl_service.cli import flags, train
from rl_service.cli.main import run_command
from support.simulators import Simulator, Site, StatefulSimulator


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


@pytest.fixture
def check(capfd):
    def run(env, *more, **kwargs):
        env = env if ":" in env or "-v" in env else f"{__name__}:{env}"
        arguments = [f"--env={env}", f"--env_kwargs={json.dumps(kwargs)}", "--max_steps=250"]
        assert run_command(["check-env", "--json", *arguments, *more]) == 0
        return json.loads(capfd.readouterr().out.splitlines()[-1])

    return run


class Forgetful(StatefulSimulator):
    def set_state(self, state):
        self._tag, self._step, _ = state


class Ageing(Simulator):
    """Each episode starts where the one before it has left off."""

    def reset(self, **kwargs):
        left_off = getattr(self, "_position", 0.0)
        _, info = super().reset(**kwargs)
        self._position += left_off
        return self._observe(), info


class SeedBlind(Simulator):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=3)


@pytest.mark.parametrize(
    ("env", "kwargs", "restore", "uses_seed", "option", "warning"),
    [
        ("Pendulum-v1", {}, "replay", True, None, None),
        ("StatefulSimulator", {"noise": "global"}, "state", True, None, None),
        ("Simulator", {}, "replay", True, "replay", None),
        ("Forgetful", {}, "replay", True, "replay", "get_state misses something"),
        ("SeedBlind", {}, "replay", False, "replay", "Two seeds gave the same episode"),
        ("Ageing", {}, "restart", False, None, "Ageing has no get_state"),
        ("Forgetful", {"noise": "unseeded"}, "restart", False, "restart", "gave another episode"),
    ],
)
def test_seeding_and_restoring_are_tried(check, env, kwargs, restore, uses_seed, option, warning):
    report = check(env, **kwargs)
    assert (report["restore"], report["uses_seed"]) == (restore, uses_seed)
    assert report["options"].get("env_restore") == option
    assert warning in " ".join(report["warnings"]) if warning else not report["warnings"]
    assert report["instances_share"] == "nothing"
    assert bool(report["snapshot_bytes"]) == (env in ("StatefulSimulator", "Forgetful"))


def test_the_train_command_puts_right_what_was_found(check):
    kwargs = {"length": 4, "discount": 0.9, "bursts_above": 0.95}
    report = check("support.plants:StatefulBoiler", "--worker_type=process", **kwargs)
    assert "the boiler has burst" in " ".join(report["warnings"])
    words = shlex.split(report["train_command"])
    config = flags.parse(train.Options, words[words.index("train") + 1 :])
    assert (config.env_kwargs, config.worker_type) == (kwargs, "process")
    assert config.max_env_faults and config.eval_interval is None


def test_a_time_limit_called_a_termination_is_reported_as_handled(check):
    report = check("support.plants:StatefulBoiler", length=4, discount=0.9)
    assert report["ends_are_time_limits"] and not report["warnings"] and not report["options"]
    kept = check("support.plants:StatefulBoiler", "--noends_are_time_limits", length=4)
    assert not kept["ends_are_time_limits"] and "--noends" in kept["train_command"]
    assert not check("Simulator")["ends_are_time_limits"]


class Remote(Simulator):
    """Its plant lives in a file, as it might on a server, or else in its class."""

    instances_are_independent = False
    plant = None

    def __init__(self, server=None, **kwargs):
        super().__init__(**kwargs)
        self._server = server and Path(server)

    def reset(self, **kwargs):
        return self._leave(super().reset(**kwargs))

    def step(self, action):
        plant = self._server.read_text() if self._server else Remote.plant
        self._step, self._position = json.loads(plant)
        return self._leave(super().step(action))

    def _leave(self, result):
        Remote.plant = json.dumps([self._step, self._position])
        if self._server:
            self._server.write_text(Remote.plant)
        return result


@pytest.mark.parametrize(
    ("shares", "noise"), [("globals", "own"), ("server", "own"), ("server", "unseeded")]
)
def test_instances_that_drive_one_plant_are_found(check, tmp_path, shares, noise):
    report = check("Remote", server=str(tmp_path / "plant") * (shares == "server"), noise=noise)
    assert report["instances_share"] == shares
    assert "drive one plant" in " ".join(report["warnings"])
    assert ("--eval_interval=0" in report["train_command"]) == (shares == "server")


class OneLicence(Simulator):
    holders = 0

    def __init__(self):
        if OneLicence.holders:
            raise RuntimeError("the licence is taken")
        super().__init__()
        OneLicence.holders += 1

    def close(self):
        OneLicence.holders -= 1


def test_a_second_instance_that_cannot_be_made_is_a_warning(check):
    report = check("OneLicence")
    assert report["uses_seed"] and "the licence is taken" in " ".join(report["warnings"])


class Raw(Simulator):
    observation_names = ("tag", "step", "pressure (Pa)")

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation + np.array([0, 0, 1e5]), -4e4, *rest


def test_raw_units_are_named(check):
    report = check("Raw")
    assert report["options"]["normalize_observations"]
    assert 1 < report["options"]["reward_scale"] * 4e4 < 20
    assert "pressure (Pa) reaches" in " ".join(report["warnings"])


@pytest.mark.parametrize("budget", [1, 7, 40])
def test_the_budget_of_steps_holds_by_the_simulators_own_count(check, tmp_path, budget):
    site = Site(tmp_path)
    report = check("StatefulSimulator", f"--max_steps={budget}", folder=str(tmp_path))
    assert report["steps"] == len(site.pids("step")) == budget
    assert (report["uses_seed"] is None) == any("budget ran out" in w for w in report["warnings"])
    assert len(site.pids("build")) == len(site.pids("close"))


class Slow(Simulator):
    def step(self, action):
        time.sleep(0.2)
        return super().step(action)


def test_the_budget_of_time_holds(check):
    report = check("Slow", "--max_seconds=0.7")
    assert 1 <= report["steps"] <= 3
    assert report["seconds_per_step"] >= 0.2


def test_the_text_begins_with_what_it_does_and_ends_with_the_command(capfd):
    assert run_command(["check-env", "--env=CartPole-v1", "--max_steps=99"]) == 0
    first, *_, last = capfd.readouterr().out.splitlines()
    assert "drives the simulator with random and repeated actions" in first
    assert last.endswith("train --env=CartPole-v1 --agent=frugal --env_steps=10000")


def test_a_simulator_that_never_works_is_a_failure(caplog):
    flags = ["--env=support.plants:Boiler", "--env_kwargs={bursts_above: -2}"]
    assert run_command(["check-env", *flags]) == 1
    assert "fails at every step" in caplog.text
