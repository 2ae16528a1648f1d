"""Flat steps as `Episode`s and back, and folders of episode files."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_service.config.spelling import brief
from rl_service.envs.spaces import FlatSpace, Spaces
from rl_service.episodes.episode import Episode
from rl_service.episodes.files import EpisodeWriter, read_chunks
from rl_service.episodes.nested import leaves
from rl_service.episodes.steps import NEXT, ends_episode
from rl_service.errors import UsageError
from rl_service.progress import Progress
from rl_service.transfer.fields import paired_fields
from rl_service.transfer.following import ID_LIMIT, BadValue, Follower
from rl_service.transfer.splitting import split_episodes
from rl_service.transfer.spool import Spool
from rl_service.transfer.values import ValueChecks, is_whole

COLUMNS = "rl_service_columns"  # In an episode's first info: which keys of its infos are columns.
_CHUNK_BYTES = 4 * 2**20

Placed = tuple[Episode, str]  # A chunk, and what an error calls it.


def last_positions(batches: Iterable[np.ndarray]) -> set[int]:
    """Where, counting all steps, each episode that never ends is last seen."""
    latest: dict[int, int] = {}
    start = 0
    for rows in batches:
        for indices in _by_episode(rows):
            last = rows[indices[-1]]
            if ends_episode(last):
                latest.pop(int(last["episode"]), None)
            else:
                latest[int(last["episode"])] = start + int(indices[-1])
        start += len(rows)
    return set(latest.values())


def gather_episodes(
    batches: Iterable[np.ndarray], spaces: Spaces, stops: set[int], chunk_bytes: float = math.inf
) -> Iterator[Episode]:
    """Each episode at its last step, which is flagged or among `stops`; long ones in chunks."""
    running: dict[int, list[np.ndarray]] = {}
    expected: dict[int, np.ndarray] = {}
    start = 0
    for rows in batches:
        for indices in _by_episode(rows):
            part = rows[indices]
            episode = int(part["episode"][0])
            _require_unbroken(np.concatenate([expected.pop(episode, part[:0]), part]), spaces)
            parts = running.setdefault(episode, [])
            parts.append(part)
            over = ends_episode(part[-1]) or start + int(indices[-1]) in stops
            if not over:
                expected[episode] = part[-1:].copy()
            if over or sum(held.nbytes for held in parts) >= chunk_bytes:
                yield _to_episode(np.concatenate(running.pop(episode)), spaces)
        start += len(rows)


def write_episode_file(
    path: Path, spaces: Spaces, batches: Iterable[np.ndarray], stops: set[int]
) -> None:
    with EpisodeWriter(path, length=0) as writer:
        for chunk in gather_episodes(batches, spaces, stops, _CHUNK_BYTES):
            writer.append(chunk)


def read_episode_files(paths: Sequence[Path]) -> Iterator[Placed]:
    """Files may each count their episodes from 0, so later ones get ids above the earlier."""
    unused_id = 0
    with Progress("Importing", None, "steps") as progress:
        for path in paths:
            offset = unused_id
            for chunk in read_chunks(path):
                chunk.id += offset
                unused_id = max(unused_id, chunk.id + 1)
                yield chunk, f"{path}, episode {chunk.id - offset}"
                progress.advance(len(chunk))


def episode_steps(
    chunks: Iterable[Placed], spaces: Spaces, checks: ValueChecks, spool: Spool
) -> Iterator[np.ndarray]:
    follower, are_whole = Follower(), True
    for chunk, place in chunks:
        if len(chunk):
            source = _Chunk(place, chunk.first_step)
            rows = checks.rows(_fields(chunk, spaces, place), source)
            try:
                follower.follow(rows, has_steps=True)
            except BadValue as bad:
                raise UsageError(f"{source.place(bad.index, bad.column)}: {bad.reason}.") from None
            are_whole &= bool(is_whole(rows).all())
            spool.append(rows)
        elif chunk.done and (latest := follower.unfinished.get(chunk.id)):
            ending = {"terminated": True, "discount": 0} if chunk.terminated else {}
            spool.amend(latest.position, truncated=chunk.truncated, **ending)
            follower.end(chunk.id)
    checks.finish()
    yield from spool.batches() if are_whole else split_episodes(spool)


def as_infos(columns: Mapping[str, np.ndarray]) -> list[dict[str, Any]] | None:
    """From each column's T + 1 values."""
    infos = [dict(zip(columns, at, strict=True)) for at in zip(*columns.values(), strict=True)]
    return [infos[0] | {COLUMNS: list(columns)}, *infos[1:]] if infos else None


