"""Telling the options that a caller set from those left at their defaults."""

import dataclasses
from typing import Any, Self

from rl_service.config.options import check_names, fields_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemembersGiven:
    """List it last among the bases, so that `_given` is the first field.

    `dataclasses.replace` passes every field: its caller's first, then the others in their order,
    `_given` among them. So what comes before that is what the caller set.
    """

    _given: dataclasses.InitVar[frozenset[str] | None] = None

    def __new__(cls, **passed: Any) -> Self:
        names = list(passed)
        if "_given" in passed:
            names = [*passed["_given"], *names[: names.index("_given")]]
        check_names(cls, names, "TrainConfig")
        options = super().__new__(cls)
        object.__setattr__(options, "_given", frozenset(names))
        return options


def given_values(options: RemembersGiven) -> dict[str, Any]:
    given = vars(options)["_given"]
    return {name: getattr(options, name) for name in fields_of(options) if name in given}
