"""Tables as people have them: each is read as the clean one, or refused by row and column."""

import re

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.folder import open_steps
from rl_service.transfer import csv_files
from rl_service.transfer.importing import import_replay

SPACES = Spaces(Tuple([Box(-5000, 5000), Discrete(3)]), Box(-0.1, 2))
CLEAN = """\
episode,step,obs_0,obs_1,action_0,reward,terminated,truncated,next_obs_0,next_obs_1
4,0,1.234,0,-0.1,-1.5,false,false,1234.5,1
4,1,1234.5,1,2,1e-3,true,false,-3,2
9,0,0.25,2,0.5,7,false,true,0.5,0
"""
STEPS = np.array(
    [
        (4, 0, [1.234, 0], [-0.1], -1.5, 1, [1234.5, 1], False, False),
        (4, 1, [1234.5, 1], [2], 0.001, 0, [-3, 2], True, False),
        (9, 0, [0.25, 2], [0.5], 7, 1, [0.5, 0], False, True),
    ],
    SPACES.step_dtype,
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(content, mapping=None, **options):
        path, columns = tmp_path / "log.csv", None
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mapping is not None:
            columns = tmp_path / "columns.yaml"
            columns.write_text(mapping, encoding="utf-8")
        before = set(tmp_path.iterdir())
        try:
            import_replay(path, SPACES, tmp_path / "buffer", columns, **options)
        except UsageError:
            assert set(tmp_path.iterdir()) == before
            raise
        return np.concatenate(list(open_steps(tmp_path / "buffer").chunks()))

    return load


def each_row(change, text=CLEAN, delimiter=","):
    return "".join(",".join(change(row.split(delimiter))) + "\n" for row in text.splitlines())


def frame():
    header, *rows = (row.split(",") for row in CLEAN.splitlines())
    return pd.DataFrame(rows, columns=header)


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "quoted decimal commas": each_row(lambda row: [f'"{cell}"' for cell in row], GERMAN, ";"),
    "grouped thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "grouped with dots": GERMAN.replace("1234,5", "1.234,5"),
    "grouped with spaces": GERMAN.replace("1234,5", "1\u202f234,5"),
    "typeset minus": CLEAN.replace(",-", ",\u2212"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-be"),
    "Windows-1252": ("Kühlung\n" + CLEAN.replace("1234.5", "1\xa0234.5")).encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "sep=;\nLog, by episode, step, reward;;\n\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "units row": CLEAN.replace("\n", "\n-,-,°C,,m3/h,EUR,,,°C,\n", 1),
    "full-width digits": CLEAN.replace("0.25", "\uff10\uff0e\uff12\uff15"),
    "comment": CLEAN + "# exported at noon\n",
    "header repeated": CLEAN.replace("\n9", "\n" + CLEAN.splitlines()[0] + "\n9"),
    "letter case": CLEAN.upper().replace("_", " "),
    "column order": each_row(reversed),
    "other columns": each_row(lambda row: ["", *row, "note", ""]),
    "padding": each_row(lambda row: [f" {cell} " for cell in row]),
    "1 and 0": CLEAN.replace("true", "1").replace("false", "0.0"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "ids as floats": CLEAN.replace("\n4,1", "\n4.0,1.0"),
    "no step": each_row(lambda row: row[:1] + row[2:]),
    "Parquet of text": frame(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_steps(load, name):
    assert load(VARIANTS[name]).tobytes() == STEPS.tobytes()


def test_a_mapping_names_the_users_headers(load):
    header = "Tag;Nr;Temperatur (°C);Stufe;Ventil;Lohn;Ende;truncated;T2;S2"
    content = "\n".join([header, *GERMAN.splitlines()[1:]]).encode("cp1252")
    mapping = """
        {episode: Tag, step: nr, obs: [Temperatur (°C), Stufe], action: Ventil, Reward: Lohn,
         terminated: Ende, next_obs_0: T2, next_obs_1: S2}
    """
    assert load(content, mapping).tobytes() == STEPS.tobytes()


def test_without_an_episode_column_the_flags_end_episodes(load):
    content = each_row(lambda row: row[2:])
    with pytest.raises(UsageError, match="`episode: null`"):
        load(content)
    rows = load(content, "episode: null")
    assert (rows["episode"].tolist(), rows["step"].tolist()) == ([0, 0, 1], [0, 1, 0])


def test_labels_are_numbered_as_they_appear(load):
    content = CLEAN.replace("\n4,", "\n24.12.2024,").replace("\n9,", "\n01.01.2025,")
    assert load(content)["episode"].tolist() == [0, 0, 1]


@pytest.mark.parametrize("batch_characters", [1, 40, 2**18])
def test_next_observations_never_cross_an_episodes_end(load, monkeypatch, batch_characters):
    monkeypatch.setattr(csv_files, "_BATCH_CHARACTERS", batch_characters)
    ends = {12: "1,0", 22: "0,1", 50: "0,1"}  # Episodes 3 and 4 simply stop.
    observations = [30, 31, 10, 20, 11, 21, 22, 12, 50, 40, 41, 42]
    content = "episode,obs_0,obs_1,action_0,reward,terminated,truncated\n" + "".join(
        f"{value // 10},{value},0,0,{value},{ends.get(value, '0,0')}\n" for value in observations
    )
    rows = load(content)
    assert rows["observation"][:, 0].tolist() == [30, 10, 20, 11, 21, 12, 40, 41]
    assert rows["next_observation"][:, 0].tolist() == [31, 11, 21, 12, 22, 12, 41, 42]
    assert rows["reward"][rows["truncated"]].tolist() == [30, 21, 41]
    assert rows["reward"][rows["terminated"]].tolist() == [12]
    assert rows["discount"].tolist() == [1, 1, 1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",1e-3,", ",,", "row 5, column 'reward': an empty cell"),
        (",1e-3,", ",n/a,", "row 5, column 'reward': 'n/a' is not a number"),
        (",1e-3,", ",1_0,", "row 5, column 'reward': '1_0' is not a number"),
        (",1e-3,", ",10²,", "row 5, column 'reward': '10²' is not a number"),
        (",1e-3,", ",NaN,", "row 5, column 'reward': nan is not finite"),
        (",1e-3,", ",1e999,", "row 5, column 'reward': inf is not finite"),
        (",1e-3,", ',"1,234",', "row 5, column 'reward': '1,234' is ambiguous"),
        (",1e-3,", ',"0,5",', "row 5, column 'reward': '0,5' is not a number with the decimal"),
        (",1e-3,", ",0,5,", "row 5, column 11: the row has 11 cells"),
        (",1,2,", ",1,2.001,", "row 5, column 'action_0': 2.001 is outside"),
        (",1,2,", ",1.5,2,", "row 5, column 'obs_1': 1.5 cannot be held as int64"),
        (",-3,", ",1e39,", "row 5, column 'next_obs_0': 1e+39 cannot be held as float32"),
        (",-3,", ",5001,", "row 5, column 'next_obs_0': 5001.0 is outside"),
        ("true,false", "maybe,false", "row 5, column 'terminated': 'maybe'"),
        ("true,false", "2,false", "row 5, column 'terminated': '2'"),
        ("4,1,", "4,2,", "row 5, column 'step': step 2 follows step 0"),
        ("4,1,", "4,0,", "row 5, column 'step': step 0 follows step 0"),
        ("4,1,", "4,0.5,", "row 5, column 'step': '0.5' is not a whole number"),
        ("4,1,", ",1,", "row 5, column 'episode': an empty cell"),
        ("9,0,", "4,2,", "row 6, column 'episode': this episode has already ended"),
        (",0.5,0\n", "", "row 6, column 'next_obs_0': the row ends"),
        ("reward", "score", "row 3: no column 'reward' among"),
        ("next_obs_1", "other", "row 3: no column 'next_obs_1'"),
        ("next_obs_1", "next_obs_1,REWARD,Reward ,reward", "columns 6 and 11 and 12 and 13"),
    ],
)
def test_a_bad_value_is_reported_by_row_and_column(load, old, new, message):
    assert CLEAN.count(old) == 1
    with pytest.raises(UsageError, match=re.escape(message)):
        load("A title\n\n" + CLEAN.replace(old, new))


@pytest.mark.parametrize(("discounts", "row"), [("1.5 0 1", 2), ("1 0.9 1", 3), ("1 0 -1", 4)])
def test_a_wrong_discount_is_refused(load, discounts, row):
    column = iter(["discount", *discounts.split()])
    with pytest.raises(UsageError, match=f"row {row}, column 'discount'"):
        load(each_row(lambda cells: [*cells, next(column)]))


@pytest.mark.parametrize(("mark", "value"), [(".", 1234), (",", 1.234)])
def test_a_number_that_reads_two_ways_needs_the_mark_declared(load, mark, value):
    content = GERMAN.splitlines()[0] + "\n0;0;0;0;0;1,234;0;0;0;0\n"
    with pytest.raises(UsageError, match="row 2, column 'reward': '1,234' is ambiguous"):
        load(content)
    assert load(content, f'decimal: "{mark}"')["reward"].tolist() == [value]


def test_observation_bounds_can_be_waived(load):
    rows = load(CLEAN.replace(",-3,", ",5001,"), check_observation_bounds=False)
    assert rows["next_observation"][1, 0] == 5001


def test_a_missing_parquet_value_is_reported(load):
    table = frame().assign(reward=[1.0, None, 2.0])
    with pytest.raises(UsageError, match="row 2, column 'reward': the value is missing"):
        load(table)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("rewrad: x", "'reward'"),
        ("obs: [a]", "list of 2"),
        ("reward: null", "must name a header"),
        ("truncated: null\nterminated:", "yaml, line 2 has no value"),
        ("discount: gamma", "no column 'gamma'"),
        ("reward: obs_0", "both obs_0 and reward"),
        ("{obs: [a, b], obs_0: c}", "two headers"),
        ("decimal: comma", "decimal must be"),
    ],
)
def test_a_wrong_mapping_is_explained(load, mapping, message):
    with pytest.raises(UsageError, match=message):
        load(CLEAN, mapping)


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no header"), (CLEAN.splitlines()[0], "no complete step"), (b"PK\x03\x04", "workbook")],
)
def test_a_file_without_steps_is_explained(load, content, message):
    with pytest.raises(UsageError, match=message):
        load(content)
