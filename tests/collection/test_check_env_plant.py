"""`check-env` writes a first plant file, and checks a given one while keeping to its guards."""

import json
import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_service.cli.main import run_command
from rl_service.config.private import Secrets
from rl_service.diagnostics.conduct import Conduct
from rl_service.diagnostics.plant_draft import draft_plant
from rl_service.envs.plant import Plant, read_plant
from rl_service.envs.spaces import Spaces
from support.guarded_plants import FAILS_AT, PLANT, STEPS, Tank

TANK, BUILDING = f"--env={__name__}:Watched", "--env=rl_service/Building-v0"


class Watched(Tank):
    """Keeps what every instance was sent: the step, the action, and the one before."""

    sent: ClassVar = []

    def reset(self, **kwargs):
        self._last = np.nan
        return super().reset(**kwargs)

    def step(self, action):
        self.sent.append((self._step, action[0], getattr(self, "_last", np.nan)))
        self._last = action[0]
        return super().step(action)


class Sparing(Tank):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info if self._step != 3 else {}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Watched.sent.clear()


@pytest.fixture
def check(capfd):
    def run(*flags, plant=None, status=0):
        if plant:
            Path("mine.yaml").write_text(plant if isinstance(plant, str) else yaml.safe_dump(plant))
            flags += ("--plant=mine.yaml",)
        assert run_command(["check-env", "--json", "--max_steps=400", *flags]) == status
        return None if status else json.loads(capfd.readouterr().out.splitlines()[-1])

    return run


def controller(name):
    return f"--controller=support.guarded_plants:{name}"


def test_the_first_file_is_accepted_and_changes_no_action(check):
    report = check(TANK)
    text, unguarded = Path("plant.yaml").read_text(), np.array(Watched.sent)
    assert (report["plant_file"], report["plant_draft"]) == (str(Path.cwd() / "plant.yaml"), text)
    assert yaml.safe_load(text) == {
        "readings": {"level": {}, "clock": {}},
        "actions": {"valve": {"range": [0, 100]}},
    }
    assert "clock: {}  # seen from 0 to 0.9167" in text
    Watched.sent.clear()
    again = check(TANK, plant=text)
    np.testing.assert_array_equal(Watched.sent, unguarded)
    assert (again["warnings"], again["plant_file"]) == (report["warnings"], None)
    assert again["plant"]["random"]["fallback"] == 0
    uncommented = re.sub(r"(?m)^# (?=\w+:|  )", "", text)
    assert check(TANK, plant=uncommented)["plant"]["random"]["limits"].keys() == {"level", "power"}


def test_the_period_comes_from_the_simulators_clock_and_is_checked_by_it(check):
    check(BUILDING, "--max_steps=20")
    assert read_plant("plant.yaml")["period"] == "300 s"
    warnings = check(BUILDING, "--max_steps=20", plant="period: 1 h")["warnings"]
    assert 'period is 1 h, but by info["time"] a step takes 5 min' in warnings[0]


def test_no_file_of_the_users_is_written_over(check, said):
    Path("plant.yaml").write_text("mine")
    assert check(TANK)["plant_file"] is None
    assert "plant.yaml exists, and is left as it is" in said.text
    Watched.sent.clear()
    for flags in (["--output=plant.yaml"], ["--output=no/folder.yaml"]):
        check(TANK, *flags, status=2)
    assert not Watched.sent
    check(TANK, "--output=none")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


AWKWARD = ["on", "007", "1.000", "null", "~", "<<", "a: b", "# c", "T", "t", " T", "a\nb: 1", ""]
AWKWARD += ["!!python/name:os.system", "*x", "温度\xa0°C", "\ufeffx", "observation[1]", "x" * 300]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), min_size=4, max_size=4))
def test_any_names_stay_text_and_find_their_own_columns(tmp_path_factory, names):
    actions = Tuple([Box(np.float32([-0.1, 1e-7, 3]), np.float32([1 / 3, 3e20, 3])), Discrete(3)])
    spaces = Spaces(Box(-1, 1, (4,)), actions)
    bare = Plant.bind(None, spaces, names, names)
    path = tmp_path_factory.getbasetemp() / "draft.yaml"
    path.write_bytes(draft_plant(bare, Conduct(bare), Secrets({})).encode())
    plant = Plant.bind(path, spaces, names, names)
    assert plant.reading_names == plant.action_names == tuple(names)
    for at, entry in plant.reading_entries.items():
        assert entry["name"] in (names[at].strip(), f"observation[{at}]")
    assert len(plant.reading_entries) >= 3
    assert plant.action_low.tolist() == spaces.action.low.tolist()
    assert plant.action_high.tolist() == spaces.action.high.tolist()


