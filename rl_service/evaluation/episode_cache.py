"""Finished episodes on disk, so that an evaluation that is cut short carries on."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_service.errors import DamageError
from rl_service.evaluation.traces import Trace
from rl_service.storage import files
from rl_service.storage.state import digest

log = logging.getLogger(__name__)

FORMAT_VERSION = 3


class EpisodeCache:
    """One sealed file an episode, in a folder named by a hash of all that decides the episodes.

    So work is found again only for the same weights, environment, settings, seed and format.
    """

    def __init__(self, root: Path, identity: Any, label: str) -> None:
        self.folder = root / digest((FORMAT_VERSION, identity))
        self._label = label

    def read(self, count: int) -> dict[int, Trace]:
        """Those of the first `count` episodes that are here and whole."""
        traces = {}
        for number in self.numbers():
            try:
                if number < count:
                    document = files.read_sealed_json(self._path(number), FORMAT_VERSION)
                    traces[number] = Trace(**document["trace"])
            except DamageError as error:
                log.warning("%s That episode is run again.", error)
                self.forget(number)
        return traces

    def reuse(self, count: int) -> dict[int, Trace]:
        """As `read`, and says so."""
        traces = self.read(count)
        if traces:
            log.info(
                "Reusing %d of %d episodes of %s, finished earlier with the same weights, "
                "environment, settings and seeds.",
                *(len(traces), count, self._label),
            )
        return traces

    def keep(self, number: int, trace: Trace) -> None:
        document = {"format_version": FORMAT_VERSION, "trace": vars(trace)}
        files.write_atomically(self._path(number), files.seal_json(document))

    def forget(self, number: int) -> None:
        self._path(number).unlink(missing_ok=True)

    def numbers(self) -> Sequence[int]:
        return sorted(int(p.stem) for p in self.folder.glob("*.json") if p.stem.isdecimal())

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.json"
