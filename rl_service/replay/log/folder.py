"""Reading and writing whole buffers of environment steps, with no table and no TensorFlow."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rl_service.config.simulator import NO_SIMULATOR
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.log.journal_tail import JournalTail
from rl_service.replay.log.metadata import FILE_NAME, ReplayMetadata
from rl_service.replay.log.replay_log import ReplayLog
from rl_service.replay.log.segments import SegmentFolder
from rl_service.storage import files
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.journal_format import Backlog
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State

log = logging.getLogger(__name__)


def empty_metadata(
    spaces: Spaces, capacity: int, n_step: int = 1, backend: str | None = None
) -> ReplayMetadata:
    return ReplayMetadata(
        backend=backend,
        capacity=capacity,
        sequence_length=n_step + 1,
        data_spec={"kind": "steps", **spaces.describe()},
    )


@dataclass(frozen=True, eq=False)
class StoredSteps:
    folder: Path
    metadata: ReplayMetadata
    spaces: Spaces
    segments: SegmentFolder
    journaled: np.ndarray | None = None  # rows beyond the commit
    plant: State | None = None  # the plant file, if that and no simulator gave the spaces
    names: State = field(default_factory=dict)  # of the readings and actions, where they are known

    @classmethod
    def at(cls, folder: Path, metadata: ReplayMetadata) -> "StoredSteps":
        if metadata.data_spec["kind"] != "steps":
            raise UsageError(
                f"{folder} was saved by a ReplayBufferManager with a spec of its own. Give a run, "
                "or a folder from populate or import-replay."
            )
        spaces = Spaces.from_description(metadata.data_spec)
        known = {name: metadata.owner[name] for name in metadata.owner.keys() & {"plant", "names"}}
        return cls(folder, metadata, spaces, SegmentFolder(folder, spaces.step_dtype), **known)

    @classmethod
    def of_checkpoint(cls, run: RunFolder, checkpoint: Checkpoint) -> "StoredSteps":
        steps = cls.at(run.replay, ReplayMetadata.from_json(checkpoint.replay, checkpoint.path))
        config, names = (checkpoint.parts.get(name, {}) for name in ("config", "names"))
        plant = config.get("plant") if config.get("env") == NO_SIMULATOR else None
        return replace(steps, plant=plant, names=names)

    @property
    def num_frames(self) -> int:
        return self.metadata.num_frames + (0 if self.journaled is None else len(self.journaled))

    def chunks(self) -> Iterator[np.ndarray]:
        """Verified rows of `spaces.step_dtype`, oldest first, and perhaps read-only."""
        yield from self.segments.chunks(self.metadata)
        if self.journaled is not None:
            yield self.journaled

    def followed_by(self, tail: JournalTail, backlog: Backlog) -> "StoredSteps":
        rows, last_steps = tail.rows(backlog, self.spaces)
        closed = [(*last, self.metadata.rows_logged) for last in last_steps]
        metadata = replace(self.metadata, truncations=[*self.metadata.truncations, *closed])
        return replace(self, metadata=metadata, journaled=rows if len(rows) else None)


def open_steps(path: str | os.PathLike[str]) -> StoredSteps:
    """Every step in a buffer folder or a run, those in its journal too. Writes nothing.

    They stay whole and readable however the folder's writer goes on.
    """
    steps, tail, backlog = open_commit(path)
    if backlog.damaged or backlog.lost_steps:
        log.warning("%s", backlog.account)
    return steps.followed_by(tail, backlog)


def open_commit(path: str | os.PathLike[str]) -> tuple[StoredSteps, JournalTail, Backlog]:
    """The steps that were saved last, held open, and what the journal has since."""
    steps, tail = _newest_commit(path)
    while True:
        backlog = tail.to_read()
        if steps.segments.pin(steps.metadata.all_segments) and not backlog.lost_steps:
            return steps, tail, backlog
        newer, its_tail = _newest_commit(path)
        if (newer.metadata, its_tail.mark) == (steps.metadata, tail.mark):
            return steps, tail, backlog  # not pruned meanwhile but lost, which reading will report
        steps, tail = newer, its_tail


def _newest_commit(path: str | os.PathLike[str]) -> tuple[StoredSteps, JournalTail]:
    run = RunFolder(path)
    if run.path == (owner := RunFolder(run.path.parent)).replay and owner.is_run():
        run = owner  # whose replay/ is a buffer folder, but lacks the journal
    if run.is_run():
        newest = run.read_newest(lambda checkpoint: checkpoint)
        return StoredSteps.of_checkpoint(run, newest), JournalTail.of_checkpoint(run, newest)
    if not (run.path / FILE_NAME).exists():
        found = f"has no {FILE_NAME}" if run.path.exists() else "does not exist"
        raise UsageError(f"{path} {found}. Give a run, or a folder from populate or import-replay.")
    saved = ReplayMetadata.read(run.path)
    return StoredSteps.at(run.path, saved), JournalTail.of_buffer(run, saved)


def write_steps(
    folder: str | os.PathLike[str],
    spaces: Spaces,
    chunks: Iterable[np.ndarray],
    plant: Plant | None = None,
) -> int:
    """Makes a new buffer folder, which appears whole or not at all. Returns its step count."""
    target = Path(folder).expanduser().absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} already exists. Give a new folder.")
    with files.staged(target) as temporary:
        replay = ReplayLog(temporary, spaces.step_dtype, empty_metadata(spaces, sys.maxsize))
        for rows in chunks:
            replay.append(rows)
        owner = {"plant": dict(plant.values), "names": plant.names} if plant else {}
        replace(replay.seal().fitted(), owner=owner).publish(temporary)
    return replay.num_rows
