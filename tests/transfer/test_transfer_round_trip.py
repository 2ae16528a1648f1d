"""Export, then import, in every format; and the other tools that read and write them."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_service import Episode
from rl_service.envs.spaces import Spaces
from rl_service.episodes.files import EpisodeWriter, read_chunks, read_episodes
from rl_service.errors import UsageError
from rl_service.replay.log.folder import open_steps, write_steps
from rl_service.transfer import csv_files, episode_files, exporting, minari_datasets, parquet_files
from rl_service.transfer.exporting import FORMATS, export_replay
from rl_service.transfer.importing import import_replay

ROOT = Path(__file__).parents[2]
PLAIN = Spaces(Box(-np.inf, np.inf, (3,)), Box(-2, 2, (1,)))
DOUBLE = Spaces(Box(-np.inf, np.inf, (2, 2), np.float64), Box(285, 300, (2,), np.float64))
NESTED = Spaces(
    Dict(
        [
            ("z", Tuple([Discrete(5, start=-2), MultiBinary(2), Box(0, 255, (3,), np.uint8)])),
            ("=SUM(A1)", Box(-np.inf, np.inf, (), np.float32)),
            ("a", Box(-np.inf, np.inf, (1,), np.float64)),
        ]
    ),
    Dict({"valve": Box(0, 0.01, (1,)), "fan": Box(-1, 1, (2,))}),
)
CHOICE = Spaces(Box(-1, 1), Discrete(4, start=-1))
MIXED = Spaces(
    Box(-1, 1),
    Dict(
        flow=Box(0, 0.5),
        pumps=MultiBinary(2),
        stages=Tuple([MultiDiscrete([[3, 2], [5, 9]], np.uint8), Discrete(3)]),
    ),
)
ODD_KEYS = ["room temp", "größe/温度", "a/b", "a%2Fb", "a_b", "a.b", "a", ".", "", "/", 3, "3"]
KEYED = Spaces(
    Dict([(key, Box(-np.inf, np.inf, (1,))) for key in ODD_KEYS]),
    Tuple([Dict([(7, Box(0, 1)), ("fan/speed", Dict({"a b": Box(2, 3)}))])]),
)


def any_floats(draw, size, dtype):
    """Every finite bit pattern is as likely as another; some known to be awkward are added."""
    values = np.frombuffer(draw.bytes(size * np.dtype(dtype).itemsize), dtype)
    awkward = draw.choice(np.array([-0.0, 0.1, 1.234, 7.038531e-26, 1e-45], dtype), size)
    return np.where(np.isfinite(values) & (draw.random(size) < 0.7), values, awkward)


def any_value(draw, space):
    flat = np.empty(space.size, space.dtype)
    for leaf in space.leaves:
        low, high = space.low[leaf.columns], space.high[leaf.columns]
        bounded = np.isfinite(low).all()
        values = draw.uniform(low, high) if bounded else any_floats(draw, len(low), leaf.dtype)
        flat[leaf.columns] = values.astype(leaf.dtype)
    return flat


def collect(spaces, count, envs=1, seed=0, end_chance=0.2):
    """Steps of interleaved episodes. The first of each environment has lost its start."""
    draw = np.random.default_rng(seed)
    rows = np.zeros(count, spaces.step_dtype)
    ids = iter(2**61 + 1 + draw.permutation(count + envs))
    running = [(next(ids), 7, any_value(draw, spaces.observation)) for _ in range(envs)]
    for index in range(count):
        episode, step, observation = running[index % envs]
        terminated, truncated = draw.random(2) < end_chance / 2
        after, action = any_value(draw, spaces.observation), any_value(draw, spaces.action)
        reward = any_floats(draw, 1, np.float64)[0]
        discount = 0 if terminated else draw.choice([1, 0.9, 0])
        flags = terminated, truncated
        rows[index] = episode, step, observation, action, reward, discount, after, *flags
        running[index % envs] = episode, step + 1, after
        if terminated or truncated:
            running[index % envs] = next(ids), 0, any_value(draw, spaces.observation)
    return rows


def stored(folder):
    return np.concatenate(list(open_steps(folder).chunks()))


def exported(folder, spaces, rows, format, name="export"):
    write_steps(folder / "source", spaces, iter([rows]))
    assert export_replay(folder / "source", folder / name, format) == len(rows)
    return folder / name


def imported(path, spaces):
    import_replay(path, spaces, path.parent / "imported")
    return stored(path.parent / "imported")


def by_episode(rows):
    return rows[np.argsort(rows["episode"], kind="stable")]


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    spaces=st.sampled_from([PLAIN, DOUBLE, NESTED]),
    count=st.integers(1, 40),
    envs=st.integers(1, 3),
    seed=st.integers(0, 2**32),
    batch_bytes=st.sampled_from([500, 2**20]),
)
def test_export_then_import_changes_no_bit(format, spaces, count, envs, seed, batch_bytes):
    rows = collect(spaces, count, envs, seed)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "_BATCH_BYTES", batch_bytes)
        patch.setattr(episode_files, "_CHUNK_BYTES", batch_bytes)
        patch.setattr(minari_datasets, "EPISODES_AN_OPENING", 3)
        patch.setattr(csv_files, "_BATCH_CHARACTERS", batch_bytes)
        back = imported(exported(Path(folder), spaces, rows, format), spaces)
    if envs > 1 and format in ("episodes", "minari"):
        rows, back = by_episode(rows), by_episode(back)
    assert back.tobytes() == rows.tobytes()


@pytest.mark.parametrize("format", FORMATS)
def test_keys_of_any_kind_come_back(tmp_path, format):
    rows = collect(KEYED, 12)
    path = exported(tmp_path, KEYED, rows, format)
    assert imported(path, KEYED).tobytes() == rows.tobytes()
    if format == "episodes":
        assert list(next(read_chunks(path)).observations) == ODD_KEYS
    if format == "minari":
        episode = pytest.importorskip("minari").MinariDataset(path / "data")[0]
        assert len(episode.observations) == len(ODD_KEYS)
        assert episode.observations["room temp"][0] == rows["observation"][0, 0]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("spaces", [CHOICE, MIXED])
def test_discrete_actions_come_back(tmp_path, format, spaces):
    rows = collect(spaces, 12)
    assert imported(exported(tmp_path, spaces, rows, format), spaces).tobytes() == rows.tobytes()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("action", "reason"), [(0.5, "cannot be held as int"), (3, "is outside")])
def test_a_choice_that_does_not_exist_is_refused(tmp_path, format, action, reason):
    continuous = Spaces(Box(-1, 1), Box(-9, 9))
    rows = collect(continuous, 3)
    rows["action"] = action
    with pytest.raises(UsageError, match=f"action_0.*{reason}"):
        imported(exported(tmp_path, continuous, rows, format), CHOICE)


def test_a_switch_may_be_a_word_in_a_table(tmp_path):
    header = "episode,obs_0,action_0,action_1,reward,terminated,truncated\n"
    (tmp_path / "log.csv").write_text(header + "0,0,ON,0,0,0,0\n0,0,off,TRUE,0,1,0\n")
    rows = imported(tmp_path / "log.csv", Spaces(Box(-1, 1), MultiBinary(2)))
    assert rows["action"].tolist() == [[1, 0], [0, 1]]


def test_parquet_row_groups_do_not_follow_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_BATCH_BYTES", 3 * PLAIN.step_dtype.itemsize)
    monkeypatch.setattr(parquet_files, "_GROUP_ROWS", 10)
    rows = collect(PLAIN, 25)
    metadata = pq.read_metadata(path := exported(tmp_path, PLAIN, rows, "parquet"))
    assert [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)] == [10, 10, 5]
    assert imported(path, PLAIN).tobytes() == rows.tobytes()


def test_the_float32_that_a_double_misrounds_survives_csv(tmp_path):
    rows = collect(PLAIN, 1)
    rows["observation"] = np.arange(0x15AE43FC, 0x15AE43FF, dtype=np.uint32).view(np.float32)
    assert imported(exported(tmp_path, PLAIN, rows, "csv"), PLAIN).tobytes() == rows.tobytes()


@pytest.mark.parametrize("format", ["episodes", "minari"])
def test_an_unfinished_episode_keeps_its_place(tmp_path, format):
    rows = np.concatenate([collect(PLAIN, 3, end_chance=0), collect(PLAIN, 9, end_chance=1)])
    rows["episode"][:3] = 5
    assert imported(exported(tmp_path, PLAIN, rows, format), PLAIN).tobytes() == rows.tobytes()


@pytest.mark.parametrize("format", ["episodes", "minari"])
def test_observations_that_do_not_chain_are_not_altered_to_fit(tmp_path, format):
    rows = collect(PLAIN, 3, end_chance=0)
    rows["next_observation"][1] = 5
    with pytest.raises(UsageError, match=r"of step 8 is not.*parquet"):
        exported(tmp_path, PLAIN, rows, format)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_exported_episodes_are_whole_and_nested(tmp_path):
    rows = collect(NESTED, 8, envs=2, end_chance=0)
    path = exported(tmp_path, NESTED, rows, None, "a.msgpack")
    first, _ = read_chunks(path)
    assert (first.id, first.first_step, len(first), first.done) == (rows[0]["episode"], 7, 4, False)
    assert first.observations["z"][2].dtype == np.uint8
    assert first.observations["z"][2][:-1].tolist() == rows["observation"][::2, 3:6].tolist()


def counting(id, steps, **ending):
    observations = np.repeat(np.arange(steps + 1, dtype=np.float32)[:, None], 3, axis=1)
    return Episode(observations, np.zeros((steps, 1), np.float32), np.ones(steps), id=id, **ending)


def test_a_live_recording_imports_each_step_once(tmp_path):
    first, second = counting(0, 2), counting(1, 3)
    closing, later = first.cut(lookback=2), second.cut(lookback=2)
    closing.truncated = True
    later.add_step(np.zeros(1, np.float32), np.full(3, 4, np.float32), 1)
    with EpisodeWriter(tmp_path / "run/episodes/a.msgpack") as writer:
        for chunk in (first, second, closing, later):
            writer.append(chunk)
        writer.sync()
        writer.append(counting(2, 5000))
        rows = imported(tmp_path / "run", PLAIN)
    assert rows["episode"].tolist() == [0, 0, 1, 1, 1, 1]
    assert rows["step"].tolist() == rows["observation"][:, 0].tolist() == [0, 1, 0, 1, 2, 3]
    assert rows["truncated"].tolist() == [False, True, False, False, False, False]
    assert [len(episode) for episode in read_episodes(writer.path)] == [2, 4, 5000]


def test_files_of_a_folder_keep_their_episodes_apart(tmp_path):
    for name in "ab":
        with EpisodeWriter(tmp_path / f"files/{name}.msgpack") as writer:
            writer.append(counting(0, 1, terminated=True))
            writer.append(counting(1, 2))
    assert imported(tmp_path / "files", PLAIN)["episode"].tolist() == [0, 1, 1, 2, 3, 3]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("other", [DOUBLE, NESTED, Spaces(Box(-np.inf, np.inf, (2,)), Box(-2, 2))])
def test_another_environment_is_refused(tmp_path, format, other):
    with pytest.raises(UsageError, match="--env"):
        imported(exported(tmp_path, PLAIN, collect(PLAIN, 3), format), other)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_pandas_reads_our_tables_and_we_read_its(tmp_path, format):
    rows = collect(PLAIN, 20)
    rows["observation"] = rows["next_observation"] = np.float32([0.1, -2, 3e-7])
    rows["reward"] = np.arange(20) / 4
    frame = getattr(pd, f"read_{format}")(exported(tmp_path, PLAIN, rows, format))
    assert " ".join(frame.columns) == (
        "episode step obs_0 obs_1 obs_2 action_0 reward discount terminated truncated "
        "next_obs_0 next_obs_1 next_obs_2"
    )
    assert frame["terminated"].dtype == bool
    assert frame["action_0"].astype(np.float32).tolist() == rows["action"][:, 0].tolist()
    getattr(frame, f"to_{format}")(tmp_path / "theirs")
    assert imported(tmp_path / "theirs", PLAIN).tobytes() == rows.tobytes()


def test_no_header_can_be_taken_for_a_formula(tmp_path):
    header = exported(tmp_path, NESTED, collect(NESTED, 1), "csv").read_text().splitlines()[0]
    assert all(name.isidentifier() for name in header.split(","))


def test_minari_loads_our_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    rows = collect(PLAIN, 30)
    exported(tmp_path, PLAIN, rows, "minari", "plant-v0")
    dataset = minari.load_dataset("plant-v0")
    assert (dataset.total_steps, dataset.spec.dataset_id) == (30, "plant-v0")
    assert dataset.action_space == PLAIN.action.space
    for theirs, ours in (("rewards", "reward"), ("terminations", "terminated")):
        assert np.array_equal(np.concatenate([getattr(e, theirs) for e in dataset]), rows[ours])
    observations = np.concatenate([episode.observations[1:] for episode in dataset])
    assert np.array_equal(observations, rows["next_observation"])


@pytest.mark.filterwarnings("ignore:.*None:UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_we_load_a_dataset_that_minari_wrote(tmp_path, monkeypatch, storage):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("Pendulum-v1", max_episode_steps=3)
    buffers = []
    for seed in range(2):
        actions, first = [np.float32([torque]) for torque in (-1, 0, 2)], env.reset(seed=seed)[0]
        after, rewards, ends, cuts, _ = map(list, zip(*map(env.step, actions), strict=True))
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                seed, seed, None, [first, *after], actions, rewards, ends, cuts, {}
            )
        )
    minari.create_dataset_from_buffers("swing-v0", buffers, env, data_format=storage)
    rows = imported(tmp_path / "swing-v0", Spaces(env.observation_space, env.action_space))
    assert rows["episode"].tolist() == [0, 0, 0, 1, 1, 1]
    assert rows["truncated"].tolist() == [False, False, True] * 2
    assert rows["reward"].tolist() == buffers[0].rewards + buffers[1].rewards
    assert np.array_equal(rows["next_observation"][3:], after)


def test_a_minari_dataset_cannot_name_code_to_run(tmp_path):
    path = exported(tmp_path, PLAIN, collect(PLAIN, 3), "minari")
    metadata = json.loads((path / "data/metadata.json").read_text())
    del metadata["action_space"]
    metadata["env_spec"] = gymnasium.spec("Pendulum-v1").to_json()
    (path / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="would run the code"):
        imported(path, PLAIN)


def test_a_missing_extra_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(UsageError, match=r"pip install.*\[minari\]"):
        exported(tmp_path, PLAIN, collect(PLAIN, 3), "minari")


def test_outputs_are_not_overwritten(tmp_path):
    path = exported(tmp_path, PLAIN, collect(PLAIN, 3), "csv")
    content = path.read_bytes()
    with pytest.raises(UsageError, match="already exists"):
        export_replay(tmp_path / "source", path, "parquet")
    for output in (tmp_path / "source", path):
        with pytest.raises(UsageError, match="already exists"):
            import_replay(path, PLAIN, output)
    assert path.read_bytes() == content


@pytest.mark.slow
def test_the_commands_work_without_tensorflow(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "rl_service", *arguments]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert "tensorflow" not in done.stderr
        assert "Traceback" not in done.stderr
        return done.returncode

    rows, table = collect(PLAIN, 10), tmp_path / "new/steps.csv"
    write_steps(tmp_path / "source", PLAIN, iter([rows]))
    assert run("export-replay", f"--input={tmp_path}/source", f"--output={table}") == 0
    flags = ["import-replay", f"--input={table}", "--env=Pendulum-v1", f"--output_dir={tmp_path}/b"]
    assert run(*flags) == 2
    assert run(*flags, "--nocheck_observation_bounds") == 0
    assert stored(tmp_path / "b").tobytes() == rows.tobytes()
