"""Turns other people's numbers into rows, and finds those that training should never meet."""

import collections
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, FlatSpace, Spaces
from rl_service.episodes.steps import NEXT
from rl_service.transfer.bad_rows import BadRows
from rl_service.transfer.fields import PROPOSED_ACTION, TIME, paired_fields, step_fields
from rl_service.transfer.suspects import Suspects

log = logging.getLogger(__name__)

ROUNDING = 1e-3  # How far past its range an action may be logged, as a share of that range.


class Source(Protocol):
    """Speaks of a batch in the terms of the file that it came from."""

    def header(self, column: str) -> str: ...

    def place(self, index: int, column: str) -> str: ...

    def unreadable(self, index: int, column: str) -> str | None:
        """Why a value is NaN, if that is not what the file says."""


class _Flaw(NamedTuple):
    is_wrong: np.ndarray  # For each of `values`.
    values: np.ndarray
    columns: list[str]
    reason: str | Callable[[int], str]  # Perhaps by column.

    def account(self, index: int, source: Source) -> str:
        at = int(self.is_wrong[index].argmax())
        value, column = self.values[index, at], self.columns[at]
        reason = self.reason if isinstance(self.reason, str) else self.reason(at)
        unreadable = source.unreadable(index, column) if np.isnan(value) else None
        return f"{source.place(index, column)}: {unreadable or f'{value!s} {reason}'}"


def is_whole(rows: np.ndarray) -> np.ndarray:
    """Which rows are steps: not bad, and with an observation after them."""
    return ~np.isnan(rows["observation"][:, 0]) & ~np.isnan(rows["next_observation"][:, 0])


class ValueChecks:
    """Checks batch after batch, and `finish` has the verdict."""

    def __init__(
        self, spaces: Spaces, plant: Plant, bad_rows: BadRows, check_observation_bounds: bool
    ) -> None:
        self._spaces, self._plant, self._bad_rows = spaces, plant, bad_rows
        self._check_observation_bounds = check_observation_bounds
        self._fields = step_fields(spaces)
        self._suspects = Suspects(np.isinf(plant.valid_low) | np.isinf(plant.valid_high))
        self._clipped = 0

    def rows(self, fields: Mapping[str, np.ndarray], source: Source) -> np.ndarray:
        """A bad row has NaN for its observation, and so has a next value that `fields` lacks."""
        rows = np.zeros(len(fields["terminated"]), self._spaces.step_dtype)
        rows["discount"] = ~fields["terminated"]
        for name in paired_fields(self._spaces):
            rows[NEXT + name] = np.nan
        flaws = [_not_finite(fields[TIME][:, np.newaxis], [TIME])] if TIME in fields else []
        for name in (name for name in self._fields if name in fields):
            if rows.dtype[name].base.kind != "f":
                rows[name] = fields[name]
                continue
            values = np.array(fields[name], np.float64).reshape(len(rows), -1)
            with np.errstate(over="ignore", invalid="ignore"):
                flaws += self._flaws(name, values, fields["terminated"])
                rows[name] = values.reshape(rows[name].shape)
        if flaws := [flaw for flaw in flaws if flaw.is_wrong.any()]:
            rows["observation"][self._count(flaws, source)] = np.nan
        columns = self._fields["observation"].columns
        self._suspects.watch(rows["observation"], lambda row, at: source.place(row, columns[at]))
        return rows

    def finish(self) -> None:
        self._suspects.report()
        self._bad_rows.settle()
        if self._clipped:
            log.info("Clipped %s action(s) that were a hair out of range.", f"{self._clipped:,}")

    def _flaws(self, name: str, values: np.ndarray, terminated: np.ndarray) -> Iterator[_Flaw]:
        """Rounds `values` in place, to what is stored."""
        columns, kind = self._fields[name].columns, name.removeprefix(NEXT)
        plant, readings, actions = self._plant, self._spaces.observation, self._spaces.action
        if kind == PROPOSED_ACTION:  # NaN where none was made, and never learned from.
            return
        yield _not_finite(values, columns)
        if kind == "discount":
            yield _Flaw((values < 0) | (values > 1), values, columns, "is outside 0 to 1")
            unended = (values != 0) & terminated[:, np.newaxis]
            yield _Flaw(unended, values, columns, "must be 0, since the step is terminated")
        elif kind == "observation":
            yield from _round_to_types(values, readings, columns)
            held = values.astype(readings.dtype)
            if plant.has_file:
                reason = _outside("its valid range", plant.valid_low, plant.valid_high)
                yield _Flaw(~plant.is_valid(held), held, columns, reason)
            if self._check_observation_bounds:
                fix = ". Check its units, or pass --nocheck_observation_bounds"
                reason = _outside("the environment's bounds", readings.low, readings.high, fix)
                yield _Flaw((held < readings.low) | (held > readings.high), held, columns, reason)
        elif kind == "action":
            yield from _round_to_types(values, actions, columns)
            yield self._clip(values, columns, plant.action_low, plant.action_high)
        elif kind == CONTROLLER_ACTION and len(columns) == actions.size:
            yield self._clip(values, columns, actions.low, actions.high)

    def _clip(
        self, values: np.ndarray, columns: list[str], low: np.ndarray, high: np.ndarray
    ) -> _Flaw:
        actions = self._spaces.action
        held, slack = values.astype(actions.dtype), ROUNDING * (high - low) * ~actions.is_choice
        is_far = (held < low - slack) | (held > high + slack)
        is_near = ((held < low) | (held > high)) & ~is_far
        np.copyto(values, np.clip(held, low, high), where=is_near)
        self._clipped += int(is_near.sum())
        whose = "the action's range" if self._plant.has_file else "the environment's bounds"
        return _Flaw(is_far, held, columns, _outside(whose, low, high, ". Check its units"))

    def _count(self, flaws: list[_Flaw], source: Source) -> np.ndarray:
        """Returns the indices of the bad rows."""
        by_column: dict[str, Any] = collections.defaultdict(bool)
        for flaw in flaws:
            for at in np.flatnonzero(flaw.is_wrong.any(axis=0)):
                by_column[source.header(flaw.columns[at])] |= flaw.is_wrong[:, at]
        bad = np.flatnonzero(np.any(list(by_column.values()), axis=0))
        accounts = (
            next(flaw for flaw in flaws if flaw.is_wrong[index].any()).account(index, source)
            for index in bad.tolist()
        )
        self._bad_rows.add(len(bad), accounts, {k: int(v.sum()) for k, v in by_column.items()})
        return bad


def _not_finite(values: np.ndarray, columns: list[str]) -> _Flaw:
    return _Flaw(~np.isfinite(values), values.copy(), columns, "is not finite")


def _round_to_types(values: np.ndarray, space: FlatSpace, columns: list[str]) -> Iterator[_Flaw]:
    """As the environment would hold them, so that a bound written in decimal is met."""
    for leaf in space.leaves:
        part = values[:, leaf.columns].copy()
        values[:, leaf.columns] = cast = part.astype(leaf.dtype)
        lost = ~np.isfinite(cast) if leaf.dtype.kind == "f" else cast != part
        yield _Flaw(lost, part, columns[leaf.columns], f"cannot be held as {leaf.dtype}")


def _outside(whose: str, low: np.ndarray, high: np.ndarray, fix: str = "") -> Callable[[int], str]:
    return lambda at: f"is outside {whose}, {low[at]!s} to {high[at]!s}{fix}"
