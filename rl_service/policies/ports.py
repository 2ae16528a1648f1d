"""The inputs and outputs of an exported policy, and the description of them that it carries."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rl_service.envs.spaces import FlatSpace
from rl_service.policies.actor import Actor

FORMAT_VERSION = 1
FILE_NAME = "rl_service_interface.json"
STATE_IN, STATE_OUT = "state", "next_state"

Names = Mapping[str, Sequence[str] | None]  # the simulator's own, for each flat column


def port_names(prefix: str, space: FlatSpace) -> list[str]:
    """Each array's path, as in `observation_room_air`: lower case, since TensorFlow insists."""
    names: list[str] = []
    for leaf in space.leaves:
        name = re.sub("[^a-z0-9]", "_", "_".join(map(str, (prefix, *leaf.path))).lower())
        while name in names:
            name += "_"
        names.append(name)
    return names


def state_size(actor: Actor) -> int:
    """A flag that the episode has begun, then the past; so all zeros is an episode's start."""
    return actor.encoding.past_size and 1 + actor.encoding.past_size


def describe_interface(actor: Actor, names: Names) -> bytes:
    """JSON with all that whoever deploys the policy needs to know, in the order of its ports."""
    inputs = _ports("observation", actor.spaces.observation, names)
    outputs = _ports("action", actor.spaces.action, names)
    if size := state_size(actor):
        state = {"shape": [size], "dtype": "float32"}
        note = f"All zeros at an episode's start; after that, the last call's {STATE_OUT}."
        inputs.append({"name": STATE_IN, **state, "note": note})
        outputs.append({"name": STATE_OUT, **state})
    document = {
        "format_version": FORMAT_VERSION,
        "note": "Every array also has a first axis for the batch. Units are the simulator's own.",
        "history": actor.encoding.history,
        "inputs": inputs,
        "outputs": outputs,
    }
    return json.dumps(document, indent=1, allow_nan=False).encode()


def _ports(kind: str, space: FlatSpace, names: Names) -> list[dict[str, Any]]:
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
        }
        for leaf, name in zip(space.leaves, port_names(kind, space), strict=True)
    ]


def _bounds(values: list[float]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]
