"""The user's own measures: the numbers and flags in each step's `info`."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.policies.base import StepContext
from rl_service.storage.state import State

log = logging.getLogger(__name__)

MOST_MEASURES = 100
STATISTICS = ("sum", "mean", "last")
_NO_AMOUNTS = ("time", CONTROLLER_ACTION)
_LARGEST = 1e100  # beyond it a value is a placeholder, and its sums and squares would overflow

Summary = dict[str, dict[str, float]]  # by measure, then by statistic
Extremes = dict[str, list[float]]  # by measure: its lowest and highest at any step

# No number says whether it adds up over steps, as fuel does and a temperature does not. A name may.
_AMOUNTS = """
    energy kwh mwh wh kj mj joules therms fuel consumption cost costs eur usd revenue profit reward
    penalty carbon emissions kg tonnes litres liters hours minutes count
"""
_RATES = "per rate price power temp temperature level total cumulative mean average h s intensity"


class InfoMeasures:
    """Sums the first `MOST_MEASURES` names that it meets, in each episode's own memory."""

    def __init__(self) -> None:
        self._is_flag: dict[str, bool] = {}
        self._is_full = False

    def add(self, context: StepContext, info: Mapping[str, Any]) -> None:
        sums = context.memory.setdefault("info", {})  # by name: the sum, count and last value
        for name, value in _values(info):
            if entry := sums.get(name):
                entry[:] = entry[0] + value, entry[1] + 1, value
            elif self._admits(name, isinstance(value, bool)):
                sums[name] = [float(value), 1, value]

    def finish(self, context: StepContext) -> Summary:
        """A mean is over the steps that had the measure; a flag is 0 or 1."""
        return {
            name: {"sum": total, "mean": total / count, "last": float(last)}
            for name, (total, count, last) in context.memory.get("info", {}).items()
        }

    def is_flag(self, name: str) -> bool:
        return self._is_flag[name]

    def state_dict(self) -> State:
        # Lists of pairs, since a checkpoint need not keep the order of a mapping's keys.
        return {
            "names": [[name, is_flag] for name, is_flag in self._is_flag.items()],
            "is_full": self._is_full,
        }

    def load_state_dict(self, state: State) -> None:
        self._is_flag, self._is_full = dict(state["names"]), state["is_full"]

    def _admits(self, name: str, is_flag: bool) -> bool:
        if name in self._is_flag or len(self._is_flag) < MOST_MEASURES:
            self._is_flag.setdefault(name, is_flag)
            return True
        if not self._is_full:
            self._is_full = True
            log.warning(
                "info holds more than %d numbers and flags, so %.60r and any later ones are not "
                "measured. Return those that matter first.",
                MOST_MEASURES,
                name,
            )
        return False


def is_amount(name: str) -> bool:
    """Whether its name says that it adds up. Any other is shown as a mean, which is never wrong."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])|/", " ", name).lower()))
    return bool(words & set(_AMOUNTS.split())) and not words & set(_RATES.split())


def widen(extremes: Extremes, info: Mapping[str, Any]) -> None:
    for name, value in _values(info):
        if ends := extremes.get(name):
            ends[:] = min(ends[0], float(value)), max(ends[1], float(value))
        elif len(extremes) < MOST_MEASURES:
            extremes[name] = [float(value)] * 2


def widest(samples: Iterable[Extremes]) -> Extremes:
    found: Extremes = {}
    for name, (low, high) in (item for sample in samples for item in sample.items()):
        least, most = found.get(name, (low, high))
        found[name] = [min(low, least), max(high, most)]
    return found


def names_in(summaries: Iterable[Summary]) -> list[str]:
    return list(dict.fromkeys(name for summary in summaries for name in summary))[:MOST_MEASURES]


def value_of(summary: Summary, name: str, statistic: str) -> float | None:
    """An episode that never had a measure has a sum of 0, and no mean or last value."""
    if name in summary:
        return summary[name][statistic]
    return 0.0 if statistic == "sum" else None


def mean_of(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def averaged(summaries: list[Summary]) -> Summary:
    """Each statistic of each measure, as a mean over episodes."""
    return {
        name: {
            statistic: mean_of(value_of(each, name, statistic) for each in summaries) or 0.0
            for statistic in STATISTICS
        }
        for name in names_in(summaries)
    }


def _values(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The finite numbers and the flags, nested keys joined by dots. Not all are amounts."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if type(value) in (float, int, bool):
            if abs(value) < _LARGEST and (name := prefix + key) not in _NO_AMOUNTS:
                yield name, value
        elif isinstance(value, dict):
            yield from _values(value, f"{prefix}{key}.")
