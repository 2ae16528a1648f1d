"""C exports, compiled and called."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
SANITIZED = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
UNTOUCHED = -12345.678


def cc(folder, *arguments):
    if not shutil.which("cc"):
        pytest.skip("There is no C compiler named cc.")
    command = ["cc", *STRICT, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def build(folder, *arguments):
    done = cc(folder, *arguments)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def run_program(folder, *flags, main="policy_test.c"):
    build(folder, *flags, "policy.c", main, "-lm", "-o", "program")
    # The leak checker needs to trace the process, which many containers forbid.
    options = {"env": {"ASAN_OPTIONS": "detect_leaks=0"}, "capture_output": True, "text": True}
    return subprocess.run([folder / "program"], **options, timeout=60)


class CompiledPolicy:
    def __init__(self, folder, policy, *flags):
        build(folder, *flags, "-shared", "-fPIC", "policy.c", "-lm", "-o", "policy.so")
        self._library = ctypes.CDLL(str(folder / "policy.so"))
        self._actions = policy.actor.spaces.action.size
        self.state = np.full(max(policy.actor.chain.state_size, 1), np.nan, np.float32)

    def reset(self):
        self._library.policy_reset(self.state.ctypes)

    def __call__(self, readings, controller_action=None):
        """The status and the action."""
        readings, action = np.array(readings, float), np.full(self._actions, UNTOUCHED)
        advice = None if controller_action is None else np.array(controller_action, float).ctypes
        status = self._library.policy_step(
            self.state.ctypes, readings.ctypes, advice, action.ctypes
        )
        assert (action == UNTOUCHED).all() == (status < 0)
        return status, action
