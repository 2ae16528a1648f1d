"""The columns of a table of steps, and how to find them among a user's own headers."""

import functools
import itertools
import logging
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rl_service.config.spelling import brief, settle_spellings
from rl_service.config.text import read_yaml, suggest
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.episodes.steps import NEXT
from rl_service.errors import UsageError
from rl_service.transfer.fields import TIME, TIME_OF_DAY, Field, step_fields
from rl_service.transfer.time_columns import find_time_columns
from rl_service.transfer.times import check_format

log = logging.getLogger(__name__)

FLAGS = ("terminated", "truncated")
_OPTIONAL = ("step", "discount", "next_observation")
_MAY_BE_DECLARED_ABSENT = ("episode", "reward", *FLAGS, *_OPTIONAL)
_SETTINGS = ("decimal", "extra", TIME, "time_format")
_REWARD_HINT = "For a log with no rewards, give --reward=module:callable"
_OTHERS_FLAGS = {"done", "dones", "terminal", "terminals", "timeout", "timeouts"}
_NUMBERED = re.compile(r"(obs|action|next_obs)_\d+")


def may_hold_arrays(column: str) -> bool:
    """The first column of a vector may hold the whole of it."""
    return column.endswith("_0")


def normalize(header: str) -> str:
    text = unicodedata.normalize("NFKC", header).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


