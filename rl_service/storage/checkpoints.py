"""Checkpoints: folders of named parts, each folder committed by one rename."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from rl_service.config.private import holds_text
from rl_service.errors import DamageError
from rl_service.storage import files
from rl_service.storage.state import State, join, split
from rl_service.storage.upgrade import upgrade

FORMAT_VERSION = 3
_DIGITS = 8
_MANIFEST = "manifest.json"
_VALUES = "state.json"
_REPLAY = "replay.json"


@dataclass(frozen=True)
class Checkpoint:
    """A verified checkpoint in memory, so that pruning cannot take it from under a reader."""

    path: Path
    summary: dict[str, Any]
    parts: dict[str, State]
    replay: dict[str, Any]

    @property
    def train_step(self) -> int:
        return self.summary["train_step"]


def read_checkpoint(path: Path) -> Checkpoint:
    """Raises DamageError, naming the file, unless all that the manifest lists is intact."""
    manifest = _read_manifest(path)
    data = {name: files.read_verified(path / name, c) for name, c in manifest["files"].items()}
    values, parts = json.loads(data[_VALUES]), {}
    for name in manifest["parts"]:
        if name not in values:
            raise DamageError(f"{path / _VALUES} is damaged: it lacks the listed part {name}.")
        arrays = data.get(f"{name}.safetensors")
        parts[name] = join(values[name], safetensors.numpy.load(arrays) if arrays else {})
    upgrade(parts, manifest["format_version"])
    return Checkpoint(path, manifest["summary"], parts, json.loads(data[_REPLAY]))


def read_summary(path: Path) -> dict[str, Any]:
    return _read_manifest(path)["summary"]


def read_replay(path: Path) -> dict[str, Any]:
    """A checkpoint's replay metadata, without reading its weights."""
    return json.loads(files.read_verified(path / _REPLAY, _read_manifest(path)["files"][_REPLAY]))


def _read_manifest(path: Path) -> dict[str, Any]:
    return files.read_sealed_json(path / _MANIFEST, FORMAT_VERSION)


class CheckpointStore:
    """The checkpoints in one folder, named by serial number."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("[0-9]" * _DIGITS))

    def commit(
        self, summary: dict[str, Any], parts: Mapping[str, State], replay: dict[str, Any]
    ) -> tuple[Path, int]:
        """Returns the new checkpoint's path and its size in bytes."""
        content, values = {}, {}
        for name, state in parts.items():
            values[name], arrays = split(state)
            if arrays:
                content[f"{name}.safetensors"] = safetensors.numpy.save(arrays)
        content[_VALUES] = json.dumps(values, allow_nan=False).encode()
        content[_REPLAY] = json.dumps(replay, allow_nan=False).encode()
        content[_MANIFEST] = files.seal_json(
            {
                "format_version": FORMAT_VERSION,
                "summary": summary,
                "parts": list(parts),
                "files": {name: files.checksum(data) for name, data in content.items()},
            }
        )
        serial = max((int(path.name) for path in self.paths()), default=0) + 1
        path = self.folder / f"{serial:0{_DIGITS}d}"
        # Not the state alone: a snapshot, or the buffer's owner, may hold the arguments too.
        private = holds_text(parts.get("config", {}))
        with files.staged(path) as temporary:
            temporary.mkdir()
            for name, data in content.items():
                files.write_new(temporary / name, data, private)
        return path, sum(map(len, content.values()))

    def prune(self, keep: int) -> None:
        """Keeps the newest checkpoint at each of the last `keep` points of progress.

        So saving again at one train step, as each failed attempt does, costs no older checkpoint.
        """
        kept: set[object] = set()
        for path in reversed(self.paths()):
            if len(kept) < keep and (progress := _progress(path)) not in kept:
                kept.add(progress)
            else:
                files.discard(path)
                files.sync(self.folder)  # or a power cut could bring it back without its segments


def _progress(path: Path) -> object:
    try:
        summary = read_summary(path)
    except DamageError:
        return path
    # A warm-up is all train step 0, and a live run may go on for ever at any one.
    moves_on = not summary["train_step"] or "live" in summary
    return summary["train_step"], moves_on and summary.get("env_steps")
