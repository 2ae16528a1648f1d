"""A plant file laid over a simulator's spaces: arrays by flat column, in the plant's own units."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rl_service.config.spelling import brief, shorten
from rl_service.config.text import suggest
from rl_service.envs.answers import EnvTraits
from rl_service.envs.plant import quantities
from rl_service.envs.plant.columns import Columns
from rl_service.envs.plant.file import (
    BUILT_IN_MEASURES,
    Entry,
    PlantSource,
    PlantValues,
    read_plant,
)
from rl_service.envs.plant.place import Place
from rl_service.envs.spaces import CONTROLLER_ACTION, LARGEST, Spaces, numbers_in


@dataclass(frozen=True)
class Track:
    """The reading in `column` should equal that in `target_column`, or else `target_value`."""

    column: int
    target_column: int | None = None
    target_value: float | None = None

    def error(self, observations: np.ndarray) -> np.ndarray:
        """The reading less its target, for flat observations with any leading dimensions."""
        fixed = self.target_column is None
        target = self.target_value if fixed else observations[..., self.target_column]
        return observations[..., self.column] - target


@dataclass(frozen=True)
class Limit:
    name: str
    column: int | None  # None for a number in `info`, under `name`
    min: float  # -inf where there is none
    max: float
    share: float  # of the steps, on which it may be broken
    unit: str

    def excess(self, value: Any) -> Any:
        """How far past it, in the value's own precision: below zero within it, and NaN for NaN."""
        low, high = np.array([self.min, self.max], np.asarray(value).dtype)
        return np.maximum(value - high, low - value)


