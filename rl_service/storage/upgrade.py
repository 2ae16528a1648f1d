"""The checkpoints of earlier formats, in the terms of the present one. Their files never change."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.config.schedule import Schedule
from rl_service.storage.state import State

Parts = dict[str, State]

_LEARNED = ("actor", "critic", "normalizer", "optimizers", "return_scale", "rnd", "stages")
# Evaluation as it was stored, unasked, before it was fitted to the budget.
_OLD_EVALUATION = {"eval_interval": 5_000, "eval_episodes": 10}


def upgrade(parts: Parts, version: int) -> None:
    """In place. A part that a format lacked is empty, and starts at its default."""
    if parts.get("config", {}).get("agent") == "frugal" and "critic" in parts:
        parts["critic"].setdefault("caution", np.array(1, np.float32))  # as it always was
    if version < 3:
        _gather_episodes(parts)
    if version < 3 and "actor" in parts:
        _name_stages(parts)
        parts["triggers"] = parts.pop("learner", {"due": []})
        parts["agent"] = {"parts": [name for name in _LEARNED if name in parts]}
        for name in ("corrections", "evaluations", "measures", "names"):
            parts.setdefault(name, {})


def stored_options(parts: Parts, summary: State, given: Mapping[str, Any]) -> State:
    """A run's options, to resume with. What was only an earlier release's default is unset."""
    stored, ends = {"overlap": "off"} | parts.get("config", {}), "ends_are_time_limits"
    if not (parts.get("corrections") or stored.get(ends) or given.get(ends) is False):
        stored[ends] = None
    if "evaluation_steps" not in summary and _OLD_EVALUATION.items() <= stored.items():
        stored |= dict.fromkeys(_OLD_EVALUATION)
    return stored


def as_laid_out_now(agent: str, rate: Schedule) -> Schedule:
    """frugal's own learning rate used to end higher."""
    return dataclasses.replace(rate, end=1e-4) if (agent, rate.end) == ("frugal", 3e-4) else rate


def evaluation_steps(parts: Parts, summary: State, metrics: Path) -> int:
    """The simulator steps of a run's evaluations, which used to be only in its metrics."""
    if "evaluation_steps" in summary:
        return summary["evaluation_steps"]
    steps, length = 0, parts.get("metrics", {}).get("lines")
    with contextlib.suppress(OSError):
        for line in metrics.read_bytes()[:length].splitlines():
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                if (event := json.loads(line))["event"] == "eval":
                    whole = len(event["returns"]) - event.get("faults", 0)
                    steps += round(event["mean_length"] * whole)
    return steps


def last_scored(parts: Parts, train_step: int) -> int:
    """The train step of the newest evaluation, which used to be each multiple of the interval."""
    interval = parts["config"].get("eval_interval")
    usual = train_step // interval * interval if interval else 0
    return parts.get("evaluations", {}).get("scored_at", usual)


def _gather_episodes(parts: Parts) -> None:
    """Until format 3, each part kept its own share of the running episodes."""
    sums, noise = dict(parts.get("measures", {}).pop("running", [])), parts.pop("noise", {})
    for episode in parts.get("collector", {}).get("episodes", {}).values():
        number, memory = episode["moment"]["episode"], episode["moment"].setdefault("memory", {})
        memory["info"] = {name: entry for name, *entry in sums.get(number, [])}
        if number in noise.get("drift", ()):
            memory["drift"] = noise["drift"][number]
        if number in noise.get("pasts", ()):  # after the flag that the episode has begun
            memory["stages"] = np.insert(noise["pasts"][number], 0, 1)


def _name_stages(parts: Parts) -> None:
    """Until format 3, the options implied them."""
    history = parts["config"].get("history", 1)
    leaders = parts.get("best"), parts.get("evaluations", {}).get("withheld")
    holders: list[State] = [parts, *(leader["actor"] for leader in leaders if leader)]
    for holder in holders:
        holder["stages"] = {"features": {}, "scale": {}}
        if history > 1:
            holder["stages"]["history"] = {"length": history}
        if moments := holder.pop("normalizer", None):
            holder["stages"]["normalizer"] = {}
            holder["normalizer"] = _over_inputs(moments, parts["actor"]["sizes"][0], history)
    if iteration := parts.get("iteration"):
        scales = iteration["scales"]
        iteration["scales"] = {"normalizer" if x.ndim else "reward_factor": x for x in scales}


def _over_inputs(moments: State, inputs: int, history: int) -> State:
    """One observation's moments served its whole history, and actions were left as they were."""
    count, size = moments["count"], len(moments["mean"])
    codes = max((inputs - size) // max(history - 1, 1) - size, 0)

    def tiled(own: np.ndarray, for_codes: float) -> np.ndarray:
        return np.hstack([own, *[own, np.full(codes, for_codes)] * (history - 1)])

    mean, squares = tiled(moments["mean"], 0.0), tiled(moments["squares"], float(count))
    return {"count": count, "mean": mean, "squares": squares}
