"""One environment, as a worker runs it: flat values out, checked, and restorable."""

import contextlib
import copy
import math
import random
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from rl_service.envs.factory import EnvSpec
from rl_service.envs.gymnasium_adapter import GymnasiumAdapter
from rl_service.errors import USER_CODE_ERRORS, RunError, describe
from rl_service.storage.plain import to_plain
from rl_service.storage.state import split

Result = TypeVar("Result")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """The environment raised, or returned something unusable."""


class EnvTraits(NamedTuple):
    spaces: dict[str, Any]  # as `Spaces.describe` gives them
    action_names: list[str] | None
    ships_with_gymnasium: bool


class Outcome(NamedTuple):
    """The result of a reset or a step."""

    observation: np.ndarray
    info: dict[str, Any]
    reward: float = 0.0
    discount: float = 1.0
    terminated: bool = False
    truncated: bool = False
    snapshot: Any = None  # if it was asked for, and the environment can give one

    def fingerprint(self) -> int:
        return xxhash.xxh3_64_intdigest(self.observation.tobytes() + self.reward.hex().encode())


class EnvHost:
    """Arguments and results are plain enough to cross a process boundary."""

    def __init__(self, spec: EnvSpec) -> None:
        self._globals: _GlobalRandomState | None = _GlobalRandomState()
        with self._globals:
            self._env = spec.make()
        self._spaces = self._env.spaces
        stock = self._env if isinstance(self._env, GymnasiumAdapter) else None
        self._shipped = bool(stock and not spec.is_callable and stock.is_made_of("gymnasium"))
        if stock and not spec.is_callable and stock.is_made_of("gymnasium", "rl_service"):
            self._globals = None  # these use their own generator, so spare them the cost

    def traits(self) -> EnvTraits:
        names = self._env.action_names
        return EnvTraits(self._spaces.describe(), names and list(map(str, names)), self._shipped)

    def reset(self, seed: int, with_snapshot: bool = False) -> Outcome:
        if self._globals:
            self._globals.seed(seed)
        observation, info = self._call("reset", lambda: self._env.reset(seed))
        flat = self._flat(observation)
        return Outcome(flat, _plain_info(info), snapshot=self.snapshot() if with_snapshot else None)

    def step(self, action: np.ndarray, with_snapshot: bool = False) -> Outcome:
        raw = self._call("step", lambda: self._env.step(self._spaces.action.unflatten(action)))
        return Outcome(
            self._flat(raw.observation),
            _plain_info(raw.info),
            _finite_number(raw.reward, "reward"),
            _finite_number(raw.discount, "discount"),
            raw.terminated,
            raw.truncated,
            self.snapshot() if with_snapshot else None,
        )

    def snapshot(self) -> dict[str, Any] | None:
        """The environment's own state, or None if it has none that can be stored."""
        try:
            state = copy.deepcopy(self._call("get_state", self._env.get_state))
            split(state)
        except Exception:
            return None
        return {"env": state, "globals": self._globals and self._globals.state_dict()}

    def restore(self, seed: int, snapshot: dict[str, Any], steps_taken: int) -> None:
        self.reset(seed)
        state = copy.deepcopy(snapshot["env"])
        self._call("set_state", lambda: self._env.set_state(state, steps_taken))
        if self._globals and snapshot["globals"]:
            self._globals.load_state_dict(snapshot["globals"])

    def close(self) -> None:
        with contextlib.suppress(EnvFault):
            self._call("close", self._env.close)

    def _call(self, name: str, method: Callable[[], Result]) -> Result:
        try:
            if not self._globals:
                return method()
            with self._globals:
                return method()
        except USER_CODE_ERRORS as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise EnvFault(f"{name}() raised {describe(error)} ({where})") from error

    def _flat(self, observation: Any) -> np.ndarray:
        space = self._spaces.observation
        try:
            flat = space.flatten(observation)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise EnvFault(f"the observation does not fit {space.space}: {error}") from None
        if not np.abs(flat).max() <= _FLOAT32_MAX:
            column = int(np.argmin(np.abs(flat) <= _FLOAT32_MAX))
            leaf = next(leaf for leaf in space.leaves if column < leaf.columns.stop)
            name = f"observation.{leaf.name}".rstrip(".")
            raise EnvFault(f"{name}[{column - leaf.columns.start}] is {flat[column]}")
        return flat


class _GlobalRandomState:
    """An environment's private copy of the `random` and `np.random` generators.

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


def _finite_number(value: Any, name: str) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise EnvFault(f"the {name} is {value!r}, not a single number") from None
    if math.isnan(number) or abs(number) > _FLOAT32_MAX:
        raise EnvFault(f"the {name} is {number}")
    return number


def _plain_info(info: Any) -> dict[str, Any]:
    plain = to_plain(info)
    return plain if isinstance(plain, dict) else {}
