"""Messages between the trainer and a worker process, over a socket pair that only they hold.

A frame is a header and one encoded value. The header holds a mark, the version, the value's length
and its checksum, and then a checksum of its own, so that nobody waits for a garbled length.
"""

from __future__ import annotations

import socket
import struct
import time
import zlib
from typing import Any, Callable

from . import codec

VERSION = 1  # of the frame, the codec and the calls of `EnvHost`
_MARK = b"RLS"
_FIELDS, _CHECKSUM = struct.Struct("<3sBQI"), struct.Struct("<I")
# Past a deadline, an answer that was ready in time still has to be carried across.
_LEAST_PATIENCE_SECONDS = 0.05
_MOST_BYTES_A_READ = 1 << 20


class Garbled(ValueError):
    """The bytes are not a frame that this version wrote."""


def frame(message: Any) -> bytes:
    payload = codec.encode(message)
    fields = _FIELDS.pack(_MARK, VERSION, len(payload), zlib.crc32(payload))
    return fields + _CHECKSUM.pack(zlib.crc32(fields)) + payload


def read_frame(read: Callable[[int], bytes]) -> Any:
    """`read` gives that many bytes, or fewer at the end, which raises EOFError here."""
    header = _read_all(read, _FIELDS.size + _CHECKSUM.size)
    fields, (seal,) = header[: _FIELDS.size], _CHECKSUM.unpack_from(header, _FIELDS.size)
    mark, version, length, checksum = _FIELDS.unpack(fields)
    if mark != _MARK or seal != zlib.crc32(fields):
        raise Garbled("its header is damaged")
    if version != VERSION:
        raise Garbled(f"it has version {version}, and this is version {VERSION}")
    payload = _read_all(read, length)
    if checksum != zlib.crc32(payload):
        raise Garbled("its checksum is wrong")
    try:
        return codec.decode(payload)
    except ValueError as error:
        raise Garbled(str(error)) from None


def _read_all(read: Callable[[int], bytes], count: int) -> bytes:
    parts = []
    while count:
        parts.append(read(min(count, _MOST_BYTES_A_READ)))
        if not parts[-1]:
            raise EOFError
        count -= len(parts[-1])
    return b"".join(parts)


class Channel:
    """Raises TimeoutError past a deadline, and EOFError or OSError if the other end has gone.

    It keeps to the deadline in the middle of a message too. A deadline is a `time.monotonic()`
    value, or None for never.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")  # so that header and value take one system call

    def send(self, message: Any, deadline: float | None = None) -> None:
        data = frame(message)
        self._allow_until(deadline)
        self._socket.sendall(data)

    def receive(self, deadline: float | None = None) -> Any:
        self._allow_until(deadline)
        return read_frame(self._reader.read)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _allow_until(self, deadline: float | None) -> None:
        left = deadline and max(deadline - time.monotonic(), _LEAST_PATIENCE_SECONDS)
        if left != self._socket.gettimeout():
            self._socket.settimeout(left)
