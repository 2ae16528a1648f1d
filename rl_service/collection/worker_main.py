"""The program in a worker process: builds one environment, then answers calls until hung up on."""

import contextlib
import os
import signal
import socket
import sys
import warnings

from rl_service.collection.channel import Channel
from rl_service.envs.host import EnvHost
from rl_service.errors import RlServiceError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(channel: Channel) -> None:
    """Every answer is a result or an `RlServiceError`. The first says whether the build worked."""
    spec, python_path = channel.receive()
    # The trainer's whole sys.path was for us; it would break a simulator that has its own Python.
    del os.environ["PYTHONPATH"]
    if python_path is not None:
        os.environ["PYTHONPATH"] = python_path
    try:
        host = EnvHost(spec)
    except RlServiceError as error:
        channel.send(error)
        return
    with contextlib.closing(host):
        channel.send(None)
        while True:
            method, arguments = channel.receive()
            try:
                answer = getattr(host, method)(*arguments)
            except RlServiceError as error:
                answer = error
            channel.send(answer)


def _leave_stopping_to_the_trainer() -> None:
    """With a handler, since children would inherit SIG_IGN and could then not be terminated."""

    def restore_defaults() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    os.register_at_fork(after_in_child=restore_defaults)


def _hush_tf_agents() -> None:
    """What importing it prints would be repeated by every worker."""
    warnings.filterwarnings("ignore", category=SyntaxWarning)
    with contextlib.suppress(ImportError):
        from gym_notices.notices import notices

        notices.clear()


if __name__ == "__main__":
    _leave_stopping_to_the_trainer()
    _hush_tf_agents()
    end = socket.socket(fileno=int(sys.argv.pop()))
    end.set_inheritable(False)
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Channel(end))
