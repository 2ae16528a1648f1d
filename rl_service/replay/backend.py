"""The table that replay is sampled from, and the choice of one."""

import importlib
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import psutil

from rl_service.config.train import check_backend_name
from rl_service.errors import UsageError, describe
from rl_service.plugins import load_callable
from rl_service.storage.files import format_size

if TYPE_CHECKING:
    import tensorflow as tf

log = logging.getLogger(__name__)

_EXACT = "a resume is bit for bit"
_STATISTICAL = "a resume restores every step, then draws other samples"


@runtime_checkable
class ReplayBackend(Protocol):
    """A table of the newest `capacity` items, built as `Class(item_spec, capacity)`.

    Items are opaque vectors that fit `item_spec`, a `tf.TensorSpec`. A backend stores nothing on
    disk: it is refilled on resume. Set the class attribute `exact = True` if a sample depends only
    on the seed and on the items held, in their order.
    """

    def add(self, items: np.ndarray) -> None:
        """Appends items, oldest first, and evicts the oldest beyond the capacity."""

    def sample(self, batch_size: int, seed: int) -> np.ndarray:
        """Draws uniformly, with replacement. Never called on an empty table."""

    def clear(self) -> None:
        """Removes every item."""

    def close(self) -> None:
        """Frees whatever the table holds. May be called twice."""


@dataclass(frozen=True)
class OpenBackend:
    name: str
    table: ReplayBackend


def open_backend(choice: str | type, item_spec: "tf.TensorSpec", capacity: int) -> OpenBackend:
    """Builds the chosen table, and logs which it is, why, and what a resume guarantees."""
    name = choice if isinstance(choice, str) else f"{choice.__module__}:{choice.__qualname__}"
    check_backend_name(name)
    reason, table = "as asked", None
    if name in ("auto", "reverb"):
        try:
            module = importlib.import_module("rl_service.replay.reverb_backend")
            module.require_loopback_binding()
        except Exception as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "reverb"
            problem = "is not installed" if missing else f"does not load ({describe(error)})"
            if name == "reverb":
                raise UsageError(
                    f"Reverb {problem}. On Linux x86-64, install it with pip install '.[reverb]'; "
                    "elsewhere use --replay_backend=tf_uniform."
                ) from None
            name, reason = "tf_uniform", f"Reverb {problem}"
        else:
            name, reason = "reverb", "Reverb loads" if name == "auto" else reason
            table = _build(module.ReverbBackend, item_spec, capacity)
    if name == "tf_uniform":
        from rl_service.replay.tf_uniform_backend import TFUniformBackend

        table = _build(TFUniformBackend, item_spec, capacity)
    if table is None:
        table = _plug_in(
            name, load_callable(name) if isinstance(choice, str) else choice, item_spec, capacity
        )
    guarantee = _EXACT if getattr(table, "exact", False) else _STATISTICAL
    log.info("Replay backend: %s (%s); %s.", name, reason, guarantee)
    return OpenBackend(name, table)


def _build(kind: Any, item_spec: "tf.TensorSpec", capacity: int) -> ReplayBackend:
    item_bytes = item_spec.shape.num_elements() * item_spec.dtype.size + kind.overhead_bytes
    if item_bytes * capacity > (memory := _memory_limit()):
        raise UsageError(
            f"A replay capacity of {capacity:,} needs about {format_size(item_bytes * capacity)} "
            f"of memory, and this machine has {format_size(memory)}. Lower --replay_capacity to "
            f"well under {memory // item_bytes:,}."
        )
    return kind(item_spec, capacity)


def _plug_in(name: str, kind: Any, item_spec: "tf.TensorSpec", capacity: int) -> ReplayBackend:
    contract = "A backend is built as Class(item_spec, capacity) and has add, sample, clear, close."
    try:
        table = kind(item_spec, capacity)
    except Exception as error:
        raise UsageError(f"Could not build {name}: {describe(error)}. {contract}") from error
    if not isinstance(table, ReplayBackend):
        raise UsageError(f"{name} is not a ReplayBackend. {contract}")
    return table


def _memory_limit() -> int:
    """The machine's memory, or the container's share of it."""
    try:
        with open("/sys/fs/cgroup/memory.max") as limit:
            return min(int(limit.read()), psutil.virtual_memory().total)
    except (OSError, ValueError):
        return psutil.virtual_memory().total
