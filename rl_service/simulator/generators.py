"""Private copies of the global random generators."""

from __future__ import annotations

import random
from typing import Any

import numpy as np


class GlobalGenerators:
    """Inside `with`, `random` and `np.random` draw from this copy.

    Many simulators draw from those. With a copy each, they follow the episode's seed and cannot be
    disturbed by evaluation, by observers or by one another.
    """

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._other: Any = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()

    def state_dict(self) -> dict[str, Any]:
        (version, words, spare), numpy_state = self._other
        return {"python": (version, np.array(words, np.uint32), spare), "numpy": numpy_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        version, words, spare = state["python"]
        self._other = (version, tuple(words.tolist()), spare), state["numpy"]

    def _swap(self, *_: object) -> None:
        current = random.getstate(), np.random.get_state()
        random.setstate(self._other[0])
        np.random.set_state(self._other[1])
        self._other = current

    __enter__ = __exit__ = _swap
