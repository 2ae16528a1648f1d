import json
import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from rl_service.config.text import dump_yaml
from rl_service.envs.plant import Limit, Plant, Track, read_plant, spaces_of
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError

WHOLE = """\
period: 5 min
readings:
  zone:     {unit: °C, valid: [-10, 60], tracks: setpoint}
  setpoint: {unit: °C}
actions:
  valve: {unit: "%", range: [10, 90], max_change: 5, fallback: 30}
limits:
  zone: {min: 18, max: 26, share: 1%}
  element: {max: 300}
no_worse:
  tracking_error: 0%
  travel: 250%
  energy_kwh: 0.07
"""
SPACES = Spaces(Box(-np.inf, np.inf, (3,)), Box(0, 100, (2,)))
NAMES = ("setpoint", "outdoor", "zone"), ("fan", "valve")
NESTED = Spaces(
    Dict(air=Dict(zone=Box(0, 50, ())), mode=Discrete(3), wall=Box(0, 50, (2,))),
    Dict(pumps=MultiBinary(2), valve=Box(0.1, 0.7, (1,))),
)


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "plant.yaml").write_text(text, encoding)
        return tmp_path / "plant.yaml"

    return write


def test_names_become_the_simulators_columns(write):
    plant = Plant.bind(read_plant(write(WHOLE)), SPACES, *NAMES)
    assert plant.period == 300
    assert (plant.reading_names, plant.action_names) == NAMES
    assert (plant.reading_units, plant.action_units) == (("°C", "", "°C"), ("", "%"))
    assert plant.tracks == (Track(2, target_column=0),)
    assert plant.tracks[0].error(np.array([[21, 0, 19.5]])).tolist() == [-1.5]
    assert plant.valid_low.tolist() == [-math.inf, -math.inf, -10]
    assert plant.valid_high.tolist() == [math.inf, math.inf, 60]
    assert (plant.action_low.tolist(), plant.action_high.tolist()) == ([0, 10], [100, 90])
    assert plant.max_change.tolist() == [math.inf, 5]
    np.testing.assert_array_equal(plant.fallback, [math.nan, 30])
    assert plant.limits == (
        Limit("zone", 2, 18, 26, 0.01, "°C"),
        Limit("element", None, -math.inf, 300, 0, ""),
    )
    assert plant.no_worse == {"tracking_error": 0, "travel": 2.5, "energy_kwh": 0.07}
    assert plant.info_names == ("element", "energy_kwh")


def test_no_file_asks_for_nothing():
    plant = Plant.bind(None, NESTED)
    assert plant.reading_names == ("air.zone", "mode", "wall[0]", "wall[1]")
    assert (plant.period, plant.tracks, plant.limits, plant.no_worse) == (None, (), (), {})
    np.testing.assert_array_equal(plant.action_high, NESTED.action.high)


def test_stored_values_are_read_again_unchanged(write):
    values = read_plant(write(WHOLE.replace("-10", "-.inf").replace("setpoint", '"007"')))
    stored = json.dumps(values, sort_keys=True, allow_nan=False)
    assert values["format_version"] == 1 and "plant.yaml" not in stored
    assert read_plant(json.loads(stored)) == values
    assert read_plant(write(dump_yaml(dict(values)))) == values
    assert [entry["name"] for entry in json.loads(stored)["readings"]] == ["zone", "007"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_keys_in_any_case_and_numbers_with_their_unit(write, encoding):
    expected = read_plant(write(WHOLE))
    typed = WHOLE.replace("max_change: 5", "Max Change: 5 %").replace("max: 26", "MAX: 26°C")
    typed = typed.replace("no_worse", "No-Worse").replace("travel", "Travel")
    assert read_plant(write(typed, encoding)) == expected


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        *[(each, 300) for each in ("5 min", "300s", "00:05:00", "5 Minutes", "4 min 60 s")],
        *[("1 h", 3600), ("1h30m", 5400), ("0.1 h", 360), ("100 ms", 0.1), ("1e-5 s", 1e-5)],
    ],
)
def test_periods(write, typed, seconds):
    assert Plant.bind(write(f"period: {typed}"), SPACES).period == seconds


