"""Which runs differ only in their seed, and what sets each such group apart."""

import contextlib
import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rl_service.config.options import fields_of
from rl_service.config.train import TrainConfig, stored_values
from rl_service.errors import UsageError

Settings = dict[str, Any]  # nested keys are joined by dots
Item = TypeVar("Item")

# Besides the seed, those that a run chooses by the machine that it finds itself on.
_INCIDENTAL = ("seed", "intra_op_threads", "inter_op_threads")


def find_runs(patterns: Iterable[Path]) -> list[Path]:
    """The runs that each pattern matches, once each. A shell does not expand `--run_dir=runs/*`."""
    runs: dict[Path, Path] = {}
    for pattern in patterns:
        configs = [] if pattern.exists() else sorted(glob.glob(str(pattern / "config.yaml")))
        for path in [Path(config).parent for config in configs] or [pattern]:
            runs.setdefault(path.resolve(), path)
    return list(runs.values())


def settings_of(config: Mapping[str, Any]) -> Settings:
    """A stored config in today's terms: an option that an older release lacked has its default."""
    known = {name: value for name, value in config.items() if name in fields_of(TrainConfig)}
    with contextlib.suppress(UsageError):  # a later release's value, unknown to this one
        config = {**config, **stored_values(TrainConfig(**known))}
    return dict(_flatten({name: v for name, v in config.items() if name not in _INCIDENTAL}))


def grouped(items: Sequence[Item], keys: list[Any]) -> list[list[Item]]:
    """By equal keys, which need not be hashable, in order of first appearance."""
    groups: dict[int, list[Item]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(keys.index(key), []).append(item)
    return list(groups.values())


def labels(groups: Sequence[Settings]) -> list[str]:
    """For each, the settings in which it differs from any other."""
    differing = [
        key
        for key in dict.fromkeys(key for each in groups for key in each)
        if any(each.get(key) != groups[0].get(key) for each in groups)
    ]
    if "agent" in differing:  # which says it all, where each agent has its own defaults
        differing = [key for key in differing if key == "agent" or _was_chosen(key, groups)]
    return [
        ", ".join(f"{key}={shown(each.get(key))}" for key in differing or ["agent"])
        for each in groups
    ]


def shown(value: Any) -> str:
    return "unset" if value is None else str(value)


def _was_chosen(key: str, groups: Sequence[Settings]) -> bool:
    return any(each.get(key) != settings_of({"agent": each["agent"]}).get(key) for each in groups)


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
