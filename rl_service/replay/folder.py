"""Reading and writing whole buffers of environment steps, with no table and no TensorFlow."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.log import ReplayLog
from rl_service.replay.metadata import FILE_NAME, ReplayMetadata
from rl_service.replay.segments import SegmentFolder
from rl_service.storage import files
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.run_folder import RunFolder


def empty_metadata(
    spaces: Spaces, capacity: int, n_step: int = 1, backend: str | None = None
) -> ReplayMetadata:
    return ReplayMetadata(
        backend=backend,
        capacity=capacity,
        sequence_length=n_step + 1,
        data_spec={"kind": "steps", **spaces.describe()},
    )


@dataclass(frozen=True)
class StoredSteps:
    folder: Path
    metadata: ReplayMetadata
    spaces: Spaces

    @classmethod
    def at(cls, folder: Path, metadata: ReplayMetadata) -> "StoredSteps":
        if metadata.data_spec["kind"] != "steps":
            raise UsageError(
                f"{folder} was saved by a ReplayBufferManager with a spec of its own. Give a run, "
                "or a folder from populate or import-replay."
            )
        return cls(folder, metadata, Spaces.from_description(metadata.data_spec))

    @classmethod
    def of_checkpoint(cls, run: RunFolder, checkpoint: Checkpoint) -> "StoredSteps":
        return cls.at(run.replay, ReplayMetadata.from_json(checkpoint.replay, checkpoint.path))

    @property
    def num_frames(self) -> int:
        return self.metadata.num_frames

    @functools.cached_property
    def segments(self) -> SegmentFolder:
        return SegmentFolder(self.folder, self.spaces.step_dtype)

    def chunks(self) -> Iterator[np.ndarray]:
        """Verified rows of `spaces.step_dtype`, oldest first, and perhaps read-only."""
        return self.segments.chunks(self.metadata)


def open_steps(path: str | os.PathLike[str]) -> StoredSteps:
    """The steps in a buffer folder, or in a run's newest checkpoint. Writes nothing.

    They stay whole and readable however the folder's writer goes on.
    """
    steps = _newest_steps(path)
    while not steps.segments.pin(steps.metadata.all_segments):
        if (newer := _newest_steps(path)).metadata == steps.metadata:
            break  # not pruned meanwhile but lost, which reading will report
        steps = newer
    return steps


def _newest_steps(path: str | os.PathLike[str]) -> StoredSteps:
    run = RunFolder(path)
    if run.is_run():
        return run.read_newest(lambda checkpoint: StoredSteps.of_checkpoint(run, checkpoint))
    if not (run.path / FILE_NAME).exists():
        found = f"has no {FILE_NAME}" if run.path.exists() else "does not exist"
        raise UsageError(f"{path} {found}. Give a run, or a folder from populate or import-replay.")
    return StoredSteps.at(run.path, ReplayMetadata.read(run.path))


def write_steps(
    folder: str | os.PathLike[str], spaces: Spaces, chunks: Iterable[np.ndarray]
) -> int:
    """Makes a new buffer folder, which appears whole or not at all. Returns its step count."""
    target = Path(folder).expanduser().absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} already exists. Give a new folder.")
    with files.staged(target) as temporary:
        log = ReplayLog(temporary, spaces.step_dtype, empty_metadata(spaces, sys.maxsize))
        for rows in chunks:
            log.append(rows)
        log.seal().fitted().publish(temporary)
    return log.num_rows
