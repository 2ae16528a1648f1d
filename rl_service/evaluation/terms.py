"""The user's own terms: what a plant file has an evaluation measure, and what it requires."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rl_service.config.private import Secrets
from rl_service.envs.plant import Limit, Plant, Track
from rl_service.envs.plant.file import BUILT_IN_MEASURES

TRAVEL, TRACKING_ERROR = "travel", "tracking_error"
_LABELS = ("unit", "index")


class Quantity(NamedTuple):
    name: str
    unit: str = ""
    low: float = 0.0  # of an action's range
    high: float = 0.0

    @property
    def label(self) -> str:
        unit = f" ({self.unit})" if self.unit else ""
        return self.name.removesuffix(unit) + unit


@dataclasses.dataclass(frozen=True)
class Terms:
    """Its names are fit to be shown to anyone, and no two columns share one."""

    readings: tuple[Quantity, ...] = ()
    actions: tuple[Quantity, ...] = ()
    tracks: tuple[Track, ...] = ()
    limits: tuple[Limit, ...] = ()
    no_worse: Mapping[str, float] = dataclasses.field(default_factory=dict)
    period: float | None = None  # seconds

    @classmethod
    def of(cls, plant: Plant, secrets: Secrets) -> "Terms":
        readings, actions = (
            _distinct(list(map(secrets.name, names)))
            for names in (plant.reading_names, plant.action_names)
        )
        ranges = plant.action_low.tolist(), plant.action_high.tolist()

        def shown(limit: Limit) -> Limit:
            name = secrets.name(limit.name) if limit.column is None else readings[limit.column]
            return dataclasses.replace(limit, name=name)

        return cls(
            readings=tuple(map(Quantity, readings, plant.reading_units)),
            actions=tuple(map(Quantity, actions, plant.action_units, *ranges)),
            tracks=plant.tracks,
            limits=tuple(map(shown, plant.limits)),
            no_worse={
                name if name in BUILT_IN_MEASURES else secrets.name(name): margin
                for name, margin in plant.no_worse.items()
            },
            period=plant.period,
        )

    def parts(self, measure: str) -> Sequence[Quantity]:
        """Travel has a figure for each action, and tracking error for each tracked reading."""
        if measure == TRAVEL:
            return self.actions
        if measure == TRACKING_ERROR:
            return [self.readings[track.column] for track in self.tracks]
        return [Quantity(measure, next((x.unit for x in self.limits if x.name == measure), ""))]


def what_binds(values: Mapping[str, Any] | None) -> dict[tuple[str, str, str], Any]:
    """A plant file's guards and limits. Files that agree in these give the same episodes."""
    return {
        (section, entry["name"], key): value
        for section in ("readings", "actions", "limits")
        for entry in (values or {}).get(section, ())
        for key, value in entry.items()
        if key not in ("name", "tracks", *_LABELS)
    }


def _distinct(names: Sequence[str]) -> list[str]:
    counts = collections.Counter(names)
    return [name + f"[{column}]" * (counts[name] > 1) for column, name in enumerate(names)]
