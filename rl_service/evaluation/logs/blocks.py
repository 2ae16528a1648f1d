"""Stored steps in blocks of bounded size, each with its episodes laid end to end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rl_service.replay.log.folder import StoredSteps

_MOST_ROWS, _MOST_BYTES = 16_384, 2**24


class Block(NamedTuple):
    start: int  # how many rows came before
    rows: np.ndarray
    follows: np.ndarray  # for each row: whether it is the next step of the row before it

    @classmethod
    def of(cls, start: int, rows: np.ndarray) -> "Block":
        rows = rows[np.argsort(rows["episode"], kind="stable")]
        follows = (np.diff(rows["episode"]) == 0) & (np.diff(rows["step"]) == 1)
        return cls(start, rows, np.insert(follows, 0, False))


def blocks_of(steps: StoredSteps) -> Iterator[Block]:
    """They do not depend on how the steps are split into files."""
    dtype = steps.spaces.step_dtype
    size = max(min(_MOST_ROWS, _MOST_BYTES // dtype.itemsize), 2)
    rows, start, filled = np.empty(size, dtype), 0, 0
    for chunk in steps.chunks():
        while len(chunk):
            part, chunk = chunk[: size - filled], chunk[size - filled :]
            rows[filled : filled + len(part)] = part
            if (filled := filled + len(part)) == size:
                yield Block.of(start, rows)
                start, filled = start + size, 0
    if filled:
        yield Block.of(start, rows[:filled])
