"""Small plants with switches, hidden state and awkward habits, for tests of whole runs."""

import os
import tempfile

import gymnasium
import numpy as np
from gymnasium import spaces

from support.training_envs import Snapshotting


class Panel(gymnasium.Env):
    """Every kind of action at once. It pays for matching each to a cue that it shows."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Dict(
        fans=spaces.MultiBinary(2),
        gears=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        mode=spaces.Discrete(3, start=5),
        valve=spaces.Box(10, 20, (1,), np.float32),
    )
    observation_names = ("cue",)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self._cue(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        flat, wanted = self.flatten(action), self.wanted(self._sign)
        reward = np.sum(flat[:-1] == wanted[:-1]) - abs(flat[-1] - wanted[-1]) / 5
        self._step += 1
        return self._cue(), float(reward), False, self._step == 6, {"hit": bool(reward > 4)}

    @staticmethod
    def flatten(action):
        return np.hstack([action[key] for key in ("fans", "gears", "mode", "valve")])

    @staticmethod
    def wanted(sign):
        return np.array([1, 0, 2, -1, 7, 18] if sign > 0 else [0, 1, 1, 0, 5, 12])

    def get_state(self):
        return {"step": self._step, "sign": self._sign}

    def set_state(self, state):
        self._step, self._sign = state["step"], state["sign"]

    def _cue(self):
        self._sign = float(self.np_random.choice([-1, 1]))
        return np.float32([self._sign])


class Echo(Panel):
    """Pays for repeating the cue before the one that it shows, which takes a history."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, **kwargs):
        self._earlier = 0.0
        return super().reset(**kwargs)

    def step(self, action):
        reward, self._earlier = float(action[0]) * self._earlier, self._sign
        self._step += 1
        return self._cue(), reward, False, self._step == 11, {}

    def get_state(self):
        return super().get_state() | {"earlier": self._earlier}

    def set_state(self, state):
        super().set_state(state)
        self._earlier = state["earlier"]


class Dial(gymnasium.Env):
    """The best action is the reading, which comes in any unit beside one that never changes."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, pay=1.0, offset=0.0, unit=1.0):
        self._pay, self._offset, self._unit = pay, offset, unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self._read(), {}

    def step(self, action):
        reward = -self._pay * abs(float(action[0]) - self._wanted)
        self._step += 1
        return self._read(), reward, False, self._step == 10, {}

    def _read(self):
        self._wanted = self.np_random.uniform(-0.8, 0.8)
        return np.array([self._offset + self._unit * self._wanted, 101_325.0])


class Wanderer(Snapshotting):
    """Moves to a scratch folder for each episode, as simulators with working files do."""

    def reset(self, **kwargs):
        os.chdir(tempfile.mkdtemp(dir=os.environ["WANDERER_SCRATCH"]))
        return super().reset(**kwargs)


class Keyed(gymnasium.Wrapper):
    def __init__(self, keys):
        super().__init__(Snapshotting())
        self._keys = keys
        self.observation_space = spaces.Dict([(key, self.env.observation_space) for key in keys])
        self.action_space = spaces.Dict([(keys[0], self.env.action_space)])

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return self._spread(observation), info

    def step(self, action):
        observation, *rest = self.env.step(action[self._keys[0]])
        return self._spread(observation), *rest

    def _spread(self, observation):
        return {key: observation + index for index, key in enumerate(self._keys)}
