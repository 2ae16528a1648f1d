"""Turning SIGINT and SIGTERM into an orderly stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from rl_service.errors import Stopped

Handler = Callable[[int, FrameType | None], None]


@contextlib.contextmanager
def handling_signals(handler: Handler) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no handlers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {n: signal.signal(n, handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


def raise_stopped(number: int, _: FrameType | None) -> None:
    """A handler for work that has nothing to save: unwinds, so that clean-up code runs."""
    raise Stopped(number)


class StopRequest:
    """A handler that notes the signal, for a loop to act on where its state is whole.

    Until `defer` is called there is nothing to save, so it also raises at once.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._is_deferring = False

    def defer(self) -> None:
        self._is_deferring = True

    def __call__(self, number: int, _: FrameType | None) -> None:
        if self.signal_number is None:
            self.signal_number = number
            if not self._is_deferring:
                raise Stopped(number)
            _say("Stopping after this step, with a checkpoint. Ctrl-C again quits at once.")
        elif number == signal.SIGINT:
            _say("Quitting. The last checkpoint is whole.")
            os._exit(128 + number)

    def cancel(self) -> None:
        """For a stop that could not be carried out, so that the failure is what gets reported."""
        self.signal_number = None

    def raise_if_requested(self) -> None:
        if self.signal_number is not None:
            raise Stopped(self.signal_number)


@contextlib.contextmanager
def stoppable() -> Iterator[StopRequest]:
    stop = StopRequest()
    with handling_signals(stop):
        try:
            yield stop
        except Exception:
            # The signal's doing, as when it cuts an import short or ends the simulator too.
            stop.raise_if_requested()
            raise


def _say(message: str) -> None:
    # Not through logging: the handler may have interrupted a write to the same stream.
    with contextlib.suppress(OSError):
        os.write(2, f"\n{message}\n".encode())
