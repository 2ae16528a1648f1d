import pickle
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

from rl_service import Episode
from rl_service.episodes import files, packing
from rl_service.episodes.files import EpisodeWriter, read_chunks, read_episodes
from rl_service.errors import DamageError, RlServiceError, UsageError

ROOT = Path(__file__).parents[2]


def sample(id=0, steps=4, **options):
    draw = np.random.default_rng(id)
    observations = {
        "a": draw.random((steps + 1, 2), np.float32),
        "b": (draw.integers(9, size=steps + 1), draw.random((steps + 1, 1)) > 0.5),
    }
    actions, rewards = draw.random((steps, 1)), draw.random(steps)
    return Episode(observations, actions, rewards, id=id, seed=2**64 - 1, **options)


def write(path, *episodes):
    with EpisodeWriter(path) as writer:
        for episode in episodes:
            writer.append(episode)
    return path


def with_payload(path, payload):
    """A file whose checksums are right, whatever its record holds."""
    record = files._record_prefix(payload) + payload
    path.write_bytes(files._header(files._HEADER.size + len(record)) + record)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episodes.msgpack"


def test_every_plain_value_and_the_lookback_come_back(path):
    info = {"text": "é", 3: [None, True, b"\0", (1, 2.5)], "array": np.array(["a", "bc"])}
    info |= {"dtype": np.zeros((0, 3), ">i2"), "tuple": np.array(1.5), "nan": float("nan")}
    first = sample(infos=[info] * 5)
    chunks = [first, first.cut(lookback=2)]
    assert list(read_chunks(write(path, *chunks))) == chunks


def test_interleaved_chunks_join_into_their_episodes(path):
    ended, stopped, running = sample(0, terminated=True), sample(1, truncated=True), sample(2)
    head = stopped[:]
    head.truncated = False
    write(path, running[:1], ended[:2], head, ended[2:], running[1:], stopped[4:])
    assert list(read_episodes(path)) == [ended, stopped, running]


def test_a_repeated_chunk_is_damage(path):
    with pytest.raises(DamageError, match="does not continue episode 0 at step 2"):
        list(read_episodes(write(path, sample()[:2], sample()[1:])))


def test_reopening_drops_what_came_after(path, tmp_path):
    whole = sample(truncated=True)
    with EpisodeWriter(path) as writer:
        writer.append(whole[:2])
        length = writer.sync()
        assert length == path.stat().st_size
        writer.append(whole[2:3])
        writer.append(sample(5, steps=50))
    with EpisodeWriter(path, length) as writer:
        assert list(read_chunks(path)) == [whole[:2]]
        writer.append(whole[2:])
    assert path.read_bytes() == write(tmp_path / "twin", whole[:2], whole[2:]).read_bytes()
    EpisodeWriter(path, 0).close()
    assert list(read_chunks(path)) == []


def test_a_file_is_never_lost_to_a_wrong_length_or_a_second_writer(path):
    content = write(path, sample()).read_bytes()
    for length in (5, len(content) - 1, len(content) + 1):
        with pytest.raises(DamageError, match="no record that ends"):
            EpisodeWriter(path, length)
    with pytest.raises(UsageError, match="already exists"):
        EpisodeWriter(path)
    assert path.read_bytes() == content
    with pytest.raises(DamageError, match="missing"):
        EpisodeWriter(path.with_name("gone"), len(content))


def test_a_killed_writers_file_holds_what_was_synced(path):
    program = """
import os, signal, sys, numpy as np
from rl_service.episodes.files import Episode, EpisodeWriter
writer = EpisodeWriter(sys.argv[1])
writer.append(Episode([1.0]))
writer.sync()
writer.append(Episode(np.zeros((1, 10_000)), id=1))
os.kill(os.getpid(), signal.SIGKILL)
"""
    killed = subprocess.run([sys.executable, "-c", program, path], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert path.stat().st_size > 10_000
    assert list(read_episodes(path)) == [Episode([1.0])]


def test_every_cut_and_every_changed_byte_is_refused(path):
    content = write(path, Episode([0.0]), Episode([1.0], id=1)).read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at])
        with pytest.raises(DamageError, match="cut short"):
            list(read_chunks(path))
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with pytest.raises(RlServiceError, match=path.name):
            list(read_chunks(path))


def test_a_newer_version_is_named(path):
    content = bytearray(write(path, sample()).read_bytes())
    content[len(files.MAGIC)] = 2
    path.write_bytes(content)
    with pytest.raises(RlServiceError, match="version"):
        list(read_chunks(path))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (np.array([{}]), "pickle"),
        (np.zeros(1, [("a", "O")]), "pickle"),
        (Path("a"), "not a plain value"),
        ({b"tuple": [1]}, "neither text nor an integer"),
        (2**64, "cannot store"),
        (nested(40), "nested deeper"),
        (bytes(packing.MAX_BYTES), "16 MiB"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_could_not_be_read_is_not_written(path, value, reason):
    with EpisodeWriter(path) as writer:
        with pytest.raises(UsageError, match=reason):
            writer.append(Episode([0.0], infos=[{"value": value}]))
        writer.append(sample())
    assert list(read_chunks(path)) == [sample()]


def test_an_episode_past_the_limit_of_a_record_is_split(path):
    large = Episode(np.arange(9 * 2**18.0).reshape(9, -1), np.zeros(8), np.ones(8), truncated=True)
    assert [len(chunk) for chunk in read_chunks(write(path, large))] == [4, 4]
    assert list(read_episodes(path)) == [large]


def test_pickled_arrays_are_refused_unopened(path, tmp_path):
    class Trace:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    data = pickle.dumps(Trace())
    for array in (
        {b"dtype": "|O", b"shape": [1], b"data": data},
        {b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"shape": [1], b"data": data},
    ):
        with pytest.raises(DamageError, match="pickle"):
            list(read_chunks(with_payload(path, msgpack.packb({"observations": array}))))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("cases", [1000, pytest.param(30_000, marks=pytest.mark.slow)])
def test_fuzzed_records_with_right_checksums_are_read_or_refused(path, cases):
    draw = random.Random(0)
    chunk = sample(infos=[{"a": (1, [2.0])}] * 5).cut(lookback=2)
    chunk.add_step(np.zeros(1), chunk.last_observation, 1.0)
    payload, refused = packing.pack(chunk.get_state()), 0
    for _ in range(cases):
        changed = bytearray(payload)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(changed))
            changed[at : at + draw.choice([1, 1, 1, 0, 5])] = draw.randbytes(1)
        try:
            list(read_episodes(with_payload(path, bytes(changed))))
        except DamageError:
            refused += 1
    assert cases / 2 < refused < cases


def test_the_documented_reader_needs_only_msgpack_and_numpy(path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    (code,) = [block for block in blocks if "import msgpack" in block]
    assert "rl_service" not in code
    episodes = [sample(0, infos=[{1: "a"}] * 5), sample(1, terminated=True)]
    with write(path, *episodes).open("ab") as file:
        file.write(b"\x92\xce an unfinished record")
    namespace = {}
    exec(code, namespace)
    assert [Episode.from_state(state) for state in namespace["read_states"](path)] == episodes