@pytest.mark.parametrize(
    ("readings", "listed"),
    [
        (Box(0, 1, (3,)), 3),
        (Box(0, 1, (50, 50)), 500),
        (Dict(no=Box(0, 1, (2,)), b=Discrete(2)), 3),
    ],
)
def test_a_simulator_that_names_nothing_gets_a_file_too(readings, listed):
    bare = Plant.bind(None, spaces := Spaces(readings, Box(0, 1)))
    plant = Plant.bind(yaml.safe_load(draft_plant(bare, Conduct(bare), Secrets({}))), spaces)
    assert (plant.reading_names, len(plant.reading_entries)) == (bare.reading_names, listed)


@pytest.mark.parametrize("flags", [[], [controller("swinging")]])
def test_all_that_is_sent_keeps_to_the_guards(check, flags):
    report = check(TANK, *flags, plant=PLANT)
    _, action, last = np.array(Watched.sent).T
    assert len(action) == report["steps"] and report["instances_share"] == "nothing"
    assert action.min() >= 10 and action.max() <= 90
    assert 6.9 < np.nanmax(np.abs(action - last)) <= 7
    assert (report["restore"], report["uses_seed"]) == ("state", True)


@pytest.mark.parametrize("bad", ["nan", "-9999"])
def test_a_failed_sensor_is_counted_and_hands_over_to_the_fallback(check, bad):
    plant = PLANT | {"actions": {"valve": {"fallback": 30}}}
    report = check(TANK, f'--env_kwargs={{bad: "{bad}"}}', plant=plant)
    step, action, _ = np.array(Watched.sent).T
    assert np.array_equal(action == 30, np.isin(step, FAILS_AT))
    assert report["plant"]["invalid"] == {"level": pytest.approx(0.25, abs=0.02)}
    assert f"first at {bad}." in report["warnings"][0]
    assert "normalize_observations" not in report["options"]


def test_a_controller_that_fails_with_its_sensor_still_repeats(check):
    report = check(TANK, '--env_kwargs={bad: "nan"}', controller("proportional"), plant=PLANT)
    assert report["controller"]["repeats"] and report["plant"]["controller"]["fallback"] == 0.25


def test_what_the_file_does_to_the_controller_is_counted(check):
    plant = PLANT | {"limits": {"power": {"max": 12, "share": "5%"}, "level": {"max": 0.6}}}
    report = check(TANK, controller("swinging"), plant=plant)
    own = report["plant"]["controller"]
    # It asks for 0 and 100 in turn, and so gets 10 and 17.
    assert own["limits"]["power"] == {"share": 0.5, "worst": pytest.approx(17, abs=1e-3)}
    assert own["limits"]["level"]["share"] == 0
    assert (own["range"], own["max_change"]) == ({"valve": 1}, {"valve": 0.5})
    said = " ".join(report["warnings"])
    assert "broke the limit on 'power' on 50% of its steps, as far as 17, where 5% is" in said
    assert "`max_change` held the controller's 'valve' back on 50%" in said
    assert own["steps"] == 3 * STEPS


def test_the_text_has_a_row_for_each_limit_and_guard(capfd):
    Path("mine.yaml").write_text(yaml.safe_dump(PLANT))
    assert run_command(["check-env", TANK, controller("steady"), "--plant=mine.yaml"]) == 0
    text = capfd.readouterr().out
    assert re.search(
        r"Limit +power: broken on 0% of the controller's steps and \S+ of random", text
    )
    assert "valve: max_change holds the controller on 0% of steps" in text
    assert "--plant=mine.yaml" in text.splitlines()[-1] and not Path("plant.yaml").exists()


@pytest.mark.parametrize(
    ("env", "plant", "warning"),
    [
        ("Watched", "limits: {level: {min: 273}}", "broken on every step"),
        ("Sparing", "no_worse: {power: 0%}", "info had no finite 'power'"),
    ],
)
def test_a_file_that_does_not_suit_the_simulator_is_warned_of(check, env, plant, warning):
    assert warning in check(f"--env={__name__}:{env}", plant=plant)["warnings"][0]


@pytest.mark.parametrize(
    ("plant", "status", "steps", "message"),
    [
        ("period: 1 s\nreadings:\n  levl: {}", 2, 0, r"line 3 .* Did you mean 'level'"),
        ("actions:\n  valve:\n    range: [0, 120]", 2, 0, r"line 3 .* the simulator's, 0 to 100"),
        ("limits:\n  level: {min: 2, max: 1}", 2, 0, r"line 2 .* above its max"),
        ("limits:\n  level: {max: 1}\n  powr: {max: 1}", 2, 1, r"line 3 .* Did you mean 'power'"),
        ("readings: {level: {valid: [273, 400]}}", 1, 0, r"'level' is 0\.\d+.*`fallback`"),
    ],
)
def test_a_wrong_file_stops_it_at_the_start(check, caplog, plant, status, steps, message):
    check(TANK, plant=plant, status=status)
    assert re.search(message, caplog.text) and len(Watched.sent) == steps
