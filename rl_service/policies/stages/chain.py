"""The stages of one policy, and a step's way through them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rl_service.envs.plant.binding import Plant
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.networks.heads import ActionHead
from rl_service.networks.ops import LARGEST, NUMPY, Array, Ops
from rl_service.policies.stages.base import MeasuredStage, Stage, StageSettings, Values
from rl_service.policies.stages.correction import Correction
from rl_service.policies.stages.familiarity import Familiarity
from rl_service.policies.stages.features import Features
from rl_service.policies.stages.guard import FIXED, Guard, figures_of
from rl_service.policies.stages.history import History
from rl_service.policies.stages.increments import Increments
from rl_service.policies.stages.limits import Limits
from rl_service.policies.stages.scale import Scale
from rl_service.policies.stages.screen import Screen
from rl_service.policies.stages.standardise import Standardise
from rl_service.policies.stages.tracking import Tracking
from rl_service.policies.stages.trends import Trends
from rl_service.storage.state import State

# Every kind, the outermost first. A spec can name no other, so a stored run cannot import code.
STAGES: list[type[Stage]] = [
    *(Features, Guard, Limits, Scale, Correction, Trends, History, Increments),
    *(Familiarity, Tracking, Standardise),  # the measured ones
]

# Up to these nothing overflows, in a network or in the stages before a normaliser. Runtimes differ
# in what comes of an overflow: TFLite, for one, stops at the largest float.
_LARGEST_RAW, _LARGEST_NORMALISED = np.float32(1e15), np.float32(1e30)


def spec_for(options: Any, plant: Plant | None = None) -> State:
    """The stages that a new run with those options gets: the arguments of each, by kind."""
    names = {field.name for field in dataclasses.fields(StageSettings)} & vars(options).keys()
    settings = StageSettings(plant=plant, **{n: getattr(options, n) for n in names - {"plant"}})
    specs = {stage.kind: stage.spec_for(settings) for stage in STAGES}
    return {kind: spec for kind, spec in specs.items() if spec is not None}


def with_guards(spec: State, plant: Plant) -> State:
    """A stored spec, with the figures of that plant file's guards. The networks still fit."""
    fixed = {name: x for name, x in spec.get(Guard.kind, {}).items() if name in FIXED}
    return in_order(spec | {Guard.kind: figures_of(plant) | fixed})


def in_order(spec: State) -> State:
    return {stage.kind: spec[stage.kind] for stage in STAGES if stage.kind in spec}


class Chain:
    """Its state is one row for each episode: a flag that it has begun, then each stage's own.

    So all zeros is an episode's start.
    """

    def __init__(self, spaces: Spaces, spec: State) -> None:
        self.spec, inner = spec, spaces
        self.stages: list[Stage] = []
        known, origins = {stage.kind: stage for stage in STAGES}, np.arange(spaces.observation.size)
        for kind, arguments in spec.items():
            if kind not in known:
                raise UsageError(f"The policy has a stage {kind!r}, which this rl-service lacks.")
            self.stages.append(known[kind](inner, origins, **arguments))
            inner, origins = self.stages[-1].inner_spaces(), self.stages[-1].origins
        self.actions, self.input_size = ActionHead.of(inner.action), len(origins)
        self.measured = [stage for stage in self.stages if isinstance(stage, MeasuredStage)]
        self.fixed = [stage for stage in self.stages if stage not in self.measured]
        self.origins = self.fixed[-1].origins  # of a turn's inputs
        self.memory = sum(stage.memory for stage in self.stages)
        self.state_size = (size := sum(stage.state_size for stage in self.stages)) and 1 + size
        columns = {name: size for stage in self.stages for name, size in stage.columns.items()}
        results = {name: size for stage in self.stages for name, size in stage.results.items()}
        self.spaces = spaces.with_columns(columns)  # all that acting needs
        self.row_spaces = spaces.with_columns(columns, results)
        self.has_controller = Correction.kind in spec
        self.guard = next((stage for stage in self.stages if isinstance(stage, Guard)), None)
        self.limits = next((stage for stage in self.stages if isinstance(stage, Limits)), None)
        self.screen = Screen(self.spaces, self.guard.valid if self.guard else None)
        largest = _LARGEST_NORMALISED if Standardise.kind in spec else _LARGEST_RAW
        self.largest_input = largest if self.guard else LARGEST

    def turn(self, values: Values, state: Array = None) -> "Turn":
        """In NumPy. Without a guard, nothing lets a bad reading come this far."""
        return (CheckedTurn if self.guard else Turn)(self, NUMPY, values, state)

    def statistics(self) -> dict[str, np.ndarray]:
        return {stage.kind: stage.statistics for stage in self.measured}

    def measure(self, inputs: np.ndarray, rewards: np.ndarray) -> None:
        """Takes in the `inputs` of some turns, and what those paid."""
        for stage in self.measured:
            stage.measure(inputs, rewards)
            if stage is not self.measured[-1]:
                inputs = stage.inward(NUMPY, inputs, None, {stage.kind: stage.statistics})

    def standardise_by(self, inputs: np.ndarray) -> None:
        """The normaliser alone takes in these, which are learned from but never happened."""
        for stage in self.measured:
            if isinstance(stage, Standardise):
                stage.measure(inputs)
            else:
                inputs = stage.inward(NUMPY, inputs, None, {stage.kind: stage.statistics})

    def to_network(self, ops: Ops, inputs: Array, statistics: Values) -> Array:
        for stage in self.measured:
            inputs = stage.inward(ops, inputs, None, statistics)
        return inputs

    def from_network(self, ops: Ops, code: Array, inputs: Array, statistics: Values) -> Array:
        """For the greedy code. Measured stages only append, so `inputs` begins each one's own."""
        for stage in reversed(self.measured):
            code = stage.outward(ops, code, inputs, statistics)
        return code

    def state_dict(self) -> dict[str, State]:
        """One entry a checkpoint part."""
        return {"stages": self.spec} | {stage.kind: stage.state_dict() for stage in self.measured}

    def load_state_dict(self, parts: Mapping[str, State]) -> None:
        """Parts that are not given stay as they are."""
        for stage in self.measured:
            if stage.kind in parts:
                stage.load_state_dict(parts[stage.kind])


