"""The command line's output: our log on stderr, results on stdout, and nobody else's noise."""

import contextlib
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from rl_service.cli import streams
from rl_service.compatibility import AroundTensorFlowImport
from rl_service.noise import lines_dropped
from rl_service.simulator.server import hush_tf_agents

# As it loads, a current TensorFlow logs before it has read any setting.
_LOADING_NOISE = "^(WARNING: All log messages before absl::|I0000 )"
_result_descriptor = 1


class NotPassed(Exception):
    """The command did its work and has shown the result, which --strict does not accept."""

    exit_status = 3


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # Looked up each time, since a progress bar swaps it to keep itself at the bottom.
        with contextlib.suppress(OSError):
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def set_up() -> None:
    """Must run before TensorFlow is imported. Only the command line does this, not the library."""
    ours = logging.getLogger("rl_service")
    ours.handlers, ours.propagate = [_StderrHandler()], False
    ours.setLevel(logging.INFO)
    if os.environ.get("RL_SERVICE_DEBUG"):
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if sys.version_info >= (3, 12):
        sys.meta_path.insert(0, AroundTensorFlowImport(lambda: lines_dropped(_LOADING_NOISE)))
    for name in ("tensorflow", "absl", "tf2onnx"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.filterwarnings(
        "ignore", module=r"(tensorflow|tf_agents|(tf_)?keras|gym|pygame|glfw)\b"
    )
    hush_tf_agents()


@contextlib.contextmanager
def stdout_reserved(reserve: bool) -> Iterator[None]:
    """Sends what simulators print, from C too, to stderr, so that stdout holds only the JSON."""
    global _result_descriptor
    if not reserve:
        yield
        return
    _result_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        streams.flush()
        os.dup2(_result_descriptor, 1)
        os.close(_result_descriptor)
        _result_descriptor = 1


def print_json(result: dict[str, Any]) -> None:
    with open(_result_descriptor, "w", closefd=False) as stdout:
        print(json.dumps(result), file=stdout)


def command_line(command: str) -> str:
    """How to run another command, in the way that this one was started."""
    if "BUILD_WORKING_DIRECTORY" in os.environ:
        return f"bazel run //rl_service:{command.replace('-', '_')} --"
    if sys.argv[0].endswith("__main__.py"):
        return f"{_short(sys.executable)} -m rl_service {command}"
    return f"{_short(sys.argv[0])} {command}"


def _short(program: str) -> str:
    folder, name = os.path.split(os.path.abspath(program))
    if folder in os.get_exec_path():
        return name
    return min(program, os.path.relpath(program), key=len)
