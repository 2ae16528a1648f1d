"""Policies on plants that are drawn at random, and episodes in which their sensors fail."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.networks.spec import NetworkSpec, NumpyNetwork
from rl_service.policies.actor import Actor
from rl_service.policies.stages.chain import Chain, spec_for
from support.chains import untrained

NOT_FINITE = (np.nan, np.inf, -np.inf, 1e300)  # the last, in float32
ABSURD = (-9999.0, 1e9, 1e20, 3e38, -3e38)


class Step(NamedTuple):
    readings: np.ndarray  # flat, in float64
    controller_action: np.ndarray


class Case:
    """`readings` and `actions` hold the plant file's entries, one for each flat column."""

    def __init__(self, seed, gain=None, **options):
        self.draw = draw = np.random.default_rng(seed)
        has_controller = options.pop("has_controller", self._chance(0.6))
        self.spaces = Spaces(self._nested(self._sensor), self._nested(self._actuator))
        self.has_controller = has_controller
        self.readings = list(map(self._reading_entry, range(self.spaces.observation.size)))
        self.actions = list(map(self._action_entry, range(self.spaces.action.size)))
        sections = {"readings": self.readings, "actions": self.actions}
        file = {key: {f"{key}{n}": x for n, x in enumerate(each)} for key, each in sections.items()}
        names = {"observation": list(file["readings"]), "action": list(file["actions"])}
        plant = Plant.bind(file, self.spaces, *names.values())

        settings = {
            "agent": "refine" if has_controller and self._chance(0.6) else "sac",
            "controller": "external" if has_controller else None,
            "history": int(draw.choice([1, 1, 2, 3])),
            "normalize_observations": self._chance(0.6),
            "reach": draw.uniform(0.1, 1),
            "increments": not has_controller and self._chance(0.4),
        }
        chain = Chain(self.spaces, spec_for(SimpleNamespace(**settings | options), plant))
        self._measure(chain)
        actor = Actor(chain, self._network(chain, gain or draw.choice([0.3, 1.0, 2.0])))
        self.policy = dataclasses.replace(untrained(chain), actor=actor, names=names, plant=plant)

    def episodes(self, count=6, length=8):
        return [[self._step() for _ in range(length)] for _ in range(count)]

    def bad_readings(self):
        readings = self.usual_readings()
        for column in self.draw.integers(len(readings), size=self.draw.integers(1, 3)):
            readings[column] = self.draw.choice(self._failures(column))
        return readings

    def _chance(self, probability):
        return bool(self.draw.random() < probability)

    def _nested(self, leaf):
        parts = [leaf(is_first=not n) for n in range(self.draw.integers(1, 4))]
        if len(parts) == 3:
            return gym.Dict(a=gym.Tuple(parts[:0:-1]), b=parts[0])
        return gym.Tuple(parts) if parts[1:] else parts[0]

    def _box(self):
        shape = [(), (1,), (2,), (3,), (2, 2)][self.draw.integers(5)]
        dtype = self.draw.choice([np.float32, np.float64])
        scale = self.draw.choice([0.01, 1, 1, 100])
        low = scale * (self.draw.uniform(-2, 1, shape) + self.draw.choice([0, 0, 10]))
        high = low + scale * self.draw.uniform(1, 3, shape)
        return gym.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)

    def _actuator(self, is_first):
        if is_first or self._chance(0.4):
            return self._box()
        switches = gym.Discrete(3, start=-1), gym.MultiDiscrete([2, 4]), gym.MultiBinary(2)
        return switches[self.draw.integers(3)]

    def _sensor(self, is_first):
        if is_first or self._chance(0.4):
            return self._box()
        counts = gym.Discrete(3, start=1), gym.MultiDiscrete([2, 3]), gym.Box(0, 9, (1,), np.int32)
        return counts[self.draw.integers(3)]

    def _between(self, low, high, *shares):
        """With few digits, as people type, so that float32 holds hardly any."""
        share = self.draw.uniform(*shares)
        return float(f"{float(low) + share * (float(high) - float(low)):.4g}")

    def _reading_entry(self, column):
        space, entry = self.spaces.observation, {}
        bounds = space.low[column], space.high[column]
        if space.is_choice[column]:
            return entry
        if self._chance(0.5):
            ends = self._between(*bounds, -0.5, -0.05), self._between(*bounds, 1.05, 1.5)
            entry["valid"] = [None if self._chance(0.15) else end for end in ends]
        if self._chance(0.2):
            entry["tracks"] = self._between(*bounds, 0.3, 0.7)
        return entry

    def _action_entry(self, column):
        space, entry = self.spaces.action, {}
        bounds = space.low[column], space.high[column]
        if space.is_choice[column]:
            return {"fallback": int(bounds[1])} if self._chance(0.7) else {}
        if self._chance(0.7):
            entry["range"] = [self._between(*bounds, 0.02, 0.3), self._between(*bounds, 0.7, 0.98)]
        if self._chance(0.5):
            entry["max_change"] = self._between(0, bounds[1] - bounds[0], 0.002, 0.3)
        if self._chance(0.7):
            ends = entry.get("range", [self._between(*bounds, 0.4, 0.6)])
            entry["fallback"] = float(self.draw.choice(ends))
        return entry

    def _measure(self, chain):
        state = None
        for _ in range(4):
            readings = np.array([self.usual_readings() for _ in range(16)])
            advice = np.array([self._advice() for _ in range(16)])
            turn = chain.turn({"observation": readings, "controller_action": advice}, state)
            chain.measure(turn.inputs, -np.abs(readings[:, 0] - readings[:, -1]))
            state = turn.applied(np.clip(advice[::-1], *chain.guard.range))[1]

    def _network(self, chain, gain):
        head, draw = chain.actions, self.draw
        deviations = head.continuous * (bool(head.choices) or self._chance(0.5))
        spec = NetworkSpec(
            (chain.input_size, *[[7], [16, 5]][draw.integers(2)], head.code_size + deviations),
            str(draw.choice(["relu", "elu", "silu", "tanh"])),
            draw.choice([None, "layer", "batch"]),
            has_shortcut=self._chance(0.5),
            gain=float(draw.choice([1, 0.3])),
        )
        weights, statistics = spec.initial_weights(draw.integers(99)), spec.initial_statistics()
        weights = gain * (weights + draw.normal(0, 0.05, len(weights)))
        statistics += draw.uniform(0, 0.5, len(statistics))
        return NumpyNetwork(spec, weights.astype(np.float32), statistics)

    def _within(self, space, overshoot=0.0):
        shares = self.draw.uniform(-overshoot, 1 + overshoot, space.size)
        values = space.low + (space.high - space.low) * shares
        for leaf in space.leaves:
            part = values[leaf.columns]
            part[:] = part.astype(leaf.dtype) if leaf.dtype.kind == "f" else part.round()
        return values

    def usual_readings(self):
        return self._within(self.spaces.observation)

    def _advice(self):
        return self._within(self.spaces.action, overshoot=0.2)

    def _failures(self, column):
        space = self.spaces.observation
        if space.is_choice[column]:
            return space.low[column] - 1, space.high[column] + 1, space.low[column] + 0.5, np.nan
        is_count = self._is_count(column)
        ends = zip(self.readings[column].get("valid", (None, None)), (-1, 1), strict=True)
        outside = [
            round(end + sign) if is_count else end + sign * (1e-6 * abs(end) + 1e-12)
            for end, sign in ends
            if end is not None
        ]
        return [*outside, *(() if is_count else NOT_FINITE)] or [self.usual_readings()[column]]

    def _is_count(self, column):
        leaves = self.spaces.observation.leaves
        return next(x for x in leaves if column < x.columns.stop).dtype.kind != "f"

    def _step(self):
        readings = self.bad_readings() if self._chance(0.25) else self.usual_readings()
        column, advice = self.draw.integers(len(readings)), self._advice()
        ends = [end for end in self.readings[column].get("valid", ()) if end is not None]
        if self._chance(0.15) and not self._is_count(column):
            readings[column] = self.draw.choice([*ABSURD, *ends])
        if self._chance(0.2):
            advice[self.draw.integers(len(advice))] = self.draw.choice(NOT_FINITE)
        return Step(readings, advice)
