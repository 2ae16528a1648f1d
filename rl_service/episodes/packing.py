"""Plain values and arrays as msgpack, within limits that bound the memory of reading them.

Keys of the data are text or integers, which leaves maps with binary keys free to mark what msgpack
lacks: `{b"dtype", b"shape", b"data"}` is an array, and `{b"tuple"}` is a tuple.
"""

import re
from collections.abc import Mapping, Sized
from typing import Any, TypeVar

import msgpack
import numpy as np

from rl_service.errors import UsageError

MAX_BYTES = 16 * 2**20
MAX_VALUES = 500_000  # An array counts as a handful, whatever its size.
MAX_DEPTH = 32

_PLAIN_DTYPE = re.compile(r"[<>|][biufcSU][1-9][0-9]{0,5}")
_Container = TypeVar("_Container", bound=Sized)


class TooLarge(UsageError):
    """The value is past `MAX_BYTES` or `MAX_VALUES`; a part of it may fit."""


def pack(value: Any) -> bytes:
    """Refuses whatever `unpack` would."""
    try:
        packed: bytes = msgpack.packb(_encode(value, _Budget(), 0))
    except (OverflowError, UnicodeError) as error:
        raise UsageError(f"it holds a value that msgpack cannot store ({error})") from error
    if len(packed) > MAX_BYTES:
        raise TooLarge(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return packed


def unpack(packed: bytes) -> Any:
    budget = _Budget()
    try:
        # Skipping allocates nothing, and proves that each list is as long as it claims to be.
        scout = msgpack.Unpacker(max_buffer_size=MAX_BYTES)
        scout.feed(packed)
        scout.skip()
        raw = msgpack.unpackb(
            packed,
            strict_map_key=False,
            list_hook=budget.spend,
            object_hook=budget.spend,
            max_array_len=MAX_VALUES,
            max_map_len=MAX_VALUES,
            max_ext_len=0,
        )
        return _decode(raw, 0)
    except UsageError:
        raise
    except msgpack.StackError as error:
        raise _too_deep() from error
    except (msgpack.UnpackException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"it is malformed or past a limit ({error})") from error


class _Budget:
    def __init__(self) -> None:
        self._left = MAX_VALUES

    def spend(self, container: _Container) -> _Container:
        self._left -= len(container) + 1
        if self._left < 0:
            raise TooLarge(f"it holds more than the limit of {MAX_VALUES:,} values")
        return container


def _encode(value: Any, budget: _Budget, depth: int, key: Any = "a value") -> Any:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise UsageError(f"{key!r:.80} is beyond 64 bits, which msgpack cannot store; use text")
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, np.ndarray):
        dtype, shape = _plain_dtype(value.dtype.str).str, budget.spend(value.shape)
        return budget.spend({b"dtype": dtype, b"shape": shape, b"data": value.tobytes()})
    if isinstance(value, Mapping):
        return budget.spend({_key(k): _encode(v, budget, depth + 1, k) for k, v in value.items()})
    if isinstance(value, list | tuple):
        items = budget.spend([_encode(item, budget, depth + 1, key) for item in value])
        return budget.spend({b"tuple": items}) if isinstance(value, tuple) else items
    raise UsageError(f"it holds a {type(value).__name__}, which is not a plain value or an array")


def _decode(raw: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(raw, list):
        return [_decode(item, depth + 1) for item in raw]
    if not isinstance(raw, dict):
        return raw
    if raw.keys() == {b"tuple"} and isinstance(raw[b"tuple"], list):
        return tuple(_decode(raw[b"tuple"], depth))
    if raw.keys() == {b"dtype", b"shape", b"data"}:
        array = np.frombuffer(raw[b"data"], _plain_dtype(raw[b"dtype"]))
        return array.reshape(raw[b"shape"]).copy()
    if b"nd" in raw:
        raise UsageError("it holds a msgpack-numpy array, which may be pickled objects")
    return {_key(key): _decode(item, depth + 1) for key, item in raw.items()}


def _plain_dtype(name: Any) -> np.dtype:
    if not (isinstance(name, str) and _PLAIN_DTYPE.fullmatch(name)):
        raise UsageError(
            f"it holds an array of dtype {name!r:.20}; only numbers and text are allowed, "
            "since arrays of objects would need pickle"
        )
    return np.dtype(name)


def _key(key: Any) -> str | int:
    if isinstance(key, np.integer):
        return int(key)
    if not isinstance(key, str | int):
        raise UsageError(f"it holds the key {key!r:.40}, which is neither text nor an integer")
    return key


def _too_deep() -> UsageError:
    return UsageError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
