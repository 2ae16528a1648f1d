"""Episode files: a msgpack stream of a header, then one checksummed record a chunk.

The header says how many bytes are committed, and is rewritten in place once they are on disk. A
file shorter than that was cut short. Bytes past it are the unfinished work of a live or killed
writer, and are ignored.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import BinaryIO

from rl_service.episodes.episode import Episode
from rl_service.episodes.packing import MAX_BYTES, TooLarge, pack, unpack
from rl_service.errors import DamageError, UsageError
from rl_service.storage.files import require_version, sync_descriptor, write_atomically

SUFFIX = ".msgpack"
FORMAT_VERSION = 1

# Both are msgpack arrays spelled with fixed-width integers, so that their sizes never change.
MAGIC = b"\x94\xb3rl-service-episodes"
_HEADER = struct.Struct(f">{len(MAGIC)}s B BQ BI")  # [name, version, committed length, CRC-32]
_RECORD = struct.Struct(">2sI BI")  # [CRC-32, binary], up to where the binary's bytes begin
_UINT32, _UINT64, _BINARY32, _PAIR_OF_UINT32 = 0xCE, 0xCF, 0xC6, b"\x92\xce"


class EpisodeWriter:
    """Appends episodes, or chunks of several in any interleaving. Readers see what was synced.

    With no `length` the file must be new. With one that `sync` returned, it is reopened there and
    what follows is dropped; 0 starts it again. An exception in a `with` block skips the sync.
    """

    def __init__(self, path: str | os.PathLike[str], length: int | None = None) -> None:
        self.path = Path(path)
        if length is None and self.path.exists():
            raise UsageError(f"{self.path} already exists. Remove it, or choose another name.")
        if not length:
            write_atomically(self.path, _header(_HEADER.size))
        self._length = self._committed = length or _HEADER.size
        self._file = _open(self.path, "r+b")
        try:
            if length:
                self._roll_back()
        except BaseException:
            self._file.close()
            raise

    def append(self, episode: Episode) -> None:
        """Writes one record, or several chunks if the episode is past the limits of one."""
        try:
            payloads = list(_payloads(episode))
        except UsageError as error:
            raise UsageError(f"Episode {episode.id} cannot be written: {error}.") from error
        self._file.seek(self._length)  # Past the last whole record, even if a write has failed.
        for payload in payloads:
            self._file.write(_record_prefix(payload))
            self._file.write(payload)
        self._length = self._file.tell()

    def sync(self) -> int:
        """Makes everything appended durable and visible, and returns the length in bytes."""
        if self._length != self._committed:
            self._flush()
            self._commit()
        return self._length

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self.sync()

    def __enter__(self) -> "EpisodeWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        self._file.close()

    def _roll_back(self) -> None:
        committed = _read_header(self._file, self.path)
        position = _HEADER.size
        while position < min(self._length, committed):
            self._file.seek(position)
            position += _RECORD.size + _read_prefix(self._file, self.path, committed)[1]
        if position != self._length:
            raise DamageError(
                f"{self.path} has no record that ends at byte {self._length:,}, so it is not the "
                "file that was being written. Restore it from a copy."
            )
        self._commit()  # First, so that a kill in between leaves a file that is whole.
        self._file.truncate(self._length)

    def _commit(self) -> None:
        self._file.seek(0)
        self._file.write(_header(self._length))
        self._flush()
        self._committed = self._length

    def _flush(self) -> None:
        self._file.flush()
        sync_descriptor(self._file.fileno())


def read_chunks(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Each record in the order written, with one in memory at a time."""
    path = Path(path)
    with _open(path, "rb") as file:
        committed = _read_header(file, path)
        while (position := file.tell()) < committed:
            prefix, size = _read_prefix(file, path, committed)
            payload = file.read(size)
            if prefix != _record_prefix(payload):
                raise _damaged(path, f"the record at byte {position:,} fails its checksum")
            try:
                chunk = Episode.from_state(unpack(payload))
            except UsageError as error:
                reason = str(error).rstrip(".")
                raise DamageError(
                    f"{path}: the record at byte {position:,} is refused: {reason}."
                ) from error
            yield chunk


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Episodes with their chunks joined: each as it ends, and then the unfinished ones."""
    running: dict[int, list[Episode]] = {}
    try:
        for chunk in read_chunks(path):
            running.setdefault(chunk.id, []).append(chunk)
            if chunk.done:
                yield Episode.join(running.pop(chunk.id))
        yield from map(Episode.join, running.values())
    except UsageError as error:
        if not running:
            raise
        raise DamageError(f"{path}: {error}") from error


def _payloads(episode: Episode) -> Iterator[bytes]:
    try:
        yield pack(episode.get_state())
    except TooLarge:
        if len(episode) < 2:
            raise
        head, tail = episode[: len(episode) // 2], episode[len(episode) // 2 :]
        head.lookback = episode.lookback
        yield from _payloads(head)
        yield from _payloads(tail)


def _header(length: int) -> bytes:
    checksum = zlib.crc32(length.to_bytes(8, "big"))
    return _HEADER.pack(MAGIC, FORMAT_VERSION, _UINT64, length, _UINT32, checksum)


def _record_prefix(payload: bytes) -> bytes:
    return _RECORD.pack(_PAIR_OF_UINT32, zlib.crc32(payload), _BINARY32, len(payload))


def _open(path: Path, mode: str) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except FileNotFoundError:
        raise DamageError(f"The episode file {path} is missing.") from None


def _read_header(file: BinaryIO, path: Path) -> int:
    """The committed length, all of which is known to be present."""
    header = file.read(_HEADER.size)
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise DamageError(f"{path} is not an episode file, or its start is damaged.")
    if len(header) < _HEADER.size:
        raise _damaged(path, "it is cut short within its header")
    _, version, _, committed, _, _ = _HEADER.unpack(header)
    require_version(version, FORMAT_VERSION, path)
    if header != _header(committed):
        raise _damaged(path, "its header fails its checksum")
    size = os.fstat(file.fileno()).st_size
    if size < committed:
        raise _damaged(path, f"it is cut short, with {size:,} of {committed:,} bytes")
    return int(committed)


def _read_prefix(file: BinaryIO, path: Path, committed: int) -> tuple[bytes, int]:
    """The start of a record, and the size of its payload."""
    position = file.tell()
    prefix = file.read(_RECORD.size)
    size = _RECORD.unpack(prefix)[-1] if len(prefix) == _RECORD.size else committed
    if position + _RECORD.size + size > committed:
        raise _damaged(path, f"the record at byte {position:,} runs past the end")
    if size > MAX_BYTES:
        raise DamageError(
            f"{path}: the record at byte {position:,} is past the limit of {MAX_BYTES >> 20} MiB."
        )
    return prefix, size


def _damaged(path: Path, reason: str) -> DamageError:
    return DamageError(f"{path} is damaged: {reason}. Copy it again from its source.")
