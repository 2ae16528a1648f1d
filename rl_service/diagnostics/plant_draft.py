"""A first plant file. It holds what the simulator declares; what was only seen is in comments."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import yaml

from rl_service.config.private import Secrets
from rl_service.diagnostics.conduct import Conduct
from rl_service.envs.plant import Plant, quantities
from rl_service.envs.plant.columns import Columns, paths_of
from rl_service.envs.plant.place import Place
from rl_service.envs.spaces import FlatSpace
from rl_service.errors import UsageError

_MOST_LISTED, _MOST_INFO_NAMES = 500, 20
_LONGEST_KEY = 1000  # YAML's own limit is a little more.
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_]*")

_OPENING = """\
# A first plant file, from check-env. Edit it, and give it to any command as --plant.
# Every key is optional; docs/plant.md explains them."""
_READINGS = """\
# Each may have, for example: {unit: K, valid: [250, 400], tracks: setpoint}
# Outside `valid` the sensor is taken to have failed, so make it far wider than what was seen."""
_ACTIONS = "# Each may also have, for example: unit: kW, max_change: 5, fallback: 30"


def draft_plant(plant: Plant, seen: Conduct, secrets: Secrets) -> str:
    """`plant` has no file. With the draft as it is, every action stays as it would be without."""
    readings = _keys(plant.spaces.observation, "observation", plant.reading_names, secrets)
    actions = _keys(plant.spaces.action, "action", plant.action_names, secrets)
    ranges = {key: (seen.lowest[at], seen.highest[at]) for at, key in readings.items()}
    period = f"period: {_exactly(seen.period)}" if seen.period else "# period: 5 min"
    lines = [
        *(_OPENING, "", f"{period}  # of one step", "", _READINGS, "readings:"),
        *(
            f"  {key}: {{}}  # seen from {low:.4g} to {high:.4g}"
            for key, (low, high) in ranges.items()
        ),
        *_rest(plant.spaces.observation, readings),
        *("", _ACTIONS, "actions:"),
        *(f"  {key}: {_range(plant.spaces.action, at)}" for at, key in actions.items()),
        *_rest(plant.spaces.action, actions),
    ]
    numbers = {
        key: seen.info_ranges[name]
        for name, count in seen.info_counts.items()
        if count == seen.steps and name.strip() == name and (key := _key(name, secrets))
    }
    numbers = {key: numbers[key] for key in list(numbers)[:_MOST_INFO_NAMES] if key not in ranges}
    lines += ["", "# On readings, or on numbers in info. These figures are only what was seen."]
    lines += ["# limits:"] + [
        f"#   {key}: {{min: {low:.4g}, max: {high:.4g}}}"
        for key, (low, high) in [*list(ranges.items())[:1], *numbers.items()]
    ]
    lines += ["", "# How far each may exceed the baseline's. A number in info may be named too."]
    return "\n".join([*lines, "# no_worse:", "#   travel: 25%", ""])


def _keys(space: FlatSpace, kind: str, names: Sequence[str], secrets: Secrets) -> dict[int, str]:
    """By column: its name, or else its place in the space, whichever a plant file would find."""
    columns, keys = Columns(space, kind, names, [], Place()), {}
    for at, choices in zip(
        range(_MOST_LISTED), zip(names, paths_of(space, kind), strict=True), strict=False
    ):
        for name in map(str.strip, choices):
            with contextlib.suppress(UsageError):  # Several have that name.
                if (key := _key(name, secrets)) and columns.find(name, Place()) == at:
                    keys[at] = key
                    break
    return keys


def _key(name: str, secrets: Secrets) -> str | None:
    """On one line, and read back as that very text."""
    try:
        quantities.text(name)
    except ValueError:
        return None
    if secrets.name(name) != name:
        return None
    if _PLAIN.fullmatch(name) and yaml.safe_load(name) == name:
        return name
    style = {"default_style": '"', "allow_unicode": name.isprintable(), "width": sys.maxsize}
    key = yaml.safe_dump(name, **style).strip()
    return key if len(key) <= _LONGEST_KEY else None


def _exactly(seconds: float) -> str:
    short = quantities.span(seconds)
    return short if quantities.seconds(short) == seconds else f"{seconds:f} s"


def _range(space: FlatSpace, at: int) -> str:
    low, high = (np.format_float_positional(x[at], trim="-") for x in (space.low, space.high))
    if space.is_choice[at]:
        return f"{{}}  # a choice, from {low} to {high}"
    return f"{{range: [{low}, {high}]}}" if low != high else f"{{}}  # always {low}"


def _rest(space: FlatSpace, keys: dict[int, str]) -> Iterator[str]:
    if more := space.size - len(keys):
        yield f"  # and {more:,} more"
