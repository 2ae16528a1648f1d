"""What a network is, and where each of its arrays lies in one flat vector.

One vector a network makes an optimiser step, a target update and a checkpoint one op each.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rl_service.networks.layers import Activation, BatchNorm, Dense, Layer, LayerNorm, Shapes
from rl_service.networks.ops import NUMPY, Ops

Array = TypeVar("Array")

_NORMS = {"layer": LayerNorm, "batch": BatchNorm}


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    """Blocks of a dense layer, perhaps a norm, and an activation; then a last dense layer."""

    sizes: tuple[int, ...]  # of the input, each hidden layer and the output
    activation: str = "relu"
    norm: str | None = None
    unit_kernels: bool = False
    has_shortcut: bool = False  # the last layer takes the input too, so that a linear law is easy
    starts_at_zero: bool = False  # the output does
    gain: float = 1.0  # of the output

    @functools.cached_property
    def layers(self) -> list[Layer]:
        *hidden, (width, size) = itertools.pairwise(self.sizes)
        layers: list[Layer] = []
        for inputs, outputs in hidden:
            # A batch norm would subtract the bias again.
            layers.append(Dense(inputs, outputs, self.norm != "batch", self.unit_kernels))
            layers += [_NORMS[self.norm](outputs)] if self.norm else []
            layers.append(Activation(self.activation))
        width += self.sizes[0] * self.has_shortcut
        is_unit = self.unit_kernels and not self.starts_at_zero
        return [*layers, Dense(width, size, is_unit=is_unit, starts_at_zero=self.starts_at_zero)]

    def apply(self, ops: Ops, inputs: Any, layers: Sequence[tuple[Layer, Any, Any]]) -> Any:
        """`layers` are as `by_layer` gives them."""
        x = inputs
        for layer, weights, statistics in layers[:-1]:
            x = layer(ops, x, weights, statistics)
        last, weights, _ = layers[-1]
        x = last(ops, ops.join([x, inputs]) if self.has_shortcut else x, weights, [])
        return x if self.gain == 1 else x * self.gain

    @property
    def weight_shapes(self) -> Shapes:
        return [shape for layer in self.layers for shape in layer.weights()]

    @property
    def statistic_shapes(self) -> Shapes:
        return [shape for layer in self.layers for shape in layer.statistics()]

    def initial_weights(self, seed: int) -> np.ndarray:
        generator = np.random.default_rng(seed)
        return join([part for layer in self.layers for part in layer.initial_weights(generator)])

    def initial_statistics(self) -> np.ndarray:
        return join([part for layer in self.layers for part in layer.initial_statistics()])

    def by_layer(
        self, weights: Sequence[Array], statistics: Sequence[Array]
    ) -> Iterator[tuple[Layer, list[Array], list[Array]]]:
        """Each layer, with its own share of those arrays."""
        ours, theirs = iter(weights), iter(statistics)
        for layer in self.layers:
            own = list(itertools.islice(ours, len(layer.weights())))
            yield layer, own, list(itertools.islice(theirs, len(layer.statistics())))

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"sizes": list(self.sizes)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "NetworkSpec":
        known = {field.name for field in dataclasses.fields(cls)} & state.keys() - {"sizes"}
        return cls(tuple(state["sizes"]), **{name: state[name] for name in known})


class NumpyNetwork:
    """For acting: one action takes a tenth of the time of a call into TensorFlow."""

    def __init__(self, spec: NetworkSpec, weights: np.ndarray, statistics: np.ndarray) -> None:
        self.spec = spec
        self.weights, self.statistics = weights.copy(), statistics.copy()
        views = split(self.weights, spec.weight_shapes)
        measured = split(self.statistics, spec.statistic_shapes)
        self.arrays = views + measured
        self.layers = list(
            spec.by_layer([*map(np.atleast_2d, views)], [*map(np.atleast_2d, measured)])
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.spec.apply(NUMPY, x, self.layers)

    def assign(self, weights: np.ndarray, statistics: np.ndarray) -> None:
        self.weights[:], self.statistics[:] = weights, statistics

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.weights).all() and np.isfinite(self.statistics).all())

    def state_dict(self) -> dict[str, Any]:
        measured = {"statistics": self.statistics.copy()} if len(self.statistics) else {}
        return {**self.spec.state_dict(), "weights": self.weights.copy(), **measured}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "NumpyNetwork":
        statistics = state.get("statistics", join([]))
        return cls(NetworkSpec.from_state(state), state["weights"], statistics)


def split(flat: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
    """Views into `flat`."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    bounds = itertools.pairwise([0, *ends])
    return [flat[a:b].reshape(shape) for (a, b), shape in zip(bounds, shapes, strict=True)]


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *map(np.ravel, parts)], dtype=np.float32)
