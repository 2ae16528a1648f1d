"""The two ways in which a simulator fails, and how its exceptions are quoted."""

import os
import traceback

# What to catch around a user's code. Simulators do call sys.exit(), even with status 0, on failure.
USER_CODE_ERRORS = (Exception, SystemExit)


class Refusal(Exception):
    """The simulator, or a policy in code, cannot be used as it was given."""

    def own_traceback(self) -> str:
        """The exception behind this one, without our frames; '' if there is none."""
        if not (cause := self.__cause__):
            return ""
        machinery = (os.path.dirname(__file__) + os.sep, "<frozen importlib")
        frames = [
            frame
            for frame in traceback.extract_tb(cause.__traceback__)
            if not frame.filename.startswith(machinery) and frame.name != "import_module"
        ]
        lines = traceback.format_list(frames) + traceback.format_exception_only(type(cause), cause)
        return "".join(["Traceback (most recent call last):\n", *lines]).rstrip() if frames else ""


class Fault(Exception):
    """A call raised, or returned something unusable."""

    @classmethod
    def raised(cls, name: str, error: BaseException) -> "Fault":
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
        return cls(f"{name}() raised {describe(error)} ({where})")


def describe(error: BaseException) -> str:
    """Someone else's exception, short enough to quote in a message of ours."""
    text = str(error).strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