@dataclass(frozen=True, eq=False)
class Plant:
    """Arrays have a value a column, in its space's dtype, so they compare as the plant's own do."""

    values: PlantValues
    has_file: bool
    spaces: Spaces
    period: float | None  # seconds
    reading_names: tuple[str, ...]
    reading_units: tuple[str, ...]  # "" where none is given
    action_names: tuple[str, ...]
    action_units: tuple[str, ...]
    reading_entries: Mapping[int, Entry]  # the file's own, by column, with numbers as typed
    action_entries: Mapping[int, Entry]
    tracks: tuple[Track, ...]
    valid_low: np.ndarray  # infinite where none is given
    valid_high: np.ndarray
    action_low: np.ndarray  # the simulator's where none is given
    action_high: np.ndarray
    max_change: np.ndarray  # infinite where none is given
    fallback: np.ndarray  # NaN where none is given
    limits: tuple[Limit, ...]
    no_worse: Mapping[str, float]

    @classmethod
    def bind(
        cls,
        values: PlantSource | None,
        spaces: Spaces,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> "Plant":
        """With no values, the plant has its names and asks for nothing."""
        has_file, values = values is not None, read_plant({} if values is None else values)
        place = values.place
        readings, actions = (
            Columns(getattr(spaces, kind), kind, names, values[section], place / section)
            for kind, names, section in (
                ("observation", observation_names, "readings"),
                ("action", action_names, "actions"),
            )
        )
        valid_low, valid_high = _bounds(readings, "valid", -np.inf, np.inf)
        action_low, action_high = _bounds(actions, "range", spaces.action.low, spaces.action.high)
        for column in actions.entries:
            _check_guards(actions, column, action_low[column], action_high[column])
        return cls(
            values=values,
            has_file=has_file,
            spaces=spaces,
            period=quantities.seconds(values["period"]) if "period" in values else None,
            reading_names=tuple(readings.names),
            reading_units=tuple(readings.units),
            action_names=tuple(actions.names),
            action_units=tuple(actions.units),
            reading_entries=readings.entries,
            action_entries=actions.entries,
            tracks=tuple(_tracks(readings)),
            valid_low=valid_low,
            valid_high=valid_high,
            action_low=action_low,
            action_high=action_high,
            max_change=_by_column(actions, "max_change", np.inf),
            fallback=_by_column(actions, "fallback", np.nan),
            limits=tuple(_limits(values["limits"], readings, place / "limits")),
            no_worse={name: quantities.share(share) for name, share in values["no_worse"].items()},
        )

    @classmethod
    def of(cls, values: PlantSource | None, traits: EnvTraits) -> "Plant":
        spaces = Spaces.from_description(traits.spaces)
        return cls.bind(values, spaces, traits.observation_names, traits.action_names)

    def label(self, traits: EnvTraits) -> EnvTraits:
        """With the file's names, where it lists any. A simulator's own stay as they are."""
        if self.values["readings"]:
            traits = traits._replace(observation_names=list(self.reading_names))
        if self.values["actions"]:
            traits = traits._replace(action_names=list(self.action_names))
        return traits

    def is_valid(self, observations: np.ndarray) -> np.ndarray:
        """For each reading of flat observations: whether it is finite, and within `valid`."""
        (low, high), x = self._valid, observations
        if x.dtype != np.float32:
            with np.errstate(over="ignore"):
                x = x.astype(np.float32)
        return (low <= x) & (x <= high)

    @functools.cached_property
    def _valid(self) -> np.ndarray:
        """In float32, as every export has them."""
        return np.clip([self.valid_low, self.valid_high], -LARGEST, LARGEST).astype(np.float32)

    def why_fall_back(self, observation: np.ndarray, info: Mapping[str, Any]) -> str:
        """What keeps a policy from acting there; or nothing."""
        if not (is_valid := self.is_valid(observation)).all():
            column = int(np.argmin(is_valid))
            return f"the reading {brief(self.reading_names[column])} is {observation[column]:g}"
        if not np.isfinite(info.get(CONTROLLER_ACTION, 0.0)).all():
            return "the controller's action is not finite"
        return ""

    def limited(self, observation: np.ndarray, info: Mapping[str, Any]) -> list[np.floating]:
        """What each limit is on: NaN where its sensor has failed, or `info` lacks it."""
        values, numbers = [], numbers_in(info) if self.info_names else {}
        for limit in self.limits:
            if limit.column is None:
                values.append(np.float64(numbers.get(limit.name, np.nan)))
            else:
                is_valid = self.is_valid(observation)[limit.column]
                values.append(observation[limit.column] if is_valid else np.float64(np.nan))
        return values

    @property
    def names(self) -> dict[str, list[str]]:
        return {"observation": list(self.reading_names), "action": list(self.action_names)}

    @property
    def results(self) -> dict[str, int]:
        """The columns that replay records for the limits on numbers in `info`."""
        return {limit.name: 1 for limit in self.limits if limit.column is None}

    @property
    def info_names(self) -> tuple[str, ...]:
        """The numbers that each step's `info` has to hold."""
        summed = [name for name in self.no_worse if name not in BUILT_IN_MEASURES]
        return tuple(dict.fromkeys([*self.results, *summed]))

    def check_info(self, info: Mapping[str, Any]) -> None:
        """Refuses what `bind` took for a number in `info`, if a step's lacks it."""
        known = list(numbers_in(info))
        for name in self.info_names:
            if name in known:
                continue
            is_limit = name in self.results
            others = [*known, *(self.reading_names if is_limit else BUILT_IN_MEASURES)]
            hint = suggest(name, others) or f" Choose from {shorten(', '.join(others), 300)}."
            (self.values.place / ("limits" if is_limit else "no_worse") / name).refuse(
                f"it is not {'a reading or ' * is_limit}a number in a step's info.{hint}"
            )


def spaces_of(values: PlantSource) -> Spaces:
    """For a plant with no simulator. Readings are unbounded, as a failed sensor is."""
    values = read_plant(values)
    for section in ("readings", "actions"):
        if not values[section]:
            (values.place / section).refuse("with no simulator, list them all, in order.")
    for entry in values["actions"]:
        if None in entry.get("range", [None]):
            (values.place / "actions" / entry["name"]).refuse(
                "with no simulator, it needs both ends of a range, like range: [0, 100]."
            )
    ranges = np.array([entry["range"] for entry in values["actions"]], np.float32)
    readings = Box(-np.inf, np.inf, (len(values["readings"]),), np.float32)
    # Binding to the widest range finds each action's column, and refuses what a simulator's would.
    unknown = Spaces(readings, Box(ranges.min(), ranges.max(), (len(ranges),), np.float32))
    plant = Plant.bind(values, unknown)
    return Spaces(readings, Box(plant.action_low, plant.action_high))


def _by_column(columns: Columns, key: str, default: float) -> np.ndarray:
    given = [columns.entries.get(each, {}).get(key, default) for each in range(columns.space.size)]
    return np.array(given, columns.space.dtype)


def _bounds(columns: Columns, key: str, *defaults: float | np.ndarray) -> np.ndarray:
    bounds = np.array([np.full(columns.space.size, end, columns.space.dtype) for end in defaults])
    for column, entry in columns.entries.items():
        for side, end in enumerate(entry.get(key, ())):
            if end is not None:
                bounds[side, column] = end
    return bounds


def _check_guards(actions: Columns, column: int, low: float, high: float) -> None:
    entry, place, space = actions.entries[column], actions.place_of(column), actions.space
    least, most = space.low[column], space.high[column]
    for key in ("range", "max_change"):
        if key in entry and space.is_choice[column]:
            (place / key).refuse("a switch or a choice can have only a fallback. Leave this out.")
    if not least <= low <= high <= most:
        (place / "range").refuse(f"it must lie within the simulator's, {least:g} to {most:g}.")
    if "fallback" in entry:
        fallback = np.array(entry["fallback"], space.dtype).item()
        if not low <= fallback <= high or (space.is_choice[column] and fallback % 1):
            kind = "a whole number" if space.is_choice[column] else "a number"
            (place / "fallback").refuse(f"{fallback:g} must be {kind} from {low:g} to {high:g}.")


def _tracks(readings: Columns) -> Iterator[Track]:
    for column, entry in sorted(readings.entries.items()):
        if "tracks" not in entry:
            continue
        target, place = entry["tracks"], readings.place_of(column) / "tracks"
        if readings.space.is_choice[column]:
            place.refuse("a choice has no distance from a target. Leave this out.")
        if not isinstance(target, str):
            yield Track(column, target_value=target)
            continue
        other = readings.require(target, place)
        if other == column:
            place.refuse("a reading cannot track itself. Name its set point, or give a number.")
        _require_one_unit(readings.units[column], readings, other, place)
        yield Track(column, target_column=other)


def _limits(entries: Sequence[Entry], readings: Columns, section: Place) -> Iterator[Limit]:
    seen = set()
    for entry in entries:
        name, unit, place = entry["name"], entry.get("unit", ""), section / entry["name"]
        column = readings.find(name, place)
        if column is not None:
            if column in seen:
                place.refuse("that reading has a limit already. Put min and max in one.")
            seen.add(column)
            _require_one_unit(unit, readings, column, place / "unit")
            name, unit = readings.names[column], unit or readings.units[column]
        low, high = entry.get("min", -math.inf), entry.get("max", math.inf)
        if column is not None and column in readings.entries:
            _require_visible(low, high, readings.entries[column].get("valid"), place)
        yield Limit(name, column, low, high, quantities.share(entry["share"]), unit)


def _require_visible(low: float, high: float, valid: Sequence[Any] | None, place: Place) -> None:
    least, most = valid or (None, None)
    least, most = -math.inf if least is None else least, math.inf if most is None else most
    if -math.inf < low < least or most < high < math.inf or (low <= least and most <= high):
        place.refuse(
            f"it is not inside the reading's `valid` range, {least:g} to {most:g}, so a breach "
            "would be taken for a failed sensor. Widen `valid`."
        )


def _require_one_unit(unit: str, readings: Columns, column: int, place: Place) -> None:
    if unit and readings.units[column] not in ("", unit):
        place.refuse(
            f"this is in {unit}, but {brief(readings.names[column])} is in "
            f"{readings.units[column]}. Units are not converted: give both the same."
        )
