"""Whether a controller keeps to the bounds, repeats itself, and does better than chance."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rl_service.diagnostics.conduct import Conduct
from rl_service.diagnostics.driver import Driver, OutOfBudget
from rl_service.envs.answers import Outcome
from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.errors import RunError

_EPISODES, _LONGEST, _LONGEST_REPEAT = 3, 1000, 40


@dataclass
class ControllerTrial:
    """None is for what could not be tried."""

    name: str
    mean_return: float | None = None  # over the same seeds, and at most as many steps
    random_return: float | None = None
    steps: int = 0
    out_of_bounds: float = 0.0  # the share of its steps
    other_units: str = ""
    repeats: bool | None = None
    takes_state_back: bool | None = None


def try_controller(driver: Driver, seeds: Iterator[int], conduct: Conduct) -> ControllerTrial:
    """Takes about half of the budget that is left, at most. `conduct` hears of its episodes."""
    trial = ControllerTrial(str(driver.spec.controller_name))
    length = min(driver.steps_left() // (4 * (_EPISODES + 1)), _LONGEST)
    with contextlib.suppress(OutOfBudget):
        if length < 2:
            raise OutOfBudget
        driver.make_anew()  # so that all it has asked for is of its own episodes
        chosen = list(itertools.islice(seeds, _EPISODES))
        own = [_play(driver, seed, _its_actions(driver), length, conduct) for seed in chosen]
        trial.steps, trial.mean_return = sum(len(each[1:]) for each in own), _mean_return(own)
        if (column := driver.envs.controller) and column.asked:
            asked, space = np.array(column.asked), driver.envs.spaces.action
            trial.out_of_bounds = float(((asked < space.low) | (asked > space.high)).any(1).mean())
            trial.other_units = column.other_units()
        chance = [_play(driver, seed, driver.random_actions(), length) for seed in chosen]
        trial.random_return = _mean_return(chance)
        _try_again(driver, chosen[0], own[0][:_LONGEST_REPEAT], trial)
    return trial


def _try_again(driver: Driver, seed: int, record: list[Outcome], trial: ControllerTrial) -> None:
    """The same episode after others, and then its second half as a resume would bring it back."""
    half = (len(record) - 1) // 2
    again = _play(driver, seed, _its_actions(driver), half)
    if half < 1 or len(again) <= half or again[-1].is_last:
        trial.repeats = _agrees(again, record) if again and record else None
        return
    driver.envs.take_snapshots(driver.envs.episodes)
    midway = copy.deepcopy(driver.envs.episodes[0])
    again += driver.play(itertools.islice(_its_actions(driver), half), is_repeat=True)
    trial.repeats = _agrees(again, record)
    if trial.repeats and midway.snapshot:
        driver.make_anew()
        driver.envs.episodes[0], midway.fingerprints = midway, []
        if not driver.envs.restore({0: midway}):
            rest = driver.play(itertools.islice(_its_actions(driver), half), is_repeat=True)
            trial.takes_state_back = _agrees(list(rest), record[half + 1 :])


def _its_actions(driver: Driver) -> Iterator[np.ndarray]:
    while True:
        spaces, info = driver.envs.spaces, driver.envs.episodes[0].context.info
        if not isinstance(action := info.get(CONTROLLER_ACTION), np.ndarray) or (
            action.shape != (spaces.action.size,)
            or not (driver.envs.plant.has_file or np.isfinite(action).all())
        ):
            raise RunError(
                f"With --controller=external, each info needs {CONTROLLER_ACTION!r}: "
                f"{spaces.action.size} finite number(s). Return it from reset() and step()."
            )
        yield action


def _play(
    driver: Driver,
    seed: int,
    actions: Iterator[np.ndarray],
    length: int,
    conduct: Conduct | None = None,
) -> list[Outcome]:
    """The reset, and then each step."""
    if not (episode := driver.begin(seed)):
        return []
    reset = Outcome(episode.context.observation, dict(episode.context.info))
    return [reset, *driver.play(itertools.islice(actions, length), is_repeat=True, conduct=conduct)]


def _mean_return(episodes: list[list[Outcome]]) -> float:
    return fmean(sum(outcome.reward for outcome in each) for each in episodes)


def _agrees(ours: list[Outcome], theirs: list[Outcome]) -> bool | None:
    """None if the simulator strays first, which says nothing of the controller."""
    for one, other in zip(ours, theirs, strict=False):
        if one.fingerprint() != other.fingerprint():
            return None
        first, second = (each.info.get(CONTROLLER_ACTION, 0) for each in (one, other))
        if not np.array_equal(first, second, equal_nan=True):
            return False
    return True
