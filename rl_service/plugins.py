"""Finding the user's own code by a `module:name` reference."""

import functools
import importlib
import os
import sys
from typing import Any

from rl_service.config.text import suggest
from rl_service.errors import USER_CODE_ERRORS, UsageError, describe


def import_user_module(name: str) -> Any:
    """From the Python path, or else the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except USER_CODE_ERRORS as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module '{name}' on the Python path or in {os.getcwd()}. "
                "Write module:name, without .py, and check PYTHONPATH."
            ) from None
        raise UsageError(f"Importing '{name}' failed: {describe(error)}") from error


def load_callable(reference: str) -> Any:
    module_name, _, name = reference.partition(":")
    module = import_user_module(module_name)
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"'{module_name}' has no '{name}'.{suggest(name, dir(module))}") from None
    if not callable(found):
        raise UsageError(f"{reference} is not a function or class. Name one that is.")
    return found
