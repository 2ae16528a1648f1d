"""The simulator that users are told to copy does all that `check-env` asks for."""

import json
from pathlib import Path

import pytest

from rl_service.cli.main import run_command


@pytest.fixture
def run(capfd, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")

    def run(*arguments):
        assert run_command([*arguments, "--env=room:Room", "--json"]) == 0
        return json.loads(capfd.readouterr().out.splitlines()[-1])

    return run


def test_it_is_seeded_restored_and_found_without_fault(run):
    report = run("check-env", "--output=none")
    assert (report["restore"], report["uses_seed"], report["warnings"]) == ("state", True, [])
    assert set(report["episode_lengths"]) == {report["max_episode_steps"]}


def test_its_reward_prefers_the_thermostat_to_chance(run):
    result = run("evaluate", "--policy=room:thermostat", "--baseline=random", "--episodes=6")
    assert result["difference"]["verdict"] == "better"
    assert result["info"].keys() == {"energy_kwh", "discomfort_kelvin_hours"}
