"""The inputs and outputs of an exported policy, and the description of them that it carries."""

import json
import math
import re
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION, FlatSpace, Leaf, Spaces
from rl_service.errors import UsageError
from rl_service.policies.actor import Actor
from rl_service.policies.serving import USED_FALLBACK
from rl_service.policies.trained import Names

FORMAT_VERSION = 1
FILE_NAME = "rl_service_interface.json"
STATE_IN, STATE_OUT = "state", "next_state"
_UNGUARDED = (
    "One that is not finite, or is none of its choices, makes every action of its row take the "
    "value `invalid`, and leaves the state as it was."
)
_GUARDED = (
    "One that is not finite, is outside `valid` or is none of its choices hands its row to the "
    "fallback: the controller's action if that is finite, or else `fallback`, or else the last "
    f"action. {USED_FALLBACK} is then 1. If there is no such action it is -1, and every action "
    "takes the value `invalid`."
)


def input_spaces(spaces: Spaces) -> dict[str, FlatSpace]:
    """By the prefix of their ports: the observation, then any columns."""
    dtypes: dict[str, Any] = {CONTROLLER_ACTION: spaces.action.dtype}
    boxes = [
        (name, Box(-np.inf, np.inf, (size,), dtypes.get(name, np.float64)))
        for name, size in spaces.columns.items()
    ]
    return {"observation": spaces.observation} | ({"info": FlatSpace(Dict(boxes))} if boxes else {})


def port_names(prefix: str, space: FlatSpace) -> list[str]:
    """Each array's path, as in `observation_room_air`: lower case, since TensorFlow insists."""
    names: list[str] = []
    for leaf in space.leaves:
        name = re.sub("[^a-z0-9]", "_", "_".join(map(str, (prefix, *leaf.path))).lower())
        if name == f"info_{CONTROLLER_ACTION}":  # on a plant, it comes from no simulator's info
            name = CONTROLLER_ACTION
        while name in names:
            name += "_"
        names.append(name)
    return names


def invalid_action(space: FlatSpace, leaf: Leaf) -> float:
    """What an export answers to a reading that it cannot use: NaN, or no choice of that array."""
    if not leaf.categorical:
        return math.nan
    # Above rather than below, since -1 is a valid index in Python.
    above, below = int(space.high[leaf.columns].max()) + 1, int(space.low[leaf.columns].min()) - 1
    limits = np.iinfo(leaf.dtype)
    if above > limits.max and below < limits.min:
        raise UsageError(
            f"The choices of the action {leaf.name or space.space} fill all of {leaf.dtype}, so an "
            "export could not signal a bad reading. Declare them with a wider type."
        )
    return above if above <= limits.max else below


def input_dtype(leaf: Leaf, is_lite: bool) -> np.dtype:
    """TFLite's interpreter cannot be fed every type that its converter takes."""
    return np.dtype(np.int32) if is_lite and leaf.dtype == np.uint16 else leaf.dtype


def plant_figures(actor: Actor, plant: Plant | None) -> dict[str, dict[str, list[Any]]]:
    """Of the observation and of the action: what a plant file says of each column, or None."""
    guard = actor.chain.spec.get("guard")
    if guard is None:
        return {"observation": {}, "action": {}}
    readings, actions = actor.spaces.observation, actor.spaces.action

    def listed(figures: Any, space: FlatSpace) -> list[Any]:
        return [None if each == "" else each for each in figures or [None] * space.size]

    def pairs(key: str, space: FlatSpace) -> list[Any]:
        ends = [listed(side, space) for side in guard.get(key, (None, None))]
        return [None if pair == (None, None) else list(pair) for pair in zip(*ends, strict=True)]

    return {
        "observation": {
            "units": listed(plant and plant.reading_units, readings),
            "valid": pairs("valid", readings),
        },
        "action": {
            "units": listed(plant and plant.action_units, actions),
            "range": pairs("range", actions),
            "max_change": listed(guard.get("max_change"), actions),
            "fallback": listed(guard.get("fallback"), actions),
        },
    }


def describe_interface(
    actor: Actor, names: Names, plant: Plant | None = None, is_lite: bool = False
) -> bytes:
    """JSON with all that whoever deploys the policy needs to know, in the order of its ports."""
    figures = plant_figures(actor, plant)
    inputs = [
        port | {"dtype": input_dtype(leaf, is_lite).name}
        for kind, space in input_spaces(actor.spaces).items()
        for port, leaf in zip(_ports(kind, space, names, figures), space.leaves, strict=True)
    ]
    for port in inputs:
        if port["name"] == CONTROLLER_ACTION:
            port |= _describe_controller_action(actor.spaces.action, names)
            port["units"] = figures["action"].get("units")
    outputs = _ports("action", actor.spaces.action, names, figures)
    for port, leaf in zip(outputs, actor.spaces.action.leaves, strict=True):
        port["invalid"] = invalid_action(actor.spaces.action, leaf) if leaf.categorical else "NaN"
    if size := actor.chain.state_size:
        state = {"shape": [size], "dtype": "float32"}
        note = f"All zeros at an episode's start; after that, the last call's {STATE_OUT}."
        inputs.append({"name": STATE_IN, **state, "note": note})
        outputs.append({"name": STATE_OUT, **state})
    if actor.chain.guard:
        note = "0: the policy acted. 1: the fallback did. -1: nothing is commanded."
        outputs.append({"name": USED_FALLBACK, "shape": [], "dtype": "int32", "note": note})
    document = {
        "format_version": FORMAT_VERSION,
        "note": "Every array also has a first axis for the batch. Units are the simulator's own.",
        "bad_readings": _GUARDED if actor.chain.guard else _UNGUARDED,
        **({"period_seconds": plant.period} if plant and plant.period else {}),
        "history": actor.chain.spec.get("history", {"length": 1})["length"],
        **({} if actor.strength is None else {"strength": actor.strength}),
        "inputs": inputs,
        "outputs": outputs,
    }
    return json.dumps(document, indent=1, allow_nan=False).encode()


def _describe_controller_action(space: FlatSpace, names: Names) -> dict[str, Any]:
    labels = names.get("action") or ()
    return {
        "low": _bounds(space.low.tolist()),
        "high": _bounds(space.high.tolist()),
        "labels": list(labels) if len(labels) == space.size else None,
        "note": "What the controller would do now: every action output, flattened and joined in "
        "their order. It is clipped to these bounds, and at a strength of 0 it is the action.",
    }


def _ports(
    kind: str, space: FlatSpace, names: Names, figures: dict[str, Any]
) -> list[dict[str, Any]]:
    labels = names.get(kind) or ()
    return [
        {
            "name": name,
            "path": list(leaf.path),
            "shape": list(leaf.shape),
            "dtype": leaf.dtype.name,
            "is_choice": leaf.categorical,
            "low": _bounds(space.low[leaf.columns].tolist()),
            "high": _bounds(space.high[leaf.columns].tolist()),
            "labels": list(labels[leaf.columns]) if len(labels) == space.size else None,
            **{key: each[leaf.columns] for key, each in figures.get(kind, {}).items()},
        }
        for leaf, name in zip(space.leaves, port_names(kind, space), strict=True)
    ]


def _bounds(values: list[float]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]
