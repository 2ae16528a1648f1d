"""The failures that the product explains in a sentence, and the exit status of each."""

import signal

from rl_service.simulator.errors import USER_CODE_ERRORS as USER_CODE_ERRORS
from rl_service.simulator.errors import describe as describe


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
