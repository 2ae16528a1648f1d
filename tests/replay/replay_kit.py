"""What the replay tests share: the backends, and steps that say where they came from."""

import importlib.util

import numpy as np
import pytest
from tf_agents.specs import ArraySpec
from tf_agents.trajectories import StepType, Trajectory

FIRST, MID, LAST = map(int, (StepType.FIRST, StepType.MID, StepType.LAST))

HAS_REVERB = importlib.util.find_spec("reverb") is not None
needs_reverb = pytest.mark.skipif(not HAS_REVERB, reason="Reverb is not installed")
PLUGGED_IN = "replay_kit:ArrayBackend"
BUILT_IN = ["tf_uniform", pytest.param("reverb", marks=needs_reverb)]
BACKENDS = [*BUILT_IN, pytest.param(PLUGGED_IN, id="plugged_in")]


class ArrayBackend:
    exact = True

    def __init__(self, item_spec, capacity):
        self.items = np.empty((0, *item_spec.shape), item_spec.dtype.as_numpy_dtype)
        self.capacity = capacity

    def add(self, items):
        self.items = np.concatenate([self.items, items])[-self.capacity :]

    def sample(self, batch_size, seed):
        return np.random.default_rng(seed).choice(self.items, batch_size)

    def clear(self):
        self.items = self.items[:0]

    def close(self):
        self.clear()


def draws_to_see_all(count):
    """Enough uniform draws to miss one of `count` items less than once in a billion times."""
    return int(count * (np.log(count) + 21))


COUNTER_SPEC = Trajectory(
    step_type=ArraySpec((), np.int32),
    observation=ArraySpec((2,), np.int64),  # (episode, step)
    action=ArraySpec((1,), np.float32),
    policy_info=(),
    next_step_type=ArraySpec((), np.int32),
    reward=ArraySpec((), np.float32),
    discount=ArraySpec((), np.float32),
)


def episode(number, length, terminated=False):
    """What a driver emits for one episode, boundary step included. Step i earns i + 1."""
    kinds = [FIRST, *[MID] * (length - 1), LAST, FIRST]
    return [
        Trajectory(
            step_type=np.int32(kinds[step]),
            observation=np.array([number, step]),
            action=np.float32([0.5]),
            policy_info=(),
            next_step_type=np.int32(kinds[step + 1]),
            reward=np.float32(step + 1 if step < length else 0),
            discount=np.float32(not (terminated and step == length - 1)),
        )
        for step in range(length + 1)
    ]


def feed(observer, *episodes):
    for steps in episodes:
        for step in steps:
            observer(step)


def windows_of(number, length, size=2):
    """The observations of each window of an episode, oldest first."""
    return [
        tuple((number, min(start + offset, length)) for offset in range(size))
        for start in range(length)
    ]


def sample_all(manager):
    """One batch that holds every item of the live table."""
    batch, _ = next(manager.get_dataset(draws_to_see_all(manager.num_frames())).as_numpy_iterator())
    return batch


def sampled_windows(manager):
    return {tuple(map(tuple, window)) for window in sample_all(manager).observation.tolist()}


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
