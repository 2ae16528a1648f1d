"""Reducing an environment's `info` to values that can be stored and sent to another process."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

_ALREADY_PLAIN = (bool, int, float, str, bytes, type(None))
_MAX_DEPTH = 8


def to_plain(value: Any, depth: int = 0) -> Any:
    """A copy made of dicts, lists, numbers, text and numeric arrays.

    Times become ISO 8601 text. Anything else, which only pickle could store, becomes None.
    """
    if type(value) in _ALREADY_PLAIN:
        return value
    if isinstance(value, np.generic):
        if isinstance(value, np.datetime64):
            return str(value)
        return item if type(item := value.item()) in _ALREADY_PLAIN else None
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {str(key): to_plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy() if value.dtype.kind in "biuf" else to_plain(value.tolist(), depth + 1)
    if isinstance(value, (list, tuple)):
        return [to_plain(part, depth + 1) for part in value]
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), None)
