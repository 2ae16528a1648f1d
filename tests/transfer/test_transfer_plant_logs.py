"""Logs of a plant with no simulator: its names, bad rows, and rewards from a function."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete

from rl_service.cli.main import run_command
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.log.folder import open_steps, write_steps
from rl_service.transfer import csv_files
from rl_service.transfer.exporting import FORMATS, export_replay
from rl_service.transfer.importing import import_replay
from support.plant_logs import TANK, every, import_log, stretches, tank_log

TIMES = every("5min", 12)


@pytest.fixture
def load(tmp_path):
    return functools.partial(import_log, tmp_path)


def spoilt(**cells):
    table = tank_log(TIMES).astype({"level": object, "inflow": object, "pump": object})
    for column, values in cells.items():
        for row, value in values.items():
            table.loc[row, column] = value
    return table


def test_the_command_needs_only_a_plant_file_and_a_reward(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.yaml").write_text(yaml.safe_dump(TANK, sort_keys=False))
    Path("tank_cost.py").write_text("def of(before, u, after): return after[0] - u[0] / 10")
    spoilt(level={5: "Bad"}).drop(columns="reward").to_csv("log.csv")
    flags = ["import-replay", "--input=log.csv", "--plant=plant.yaml", "--output_dir=buffer"]
    assert run_command([*flags, "--bad_rows=split"]) == 2
    assert run_command([*flags, "--reward=tank_cost:of"]) == 2
    assert not Path("buffer").exists()
    assert run_command([*flags, "--reward=tank_cost:of", "--bad_rows=split"]) == 0
    (rows,) = (steps := open_steps("buffer")).chunks()
    assert steps.spaces.action.space == Box(0, 100, (1,))
    assert stretches(rows) == [(0, 4), (6, 11)]
    assert rows["reward"].tolist() == [-3, -2, -1, 0, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("headers", "columns"),
    [
        ({"level": "Level (cm)", "pump": "PUMP[%]"}, None),
        ({"level": "LT-101.PV"}, "level: LT-101.PV"),
        ({"level": "a", "inflow": "b"}, "obs: [a, b]"),
        ({"level": "obs_0", "inflow": "obs_1"}, None),
    ],
)
def test_headers_are_the_plants_names_or_are_given_for_them(load, headers, columns):
    table = tank_log(TIMES)
    renamed = table.rename(columns=headers).iloc[:, ::-1]
    assert load(renamed, columns).tobytes() == load(table).tobytes()


def test_a_header_in_another_unit_is_not_taken_for_the_reading(load):
    with pytest.raises(UsageError, match=r"no column 'level' among .* Did you mean 'level \(m\)'"):
        load(tank_log(TIMES).rename(columns={"level": "level (m)"}))


def test_ends_under_another_name_are_not_passed_over(load):
    with pytest.raises(UsageError, match="'terminated'"):
        load(tank_log(TIMES, done=False))


def test_the_controllers_action_and_the_limits_numbers_are_carried(load, said):
    plant = TANK | {"limits": {"power": {"max": 9, "unit": "kW"}, "level": {"max": 400}}}
    table = tank_log(TIMES[:3], controller_action=[30, 31, 32], **{"Power (kW)": [5, 6, 7]})
    rows = load(table, plant=plant)
    assert rows["controller_action"].tolist() == [[30], [31]]
    assert rows["next_power"].tolist() == [[6], [7]]
    rows = load(tank_log(TIMES[:3], E=[1, 2, 3]), "controller_action: pump\npower: E", plant)
    assert (rows["controller_action"].tolist(), rows["power"].tolist()) == ([[40]] * 2, [[1], [2]])
    rows = load(tank_log(TIMES, controller_action="manual"), "controller_action: null")
    assert "controller_action" not in rows.dtype.names
    load(tank_log(TIMES, powr=1), plant=plant)
    assert "limit on 'power', which training needs. Did you mean 'powr'?" in said.text


@pytest.mark.parametrize("batch_characters", [1, 2**18])
@pytest.mark.parametrize("has_times", [True, False])
def test_bad_rows_are_all_named_or_split_at(load, monkeypatch, batch_characters, has_times):
    monkeypatch.setattr(csv_files, "_BATCH_CHARACTERS", batch_characters)
    table = spoilt(
        level={3: "Bad", 7: -9999}, inflow={3: "", 6: "[-11059] No Data"}, pump={11: 104}
    )
    table = table if has_times else table.drop(columns="Stamp")
    with pytest.raises(UsageError, match=r"has 4 bad rows:(.|\n)*--bad_rows=split") as refusal:
        load(table)
    assert str(refusal.value).splitlines()[1:-1] == [
        "  row 5, column 'level': 'Bad' is not a number.",
        "  row 8, column 'inflow': '[-11059] No Data' is not a number.",
        "  row 9, column 'level': -9999.0 is outside its valid range, 0.0 to 500.0.",
        "  row 13, column 'pump': 104.0 is outside the action's range, 0.0 to 100.0. Check its "
        "units.",
    ]
    assert stretches(load(table, bad_rows="split")) == [(0, 2), (4, 5), (8, 10)]


def test_many_bad_rows_are_counted_by_column(load):
    table = tank_log(every("h", 30), inflow="I/O Timeout", pump=[None, 1] * 15)
    with pytest.raises(UsageError, match=r"20 more. In all: 30 in 'inflow', 15 in 'pump'\."):
        load(table)
    with pytest.raises(UsageError, match="no complete step"):
        load(table, bad_rows="split")


def test_a_number_that_reads_two_ways_is_not_dropped_as_a_bad_row(load):
    with pytest.raises(UsageError, match="'1,234' is ambiguous"):
        load(spoilt(inflow={4: "1,234"}), bad_rows="split")


def test_missing_parquet_values_are_bad_rows(load):
    table = tank_log(TIMES).astype({"level": "Int64", "inflow": "string"})
    table.loc[2, "level"] = table.loc[5, "inflow"] = table.loc[8, "Stamp"] = None
    rows = load(table, suffix="parquet", bad_rows="split")
    assert stretches(rows) == [(0, 1), (3, 4), (6, 7), (9, 11)]


def test_an_action_within_rounding_of_its_range_is_clipped(load, said):
    rows = load(spoilt(pump={0: 100.04, 1: -0.01, 2: 100}))
    assert rows["action"][:3, 0].tolist() == [100, 0, 100]
    assert "Clipped 2 action" in said.text


def test_a_switch_of_the_plant_may_be_a_word(load):
    plant = {"readings": {"level": {}, "inflow": {"valid": [0, 1]}}, "actions": TANK["actions"]}
    rows = load(tank_log(TIMES[:3], inflow=["ON", "Off", "ON"]), plant=plant)
    assert rows["observation"][:, 1].tolist() == [1, 0]
    with pytest.raises(UsageError, match="'Off' is not a number"):
        load(spoilt(level={2: "Off"}))


@pytest.mark.parametrize("code", [-9999, 32767, -999.25, 3.4e38])
def test_a_code_for_no_value_is_named_where_no_range_is_given(load, said, code):
    assert len(load(spoilt(inflow={4: code, 9: code}))) == 11
    assert f"row 6, column 'inflow': {code:g} is suspect (2 in all)" in said.text


def test_a_reading_that_only_passes_through_such_a_code_is_not_suspect(load, said):
    load(tank_log(TIMES, inflow=np.arange(12) + 988))
    assert "suspect" not in said.text


def test_a_reward_function_gets_its_arguments_by_name_and_cannot_spoil_them(load):
    def reward(next_observation, observation, action):
        observation *= 2
        return next_observation[:1] - observation[0]

    rows = load(tank_log(TIMES[:4]), reward=reward)
    assert (rows["reward"].tolist(), stretches(rows)) == ([1, 0, -1], [(0, 3)])


def test_a_reward_function_gets_a_nested_space_as_the_simulator_gives_it(tmp_path):
    spaces = Spaces(Dict(level=Box(0, 9), mode=Discrete(3)), Discrete(2))
    (path := tmp_path / "log.csv").write_text("time,level,mode,action\n0,1,2,1\n5,4,0,0\n")
    (columns := tmp_path / "columns.yaml").write_text("time: time")

    def reward(before, choice, after):
        return [10, 20, 30][before["mode"]] + after["level"][0] * choice

    import_replay(path, spaces, tmp_path / "buffer", columns, reward=reward)
    assert next(open_steps(tmp_path / "buffer").chunks())["reward"].tolist() == [34]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda x, u: 0, "must take (observation, action, next_observation), but it takes (x, u)"),
        (lambda x, u, y: x[5], "action [40.], next_observation [1.  2.5]: IndexError"),
        (lambda x, u, y: None, "one finite number, not None"),
        (lambda x, u, y: y, "one finite number, not array"),
        (lambda x, u, y: np.nan, "one finite number, not nan"),
    ],
)
def test_a_reward_function_that_fails_is_explained(load, reward, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(tank_log(TIMES), reward=reward)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "readings", [Box(-np.inf, np.inf, (2,)), Dict(level=Box(0, 99), mode=Discrete(3))]
)
def test_a_run_with_a_failed_sensor_goes_out_and_comes_back(tmp_path, readings, format):
    plain = Spaces(readings, Box(0, 1))
    spaces = plain.with_columns({"controller_action": 1, "proposed_action": 1})
    values = {
        "observation": np.column_stack([np.arange(11.0), np.ones(11)]),
        "controller_action": np.full((11, 1), 0.5),
        "proposed_action": np.array([[np.nan], [0.25]] * 6)[:11],
    }
    values["observation"][3, 1] = values["controller_action"][7] = np.nan
    rows = np.zeros(10, spaces.step_dtype)
    rows["step"], rows["discount"], rows["truncated"][-1] = range(10), 1, True
    rows["reward"][2] = np.nan
    for name, each in values.items():
        rows[name], rows[f"next_{name}"] = each[:-1], each[1:]
    write_steps(tmp_path / "run", spaces, [rows])
    assert export_replay(tmp_path / "run", tmp_path / "export", format) == 10
    with pytest.raises(UsageError, match="has 4 bad rows"):
        import_replay(tmp_path / "export", plain, tmp_path / "back")
    import_replay(tmp_path / "export", plain, tmp_path / "back", bad_rows="split")
    (back,) = open_steps(tmp_path / "back").chunks()
    assert stretches(back) == [(0, 2), (4, 6), (8, 10)]
    np.testing.assert_equal(back["proposed_action"], rows["proposed_action"][[0, 1, 4, 5, 8, 9]])