@dataclass(frozen=True)
class Columns:
    """What a table is expected to hold: our names, and the user's header for any of them."""

    spaces: Spaces
    plant: Plant
    renamed: Mapping[str, str] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    decimal: str | None = None
    whole: frozenset[str] = frozenset()  # The fields for which the user named one column of arrays.
    is_open: bool = False  # Whether the headers may show further columns.
    time: Sequence[str] | None = None  # Its header, or a date's and a clock's. None: look for it.
    time_format: str | None = None
    is_time_certain: bool = True  # Or else it counts only if it is evenly spaced.

    @classmethod
    def load(cls, path: Path | None, spaces: Spaces, plant: Plant, needs_reward: bool) -> "Columns":
        absent = set() if needs_reward else {"reward"}
        if path is None:
            return cls(spaces, plant, absent=frozenset(absent), is_open=True)
        mapping = _read_mapping(path)
        decimal = mapping.pop("decimal", None)
        if decimal not in (None, ".", ","):
            raise UsageError(f'{path}: decimal must be "." or ",", not {brief(decimal)}.')
        time, time_format = _pop_time(mapping, path)
        if not isinstance(extra := mapping.pop("extra", {}), dict):
            raise UsageError(f"{path}: extra must give headers by name, as in `name: [Header]`.")
        sizes = {str(k): max(len(v), 1) if isinstance(v, list) else 1 for k, v in extra.items()}
        known = _known_columns(plant)
        for name in known:
            if normalize(name) not in mapping:
                continue
            if (value := mapping.pop(normalize(name))) is None:
                absent.add(name)
            else:
                sizes[name], extra[name] = known[name], value
        fields = step_fields(spaces := spaces.with_columns(sizes | spaces.columns))
        mapping |= {normalize(fields[str(name)].word): value for name, value in extra.items()}
        groups = {normalize(each.word): name for name, each in fields.items()}
        singles = {normalize(name): ours for ours, (name, _) in _names_in(plant).items()}
        singles |= {column: column for each in fields.values() for column in each.columns}
        renamed: dict[str, str] = {}
        whole = set()
        for key, value in mapping.items():
            if key not in groups and key not in singles:
                raise UsageError(
                    f"{path}: {brief(key)} is not one of our columns for this environment. "
                    "Write ours on the left and your header on the right."
                    + suggest(key, [*groups, *singles, *known, *_SETTINGS])
                )
            if (value is None or value is False) and groups.get(key) == "reward" and needs_reward:
                raise UsageError(f"{path}: reward must name a header. {_REWARD_HINT}.")
            if (value is None or value is False) and groups.get(key) in _MAY_BE_DECLARED_ABSENT:
                absent.add(groups[key])
                continue
            ours = fields[groups[key]].columns if key in groups else [singles[key]]
            if len(ours) > 1 and isinstance(value, str):
                ours = ours[:1]
                whole.add(groups[key])
            for column, header in zip(ours, _headers(value, len(ours), key, path), strict=True):
                if renamed.setdefault(column, header) != header:
                    raise UsageError(f"{path} gives two headers for {column}. Keep one.")
        settings = frozenset(absent), decimal, frozenset(whole)
        return cls(spaces, plant, renamed, *settings, time=time, time_format=time_format)

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        return step_fields(self.spaces)

    def header(self, column: str) -> str:
        return self.renamed.get(column, column)

    def wanted(self) -> set[str]:
        ours = [self.header(column) for each in self.fields.values() for column in each.columns]
        named = (s for each in _names_in(self.plant).values() for s in _spellings(*each))
        return set(map(normalize, [*ours, *named, *(self.time or ())]))

    def locate(
        self, headers: Sequence[str], place: str, sample: Callable[[int], Sequence[str]]
    ) -> tuple["Columns", dict[str, int]]:
        """The columns that a table has, and where each lies. `sample` gives one's first cells."""
        positions: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            positions.setdefault(normalize(header), []).append(position)
        columns = self._with_plant_names(positions)._with_known_columns(positions)
        columns = columns._with_those_in([header.strip() for header in headers])
        found = columns._find(headers, positions, place)
        columns._require_distinct(headers, found, place)
        if self.time is None:
            episode, taken = found.get("episode"), set(found.values())
            spare = {at: sample(at) for at in range(len(headers)) if at not in taken - {episode}}
            times, is_plain = find_time_columns(headers, spare, episode) or ([], False)
            # A table that says itself which row follows which may have the wall clock beside it.
            is_ordered = "step" in found or "next_obs_0" in found
            columns = replace(columns, is_time_certain=is_plain and not is_ordered)
            times = times if is_plain or not is_ordered else []
        else:
            if missing := [name for name in self.time if normalize(name) not in positions]:
                raise UsageError(
                    f"{place}: no column {_some(missing)} among {_some(headers)}."
                    f"{suggest(missing[0], headers)} Check `time` in the --columns file."
                )
            times = [_only(positions[normalize(name)], headers, name, place) for name in self.time]
        found |= zip((TIME, TIME_OF_DAY), times, strict=False)
        columns._review_unused(headers, found, place)
        return columns, found

    def _with_plant_names(self, present: Mapping[str, Any]) -> "Columns":
        """Where a table has none of our names for a field, those of the plant stand for them."""
        renamed, names = dict(self.renamed), _names_in(self.plant)
        for name in ("observation", "action", "next_observation"):
            each, prefix = self.fields[name], NEXT * name.startswith(NEXT)
            ours = {*each.columns, each.word, name, f"{name}s"}
            if name in self.whole or ours & present.keys():
                continue
            is_listed = (
                not prefix and self.plant.values["actions" if name == "action" else "readings"]
            )
            for column in each.columns:
                spellings = [prefix + s for s in _spellings(*names[column.removeprefix(NEXT)])]
                fits = [s for s in spellings if normalize(s) in present]
                if fits or is_listed:
                    renamed.setdefault(column, (fits or spellings)[0])
        # A reading may be called step, or discount.
        taken = {normalize(header) for header in renamed.values()} - renamed.keys()
        return replace(self, renamed=renamed, absent=self.absent | (taken & set(_OPTIONAL)))

    def _with_known_columns(self, present: Mapping[str, Any]) -> "Columns":
        """With the controller's action and the limits' numbers, if the table has them."""
        renamed, sizes = dict(self.renamed), {}
        has_next = "next_observation" not in self.absent and bool(
            {normalize(self.header("next_obs_0")), "next_obs", "next_observation"} & present.keys()
        )
        units = {limit.name: limit.unit for limit in self.plant.limits}
        for name, size in _known_columns(self.plant).items():
            if name in self.spaces.columns or name in self.absent:
                continue
            first = step_fields(self.spaces.with_columns({name: size}))[name].columns[0]
            spellings = [first, *_spellings(name, units.get(name, "")) * (size == 1)]
            for header in spellings:
                needed = {normalize(header), normalize(NEXT * has_next + header)}
                if needed <= present.keys():
                    sizes[name] = size
                    if header != first:
                        renamed |= {first: header, NEXT + first: NEXT + header}
                    break
        spaces = self.spaces.with_columns(sizes | self.spaces.columns)
        return replace(self, spaces=spaces, renamed=renamed)

    def _with_those_in(self, headers: Sequence[str]) -> "Columns":
        """With each further column that an export would have written as those headers."""
        present, sizes = set(headers), {}
        own = step_fields(self.spaces.with_columns({}))
        ours = {word for name, each in own.items() for word in (name, each.word)}
        for header in headers if self.is_open else ():
            word = header.removesuffix("_0")
            if (
                word not in ("", header)
                and NEXT + header in present
                and normalize(word) not in ours
                and header not in self.renamed.values()
            ):
                absent = (at for at in itertools.count() if f"{word}_{at}" not in present)
                sizes[urllib.parse.unquote(word)] = next(absent)
        return replace(self, spaces=self.spaces.with_columns(sizes | self.spaces.columns | sizes))

    def _find(
        self, headers: Sequence[str], positions: Mapping[str, list[int]], place: str
    ) -> dict[str, int]:
        """Optional columns may be left out."""
        found: dict[str, int] = {}
        missing = []
        as_arrays = "observation" in self.whole
        optional: tuple[str, ...] = _OPTIONAL
        if (self.plant.has_file or self.time) and not _OTHERS_FLAGS & positions.keys():
            optional += ("episode", *FLAGS)  # A plant just runs.
        for name, each in self.fields.items():
            is_further_next = name.removeprefix(NEXT) in self.spaces.columns.keys() - {name}
            if name in self.absent or (is_further_next and "next_obs_0" not in found):
                continue
            columns = each.columns[:1] if name in self.whole else each.columns
            matches = {ours: positions.get(normalize(self.header(ours)), []) for ours in columns}
            named = any(ours in self.renamed for ours in columns)
            if not named and not any(matches.values()):
                if each.space and (as_arrays or name not in _OPTIONAL):
                    words = (each.word, name, f"{name}s")
                    if word := next((word for word in words if word in positions), None):
                        found[columns[0]] = _only(positions[word], headers, word, place)
                        as_arrays |= name == "observation"
                        continue
                if name in optional:
                    continue
            for ours, candidates in matches.items():
                if candidates:
                    found[ours] = _only(candidates, headers, self.header(ours), place)
                else:
                    missing.append(ours)
        if missing:
            raise UsageError(self._describe_missing(missing, headers, place))
        return found

    def _describe_missing(self, missing: list[str], headers: Sequence[str], place: str) -> str:
        names = [self.header(ours) for ours in missing]
        hint = suggest(names[0], headers) if missing[0] in self.renamed else ""
        message = (
            f"{place}: no column {_some(names)} among {_some(headers)}.{hint} Check "
            f"{'--plant' if self.plant.has_file else '--env'}, or name your headers in "
            "--columns=FILE.yaml"
        )
        if lackable := [ours for ours in missing if ours in ("episode", *FLAGS)]:
            message += f", where `{lackable[0]}: null` says that there is no such column"
        elif all(ours.startswith(NEXT) for ours in missing):
            message += ", where `next_obs: null` takes every next value from the following row"
        return message + f". {_REWARD_HINT}" * ("reward" in missing) + "."

    def _require_distinct(self, headers: Sequence[str], found: dict[str, int], place: str) -> None:
        """But for the controller's action, which may be the very one that the plant got."""
        used: dict[int, str] = {}
        for ours, position in found.items():
            if CONTROLLER_ACTION not in ours and used.setdefault(position, ours) != ours:
                raise UsageError(
                    f"{place}: the column {brief(headers[position])} would be both "
                    f"{used[position]} and {ours}. Give each its own in the --columns file."
                )

    def _review_unused(self, headers: Sequence[str], found: dict[str, int], place: str) -> None:
        used = set(found.values())
        unused = [name for at, name in enumerate(headers) if at not in used and name.strip()]
        surplus = [name for name in unused if _NUMBERED.fullmatch(normalize(name))]
        if surplus and not self.renamed and "next_observation" not in self.absent:
            raise UsageError(
                f"{place}: the environment has no {_some(surplus)}, so the table seems to come "
                "from another one. Check --env, or choose the columns in --columns=FILE.yaml."
            )
        if unused:
            log.info("Ignoring the columns %s.", _some(unused))
        for name in sorted(self.plant.results.keys() - self.spaces.columns.keys() - self.absent):
            log.warning(
                "The table has no column for the limit on %s, which training needs.%s",
                brief(name),
                suggest(name, [*unused, *self.plant.reading_names]),
            )
        if not found.keys() & {TIME, "step", "next_obs_0"} and self.time is None:
            log.warning(
                "No column plainly holds times, so rows are taken to be in order, one period "
                "apart. If one does, name it as `time` in the --columns file."
            )


