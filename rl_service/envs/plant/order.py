"""Vectors go by position, so two lists of names must not put one name in two places."""

from collections.abc import Mapping, Sequence

from rl_service.config.spelling import brief
from rl_service.errors import UsageError

Names = Mapping[str, Sequence[str] | None]  # of each flat column, by "observation" and "action"


def require_same_order(ours: Names, theirs: Names, us: object, them: object) -> None:
    for kind, word in (("observation", "reading"), ("action", "action")):
        others = [name.casefold() for name in theirs.get(kind) or ()]
        for place, name in enumerate(ours.get(kind) or ()):
            if name.casefold() in others and others[place : place + 1] != [name.casefold()]:
                raise UsageError(
                    f"{brief(name)} is {word} {place} of {us}, but {word} "
                    f"{others.index(name.casefold())} of {them}. List them in one order in the "
                    "plant file, and import or train again."
                )
