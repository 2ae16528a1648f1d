"""Where each layer of a multilayer perceptron lies in one flat vector of weights.

One vector a network makes an optimiser step, a target update and a checkpoint one op each.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np


def layer_shapes(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """Kernel, bias, kernel, bias, ... for layers of those widths, the input's included."""
    return [shape for n, m in itertools.pairwise(sizes) for shape in ((n, m), (m,))]


def split_layers(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Views into `flat`."""
    shapes = layer_shapes(sizes)
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def initial_weights(sizes: Sequence[int], seed: int) -> np.ndarray:
    """Uniform within 1 / sqrt(inputs), for kernels and biases alike."""
    generator = np.random.default_rng(seed)
    layers = [generator.uniform(-1, 1, (n + 1) * m) / n**0.5 for n, m in itertools.pairwise(sizes)]
    return np.concatenate(layers, dtype=np.float32)
