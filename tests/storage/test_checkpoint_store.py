"""Stored state comes back bit for bit, and a commit is durable before it is visible."""

import os
import stat

import numpy as np
import pytest

from rl_service.errors import DamageError, UsageError
from rl_service.storage import files
from rl_service.storage.append_log import AppendLog
from rl_service.storage.checkpoints import CheckpointStore, read_checkpoint
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import digest, split

AWKWARD = {
    "numbers": [2**100, 0.1, -0.0, float("inf"), float("nan"), True, None],
    "tuple": (1, ("a", b"\xff")),
    "keys": {3: "an int", (1, 2): "a tuple", "$array": "a look-alike"},
    "scalar": np.float32(0.1),
    "arrays": [np.array(1.5), np.empty((0, 3)), np.arange(6, dtype=np.uint64).reshape(2, 3).T],
    "a/b": np.array([True]),
    "a": {"b": np.array([False])},
}


def commit(store, step, **parts):
    return store.commit({"train_step": step}, parts, {})[0]


def test_every_type_and_bit_survives(tmp_path):
    loaded = read_checkpoint(commit(CheckpointStore(tmp_path), 0, part=AWKWARD)).parts["part"]
    assert repr(loaded) == repr(AWKWARD)
    assert digest(loaded) == digest(AWKWARD) != digest(AWKWARD | {"scalar": np.float64(0.1)})


@pytest.mark.parametrize("value", [object(), {1}, np.array([None]), np.array(["text"])])
def test_what_only_pickle_could_store_is_refused(value):
    with pytest.raises(TypeError):
        split({"value": value})


def test_every_file_is_synced_before_the_rename_and_the_parent_after(tmp_path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(files, "sync_descriptor", lambda fd: events.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (events.append("rename"), replace(*paths)))
    path = commit(CheckpointStore(tmp_path), 0, part=AWKWARD)
    assert events[-2:] == ["rename", tmp_path.stat().st_ino]
    assert set(events[:-2]) == {each[stat.ST_INO] for each in map(os.stat, [path, *path.iterdir()])}


def test_no_flipped_bit_of_a_manifest_goes_unnoticed(tmp_path):
    path = commit(CheckpointStore(tmp_path), 7, part={"x": np.ones(2)})
    intact = (path / "manifest.json").read_bytes()
    for index in range(len(intact)):
        flipped = bytearray(intact)
        flipped[index] ^= 1 << index % 8
        (path / "manifest.json").write_bytes(flipped)
        with pytest.raises((DamageError, UsageError), match=r"manifest\.json"):
            read_checkpoint(path)


def test_names_sort_oldest_first_and_pruning_spares_other_files(tmp_path):
    store = CheckpointStore(tmp_path)
    (tmp_path / "2024").mkdir()
    for step in range(12):
        commit(store, step)
        store.prune(keep=3)
    assert [read_checkpoint(path).train_step for path in store.paths()] == [9, 10, 11]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path):
    files.write_atomically(tmp_path / "file", b"old")
    with pytest.raises(OSError), files.staged(tmp_path / "file") as temporary:
        temporary.write_bytes(b"ne")
        raise OSError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_reader_moves_on_when_its_checkpoint_is_pruned(tmp_path):
    run = RunFolder(tmp_path)
    commit(run.checkpoints, 1)

    def read(checkpoint):
        if checkpoint.train_step == 1:
            commit(run.checkpoints, 2)
            run.checkpoints.prune(keep=1)
            raise DamageError("its segment is gone")
        return checkpoint.train_step

    assert run.read_newest(read) == 2


def test_setting_aside_never_overwrites(tmp_path):
    run = RunFolder(tmp_path)
    for text in ("first", "second"):
        run.metrics.write_text(text)
        run.set_aside(run.metrics)
    assert sorted(path.read_text() for path in run.damaged.iterdir()) == ["first", "second"]


def test_the_lock_admits_one_writer_at_a_time(tmp_path):
    run = RunFolder(tmp_path)
    with run.locked():
        assert run.is_locked()
        with pytest.raises(UsageError, match="Another process"), RunFolder(tmp_path).locked():
            pass
    assert not run.is_locked()


def test_an_append_log_is_cut_back_but_never_padded(tmp_path):
    log = AppendLog(tmp_path / "log")
    log.append(b"kept")
    length = log.sync()
    log.append(b" dropped")
    assert log.rewind(length) and not log.rewind(99)
    log.append(b"!")
    log.close()
    assert (tmp_path / "log").read_bytes() == b"kept!"
