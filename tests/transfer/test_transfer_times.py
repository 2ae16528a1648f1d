"""Logs with a column of times: no step joins rows that are not one period apart."""

import contextlib
import functools
import random
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_service.errors import UsageError
from rl_service.transfer import csv_files, spool
from rl_service.transfer.timeline import arrange
from support.plant_logs import TANK, every, import_log, stretches, tank_log

HOURLY = TANK | {"period": "1 h"}
# Over midnight and noon, with five hours missing after the fourth row.
OUTAGE = every("h", 20).delete(range(4, 9))
AROUND_IT = [(0, 3), (4, 14)]
SECONDS = (OUTAGE - pd.Timestamp(0)).total_seconds().astype(int)


@pytest.fixture
def load(tmp_path):
    return functools.partial(import_log, tmp_path)


@pytest.fixture(params=[False, True], ids=["whole", "in small batches"])
def any_batches(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(csv_files, "_BATCH_CHARACTERS", 100)
        monkeypatch.setattr(spool, "BATCH_BYTES", 200)


@pytest.mark.parametrize(
    "format",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y-%m-%d %H:%M:%S +0200",
        "%Y-%m-%d %H:%M:%S CEST",
        "%Y/%m/%d %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%-m/%-d/%y %-I:%M:%S %p",
        "%d/%m/%Y %H:%M UTC+02:00",
        "%d-%b-%y %H:%M:%S.0",
        "%A, %B %d, %Y %I:%M%p",
        "%Y%m%dT%H%M%S",
        "%H:%M",
    ],
)
def test_times_are_found_and_read_as_they_are_written(load, said, format):
    assert stretches(load(tank_log(OUTAGE.strftime(format)), plant=HOURLY)) == AROUND_IT
    assert "times from 'Stamp', 1 h apart" in said.text
    assert "rows 5 and 6 (6 h)" in said.text


