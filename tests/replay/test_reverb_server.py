"""The Reverb server: who can reach it, what happens when it stops, and how its process ends."""

import contextlib
import errno
import gc
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from replay_kit import needs_reverb

from rl_service.errors import UsageError
from rl_service.replay.backends.base import open_backend
from rl_service.replay.backends.loopback import bypass_proxy

pytestmark = needs_reverb

NEW_NAMESPACE = ["unshare", "--map-root-user", "--net"]
HANG_SECONDS = 180
SPEC = tf.TensorSpec([3])


def run(scenario, prefix=()):
    """The scenario's report, provided that its process ends well and Reverb keeps quiet."""
    script = Path(__file__).with_name("reverb_scenarios.py")
    done = subprocess.run(
        [*prefix, sys.executable, script, scenario],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    assert not re.search("reverb|Traceback|terminate called", done.stderr, re.I), done.stderr
    return json.loads(done.stdout)


def why_no_namespaces():
    probe = (
        "ip link add name one type veth peer name two && unshare --net true && nsenter --version"
    )
    try:
        done = subprocess.run([*NEW_NAMESPACE, "sh", "-c", probe], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return done.returncode and (done.stderr.strip() or "the probe failed")


def test_another_host_cannot_connect():
    if reason := why_no_namespaces():
        pytest.skip(f"cannot make two network namespaces and a veth pair: {reason}")
    assert run("outsider", NEW_NAMESPACE) == {"control": True, "reverb": False}


def test_with_the_server_stopped_no_call_hangs_and_ctrl_c_is_heard():
    report = run("stopped_server")
    for call in ("add", "sample", "clear"):
        assert report[call].startswith("RunError: The Reverb server failed")
    assert report["close"] == "returned"
    assert report["ctrl_c"].startswith("KeyboardInterrupt")


def test_the_process_ends_cleanly_without_close():
    assert run("never_closed") == {"frames": 100}


@pytest.fixture
def proxy(monkeypatch):
    """A proxy on loopback that refuses everything. No variable names it yet."""

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.server.asked.append(self.path)
            self.send_error(403)

    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.setenv(name, "")  # so that what the product sets is undone too
        monkeypatch.delenv(name)
    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "grpc_proxy"])
def test_a_proxy_hears_nothing(variable, proxy, monkeypatch):
    monkeypatch.setenv(variable, proxy.url)
    backend = open_backend("auto", SPEC, 10)
    try:
        backend.table.add(tf.ones([5, 3]).numpy())
        assert backend.table.sample(4, 0).shape == (4, 3)
    finally:
        backend.table.close()
    assert (backend.name, proxy.asked) == ("reverb", [])


@pytest.mark.parametrize(
    ("given", "exempt"),
    [
        ({}, "127.0.0.1"),
        ({"no_proxy": "a.test,b.test"}, "a.test,b.test,127.0.0.1"),
        ({"no_proxy": "a.test", "no_grpc_proxy": "c.test"}, "c.test,127.0.0.1"),
    ],
)
def test_the_users_exemptions_from_the_proxy_are_kept(given, exempt, proxy, monkeypatch):
    for name, value in {"http_proxy": proxy.url, **given}.items():
        monkeypatch.setenv(name, value)
    bypass_proxy("127.0.0.1")
    bypass_proxy("127.0.0.1")
    assert os.environ["no_grpc_proxy"] == exempt  # noqa: SIM112


def listening_ports():
    sockets = psutil.Process().net_connections("tcp")
    return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}


def test_auto_passes_over_a_server_that_starts_but_cannot_be_called(proxy, monkeypatch, said):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setattr("rl_service.replay.backends.reverb.bypass_proxy", lambda host: None)
    monkeypatch.setattr("rl_service.replay.backends.reverb._GREETING_SECONDS", 1)
    before = listening_ports()
    assert open_backend("auto", SPEC, 10).name == "tf_uniform"
    assert proxy.asked and "Reverb does not start (DeadlineExceededError" in said.text
    assert listening_ports() <= before


@pytest.mark.parametrize("error", [AttributeError("net_connections"), psutil.AccessDenied()])
def test_a_server_that_cannot_be_confined_is_stopped(error, monkeypatch):
    def fail(*_):
        raise error

    before = listening_ports()
    with monkeypatch.context() as patch:
        patch.setattr(psutil.Process, "net_connections", fail)
        with pytest.raises(UsageError, match=type(error).__name__):
            open_backend("reverb", SPEC, 10)
    assert listening_ports() <= before


def test_on_an_old_kernel_the_true_cause_is_given(monkeypatch, said):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(socket.socket, "setsockopt", refuse)
    with pytest.raises(UsageError, match=r"before 5\.7.*--replay_backend=tf_uniform") as refusal:
        open_backend("reverb", SPEC, 10)
    assert "install" not in str(refusal.value)
    assert open_backend("auto", SPEC, 10).name == "tf_uniform"
    assert "before 5.7" in said.text


def test_draws_leave_no_memory_behind():
    blocks = []
    with contextlib.closing(open_backend("reverb", SPEC, 10).table) as backend:
        backend.add(np.ones((10, 3), np.float32))
        for _ in range(2):
            for _ in range(1000):
                backend.sample(2, 0)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 500  # a draw has six tensors