@pytest.mark.parametrize(
    ("typed", "share"),
    [("1%", 0.01), ("1 %", 0.01), ("0.01", 0.01), ("0.7%", 0.007), ("0", 0), ("100%", 1)],
)
def test_shares(write, typed, share):
    assert Plant.bind(write(f"no_worse: {{travel: {typed}}}"), SPACES).no_worse["travel"] == share


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("period", "perod", 1, "Did you mean 'period'"),
        ("5 min", "300", 1, "300 s, 300 min or 300 h"),
        ("5 min", "05:00", 1, "00:05:00 or 05:00:00"),
        ("5 min", "0 s", 1, "above zero"),
        ("5 min", "1,5 min", 1, "written like 5 min"),
        ("5 min", "1 month", 1, "written like 5 min"),
        ("period: 5 min", "format_version: 2", 1, "Upgrade"),
        ("zone:  ", "zoen:  ", 3, "Did you mean 'zone'"),
        ("tracks: setpoint", "tracks: set_point", 3, "Did you mean 'setpoint'"),
        ("tracks: setpoint", "tracks: Zone", 3, "cannot track itself"),
        ("tracks: setpoint", "tracks: 70", 3, "outside `valid`"),
        ("tracks: setpoint", "tracks: .nan", 3, "finite"),
        ("{unit: °C}", "{unit: K}", 3, "not converted"),
        ("[-10, 60]", "[60, -10]", 3, "first below the second"),
        ("[-10, 60]", "[.nan, 60]", 3, "finite"),
        ("[-10, 60]", "[0,5, 60]", 3, "two numbers"),
        ("  setpoint: {", "  zone: {", 4, "twice"),
        ("  setpoint: {", "  ZONE: {", 4, "same column as 'zone'"),
        ("{unit: °C}", "{unit: °C, Unit: K}", 4, "twice"),
        ("{unit: °C}", "{index: 1}", 4, "column 1 is 'outdoor'"),
        ('"%"', "%", 6, "in quotes"),
        ("[10, 90]", "[10, 101]", 6, "the simulator's, 0 to 100"),
        ("fallback: 30", "fallback: 5", 6, "outside `range`"),
        ("range: [10, 90], max_change: 5, fallback: 30", "fallback: 101", 6, "from 0 to 100"),
        ("max_change: 5", "max_change: 0", 6, "above zero"),
        ("max_change: 5", "max_change:5", 6, "space after the colon"),
        ("max_change: 5", "max_change: ", 6, "no value"),
        ("min: 18", "min: 28", 8, "above its max"),
        ("max: 26", "max: 79 °F", 8, "number in °C"),
        ("share: 1%", "share: 25", 8, "25% or 2500%"),
        ("share: 1%", "share: 1", 8, "1% or 100%"),
        ("share: 1%", "share: 100%", 8, "every step"),
        ("{max: 300}", "{}", 9, "limits nothing"),
        ("element", "Zone", 9, "has a limit already"),
        (", tracks: setpoint", "", 11, "no reading tracks"),
        ("250%", "-5%", 12, "zero or more"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(write, old, new, line, said):
    with pytest.raises(UsageError) as refusal:
        Plant.bind(read_plant(write(WHOLE.replace(old, new))), SPACES, *NAMES)
    assert f"plant.yaml, line {line} " in str(refusal.value)
    assert said in str(refusal.value)


def test_a_misspelt_limit_is_found_once_info_is_known(write):
    plant = Plant.bind(write(WHOLE.replace("zone: {min", "zon: {min")), SPACES, *NAMES)
    plant.check_info(dict.fromkeys(["zon", "element", "energy_kwh"], 1.0))
    with pytest.raises(UsageError, match=r"line 8 .*Did you mean 'zone'"):
        plant.check_info(dict.fromkeys(["element", "energy_kwh"], 1.0))
    with pytest.raises(UsageError, match=r"line 13 .*Did you mean 'energy_wh'"):
        plant.check_info(dict.fromkeys(["zon", "element", "energy_wh"], 1.0))


def test_unnamed_columns_are_listed_in_order_or_by_index():
    listed = Plant.bind({"readings": ["c", {"b": {"tracks": 21}}, "a"]}, SPACES)
    assert (listed.reading_names, listed.tracks) == (("c", "b", "a"), (Track(1, None, 21),))
    some = Plant.bind({"readings": {"t": {"index": 2, "tracks": "observation[0]"}}}, SPACES)
    assert some.reading_names == ("observation[0]", "observation[1]", "t")
    assert some.tracks == (Track(2, 0),)
    with pytest.raises(UsageError, match=r"The plant \(readings.a\).*List all 3 in order"):
        Plant.bind({"readings": ["a", "b"]}, SPACES)
    with pytest.raises(UsageError, match="from 0 to 2"):
        Plant.bind({"readings": {"a": {"index": 3}}}, SPACES)


def test_a_target_that_could_be_a_number_or_a_name_is_refused(write):
    with pytest.raises(UsageError, match=r"line 2 .*in quotes"):
        read_plant(write("readings:\n  0: {tracks: 2}\n  1:\n  2:\n"))


def test_paths_of_a_dict_space_and_its_switches(write):
    text = 'readings: {air.zone: {tracks: "wall[1]"}}\nactions:\n  pumps[1]: {fallback: on}\n'
    plant = Plant.bind(write(text + "  valve: {range: [0.1, 0.7], fallback: 0.7}"), NESTED)
    assert plant.tracks == (Track(0, 3),)
    np.testing.assert_array_equal(plant.fallback, np.float32([math.nan, 1, 0.7]))


@pytest.mark.parametrize("guard", [{"max_change": 1}, {"range": [0, 1]}, {"fallback": 0.5}])
def test_guards_that_mean_nothing_on_a_switch(guard):
    with pytest.raises(UsageError, match=r"only a fallback|whole number from 0 to 1"):
        Plant.bind({"actions": {"pumps[0]": guard}}, NESTED)


def test_spaces_without_a_simulator(write):
    spaces = spaces_of(write(WHOLE))
    assert spaces.observation.space == Box(-np.inf, np.inf, (2,))
    assert spaces.action.space == Box(10, 90, (1,))
    assert Plant.bind(write(WHOLE), spaces).tracks == (Track(0, 1),)
    with pytest.raises(UsageError, match=r"line 6 .*both ends of a range"):
        spaces_of(write(WHOLE.replace("90", "null")))
    with pytest.raises(UsageError, match="list them all"):
        spaces_of({"period": "1 s"})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({"readings": [f"tag{i}" for i in range(2001)]}, "limit of 2,000"),
        ({"readings": ["x" * 201]}, "at most 200"),
        ({"period": "1" * 10**6}, "a time above zero"),
        ({"limits": {"zone": {"max": 10**39}}}, "finite"),
        ({"readings": "zone"}, "indented"),
        (3, "path or a mapping"),
    ],
)
def test_what_is_too_large_or_of_the_wrong_kind(source, said):
    with pytest.raises(UsageError, match=said):
        read_plant(source)
