"""Values of any nested spec as lines of bytes, so that one table column holds them all."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.specs import tensor_spec

from rl_service.errors import UsageError


class NestedCodec:
    def __init__(self, data_spec: Any) -> None:
        self.spec = tensor_spec.from_spec(data_spec)
        self._leaves = tree.flatten_with_path(self.spec)
        self._names = [".".join(map(str, path)) or "value" for path, _ in self._leaves]
        for name, (_, leaf) in zip(self._names, self._leaves, strict=True):
            if not leaf.shape.is_fully_defined() or leaf.dtype == tf.string:
                raise UsageError(f"'{name}' of data_spec must be numeric, with a fixed shape.")
        self.dtype = np.dtype(
            [
                (name, leaf.dtype.as_numpy_dtype, tuple(leaf.shape))
                for name, (_, leaf) in zip(self._names, self._leaves, strict=True)
            ]
        )

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "shape": leaf.shape.as_list(), "dtype": leaf.dtype.name}
            for name, (_, leaf) in zip(self._names, self._leaves, strict=True)
        ]

    def pack(self, value: Any) -> np.ndarray:
        """One record for a single value, or one for each of a batch."""
        try:
            parts = [np.asarray(part) for part in tree.flatten_up_to(self.spec, value, False)]
        except (ValueError, TypeError) as error:
            raise UsageError(f"The value is not nested like data_spec: {error}") from None
        batch = parts[0].shape[: parts[0].ndim - self.dtype[0].ndim]
        records = np.empty(math.prod(batch), self.dtype)
        for name, part in zip(self._names, parts, strict=True):
            shape = self.dtype[name].shape
            if len(batch) > 1 or part.shape != batch + shape:
                raise UsageError(
                    f"'{name}' has shape {part.shape}, but data_spec says {shape}, with or "
                    "without one batch dimension that all parts share."
                )
            records[name] = part
        return records

    def unpack(self, records: np.ndarray) -> list[np.ndarray]:
        """The leaves, in the order of `leaf_specs`, with the records' leading dimensions."""
        return [np.ascontiguousarray(records[name]) for name in self._names]

    @property
    def leaf_specs(self) -> list[tf.TensorSpec]:
        return [leaf for _, leaf in self._leaves]

    def nest(self, leaves: list[Any]) -> Any:
        return tree.unflatten_as(self.spec, leaves)
