"""The failures that the product explains in a sentence, and the exit status of each."""

import signal

# What to catch around a user's code. Simulators do call sys.exit(), even with status 0, on failure.
USER_CODE_ERRORS = (Exception, SystemExit)


class RlServiceError(Exception):
    """A failure whose message names the cause and the fix, so that it needs no traceback."""

    exit_status = 1


class UsageError(RlServiceError, ValueError):
    """The request was refused, and nothing was written."""

    exit_status = 2


class DamageError(RlServiceError):
    """A stored file is missing, cut short or altered."""


class RunError(RlServiceError):
    """Something went wrong while running."""


class Stopped(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the work. Not an `Exception`, so that no broad handler eats it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.exit_status = 128 + signal_number


def describe(error: BaseException) -> str:
    """Someone else's exception, short enough to quote in a message of ours."""
    text = str(error).strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
