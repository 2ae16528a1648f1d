"""The `--observers` flag."""

from collections.abc import Iterable

from rl_service.collection.observers import Observer
from rl_service.errors import USER_CODE_ERRORS, UsageError, describe
from rl_service.plugins import load_callable

OBSERVERS_HELP = "Observer subclasses to call, as module:Class."


def make_observers(references: Iterable[str]) -> list[Observer]:
    observers = []
    for reference in references:
        kind = load_callable(reference)
        try:
            observers.append(kind())
        except USER_CODE_ERRORS as error:
            raise UsageError(f"Could not make {reference}: {describe(error)}") from error
        if not isinstance(observers[-1], Observer):
            raise UsageError(f"{reference} must be a subclass of rl_service.Observer.")
    return observers