@pytest.mark.parametrize(
    "numbers",
    [
        SECONDS,
        SECONDS * 1000,
        SECONDS * 10**9,
        SECONDS - SECONDS[0],
        np.round(SECONDS / 86400 + 25569, 6),  # A spreadsheet's days.
        OUTAGE.strftime("%Y%m%d%H%M").astype(int),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_may_be_numbers(load, numbers, suffix):
    table = tank_log(numbers).rename(columns={"Stamp": "timestamp"})
    assert stretches(load(table, plant=HOURLY, suffix=suffix)) == AROUND_IT


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("times", [OUTAGE, OUTAGE.tz_localize("Asia/Kolkata").as_unit("ms")])
def test_timestamps_of_typed_formats(load, times, suffix):
    assert stretches(load(tank_log(times), plant=HOURLY, suffix=suffix)) == AROUND_IT


@pytest.mark.parametrize("columns", [None, "time: [Stamp, Clock]"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "date", [pd.Timestamp.date, pd.Timestamp.normalize, lambda time: f"{time:%d.%m.%Y}"]
)
def test_date_and_time_may_be_two_columns(load, date, suffix, columns):
    times = OUTAGE + pd.to_timedelta((np.arange(15) >= 10) * 1, "D")  # No clock would show that.
    table = tank_log(list(map(date, times)), Clock=times.time)
    assert stretches(load(table, columns, suffix=suffix)) == [(0, 3), (4, 9), (10, 14)]


@pytest.mark.parametrize("midnight", ["18/05/2023", "17/05/2023 24:00"])
def test_midnight_as_spreadsheets_and_meters_write_it(load, midnight):
    times = ["17/05/2023 22:00", "17/05/2023 23:00", midnight, "18/05/2023 1:00"]
    assert stretches(load(tank_log(times))) == [(0, 3)]


def test_day_and_month_are_asked_for_when_no_date_tells_them_apart(load, any_batches):
    table = tank_log(every("h", 6, "2023-02-01 21:00").strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(UsageError, match="row 2, column 'Stamp': '01/02/2023 21:00'") as refusal:
        load(table)
    day_first, month_first = re.findall("`(.*?)`", str(refusal.value))
    assert day_first == 'time_format: "%d/%m/%Y %H:%M"'
    assert stretches(load(table, day_first)) == [(0, 5)]
    assert stretches(load(table, month_first)) == [(0, 2), (3, 5)]


@pytest.mark.parametrize("format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_a_late_date_tells_day_from_month_for_all(load, any_batches, format):
    assert stretches(load(tank_log(every("12h", 30, "2023-02-01").strftime(format)))) == [(0, 29)]


@pytest.mark.parametrize("format", ["day %j of %Y at %Hh%M", "%Hh%M"])
def test_a_format_reads_what_nothing_else_would(load, format):
    table = tank_log(OUTAGE.strftime(format))
    assert stretches(load(table, f"time: Stamp\ntime_format: '{format}'")) == AROUND_IT


@pytest.mark.parametrize("order", [slice(None, None, -1), np.random.default_rng(0).permutation(15)])
def test_the_order_of_the_rows_does_not_matter(load, any_batches, order):
    table = tank_log(OUTAGE, episode=OUTAGE.date)
    forwards = load(table)
    assert stretches(forwards) == [(0, 1), (2, 3), (4, 14)]
    assert load(table.iloc[order]).tobytes() == forwards.tobytes()


@pytest.mark.parametrize("parts", [(range(8), range(5, 12)), (range(5, 12), range(8))])
def test_exports_that_overlap_give_each_step_once(load, any_batches, said, parts):
    table = tank_log(every("5min", 12))
    assert stretches(load(table.iloc[[*parts[0], *parts[1]]])) == [(0, 11)]
    assert "Left out 3 row(s)" in said.text


@pytest.mark.parametrize("minutes", [2, 5, 10, 10.05, 12.5])
def test_the_two_passes_of_a_clock_that_was_set_back_stay_apart(load, minutes):
    times = every("5min", 24) - pd.to_timedelta((np.arange(24) >= 12) * minutes, "min")
    assert stretches(load(tank_log(times))) == [(0, 11), (12, 23)]


@pytest.mark.parametrize(("day", "rows"), [("2023-03-26", 8), ("2023-10-29", 12)])
def test_the_days_on_which_the_clocks_change(load, day, rows):
    times = every("15min", 40, day, tz="Europe/Oslo")
    assert stretches(load(tank_log(times))) == [(0, 39)]
    local = tank_log(times.tz_localize(None))
    assert stretches(load(local)) == [(0, rows - 1), (rows, 39)]
    assert stretches(load(local.assign(UTC=times.tz_convert(None)))) == [(0, 39)]


def test_an_hour_that_comes_twice_is_not_shuffled_by_an_export_in_local_order(load):
    table = tank_log(every("15min", 40, "2023-10-29", tz="Europe/Oslo").tz_localize(None))
    assert stretches(load(table.sort_values("Stamp", kind="stable"))) == [(0, 8), (15, 39)]


@pytest.mark.parametrize("plant", [TANK, TANK | {"period": "60 s"}])
def test_a_loggers_jitter_splits_nothing(load, plant):
    late = pd.to_timedelta(np.random.default_rng(0).uniform(-4, 4, 200), "s")
    assert stretches(load(tank_log(every("min", 200) + late), plant=plant)) == [(0, 199)]


def test_plants_that_share_a_log_are_told_apart_by_their_episode(load):
    table = tank_log(every("h", 5).repeat(2), [0, 50, 1, 51, 2, 52, 3, 53, 4, 54], Unit=[7, 3] * 5)
    with pytest.raises(UsageError, match="several plants"):
        load(table)
    rows = load(table.drop(index=4), "episode: Unit")
    assert stretches(rows) == [(50, 54), (0, 1), (3, 4)]
    assert list(dict.fromkeys(rows["episode"])) == [3, 7, 8]


def test_a_log_at_another_period_than_the_plants_is_refused(load):
    with pytest.raises(UsageError, match="1 min apart, but the plant's period is 1 h"):
        load(tank_log(every("min", 9)), plant=HOURLY)


def test_times_that_are_not_those_of_steps(load, said):
    table = tank_log(pd.to_datetime(1.7e9 + np.cumsum(1.5 ** np.arange(12)), unit="s"))
    with pytest.raises(UsageError, match="`time: null`"):
        load(table)
    assert stretches(load(table, "time: null")) == [(0, 11)]
    assert stretches(load(table.assign(step=range(12)))) == [(0, 11)]
    assert "not evenly spaced" in said.text


def test_an_hour_of_the_day_does_not_overrule_a_count_of_steps(load):
    table = tank_log(every("h", 30).hour, step=range(30)).rename(columns={"Stamp": "time"})
    assert stretches(load(table)) == [(0, 29)]


def test_the_time_of_the_export_is_not_taken_for_the_rows(load, said):
    assert stretches(load(tank_log(["2023-05-17 22:10"] * 4))) == [(0, 3)]
    assert "No column plainly holds times" in said.text


def test_a_next_observation_that_was_copied_across_an_outage_makes_no_step(load):
    table = tank_log(OUTAGE, next_level=np.arange(15) + 1, next_inflow=2.5, truncated=False)
    table.loc[14, "truncated"] = True
    assert stretches(load(table)) == [(0, 3), (4, 15)]


def test_a_row_with_no_time_or_cut_short_is_a_bad_row(load, any_batches):
    lines = tank_log(every("h", 12)).to_csv(index=False).splitlines()
    lines[4], lines[8] = "####" + lines[4][19:], lines[8][:22]
    with pytest.raises(UsageError, match="2 bad rows") as refusal:
        load("\n".join(lines))
    assert "row 5, column 'Stamp': '####' is not a time" in str(refusal.value)
    assert stretches(load("\n".join(lines), bad_rows="split")) == [(0, 2), (4, 6), (8, 11)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("time: Stmp", "no column 'Stmp'"),
        ("time: [a, b, c]", "list of 2"),
        ("time_format: dd/mm/yyyy", "no % code"),
        ('time_format: "%d/%m/%Y %H:%m"', "minutes are %M"),
        ('time_format: "%Q"', "time_format must be like"),
        ("time_format: %d/%m/%Y", "in quotes"),
        ('time_format: "%d/%m/%Y"', "is not a time of the form %d/%m/%Y"),
        ("timeformat: x", "Did you mean 'time_format'"),
    ],
)
def test_wrong_settings_for_times_are_explained(load, columns, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(tank_log(OUTAGE), columns)


@pytest.mark.parametrize("cases", [15, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("format", ["%Y-%m-%dT%H:%M%z", "%d.%m.%y,%I:%M %p", "%H:%M", "%s"])
def test_spoilt_times_are_imported_or_refused(load, format, cases):
    times = [time.strftime(format) for time in OUTAGE[:6].tz_localize("UTC").to_pydatetime()]
    header = "date," * ("," in format) + "time,level,inflow,pump,reward\n"
    draw, imported = random.Random(0), 0
    for _ in range(cases):
        lines = [list(time) for time in times[: draw.choice([1, 2, 6, 6, 6])]]
        for line in draw.choices(lines, k=draw.randint(1, 4)):
            at = draw.randrange(len(line) + 1)
            line[at : at + draw.choice([0, 1, 30])] = draw.choice([*"09:-/. TZ+e²", "", "9" * 30])
        text = header + "".join(f"{''.join(line)},{at},0,0,0\n" for at, line in enumerate(lines))
        with contextlib.suppress(UsageError):
            imported += np.isfinite(load(text, bad_rows="split")["next_observation"]).all()
    assert imported


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([10, 10, 10, 9, 0, 3, 40, -20, -27]), st.booleans())))
def test_whatever_the_clock_does_only_rows_one_period_apart_are_joined(moves):
    gaps, labels = np.array([(0, False), *moves]).T
    times, written = np.cumsum(gaps).astype(float), np.arange(len(gaps))
    timeline = arrange(written, times, labels, lambda some, others: some < 0, 10)
    assert sorted(timeline.rows) == written.tolist()
    before, after = timeline.rows[:-1][timeline.is_joined], timeline.rows[1:][timeline.is_joined]
    assert (np.abs(times[after] - times[before] - 10) <= 2).all()
    assert (labels[after] == labels[before]).all()
