"""The rows of an import that no step may be made from: all are counted, and the first named."""

import collections
import itertools
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from rl_service.config.spelling import shorten
from rl_service.errors import UsageError

log = logging.getLogger(__name__)

CHOICES = ("refuse", "split")
_SHOWN = 10


class BadRows:
    def __init__(self, source: Path, choice: str) -> None:
        if choice not in CHOICES:
            raise UsageError(f"bad_rows must be {' or '.join(CHOICES)}, not {choice!r}.")
        self.count = 0
        self._source, self._choice = source, choice
        self._first: list[str] = []
        self._by_column: collections.Counter[str] = collections.Counter()

    def add(self, count: int, accounts: Iterable[str], by_column: Mapping[str, int] = {}) -> None:
        """Only as many `accounts` are taken as will be shown."""
        self.count += count
        self._first += itertools.islice(accounts, _SHOWN - len(self._first))
        self._by_column.update(by_column)

    def settle(self) -> None:
        """Once all has been read: refuses the import, or says what it goes without."""
        if not self.count:
            return
        lines = [f"{self._source} has {self.count:,} bad row{'s' * (self.count > 1)}:"]
        lines += [f"  {each.removeprefix(f'{self._source}, ')}." for each in self._first]
        if more := self.count - len(self._first):
            counts = ", ".join(f"{n:,} in {name!r}" for name, n in self._by_column.most_common())
            lines.append(
                f"  And {more:,} more." + f" In all: {shorten(counts, 400)}." * bool(counts)
            )
        if self._choice == "refuse":
            fix = (
                "Mend each, or pass --bad_rows=split to leave it out and end its episode before it."
            )
            raise UsageError("\n".join([*lines, fix]))
        log.warning("%s\nEach is left out, and its episode ends before it.", "\n".join(lines))