def _read_mapping(path: Path) -> dict[str, Any]:
    try:
        written = settle_spellings(read_yaml(path, allow_blanks=False, spelt=True), path.stem)
    except UsageError as error:
        hint = ' Put a format in quotes: "%d/%m/%Y".' if "'%'" in str(error) else ""
        raise type(error)(f"{error}{hint}") from None
    return {normalize(str(key)): value for key, value in written.items()}


def _pop_time(mapping: dict[str, Any], path: Path) -> tuple[list[str] | None, str | None]:
    format = mapping.pop("time_format", None)
    try:
        if format is not None:
            check_format(format := str(format))
    except ValueError as error:
        raise UsageError(
            f'{path}: time_format must be like "%d/%m/%Y %H:%M", not {brief(format)}: {error}.'
        ) from None
    if TIME not in mapping:
        return None, format
    if (value := mapping.pop(TIME)) is None or value is False:
        return [], None
    count = 2 if isinstance(value, list) and len(value) > 1 else 1
    return _headers(value, count, TIME, path), format


def _known_columns(plant: Plant) -> dict[str, int]:
    """The further columns that a run on that plant may need, with their sizes."""
    return {CONTROLLER_ACTION: plant.spaces.action.size, **plant.results}


def _names_in(plant: Plant) -> dict[str, tuple[str, str]]:
    """Each reading's and action's name and unit, by our column."""
    readings = zip(plant.reading_names, plant.reading_units, strict=True)
    actions = zip(plant.action_names, plant.action_units, strict=True)
    both = ("obs", readings), ("action", actions)
    return {f"{word}_{at}": each for word, named in both for at, each in enumerate(named)}


def _spellings(name: str, unit: str) -> list[str]:
    with_unit = [f"{name}{gap}{a}{unit}{b}" for gap in (" ", "") for a, b in ("()", "[]")]
    return [name, *with_unit * bool(unit)]


def _headers(value: Any, count: int, key: str, path: Path) -> list[str]:
    headers = value if isinstance(value, list) else [value]
    if len(headers) != count:
        raise UsageError(f"{path}: {key} needs a list of {count} headers, not {len(headers)}.")
    if any(type(header) not in (str, int) for header in headers):
        raise UsageError(f"{path}: {key} must name a header, not {brief(value)}. Put it in quotes.")
    return list(map(str, headers))


def _only(candidates: list[int], headers: Sequence[str], wanted: str, place: str) -> int:
    if len(candidates) > 1:
        numbers = " and ".join(str(position + 1) for position in candidates[:5])
        candidates = [position for position in candidates if headers[position] == wanted]
        if len(candidates) != 1:
            raise UsageError(f"{place}: columns {numbers} are all called {wanted!r}. Rename one.")
    return candidates[0]


def _some(names: Sequence[str], limit: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:limit])
    return shown + (f" and {len(names) - limit} more" if len(names) > limit else "")
