"""The options that name a file. A run stores what the file holds, so it never needs it again."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_service.config.loading import find_file
from rl_service.config.text import read_yaml, suggest
from rl_service.envs.plant.file import read_plant
from rl_service.errors import UsageError

EXTERNAL = "external"
_KINDS = "A controller is a schedule's YAML file, module:callable, or external."


def with_contents(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with a schedule's and a plant file's content in the place of their names."""
    read = dict(options)
    if options.get("controller") is not None:
        read["controller"] = _controller(options["controller"])
    if "plant" in options:
        read["plant"] = read_plant(options["plant"]) if options["plant"] else None
    return read


def _controller(given: str | Mapping[str, Any]) -> str | dict[str, Any]:
    if isinstance(given, str):
        if given.strip().lower() == EXTERNAL:
            return EXTERNAL
        if re.fullmatch(r"[\w.]+:[\w.]+", given) and not Path(given).exists():
            return given
        try:
            path = find_file(given)
        except UsageError as error:
            hint = suggest(given, [EXTERNAL])
            problem = f"There is no controller named {given}.{hint}" if hint else error
            raise UsageError(f"{problem} {_KINDS}") from None
        if path.is_dir() or path.suffix == ".py":
            raise UsageError(f"{given} is not a schedule. {_KINDS}")
        given = read_yaml(path)
    if not given:
        raise UsageError(f"The controller's schedule is empty. {_KINDS}")
    try:
        return json.loads(json.dumps(given, default=str))  # a date, as it was written
    except TypeError:
        raise UsageError("The controller's schedule has a key that is not a word.") from None
