"""A `state_dict()` as JSON plus named arrays, and back, with every type and bit kept."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

State = dict[str, Any]
Arrays = dict[str, np.ndarray]


def split(state: Any) -> tuple[Any, Arrays]:
    """Raises TypeError if the state holds anything but plain values and numeric arrays."""
    arrays: Arrays = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            name = path if path not in arrays else f"{path}#{len(arrays)}"
            arrays[name] = np.asarray(value, order="C")
            return {"$array" if isinstance(value, np.ndarray) else "$scalar": name}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, bytes):
            return {"$bytes": value.hex()}
        if type(value) in (list, tuple):
            parts = [encode(part, f"{path}/{index}") for index, part in enumerate(value)]
            return parts if isinstance(value, list) else {"$tuple": parts}
        if isinstance(value, dict):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: encode(part, f"{path}/{key}") for key, part in value.items()}
            return {"$dict": encode(list(map(list, value.items())), path)}
        raise TypeError(f"a {type(value).__name__} is neither a plain value nor a numeric array")

    return encode(state, ""), arrays


def join(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match tree:
        case list():
            return [join(part, arrays) for part in tree]
        case {"$array": name}:
            return arrays[name]
        case {"$scalar": name}:
            return arrays[name][()]
        case {"$float": text}:
            return float(text)
        case {"$bytes": digits}:
            return bytes.fromhex(digits)
        case {"$tuple": parts}:
            return tuple(join(parts, arrays))
        case {"$dict": pairs}:
            return dict(join(pairs, arrays))
        case dict():
            return {key: join(part, arrays) for key, part in tree.items()}
    return tree


def digest(state: Any) -> str:
    """A hash of the content, whatever files it came from."""
    tree, arrays = split(state)
    hasher = xxhash.xxh3_128(json.dumps(tree, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()


def first_non_finite(state: Any) -> str | None:
    """The name of an array that holds a NaN or an infinity, if any does."""
    return next((name for name, a in split(state)[1].items() if not np.isfinite(a).all()), None)
