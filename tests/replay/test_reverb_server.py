"""The Reverb server: who can reach it, what happens when it stops, and how its process ends."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from replay_kit import needs_reverb

pytestmark = needs_reverb

NEW_NAMESPACE = ["unshare", "--map-root-user", "--net"]
HANG_SECONDS = 180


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
