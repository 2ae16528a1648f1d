"""Finds the flat column that a name in a plant file stands for."""

from collections import defaultdict
from collections.abc import Sequence

from rl_service.config.spelling import brief, shorten
from rl_service.config.text import suggest
from rl_service.envs.plant.file import Entry
from rl_service.envs.plant.place import Place
from rl_service.envs.spaces import FlatSpace


class Columns:
    """The readings or the actions: a name for each, and the file's entries by column."""

    def __init__(
        self,
        space: FlatSpace,
        kind: str,
        own_names: Sequence[str] | None,
        entries: Sequence[Entry],
        place: Place,
    ) -> None:
        self.space, self._place = space, place
        paths = paths_of(space, kind)
        self._is_named = own_names is not None and len(own_names) == space.size
        self._has_keys = any(isinstance(key, str) for leaf in space.leaves for key in leaf.path)
        self.names = list(own_names or ()) if self._is_named else list(paths)
        self._by_name: dict[str, set[int]] = defaultdict(set)
        for column, (name, path) in enumerate(zip(self.names, paths, strict=True)):
            self._by_name[name.strip().casefold()].add(column)
            self._by_name[path.casefold()].add(column)
        in_order = (
            not (self._is_named or self._has_keys)
            and len(entries) == space.size
            and not any("index" in entry for entry in entries)
        )
        self.entries: dict[int, Entry] = {}
        for position, entry in enumerate(entries):
            is_placed = in_order and entry["name"].casefold() not in self._by_name
            column = position if is_placed else self._column_of(entry)
            if column in self.entries:
                other = brief(self.entries[column]["name"])
                (place / entry["name"]).refuse(f"it is the same column as {other}. Keep one.")
            self.entries[column] = entry
        for column, entry in self.entries.items():
            if in_order or "index" in entry:
                self.names[column] = entry["name"]
                self._by_name[entry["name"].casefold()].add(column)
        self.units = [self.entries.get(column, {}).get("unit", "") for column in range(space.size)]

    def place_of(self, column: int) -> Place:
        return self._place / self.entries[column]["name"]

    def find(self, name: str, place: Place) -> int | None:
        """Letter case counts only where it tells two columns apart."""
        found = sorted(self._by_name.get(name.casefold(), ()))
        found = [column for column in found if self.names[column] == name] or found
        if len(found) > 1:
            place.refuse(
                f"{brief(name)} names columns {brief(found)}. Give each a name of its own."
            )
        return found[0] if found else None

    def require(self, name: str, place: Place) -> int:
        column = self.find(name, place)
        if column is not None:
            return column
        if not (self._is_named or self._has_keys) and place.keys[-1] != "tracks":
            place.refuse(
                f"the simulator names none of its {self._place.keys[0]}. List all "
                f"{self.space.size} in order, or give each that is listed an `index`, from 0."
            )
        hint = suggest(name, self.names) or f" They are {shorten(', '.join(self.names), 300)}."
        place.refuse(f"none of the {self._place.keys[0]} is named {brief(name)}.{hint}")

    def _column_of(self, entry: Entry) -> int:
        name, place = entry["name"], self._place / entry["name"]
        if "index" not in entry:
            return self.require(name, place)
        column, place = entry["index"], place / "index"
        if column >= self.space.size:
            place.refuse(f"there is no column {column}. They go from 0 to {self.space.size - 1}.")
        known = self._by_name.get(name.casefold(), set())
        if column not in known and (self._is_named or known):
            place.refuse(f"column {column} is {brief(self.names[column])}. Leave out the index.")
        return column


def paths_of(space: FlatSpace, kind: str) -> list[str]:
    """What each column is called where the simulator gives no names."""
    paths = []
    for leaf in space.leaves:
        width = leaf.columns.stop - leaf.columns.start
        paths += [(leaf.name or kind) + f"[{index}]" * (width > 1) for index in range(width)]
    return paths
