"""Plain values and numeric arrays as bytes, and back, with every type and bit kept.

A value is a one-byte tag and its content. Numbers are little-endian, and an array names its own
byte order. Decoding builds nothing but the types below, so it can run no code.
"""

from __future__ import annotations

import functools
import math
import re
import struct
from typing import Any

import numpy as np

_COUNTED = struct.Struct("<cI")
_COUNT, _FLOAT = struct.Struct("<I"), struct.Struct("<d")
_CONSTANTS = {ord("N"): None, ord("T"): True, ord("F"): False}
_INT, _REAL, _TEXT, _BYTES, _LIST, _TUPLE, _DICT, _ARRAY, _SCALAR = b"ifsbltdag"
_NUMERIC = re.compile(rb"[<>|][biuf]\d\d?")


def encode(value: Any) -> bytes:
    """Raises TypeError if the value holds anything else."""
    parts: list[bytes] = []
    _write(value, parts)
    return b"".join(parts)


def decode(data: bytes) -> Any:
    """Raises ValueError unless `data` is exactly one value."""
    try:
        value, end = _read(data, 0)
    except (struct.error, IndexError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a value ({error})") from None
    if end != len(data):
        raise ValueError("not one whole value")
    return value


def _write(value: Any, parts: list[bytes]) -> None:
    kind = type(value)
    if kind is float:
        parts.append(b"f" + _FLOAT.pack(value))
    elif kind is bool or value is None:
        parts.append(b"N" if value is None else b"T" if value else b"F")
    elif isinstance(value, str):
        text = value.encode("utf-8", "surrogatepass")
        parts.append(_COUNTED.pack(b"s", len(text)) + text)
    elif kind is tuple or kind is list:
        parts.append(_COUNTED.pack(b"t" if kind is tuple else b"l", len(value)))
        for part in value:
            _write(part, parts)
    elif isinstance(value, dict):
        parts.append(_COUNTED.pack(b"d", len(value)))
        for key, part in value.items():
            _write(key, parts)
            _write(part, parts)
    elif isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf":
        tag = b"a" if isinstance(value, np.ndarray) else b"g"
        parts += tag, _array_header(value.dtype, value.shape), value.tobytes()
    elif isinstance(value, int):  # of any size: a generator's state has 128 bits
        digits = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        parts.append(_COUNTED.pack(b"i", len(digits)) + digits)
    elif isinstance(value, float):
        _write(float(value), parts)
    elif isinstance(value, bytes):
        parts.append(_COUNTED.pack(b"b", len(value)) + value)
    else:
        raise TypeError(f"a {kind.__name__} is neither a plain value nor a numeric array")


def _read(data: bytes, start: int) -> tuple[Any, int]:
    """The value that starts there, and where it ends."""
    tag, start = data[start], start + 1
    if tag == _REAL:
        return _FLOAT.unpack_from(data, start)[0], start + _FLOAT.size
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], start
    if tag in (_ARRAY, _SCALAR):
        array, end = _read_array(data, start)
        return (array if tag == _ARRAY else array[()]), end
    count, start = _COUNT.unpack_from(data, start)[0], start + _COUNT.size
    if tag in (_TUPLE, _LIST, _DICT):
        parts = []
        for _ in range(2 * count if tag == _DICT else count):
            part, start = _read(data, start)
            parts.append(part)
        if tag == _DICT:
            return dict(zip(parts[::2], parts[1::2])), start
        return (tuple(parts) if tag == _TUPLE else parts), start
    content, end = data[start : start + count], start + count
    if tag == _TEXT:
        return content.decode("utf-8", "surrogatepass"), end
    if tag == _INT:
        return int.from_bytes(content, "little", signed=True), end
    if tag == _BYTES:
        return content, end
    raise ValueError(f"the tag {tag} is unknown")


def _read_array(data: bytes, start: int) -> tuple[np.ndarray, int]:
    content = start + 5 + 4 * data[start + 4]
    dtype, shape, size = _parse_array_header(data[start:content])
    if content + size > len(data):
        raise ValueError("an array is cut short")
    return np.ndarray(shape, dtype, data, content).copy(), content + size


# A simulator sends the same few kinds of array at every step.
@functools.lru_cache(256)
def _array_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<4sB{len(shape)}I", dtype.str.encode(), len(shape), *shape)


@functools.lru_cache(256)
def _parse_array_header(header: bytes) -> tuple[np.dtype, tuple[int, ...], int]:
    """The dtype, the shape, and the number of bytes that follow."""
    name, _, *shape = struct.unpack(f"<4sB{header[4]}I", header)
    if not _NUMERIC.fullmatch(name := name.rstrip(b"\0")):
        raise ValueError(f"the dtype {name!r} is not numeric")
    dtype = np.dtype(name.decode())
    return dtype, tuple(shape), dtype.itemsize * math.prod(shape)
