"""What a stage is."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from rl_service.envs.plant.binding import Plant
from rl_service.envs.spaces import Spaces
from rl_service.networks.ops import Array, Ops
from rl_service.storage.state import State

Values = Mapping[str, Array]  # by name: the observation, and each column in `ops.wide`


@dataclasses.dataclass(frozen=True)
class StageSettings:
    """What decides the stages of a new run."""

    agent: str = ""
    history: int = 1
    increments: bool = False
    normalize_observations: bool = False
    controller: str | None = None
    reach: float = 0.5
    warmup_steps: int = 0
    plant: Plant | None = None


class Stage:
    """One layer around the network. Readings go in through the layers, and the action comes out.

    It is built from its spec, which holds plain values and is stored with the run. Its arithmetic
    takes batches, and uses only `ops`, so that it serves acting, learning and every export.
    Override what it needs: each method passes its value on unchanged.
    """

    kind: ClassVar[str]  # its name in a spec
    columns: Mapping[str, int] = {}  # what it reads from `info`, and how many numbers each has
    results: Mapping[str, int] = {}  # likewise, what replay records but acting does not need
    follows_fallbacks = False  # if so, its state begins as zeros, and moves on at bad readings too
    state_size = 0  # in float32, for each episode
    memory = 0  # how many past steps the state may depend on, since replay rebuilds it

    def __init__(self, spaces: Spaces, origins: np.ndarray) -> None:
        self.spaces = spaces
        # For each value it passes in: the reading that it stands for, or -1; also see `Trends`.
        self.origins = origins

    @classmethod
    def spec_for(cls, options: StageSettings) -> State | None:
        """The keyword arguments to build it with, or None if a run with those options has none."""
        return {}

    def inner_spaces(self) -> Spaces:
        """As the stages within it are to see them."""
        return self.spaces

    def initial_state(self, ops: Ops, x: Array) -> Array:
        """From an episode's first `x`."""
        return ops.zeros(x, self.state_size)

    def inward(self, ops: Ops, x: Array, state: Array, values: Values) -> Array:
        return x

    def outward(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        return action

    def undo(self, ops: Ops, action: Array, state: Array, values: Values) -> Array:
        """What `outward` would have been given, to yield an action that was applied."""
        return action

    def next_state(self, ops: Ops, x: Array, action: Array, state: Array, values: Values) -> Array:
        """From what `inward` was given, and the applied action as `outward` would have given it."""
        return state


class MeasuredStage(Stage):
    """An innermost stage with no state, that acts by statistics of the steps so far.

    Those keep changing, so replay holds its inputs, and each update applies it afresh. Its
    state is the checkpoint part named by its `kind`. Its `outward` touches only the greedy code,
    and is given its own input in the place of a state.
    """

    statistics: np.ndarray  # in float32; `values[kind]` is this, or a tensor that stands for it

    def measure(self, x: np.ndarray, rewards: np.ndarray) -> None:
        raise NotImplementedError

    def state_dict(self) -> State:
        raise NotImplementedError

    def load_state_dict(self, state: State) -> None:
        raise NotImplementedError
