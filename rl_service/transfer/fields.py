"""The fields of a step: the one description that every format, in and out, works from."""

import urllib.parse
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rl_service.envs.spaces import FlatSpace, Spaces
from rl_service.episodes.steps import NEXT
from rl_service.errors import UsageError

TIME, TIME_OF_DAY = "time", "time_of_day"  # A table's, which no step keeps.
PROPOSED_ACTION = "proposed_action"  # A live run's column.


class Field(NamedTuple):
    word: str  # what a table calls it
    space: FlatSpace | None = None  # of a vector, which a table spreads over WORD_0, WORD_1, ...

    @property
    def columns(self) -> list[str]:
        return [f"{self.word}_{at}" for at in range(self.space.size)] if self.space else [self.word]


def step_fields(spaces: Spaces) -> dict[str, Field]:
    """By their names in a row, in the order written."""
    vectors = {"action": Field("action", spaces.action)}
    for name in paired_fields(spaces):
        if name in spaces.columns:
            space = FlatSpace(Box(-np.inf, np.inf, (spaces.columns[name],), np.float64))
            if (word := escaped(name)) == "obs":
                raise UsageError("A column cannot be called obs, as the observation is in tables.")
        else:
            word, space = "obs", spaces.observation
        vectors |= {name: Field(word, space), NEXT + name: Field(NEXT + word, space)}
    names = sorted(spaces.step_dtype.names or (), key=lambda name: name.startswith(NEXT))
    return {name: vectors.get(name, Field(name)) for name in names}


def paired_fields(spaces: Spaces) -> list[str]:
    """Those that a step holds twice: as they were before it, and under `NEXT` as after it."""
    return ["observation", *spaces.columns]


def escaped(name: str) -> str:
    """Safe as a name in HDF5, and as a header that a spreadsheet cannot take for a formula."""
    return urllib.parse.quote(name, safe="").replace("-", "%2D").replace(".", "%2E")
