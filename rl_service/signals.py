"""Turning signals, and a limit of time, into an orderly stop."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from rl_service.errors import Stopped

Handler = Callable[[int, FrameType | None], None]

# One request can arrive twice, sent to the process group and passed on by make or a shell.
_ECHO_SECONDS = 0.5
_CTRL_C_ECHO_SECONDS = 0.2  # less, so that pressing it twice still quits


class OutOfTime(Stopped):
    """`--max_hours` has passed."""

    def __init__(self) -> None:
        KeyboardInterrupt.__init__(self, "stopped by --max_hours")
        self.exit_status = os.EX_TEMPFAIL


def stop_signals() -> list[signal.Signals]:
    """Batch schedulers warn with SIGUSR1 or SIGUSR2. Under `nohup`, SIGHUP stays ignored.

    Where the program that called us has its own use for one of those three, it keeps it.
    """
    others = signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP
    return [signal.SIGINT, signal.SIGTERM, *(n for n in others if _is_free(signal.getsignal(n)))]


def _is_free(handler: object) -> bool:
    return handler is signal.SIG_DFL or getattr(handler, "__module__", "").startswith("rl_service.")


@contextlib.contextmanager
def handling_signals(handler: Handler) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no handlers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.signal(number, handler) for number in stop_signals()}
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

    def __init__(self, max_hours: float | None = None) -> None:
        self.signal_number: int | None = None
        self._is_deferring, self._heard_at = False, 0.0
        self._deadline = max_hours and time.monotonic() + 3600 * max_hours

    def defer(self) -> None:
        self._is_deferring = True

    def __call__(self, number: int, _: FrameType | None) -> None:
        if self.signal_number is None:
            self.signal_number, self._heard_at = number, time.monotonic()
            if not self._is_deferring:
                raise Stopped(number)
            _say("Stopping after this step, with a checkpoint. Ctrl-C again quits at once.")
        elif number == signal.SIGINT and time.monotonic() - self._heard_at > _CTRL_C_ECHO_SECONDS:
            _quit(number)

    def cancel(self) -> None:
        """For a stop that could not be carried out, so that the failure is what gets reported."""
        self.signal_number = None

    def raise_if_requested(self) -> None:
        if self.signal_number is not None:
            raise Stopped(self.signal_number)

    def raise_if_due(self) -> None:
        """As `raise_if_requested`, and once the time is up."""
        self.raise_if_requested()
        if self._deadline and time.monotonic() >= self._deadline:
            raise OutOfTime


@contextlib.contextmanager
def stoppable(max_hours: float | None = None) -> Iterator[StopRequest]:
    stop = StopRequest(max_hours)
    with handling_signals(stop), _quitting_at_a_second_signal():
        try:
            yield stop
        except Exception:
            # The signal's doing, as when it cuts an import short or ends the simulator too.
            stop.raise_if_requested()
            raise


@contextlib.contextmanager
def _quitting_at_a_second_signal() -> Iterator[None]:
    """From a thread, since no handler runs while a simulator hangs in C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def watch(arrivals: socket.socket, numbers: list[signal.Signals]) -> None:
        first = None
        while arrival := arrivals.recv(1):
            if arrival[0] in numbers:
                first = first or time.monotonic()
                if time.monotonic() - first > _ECHO_SECONDS:
                    _quit(arrival[0])

    near, far = socket.socketpair()
    far.setblocking(False)
    watcher = threading.Thread(target=watch, args=(near, stop_signals()), daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(far.fileno(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        far.shutdown(socket.SHUT_WR)
        watcher.join()
        near.close()
        far.close()


# Or a signal to a simulator's forked child would count as one of ours.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def _quit(number: int) -> None:
    _say("Quitting. The last checkpoint is whole.")
    os._exit(128 + number)


def _say(message: str) -> None:
    # Not through logging: the handler may have interrupted a write to the same stream.
    with contextlib.suppress(OSError):
        os.write(2, f"\n{message}\n".encode())