class Command(NamedTuple):
    action: Array  # in the simulator's units; it means nothing where nothing is commanded
    used_fallback: Array  # a column: 0 the policy acted, 1 the fallback did, -1 neither could


class Turn:
    """One step of a batch of episodes. `inputs` is what the fixed stages make of its readings.

    With no `state`, each of the episodes is at its start.
    """

    def __init__(self, chain: Chain, ops: Ops, values: Values, state: Array = None) -> None:
        self._ops, self._values = ops, values
        self._layers: list[tuple[Stage, Array, Array]] = []  # each with its input and its state
        x, start = values["observation"], 1
        for stage in chain.fixed:
            own = None
            if stage.state_size:
                initial, end = (
                    functools.partial(stage.initial_state, ops, x),
                    start + stage.state_size,
                )
                if state is None:
                    own = initial()
                elif stage.follows_fallbacks:
                    own = state[:, start:end]
                else:
                    own = ops.either(state[:, :1], state[:, start:end], initial)
                start = end
            self._layers.append((stage, x, own))
            x = stage.inward(ops, x, own, values)
        self.inputs = x

    def action(self, code: Array) -> Array:
        """What the network's choice comes to, in the simulator's units."""
        for stage, _, state in reversed(self._layers):
            code = stage.outward(self._ops, code, state, self._values)
        return code

    def command(self, code: Array, outputs: Array) -> Command:
        """What to send, given the network's `outputs` and the code that was chosen from them."""
        return Command(self.action(code), 0)

    def applied(self, action: Array) -> tuple[Array, Array]:
        """The code that would have come to that action, and the state after it, if there is one."""
        ops, states = self._ops, []
        for stage, x, state in self._layers:
            if stage.state_size:
                states.append(ops.cast(stage.next_state(ops, x, action, state, self._values)))
            action = stage.undo(ops, action, state, self._values)
        return action, ops.join([ops.zeros(action, 1) + 1, *states]) if states else None


class CheckedTurn(Turn):
    """One whose readings may be bad. Such a row goes to the fallback, and moves no state but
    that which `follows_fallbacks`.
    """

    def __init__(self, chain: Chain, ops: Ops, values: Values, state: Array = None) -> None:
        self._chain, self._given, self._before = chain, values, state
        passes = chain.screen.passes(ops, values)
        super().__init__(chain, ops, chain.screen.blanked(ops, passes, values), state)
        self.is_usable = passes * ops.within(self.inputs, -chain.largest_input, chain.largest_input)
        self.inputs = ops.choose(self.is_usable, self.inputs)

    def command(self, code: Array, outputs: Array) -> Command:
        ops, guard = self._ops, self._chain.guard
        acts = self.is_usable * ops.within(ops.join([outputs, ops.cast(code)]))
        action = ops.cast(self.action(ops.choose(acts, code)), ops.wide)
        acts = acts * ops.within(action)
        if guard is None or ops.is_surely_set(acts):
            return Command(action, acts - 1)
        state = next(state for stage, _, state in self._layers if stage is guard)
        fallback, exists = guard.fall_back(ops, state, self._given)
        return Command(ops.choose(acts, action, fallback), (1 - acts) * (2 * exists - 1))

    def applied(self, action: Array) -> tuple[Array, Array]:
        ops, (code, after) = self._ops, super().applied(action)
        if after is None or ops.is_surely_set(self.is_usable):
            return code, after
        before = ops.zeros(after, self._chain.state_size) if self._before is None else self._before
        parts, start = [before[:, :1]], 1
        for stage in (stage for stage in self._chain.fixed if stage.state_size):
            source, end = after if stage.follows_fallbacks else before, start + stage.state_size
            parts.append(source[:, start:end])
            start = end
        return code, ops.choose(self.is_usable, after, ops.join(parts))
