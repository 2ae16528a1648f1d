"""One writer a folder, where a `flock` succeeds but other nodes do not see it."""

import fcntl
import os
import shutil
import socket

import psutil
import pytest

from rl_service.errors import UsageError
from rl_service.storage import lock
from rl_service.storage.lock import FolderLock


def test_a_writer_on_another_node_is_refused_and_the_first_goes_on(tmp_path, monkeypatch):
    first = FolderLock(tmp_path)
    with first.held():
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
        monkeypatch.setattr(socket, "gethostname", lambda: "node-2")
        monkeypatch.setattr(lock, "_whereabouts", lambda: ("boot-2", "-"), raising=False)
        assert FolderLock(tmp_path).is_taken()
        with pytest.raises(UsageError, match=f"{os.getpid()} on"), FolderLock(tmp_path).held():
            pass
        assert first.is_ours()
    with FolderLock(tmp_path).held():
        pass


def test_a_lease_that_is_taken_over_is_lost(tmp_path):
    first = FolderLock(tmp_path)
    with first.held():
        (tmp_path / "new").write_text("node-2 5\n")
        (tmp_path / "new").replace(tmp_path / ".lease")
        assert not first.is_ours()
    assert (tmp_path / ".lease").read_text() == "node-2 5\n"


@pytest.mark.parametrize("case", ["copied", "another container", "power cut"])
def test_a_lease_with_no_holder_blocks_nobody(tmp_path, case):
    (original := tmp_path / "original").mkdir()
    with FolderLock(original).held():
        copy = shutil.copytree(original, tmp_path / "copy")
        machine = (copy / ".lease").read_text().split()[2]
        if case != "copied":
            (copy / ".lease").write_text("" if case == "power cut" else f"pod 1\n{machine} gone\n")
        assert not FolderLock(copy).is_taken()
        with FolderLock(copy).held():
            assert FolderLock(copy).is_taken()


@pytest.fixture
def every_process_is_another_users(monkeypatch):
    def refuse(process):
        raise psutil.AccessDenied(process)

    monkeypatch.setattr(psutil, "Process", refuse)
    monkeypatch.setattr(lock, "_PATIENCE_SECONDS", 0)


@pytest.mark.usefixtures("every_process_is_another_users")
def test_a_process_id_that_a_power_cut_tore_names_nobody(tmp_path):
    with FolderLock(tmp_path).held():
        whole = (tmp_path / ".lease").read_bytes()
    for length in range(whole.index(b"\n") + 1):
        for torn in (whole[:length], whole[:length].ljust(len(whole), b"\0")):
            (tmp_path / ".lease").write_bytes(torn)
            with FolderLock(tmp_path).held():
                assert (tmp_path / ".lease").read_bytes() == whole


@pytest.mark.usefixtures("every_process_is_another_users")
def test_another_users_lease_holds_though_the_flock_is_free(tmp_path):
    with FolderLock(tmp_path).held():
        (tmp_path / ".lock").unlink()
        with pytest.raises(UsageError, match=f"{os.getpid()} on"), FolderLock(tmp_path).held():
            pass
