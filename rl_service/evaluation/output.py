"""An evaluation's folder: filled out of sight, and published only when all of it is there."""

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rl_service.errors import UsageError
from rl_service.storage import files

log = logging.getLogger(__name__)

RESULTS = "results.json"
TRAJECTORIES = {"policy": "policy_episodes.msgpack", "baseline": "baseline_episodes.msgpack"}


@contextlib.contextmanager
def staged_output(folder: Path) -> Iterator[Path]:
    """Yields a place whose files then move into `folder`, over those of an earlier evaluation."""
    _require_no_foreign_results(folder)
    # On the output's own disk, so that moving is renaming; and a refusal leaves no folder behind.
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        staging = tempfile.TemporaryDirectory(prefix=".evaluating-", dir=nearest)
    except OSError as error:
        raise UsageError(
            f"Cannot write in {nearest}: {error.strerror}. Use another --output_dir."
        ) from None
    with staging as temporary:
        yield Path(temporary)
        files.make_folder(folder)
        written = sorted(Path(temporary).iterdir(), key=lambda path: path.name == RESULTS)
        for path in written:
            files.sync(path)
            os.replace(path, folder / path.name)
        files.sync(folder)
    stale = folder / TRAJECTORIES["baseline"]
    if stale.exists() and stale.name not in [path.name for path in written]:
        log.warning("%s is from an earlier evaluation.", stale)


def _require_no_foreign_results(folder: Path) -> None:
    if not (folder / RESULTS).exists():
        return
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if json.loads((folder / RESULTS).read_bytes()).keys() >= {"format_version", "returns"}:
            return
    raise UsageError(f"{folder / RESULTS} was not written by evaluate. Use another --output_dir.")
