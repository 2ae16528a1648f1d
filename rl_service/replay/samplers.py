"""Which items a batch is made of."""

from typing import NamedTuple, Protocol

import numpy as np

from rl_service.replay.backend import ReplayBackend


class Sample(NamedTuple):
    items: np.ndarray


class Sampler(Protocol):
    """Stands between the log and a backend's table."""

    def add(self, items: np.ndarray) -> None: ...

    def sample(self, batch_size: int, seed: int) -> Sample: ...

    def clear(self) -> None: ...


class UniformSampler:
    def __init__(self, table: ReplayBackend) -> None:
        self._table = table

    def add(self, items: np.ndarray) -> None:
        self._table.add(items)

    def sample(self, batch_size: int, seed: int) -> Sample:
        return Sample(self._table.sample(batch_size, seed))

    def clear(self) -> None:
        self._table.clear()
