"""Simulators and baselines that need only NumPy and Python 3.8, so that any Python can run them."""

import collections
import dataclasses
import os
import random
import subprocess
import sys

import numpy as np

Spec = dataclasses.make_dataclass("Spec", ["shape", "dtype", "minimum", "maximum"])
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
FIRST, MID, LAST = range(3)


class Boiler:
    """Has dm_env's interface, and draws from the global generators. Hotter is better.

    Above `bursts_above` a step raises. It ends after `length` steps, as a termination.
    """

    def __init__(self, length=12, discount=1.0, bursts_above=None, noisy=False, helper=None):
        self._length, self._discount, self._limit = length, discount, bursts_above
        self._noisy = noisy
        if helper:  # a program of its own, whose process it writes down with its own
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            with open(helper, "a") as pids:
                pids.write(f"{os.getpid()} {child.pid}\n")

    def observation_spec(self):
        return {"heat": Spec((1,), np.float64, -9, 9), "age": Spec((), np.float32, 0, 1e6)}

    def action_spec(self):
        return Spec((1,), np.float32, -1, 1)

    def reset(self):
        self._heat, self._age = random.random(), 0
        return TimeStep(FIRST, None, None, self._observe())

    def step(self, action):
        flame = float(action[0])
        if self._noisy:
            print("RLS\x01 step", self._age)
            os.write(1, bytes(range(128)) * 3)
        if self._limit is not None and flame > self._limit:
            raise OverflowError("the boiler has burst")
        self._heat = 0.5 * self._heat + 0.25 * flame + 0.1 * np.random.random_sample()
        self._age += 1
        if self._age == self._length:
            return TimeStep(LAST, flame, 0.0, self._observe())
        return TimeStep(MID, flame, self._discount, self._observe())

    def _observe(self):
        return {"heat": np.array([self._heat]), "age": self._age / 10}


class StatefulBoiler(Boiler):
    def get_state(self):
        return self._heat, self._age

    def set_state(self, state):
        self._heat, self._age = state


def reporting(path):
    """Writes down what its process sees."""
    with open(path, "w") as report:
        report.write(repr({"variables": dict(os.environ), "path": sys.path, "argv": sys.argv}))
    return Boiler()


def thermostat(observation):
    return [0.5 if observation["heat"][0] < 0.3 else -0.5]


def dithering(observation):
    return [np.random.uniform(-1, 1)]


def tells_its_python(observation):
    """1 in a Python that has no Gymnasium, which the trainer's has."""
    try:
        import gymnasium  # noqa: F401
    except ImportError:
        return [1.0]
    return [-1.0]
