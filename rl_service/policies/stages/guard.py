"""What the plant file guarantees of every action, and what acts when the policy cannot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.envs.plant.binding import Plant
from rl_service.envs.plant.file import Entry
from rl_service.envs.spaces import CONTROLLER_ACTION, LARGEST, FlatSpace, Spaces, rounded_inwards
from rl_service.errors import UsageError
from rl_service.networks.ops import Array, Ops
from rl_service.policies.stages.base import Stage, StageSettings, Values
from rl_service.storage.state import State

Figures = Sequence[float | None] | None  # one for each column, with None where nothing is asked

FIXED = ("span", "shown")  # the arguments that the networks rest on
_UNLIMITED = 1e30


class Guard(Stage):
    """Holds each action to its range and rate. Its state is a flag, and then the last action.

    The stages within it take `span` for the bounds of the actions. The network is shown the last
    value of the actions in `shown`. The other arguments may change under trained weights.
    """

    kind = "guard"
    follows_fallbacks = True
    memory = 1

    def __init__(
        self,
        spaces: Spaces,
        origins: np.ndarray,
        valid: Sequence[Figures] = (None, None),
        range: Sequence[Figures] = (None, None),
        max_change: Figures = None,
        fallback: Figures = None,
        span: Sequence[Figures] = (None, None),
        shown: Sequence[int] = (),
    ) -> None:
        super().__init__(spaces, np.array([*origins, *[-1] * (len(shown) + bool(shown))]))
        space, widest = spaces.action, np.full(spaces.observation.size, LARGEST)
        self.state_size = 1 + space.size
        self.valid = _filled(valid[0], -widest), _filled(valid[1], widest)
        self._inner = spaces.with_action_bounds(*_bounds(span, space))
        self.range = low, high = _bounds(range, space)
        self._range = {wide: rounded_inwards(low, high, wide) for wide in (np.float32, np.float64)}
        self._step = _safe_steps(max_change, low, high, space)[None] if max_change else None

        constants = _filled(fallback, np.full(space.size, np.nan))[None]
        self._is_held, self._constants = np.isnan(constants), np.nan_to_num(constants)
        self._shown = np.array(shown, int)
        radius = np.where(self._inner.action_radius > 0, self._inner.action_radius, 1)
        figures = np.array([self._inner.action_centre, radius], np.float32)
        self._centre, self._radius = figures[:, self._shown]

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        plant = options.plant
        if plant and plant.has_file:
            limited = np.flatnonzero(np.isfinite(plant.max_change)).tolist()
            return (figures := figures_of(plant)) | {"span": figures["range"], "shown": limited}
        return {} if options.controller else None

    def inner_spaces(self) -> Spaces:
        return self._inner

    def inward(self, ops: Ops, x: Array, state: Array, values: Values) -> Array:
        if not len(self._shown):
            return x
        has_last, last = state[:, :1], ops.take(state, 1 + self._shown)
        return ops.join([x, has_last * (last - self._centre) / self._radius, has_last])

    def outward(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        """The range comes last, so it wins if someone else has left the action outside it."""
        action = ops.cast(action, ops.wide)
        if self._step is not None:
            step = ops.cast(self._step + (1 - state[:, :1]) * _UNLIMITED, ops.wide)
            last = ops.cast(state[:, 1:], ops.wide)
            action = ops.clip(action, last - step, last + step)
        return ops.clip(action, *self._range[ops.wide])

    def next_state(self, ops: Ops, x: Array, action: Array, state: Array, values: Values) -> Array:
        return ops.join([ops.zeros(state, 1) + 1, ops.cast(action)])

    def fall_back(self, ops: Ops, state: Array, values: Values) -> tuple[Array, Array]:
        """The controller's action, else the constant, else the last; and whether there is one."""
        is_held, constants = self._is_held.astype(ops.wide), self._constants.astype(ops.wide)
        action = ops.cast(state[:, 1:], ops.wide) * is_held + constants
        exists = ops.within(state[:, :1], 1, 1) if self._is_held.any() else ops.zeros(state, 1) + 1
        if CONTROLLER_ACTION in values:
            controller = ops.cast(values[CONTROLLER_ACTION], ops.wide)
            is_finite = ops.within(controller)
            action, exists = (
                ops.choose(is_finite, controller, action),
                ops.maximum(exists, is_finite),
            )
        return self.outward(ops, action, state, values), exists


def figures_of(plant: Plant) -> State:
    """The arguments that may change. They are as typed, since 0.3 in float32 is above 0.3."""

    def typed(entries: Mapping[int, Entry], size: int, key: str, end: int | None = None) -> Figures:
        given = [entries.get(column, {}).get(key) for column in range(size)]
        figures = given if end is None else [pair and pair[end] for pair in given]
        return None if figures.count(None) == size else figures

    readings = plant.reading_entries, plant.spaces.observation.size
    actions = plant.action_entries, plant.spaces.action.size
    return {
        "valid": [typed(*readings, "valid", end) for end in (0, 1)],
        "range": [typed(*actions, "range", end) for end in (0, 1)],
        "max_change": typed(*actions, "max_change"),
        "fallback": typed(*actions, "fallback"),
    }


def _safe_steps(allowed: Figures, low: np.ndarray, high: np.ndarray, space: FlatSpace) -> Any:
    """Short of what is allowed by all that rounding can add, in the state and in the action."""
    most, size = _filled(allowed, _UNLIMITED), np.maximum(np.abs(low), np.abs(high))
    rounding = 2 * np.spacing(size.astype(np.float32))
    for leaf in (leaf for leaf in space.leaves if leaf.dtype == np.float16):
        rounding[leaf.columns] += np.spacing(size[leaf.columns].astype(np.float16))
    for column in np.flatnonzero(most < 2 * rounding):
        raise UsageError(
            f"A max_change of {most[column]:g} is lost in the rounding of an action as large as "
            f"{size[column]:g}. Raise it above {2 * rounding[column]:.2g}, or narrow the range."
        )
    return (most - rounding).astype(np.float32)


def _bounds(figures: Sequence[Figures], space: FlatSpace) -> tuple[np.ndarray, np.ndarray]:
    """Values that each array's own type holds, so that no cast takes an action past them."""
    low = np.maximum(_filled(figures[0], space.low), space.low)
    high = np.minimum(_filled(figures[1], space.high), space.high)
    for leaf in (leaf for leaf in space.leaves if not leaf.categorical):
        both = rounded_inwards(low[leaf.columns], high[leaf.columns], leaf.dtype)
        low[leaf.columns], high[leaf.columns] = both
    return low, high


def _filled(figures: Figures, defaults: Any) -> np.ndarray:
    given = np.array(np.nan if figures is None else figures, np.float64)
    return np.where(np.isnan(given), np.asarray(defaults, np.float64), given)
