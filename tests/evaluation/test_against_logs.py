"""`evaluate --logs`: a policy against recorded steps, with no simulator."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.lib.recfunctions import require_fields

from rl_service import ExperimentEvaluator, load_policy
from rl_service.cli.main import run_command
from rl_service.errors import UsageError
from rl_service.evaluation.logs.experience import Experience
from rl_service.networks.spec import NumpyNetwork
from rl_service.policies.actor import Actor
from rl_service.policies.base import StepContext
from rl_service.replay.log.folder import open_steps, write_steps
from rl_service.training.populate import PopulateConfig, populate
from support.live_plant import Tank, live_run
from support.training_runs import rows, train

HEATER, PID = "rl_service/Heater-v0", "rl_service.envs.heater:PID"
PLANT = {
    "period": "5 s",
    "readings": {"outlet": {"unit": "°C", "valid": [0, 100], "tracks": "setpoint"}},
    "actions": {"power": {"unit": "%", "max_change": 60, "fallback": 0}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two logs of the heater under its PID, and a run on the first that has no simulator."""
    folder = tmp_path_factory.mktemp("logs")
    heater = {"env": HEATER, "plant": PLANT, "controller": PID, "policy": "controller"}
    for seed, steps in enumerate([2400, 600]):
        output = str(folder / str(seed))
        populate(PopulateConfig(output_dir=output, steps=steps, seed=seed, num_envs=2, **heater))
    offline = {"env": "none", "collect_steps_per_iteration": 0, "starter_buffer": str(folder / "0")}
    names = "outlet", "setpoint", "flow", "inlet", "last_power"
    plant = PLANT | {"readings": dict.fromkeys(names) | PLANT["readings"]}
    options = {"plant": plant, "controller": "external", "history": 3, "replay_capacity": 3000}
    train(folder / "run", **offline, **options, normalize_observations=True, train_steps=1)
    return folder


class Jittery(NumpyNetwork):
    def __call__(self, x):
        return 9 * np.sin(1e3 * super().__call__(x))


def wild(folder, kind=NumpyNetwork):
    policy = load_policy(folder / "run", strength=1)
    old = policy.actor.network
    weights = 0.2 * np.random.default_rng(0).standard_normal(len(old.weights), np.float32)
    network = kind(old.spec, weights, old.statistics)
    return dataclasses.replace(policy, actor=Actor(policy.actor.chain, network))


def rewritten(folder, target, steps, **columns):
    spaces = open_steps(folder / "1").spaces.with_columns(columns)
    write_steps(target, spaces, [require_fields(steps, spaces.step_dtype)])
    return target


def test_a_policy_that_does_what_was_done_passes_and_claims_no_return(folder, tmp_path, capfd):
    flags = f"--run_dir={folder / 'run'}", f"--logs={folder / '1'}", "--strength=0", "--strict"
    assert run_command(["evaluate", *flags, "--json", f"--output_dir={tmp_path}"]) == 0
    found = json.loads(capfd.readouterr().out)
    assert found == json.loads((tmp_path / "results.json").read_text())
    assert found["action_distance"]["power"] == pytest.approx({"mean": 0, "max": 0}, abs=1e-4)
    assert found["unfamiliar_share"] < 0.03 and found["concerns"] == []
    assert not [key for key in found if "return" in key]
    assert "Close to what was done" in (tmp_path / "report.html").read_text()


def test_a_dangerous_policy_is_called_so_before_any_chart(folder, tmp_path):
    evaluator = ExperimentEvaluator(wild(folder, Jittery))
    result = evaluator.evaluate_logs(folder / "1", output_dir=tmp_path)
    assert {"far", "jumps", "saturates", "chatters"} <= {each["kind"] for each in result.concerns}
    first_screen = (tmp_path / "report.html").read_text().partition("</header>")[0]
    for text in (first_screen, str(result)):
        assert "Do not put this policy on the plant" in text and "chatters, moving power" in text


