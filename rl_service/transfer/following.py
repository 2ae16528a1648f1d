"""Follows each episode from row to row, and refuses rows that cannot be in that order."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from rl_service.episodes.steps import ends_episode

ID_LIMIT = 2**62  # Training numbers its own episodes from above the largest imported id.
_REMEMBERED_ENDS = 10_000  # Bounded, so that memory stays flat with very short episodes.


class BadValue(Exception):
    """One entry of a batch is wrong. The reader knows what its users call that place."""

    def __init__(self, index: int, column: str, reason: str) -> None:
        super().__init__(reason)
        self.index, self.column, self.reason = index, column, reason


class Latest(NamedTuple):
    """The newest step of an unfinished episode. Positions count all the rows followed."""

    step: int
    position: int
    previous_position: int


class Follower:
    def __init__(self) -> None:
        self.count = 0
        self.unfinished: dict[int, Latest] = {}
        self._ended: OrderedDict[int, None] = OrderedDict()

    def follow(self, rows: np.ndarray, has_steps: bool) -> np.ndarray:
        """The position of the row before each in its episode, or -1. Numbers steps that lack it."""
        steps = rows["step"].tolist() if has_steps else [None] * len(rows)
        previous = [-1] * len(rows)
        episodes, ends = rows["episode"].tolist(), ends_episode(rows).tolist()
        for index, (episode, step, end) in enumerate(zip(episodes, steps, ends, strict=True)):
            if latest := self.unfinished.get(episode):
                if step is not None and step != latest.step + 1:
                    raise BadValue(
                        index,
                        "step",
                        f"step {step} follows step {latest.step} of its episode. Steps must count "
                        "up by one: sort the rows, or start a new episode after a gap",
                    )
                step, previous[index] = latest.step + 1, latest.position
            elif episode in self._ended and step != 0:
                raise BadValue(
                    index,
                    "episode",
                    "this episode has already ended. Only its last step may be terminated or "
                    "truncated",
                )
            steps[index] = step = step or 0
            if end:
                self.end(episode)
            else:
                self.unfinished[episode] = Latest(step, self.count + index, previous[index])
        rows["step"] = steps
        self.count += len(rows)
        return np.array(previous, np.int64)

    def end(self, episode: int) -> None:
        self.unfinished.pop(episode, None)
        self._ended[episode] = None
        if len(self._ended) > _REMEMBERED_ENDS:
            self._ended.popitem(last=False)
