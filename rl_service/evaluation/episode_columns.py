"""One recorded episode as named columns, ready to draw."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rl_service.envs.plant import Limit, Plant, Track
from rl_service.envs.spaces import LARGEST, FlatSpace, numbers_in
from rl_service.episodes.episode import Episode
from rl_service.evaluation.terms import Quantity, Terms


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: np.ndarray  # from the episode's start on, with NaN for a bad reading
    bounds: tuple[float, float] | None = None
    is_discrete: bool = False
    limit: Limit | None = None
    target: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class EpisodeColumns:
    """Readings have a value for the episode's end too, which actions and rewards lack."""

    judged: list[Column]  # what has a limit, or a set point
    readings: list[Column]  # the others, but for the set points
    actions: list[Column]
    rewards: Column
    seconds: np.ndarray | None  # of each reading, counted from `start`
    start: str

    @classmethod
    def of(cls, episode: Episode, plant: Plant, terms: Terms) -> "EpisodeColumns":
        space, actions = plant.spaces.observation, plant.spaces.action
        seen = _flat(episode.observations, space)
        seen[~plant.is_valid(seen)] = np.nan
        readings = {
            n: Column(each.label, seen[:, n], is_discrete=is_discrete)
            for n, (each, is_discrete) in enumerate(zip(terms.readings, _whole(space), strict=True))
        }
        judged = {
            t.column: replace(readings[t.column], target=_target(seen, t)) for t in terms.tracks
        }
        in_info = []
        for limit in terms.limits:
            if (n := limit.column) is None:
                in_info.append(_from_info(episode, limit))
            else:
                judged[n] = replace(judged.get(n, readings[n]), limit=limit)
        shown = {*judged, *(track.target_column for track in terms.tracks)}
        applied = zip(
            terms.actions, _flat(episode.actions, actions).T, _whole(actions), strict=True
        )
        seconds, start = _clock(episode, terms.period)
        return cls(
            judged=sorted([*judged.values(), *in_info], key=lambda each: each.limit is None),
            readings=[column for n, column in readings.items() if n not in shown],
            actions=[
                Column(x.label, values, (x.low, x.high), whole) for x, values, whole in applied
            ],
            rewards=Column("Reward a step", episode.rewards),
            seconds=seconds,
            start=start,
        )


def _flat(stacked: Any, space: FlatSpace) -> np.ndarray:
    parts = [np.asarray(leaf.pick(stacked), np.float64) for leaf in space.leaves]
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _whole(space: FlatSpace) -> Iterator[bool]:
    for leaf in space.leaves:
        yield from [leaf.dtype.kind != "f"] * (leaf.columns.stop - leaf.columns.start)


def _target(seen: np.ndarray, track: Track) -> np.ndarray:
    if track.target_column is None:
        return np.full(len(seen), track.target_value)
    return seen[:, track.target_column]


def _from_info(episode: Episode, limit: Limit) -> Column:
    values = np.array([numbers_in(info).get(limit.name, np.nan) for info in episode.infos])
    finite = np.where(np.abs(values) <= LARGEST, values, np.nan)
    return Column(Quantity(limit.name, limit.unit).label, finite, limit=limit)


def _clock(episode: Episode, period: float | None) -> tuple[np.ndarray | None, str]:
    """By the times in `info`, or else by the plant file's period."""
    written: list[Any] = [info.get("time") for info in episode.infos]
    with contextlib.suppress(TypeError, ValueError):
        times = list(map(datetime.datetime.fromisoformat, written))
        seconds = np.array([(time - times[0]).total_seconds() for time in times])
        if (np.diff(seconds) > 0).all():
            return seconds, written[0][:16].replace("T", " ")
    return None if period is None else period * np.arange(len(written)), "the start"