def test_the_state_follows_the_logged_actions_across_blocks_and_bad_readings(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("rl_service.evaluation.logs.blocks._MOST_ROWS", 37)
    steps, policy = rows(folder / "1"), wild(folder)
    steps["observation"][[0, 7, 8, *range(60, 90)], 0] = -9999
    steps["observation"][300, 2] = np.nan
    gaps, memories = [], {}
    for row in steps:
        info = {"controller_action": row["controller_action"]}
        memory = memories.setdefault(row["episode"], {})
        context = StepContext(0, 0, row["step"], row["observation"], info, memory=memory)
        if row["observation"].sum() > 0:
            gaps.append(abs(policy.actor.act(context) - row["action"])[0])
        policy.actor.follow(context, row["action"])
    logs = rewritten(folder, tmp_path / "logs", steps, controller_action=1)
    result = ExperimentEvaluator(policy).evaluate_logs(logs)
    expected = {"mean": np.mean(gaps), "max": np.max(gaps)}
    assert result.action_distance["power"] == pytest.approx(expected, rel=1e-4)
    assert "34 steps had no proposal" in str(result)


def test_recorded_proposals_are_shown_and_a_log_may_lack_the_controller(folder, tmp_path):
    spaces = open_steps(folder / "1").spaces.with_columns({"proposed_action": 1})
    steps = require_fields(rows(folder / "1"), spaces.step_dtype)
    steps["proposed_action"] = steps["action"] + np.resize([2, -4, np.nan], (len(steps), 1))
    write_steps(tmp_path / "shadow", spaces, [steps])
    evaluator = ExperimentEvaluator(folder / "run", strength=0)
    result = evaluator.evaluate_logs(tmp_path / "shadow", output_dir=tmp_path / "out")
    recorded = result.to_json()["other_proposals"]["recorded"]["action_distance"]
    assert recorded["power"] == pytest.approx({"mean": 3, "max": 4})
    assert result.action_distance["power"]["max"] < 1e-4 and "no controller_action" in str(result)
    assert "Recorded proposals" in (tmp_path / "out" / "report.html").read_text()


def test_a_live_run_is_judged_on_its_own_steps_by_what_it_proposed(tmp_path):
    tank = Tank()
    with live_run(tmp_path, "shadow") as live:
        decisions = tank.poll(live, 10) + tank.poll(live, 10, override=20)
    gaps = [abs(each.proposed.item() - tank.received[n]) for n, each in enumerate(decisions[:-1])]
    found = ExperimentEvaluator(tmp_path).evaluate_logs(tmp_path).to_json()
    assert (found["proposals"], list(found["other_proposals"])) == ("recorded", ["policy"])
    assert found["action_distance"]["valve"] == pytest.approx(
        {"mean": np.mean(gaps), "max": max(gaps)}, abs=1e-4
    )
    assert found["unfamiliar_share"] == 1 and "have not been trained" in str(found["warnings"])


def test_other_conditions_are_unfamiliar_and_named(folder, tmp_path):
    steps = rows(folder / "1")
    steps["observation"][:300, 3] += 12
    logs = rewritten(folder, tmp_path / "summer", steps, controller_action=1)
    flags = f"--run_dir={folder / 'run'}", f"--logs={logs}", "--strength=0", "--strict"
    assert run_command(["evaluate", *flags]) == 3
    result = ExperimentEvaluator(folder / "run", strength=0).evaluate_logs(logs)
    assert result.unfamiliar_share == pytest.approx(0.5, abs=0.02)
    assert result.beyond_training["inlet"] == 0.5 and "training: inlet" in str(result)


@pytest.mark.parametrize("others", [0, 30])
def test_a_new_combination_of_ordinary_readings_is_unfamiliar(others):
    def drifting(seed, together):
        """Two readings that wander slowly, one that never changes, and some that are noise."""
        generator = np.random.default_rng(seed)
        first, second = np.sin(np.cumsum(generator.normal(0, 0.2, (2, 4000)), axis=1))
        second = (first if together else -first) + generator.normal(0, 0.02, 4000)
        noise = generator.normal(size=(4000, others))
        return np.column_stack([300 + first, 1e-3 * second, np.full(4000, 7.0), noise])

    seen = drifting(0, True)
    experience = Experience(seen, seen.min(axis=0), seen.max(axis=0))
    assert experience.is_unfamiliar(drifting(1, True)).mean() < 0.01
    crossed = drifting(1, False)
    assert not experience.is_beyond(crossed)[:, :3].any()
    assert experience.is_unfamiliar(crossed).mean() > 0.7


def test_refusals_name_the_fix_and_write_nothing(folder, tmp_path, said):
    populate(PopulateConfig(output_dir=str(tmp_path / "other"), steps=5))
    run, logs = f"--run_dir={folder / 'run'}", f"--logs={folder / '1'}"
    for flags, message in (
        ([run], "with evaluate --logs"),
        ([run, logs, "--baseline=random"], "leave out --baseline"),
        ([run, f"--logs={tmp_path / 'other'}"], "has 3 readings and 1 action"),
        ([run, f"--logs={tmp_path / 'log.csv'}"], "import-replay"),
        (["--policy=random", logs], "only a run"),
    ):
        assert run_command(["evaluate", *flags, f"--output_dir={tmp_path / 'out'}"]) == 2
        assert message in said.text and not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match="has no simulator"):
        ExperimentEvaluator(folder / "run").evaluate()
