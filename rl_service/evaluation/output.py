"""An evaluation's folder: work kept out of sight, and results published once all are there."""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_service.errors import UsageError
from rl_service.storage import files
from rl_service.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

RESULTS, COMPARISON, REPORT = "results.json", "comparison.json", "report.html"
TRAJECTORIES = {"policy": "policy_episodes.msgpack", "baseline": "baseline_episodes.msgpack"}
VIDEOS = {"policy": "policy.mp4", "baseline": "baseline.mp4"}
_SIGNATURE = b'<meta name="generator" content="rl-service">'


class OutputFolder:
    """`work` holds the episodes of an unfinished evaluation, in a folder for each role."""

    def __init__(self, path: str | os.PathLike[str], results: str = RESULTS) -> None:
        self.path = Path(path).expanduser().absolute()  # now, since a simulator may call chdir
        self.work = self.path / ".unfinished"
        self._baseline = self.path / ".baseline"  # the finished episodes of the last baseline
        self._results = results

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Admits one writer. If that finishes no episode, it leaves no folder behind."""
        self._require_no_foreign_results()
        new = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            with RunFolder(self.work).locked():
                try:
                    yield
                finally:
                    if not any(self.work.glob("*/*/[0-9]*.json")):
                        shutil.rmtree(self.work, ignore_errors=True)
        except UsageError as error:
            if str(self.work) not in str(error):
                raise
            raise UsageError(str(error).replace(str(self.work), str(self.path))) from None
        finally:
            with contextlib.suppress(OSError):  # which is to say, unless they hold something
                for path in new:
                    path.rmdir()

    def bring_back_baseline(self, folder: Path) -> None:
        """Copies in the last evaluation's baseline episodes, if they belong in that folder."""
        earlier = sorted(
            (self._baseline / folder.name).glob("*"), key=lambda p: p.suffix == ".json"
        )
        for path in earlier:  # the figures last, since they vouch for the rest
            with files.staged(folder / path.name) as copy:
                shutil.copyfile(path, copy)
        if not earlier:
            log.info(
                "%s has no episodes that are known to be of this baseline, environment, settings "
                "and seed, so the baseline runs.",
                self.path,
            )

    @contextlib.contextmanager
    def publishing(self, results: dict[str, Any]) -> Iterator[Path]:
        """Yields a place whose files then move in with the results, over any earlier ones."""
        staging = self.work / "results"
        files.discard(staging)
        files.make_folder(staging)
        (staging / self._results).write_text(json.dumps(results, indent=2, allow_nan=False) + "\n")
        yield staging
        written = sorted(staging.iterdir(), key=lambda path: path.name == self._results)
        for path in written:
            files.sync(path)
            os.replace(path, self.path / path.name)
        files.sync(self.path)
        for name in {*TRAJECTORIES.values(), *VIDEOS.values()} - {path.name for path in written}:
            if (self.path / name).exists():
                log.warning("%s is from an earlier evaluation.", self.path / name)

    def finish(self, baseline: Path | None = None) -> None:
        """Drops the work, so that the next evaluation starts afresh; but sets a baseline's by."""
        if baseline:
            files.discard(self._baseline)
            files.make_folder(self._baseline)
            baseline.rename(self._baseline / baseline.name)
        for path in self.work.iterdir():
            if path.is_dir():
                files.discard(path)

    def _require_no_foreign_results(self) -> None:
        report, path = self.path / REPORT, self.path / self._results
        if report.exists() and _SIGNATURE not in report.read_bytes():
            raise UsageError(f"{report} was not written by rl-service. Use another --output_dir.")
        if not path.exists():
            return
        with contextlib.suppress(OSError, ValueError, AttributeError):
            keys = json.loads(path.read_bytes()).keys()
            if "format_version" in keys and keys & {"returns", "groups", "action_distance"}:
                return
        command = "evaluate" if self._results == RESULTS else "compare"
        raise UsageError(f"{path} was not written by {command}. Use another --output_dir.")