def columns_in(episode: Episode, place: str = "", names: Any = None) -> dict[str, np.ndarray]:
    """The T + 1 values of those columns, or else of the ones that the episode lists."""
    infos = episode.infos
    try:
        names = infos[0].get(COLUMNS, ()) if names is None else names
        return {n: np.array([np.ravel(info[n]) for info in infos], np.float64) for n in names}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UsageError(
            f"{place}: every info must hold numbers of one size under {brief(names)}."
        ) from None


class _Chunk(NamedTuple):
    """Names the places of a chunk's steps."""

    name: str
    first_step: int

    def header(self, column: str) -> str:
        return column

    def place(self, index: int, column: str) -> str:
        return f"{self.name}, step {self.first_step + index}, {column}"

    def unreadable(self, index: int, column: str) -> None:
        return None


def _fields(episode: Episode, spaces: Spaces, place: str) -> dict[str, np.ndarray]:
    length = len(episode)
    if max(episode.id, episode.first_step + length) >= ID_LIMIT:
        raise UsageError(f"{place}: ids and step numbers must be below 2**62.")
    paired = columns_in(episode, place, list(spaces.columns))
    if {name: values.shape[1] for name, values in paired.items()} != spaces.columns:
        raise UsageError(f"{place}: its infos do not have the sizes {brief(spaces.columns)}.")
    paired["observation"] = _flatten(
        episode.observations, spaces.observation, "observations", place
    )
    is_last = np.arange(length) == length - 1
    return {
        "episode": np.full(length, episode.id),
        "step": episode.first_step + np.arange(length),
        **{name: values[:-1] for name, values in paired.items()},
        "action": _flatten(episode.actions, spaces.action, "actions", place),
        "reward": episode.rewards,
        "discount": episode.discounts,
        **{NEXT + name: values[1:] for name, values in paired.items()},
        "terminated": is_last & episode.terminated,
        "truncated": is_last & episode.truncated,
    }


def _flatten(stacked: Any, space: FlatSpace, name: str, place: str) -> np.ndarray:
    found = list(leaves(stacked))
    try:
        parts = [leaf.pick(stacked) for leaf in space.leaves]
        fits = len(found) == len(parts) and all(
            any(part is array for array in found)
            and _without_ones(part.shape[1:]) == _without_ones(leaf.shape)
            for part, leaf in zip(parts, space.leaves, strict=True)
        )
    except (LookupError, TypeError):
        fits = False
    if not fits:
        shapes = ", ".join(str(array.shape[1:]) for array in found[:8])
        raise UsageError(
            f"{place}: its {name}, of shape {shapes}, do not fit the environment's {space.space}. "
            "Check --env and --env_kwargs."
        )
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float64)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _by_episode(rows: np.ndarray) -> list[np.ndarray]:
    """The indices of each episode's rows, ordered by where they stop."""
    if not len(rows):
        return []
    order = np.argsort(rows["episode"], kind="stable")
    breaks = (np.diff(rows["episode"][order]) != 0) | ends_episode(rows)[order][:-1]
    return sorted(np.split(order, np.flatnonzero(breaks) + 1), key=lambda indices: indices[-1])


def _require_unbroken(rows: np.ndarray, spaces: Spaces) -> None:
    for name in paired_fields(spaces):
        is_same = np.isclose(rows[NEXT + name][:-1], rows[name][1:], 0, 0, equal_nan=True)
        if (broken := ~is_same.all(axis=1)).any():
            row = rows[broken.argmax()]
            raise UsageError(
                f"In episode {row['episode']}, the next {name} of step {row['step']} is not the "
                f"{name} of the following step, and this format stores only one of the two. "
                "Use --format=parquet or --format=csv."
            )


def _unflatten(readings: np.ndarray, space: FlatSpace) -> Any:
    """A whole number cannot be NaN, so a failed one is written as just out of its bounds."""
    for leaf in space.leaves:
        if leaf.dtype.kind != "f":
            part = readings[:, leaf.columns]
            np.copyto(part, space.high[leaf.columns] + 1, where=~np.isfinite(part))
    return space.unflatten(readings)


def _to_episode(rows: np.ndarray, spaces: Spaces) -> Episode:
    paired = {n: np.concatenate([rows[n], rows[NEXT + n][-1:]]) for n in paired_fields(spaces)}
    return Episode(
        _unflatten(paired.pop("observation"), spaces.observation),
        spaces.action.unflatten(rows["action"]),
        rows["reward"],
        discounts=rows["discount"],
        terminated=rows["terminated"][-1],
        truncated=rows["truncated"][-1],
        infos=as_infos(paired),
        id=rows["episode"][0],
        first_step=rows["step"][0],
    )
