"""Messages between the trainer and a worker process, over a socket pair that only they hold."""

import pickle
import socket
import struct
import time
from typing import Any

_LENGTH = struct.Struct(">Q")
# Past a deadline, an answer that was ready in time still has to be carried across.
_LEAST_PATIENCE_SECONDS = 0.05


class Channel:
    """Raises TimeoutError past a deadline, and EOFError or OSError if the other end has gone.

    Unlike multiprocessing's connections, it keeps to the deadline in the middle of a message too.
    A deadline is a `time.monotonic()` value, or None for never.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, message: Any, deadline: float | None = None) -> None:
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._allow_until(deadline)
        self._socket.sendall(_LENGTH.pack(len(payload)) + payload)

    def receive(self, deadline: float | None = None) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size, deadline))
        return pickle.loads(self._read(length, deadline))

    def close(self) -> None:
        self._socket.close()

    def _read(self, count: int, deadline: float | None) -> bytearray:
        self._allow_until(deadline)
        data = bytearray(count)
        missing = memoryview(data)
        while missing:
            if not (received := self._socket.recv_into(missing)):
                raise EOFError
            missing = missing[received:]
        return data

    def _allow_until(self, deadline: float | None) -> None:
        left = deadline and max(deadline - time.monotonic(), _LEAST_PATIENCE_SECONDS)
        self._socket.settimeout(left)
