"""Tables as people have them: each is read as the clean one, or refused by row and column."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.log.folder import open_steps
from rl_service.transfer import csv_files
from rl_service.transfer.exporting import export_replay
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
        path, columns = tmp_path / "log", None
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


def records(nested=False):
    """The clean steps with a whole observation or action in each value."""
    return [
        {
            "episode": episode,
            "observation": {"0": [first], "1": int(choice)} if nested else [first, choice],
            "action": action.tolist(),
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "next_obs": after.tolist(),
        }
        for episode, _, before, action, reward, _, after, terminated, truncated in STEPS.tolist()
        for first, choice in [before.tolist()]
    ]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def saved_by_numpy(delimiter):
    table = pd.read_csv(io.StringIO(CLEAN)).astype(float)
    np.savetxt(text := io.StringIO(), table, delimiter=delimiter, header=delimiter.join(table))
    return text.getvalue()


def with_row_names(*names):
    header, *rows = CLEAN.splitlines()
    return "\n".join([header, *(f"{name},{row}" for name, row in zip(names, rows, strict=True))])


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
    "Parquet of arrays": pd.DataFrame(records()),
    "Parquet of structs": pd.DataFrame(records(nested=True)),
    "CSV of arrays": pd.DataFrame(records()).to_csv(),
    "JSON Lines": frame().to_json(orient="records", lines=True),
    "JSON Lines of arrays": json_lines(records()),
    "JSON Lines of objects": json_lines(records(nested=True)),
    "JSON Lines of ragged lists": json_lines(records()).replace("[-3.0, 2.0]", "[[-3], 2]"),
    "JSON Lines from PowerShell": json_lines(records()).replace("\n", "\r\n\r\n").encode("utf-16"),
    "a title of JSON": '{"logger": 2}\n' + CLEAN,
    "R's row names": with_row_names('"17"', '"b"', '"3"'),
    "R's row names unquoted": with_row_names(1, 2, 3),
    "NumPy's header": saved_by_numpy(","),
    "NumPy's spaces": saved_by_numpy(" "),
    "a header in a comment too": "# " + each_row(reversed).splitlines()[0] + "\n" + CLEAN,
    "a quote in a comment": CLEAN.replace("\n4,1", '\n# pipe,"6 wide\n4,1') + '# and 8"\n',
    "trailing minus": CLEAN.replace("-1.5", "1.5-"),
    "pasted with its fence": f"```csv\n{CLEAN}```\n",
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-16 unmarked, little end": ("温度\n" + CLEAN).encode("utf-16-le"),
    "Windows-1252 far in": CLEAN.replace("\n4,1,1234.5", "\n" * 200_000 + "4,1,1\xa0234.5").encode(
        "cp1252"
    ),
    "a code page that we lack": "Kühlung\n".encode("cp850") + CLEAN.encode(),
    "UTF-8 with a stray byte": CLEAN.encode("utf-8-sig") + b"# 21 \xb0C\n",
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


@pytest.mark.parametrize(
    ("labels", "ids"),
    [("5 5b 6 5 2", [5, 6, 7, 5, 2]), ("5b 5 6 5 2", [0, 1, 2, 1, 3]), ("#1 #2 #1", [0, 1, 0])],
)
def test_labels_may_mix_numbers_and_text(load, labels, ids):
    rows = "".join(f"{label},0,0,0,0,0,0,0,0\n" for label in labels.split())
    assert load(CLEAN.splitlines()[0].replace("step,", "") + "\n" + rows)["episode"].tolist() == ids


@pytest.mark.parametrize("comment", ["# 4,1,7,1,2,0,false,false,8,2", '"# 4",1,7,1,2,0,0,0,8,2'])
def test_rows_that_are_commented_out_are_skipped_and_counted(load, said, comment):
    assert load(CLEAN.replace("\n4,1", f"\n{comment}" * 2 + "\n4,1")).tobytes() == STEPS.tobytes()
    assert "Skipped 2 comment" in said.text


def test_a_header_of_the_users_may_begin_like_a_comment(load):
    content = CLEAN.replace("episode", "# reward")
    assert load(content, 'episode: "# reward"').tobytes() == STEPS.tobytes()


def test_an_unquoted_decimal_comma_in_every_row_is_not_taken_for_row_names(load):
    with pytest.raises(UsageError, match=r"row 2, column 11.*needs quotes.*row names"):
        load(CLEAN.replace(",-1.5,", ",-1,5,").replace("1e-3", "0,1").replace(",7,", ",7,0,"))


@pytest.mark.parametrize("batch_characters", [1, 60, 2**18])
def test_an_episode_is_split_where_it_jumps(load, monkeypatch, tmp_path, said, batch_characters):
    monkeypatch.setattr(csv_files, "_BATCH_CHARACTERS", batch_characters)
    moves = [(0, 1, 2), (1, 50, 51), (0, 7, 8), (0, 8, 9), (1, 51, 52), (0, 30, 31), (2, 0, 1)]
    content = CLEAN.splitlines()[0].replace("step,", "") + "\n"
    rows = load(content + "".join(f"{id},{a},0,0,0,0,0,{b},0\n" for id, a, b in moves))
    assert rows["episode"].tolist() == [0, 1, 3, 3, 1, 4, 2]
    assert rows["step"].tolist() == [0, 0, 0, 1, 1, 0, 0]
    assert rows["next_observation"][:, 0].tolist() == [after for _, _, after in moves]
    assert rows["next_observation"][rows["truncated"], 0].tolist() == [2, 9]
    assert re.findall(r"row (\d): its obs is not the next_obs", said.text) == ["4", "7"]
    assert export_replay(tmp_path / "buffer", tmp_path / "steps.msgpack") == len(moves)


def test_a_mapping_names_a_column_of_arrays(load):
    table = pd.DataFrame(records()).rename(columns={"observation": "state", "action": "u"})
    assert load(table, "{obs: state, action: u}").tobytes() == STEPS.tobytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.25, 2.0]", "[0.25]", "row 3, column 'observation': [0.25] is not the environment's 2"),
        ("[0.25, 2.0]", "[0.25, null]", "row 3, column 'obs_1': nan is not finite"),
        ('"reward": 7.0, ', "", "row 3, column 'reward': an empty cell"),
        ("[0.5, 0.0]}", "[0.5,", "row 3: Expecting value. JSON Lines has one whole object"),
    ],
)
def test_a_bad_line_of_json_is_named(load, old, new, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(json_lines(records()).replace(old, new))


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
        (",1,2,", ",1,2.01,", "row 5, column 'action_0': 2.01 is outside"),
        (",1,2,", ",1.5,2,", "row 5, column 'obs_1': 1.5 cannot be held as int64"),
        (",-3,", ",1e39,", "row 5, column 'next_obs_0': 1e+39 cannot be held as float32"),
        (",-3,", ",5001,", "row 5, column 'next_obs_0': 5001.0 is outside"),
        ("true,false", "maybe,false", "row 5, column 'terminated': 'maybe'"),
        ("true,false", "2,false", "row 5, column 'terminated': '2'"),
        ("4,1,", "4,2,", "row 5, column 'step': step 2 follows step 0"),
        ("4,1,", "4,0,", "row 5, column 'step': step 0 follows step 0"),
        ("4,1,", "4,0.5,", "row 5, column 'step': '0.5' is not a whole number"),
        ("4,1,", ",1,", "row 5, column 'episode': an empty cell"),
        ("4,1,", "NA,1,", "row 5, column 'episode': NA names no episode"),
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
