"""Telling the options that a caller set from those left at their defaults."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

from rl_service.config.options import check_names, fields_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemembersGiven:
    """List it last among the bases, so that `_given` is the first field.

    `dataclasses.replace` passes every field: its caller's first, then the others in their order,
    `_given` among them. So what comes before that is what the caller set.
    """

    _given: dataclasses.InitVar[tuple[frozenset[str], ...]] = ()  # at each making, oldest first

    def __new__(cls, **passed: Any) -> Self:
        names = list(passed)
        if "_given" in passed:
            names = names[: names.index("_given")]
        check_names(cls, names, "TrainConfig")
        options = super().__new__(cls)
        object.__setattr__(options, "_given", (*passed.get("_given", ()), frozenset(names)))
        return options


def given_values(options: RemembersGiven) -> dict[str, Any]:
    given = frozenset().union(*vars(options)["_given"])
    return {name: getattr(options, name) for name in fields_of(options) if name in given}


def set_last(options: RemembersGiven, names: Iterable[str]) -> frozenset[str]:
    """Those of the names that the newest making to set any of them set."""
    makings = (given.intersection(names) for given in reversed(vars(options)["_given"]))
    return next(filter(None, makings), frozenset())
