"""Whether two instances of a simulator drive one plant, through globals or through a server."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rl_service.diagnostics.driver import Driver, OutOfBudget
from rl_service.errors import RlServiceError
from rl_service.workers.placement import start_worker
from rl_service.workers.process_worker import ProcessWorker
from rl_service.workers.worker import InlineWorker, Worker

_LONGEST_TRIAL = 8  # steps
_BEYOND_CHANCE = 10  # times as far as undisturbed episodes lie from one another


@dataclass
class Sharing:
    shares: str | None = None  # "nothing", "globals" or "server"; None if that was not found out
    why_no_second: str | None = None


def try_sharing(driver: Driver, seeds: Iterator[int], replays: bool) -> Sharing:
    """An episode is played alone, and again with a second instance moving half way through it.

    The workers are made here, since a pool would keep the two apart.
    """
    if driver.envs.traits.ships_with_gymnasium:
        return Sharing("nothing")
    spec, placement, found = driver.spec, driver.placement, Sharing()
    try:
        trial = _Trial(driver, seeds, replays)
        if not placement.is_inline(spec):
            is_shared = trial.is_moved_by(lambda: start_worker(spec, placement))
            found.shares = "server" if is_shared else "nothing"
        elif not trial.is_moved_by(lambda: InlineWorker(spec)):
            found.shares = "nothing"
        else:
            found.shares = "globals"
            if trial.is_moved_by(lambda: ProcessWorker(spec, placement.env_timeout)):
                found.shares = "server"
    except OutOfBudget:
        found.shares = None
    except _NoSecond as error:
        found.why_no_second = str(error).rstrip(".")
    return found


class _NoSecond(Exception):
    """A second instance could not be made, or reset, beside the first."""


class _Trial:
    def __init__(self, driver: Driver, seeds: Iterator[int], replays: bool) -> None:
        self._driver, self._seed, self._other_seed = driver, next(seeds), next(seeds)
        # A simulator that does not repeat itself takes more episodes, to show how far it strays.
        alone, self._disturbed = (1, 1) if replays else (3, 2)
        length = driver.steps_left() // (alone + 2 * self._disturbed) - 1
        if length < 2 or not driver.begin(self._seed):
            raise OutOfBudget
        self._actions = [*itertools.islice(driver.random_actions(), min(length, _LONGEST_TRIAL))]
        self._alone = np.array([self._play(is_begun=not number) for number in range(alone)])
        self._half = int(self._alone[..., -1].sum(1).min()) // 2

    def is_moved_by(self, start: Callable[[], Worker]) -> bool:
        driver, faults = self._driver, len(self._driver.seen.faults)
        with contextlib.closing(start()) as second:
            is_moved = all(self._strays(self._play(second)) for _ in range(self._disturbed))
        if is_moved:
            del driver.seen.faults[faults:]  # they were our doing
        if is_moved and driver.steps_left() > 0:
            driver.make_anew()  # the second may have taken the plant with it as it closed
        return is_moved

    def _strays(self, rows: np.ndarray) -> bool:
        """In some column that kept to the undisturbed episodes until the second moved."""
        chance = _BEYOND_CHANCE * np.ptp(self._alone, axis=0).max(0)
        is_off = np.abs(rows - self._alone).min(0) > chance
        return bool(np.any(is_off[self._half :].any(0) & ~is_off[: self._half].any(0)))

    def _play(self, second: Worker | None = None, is_begun: bool = False) -> np.ndarray:
        """A row a step: the observation, the reward, and a 1. After an end or a fault, zeros."""
        driver = self._driver
        rows = np.zeros((len(self._actions), driver.envs.spaces.observation.size + 2))

        def actions() -> Iterator[np.ndarray]:
            for step, action in enumerate(self._actions):
                if second and step == self._half:
                    self._move(second)
                yield action

        if is_begun or driver.begin(self._seed):
            for row, outcome in zip(rows, driver.play(actions(), is_repeat=True), strict=False):
                is_valid = driver.envs.plant.is_valid(outcome.observation)
                row[:] = *np.where(is_valid, outcome.observation, 0), outcome.reward, 1
        return rows

    def _move(self, second: Worker) -> None:
        try:
            second.submit("reset", self._other_seed)
            reset = second.result()
        except RlServiceError as error:
            raise _NoSecond(error) from None
        with self._driver.counted_step(), contextlib.suppress(RlServiceError):
            second.submit("step", self._driver.first_action(reset, self._actions[-1]))
            second.result()
