"""A small plant whose sensor fails, and whose reward pays for breaking a limit."""

import gymnasium
import numpy as np

STEPS = 12
FAILS_AT = (3, 4, 9)  # the observations after that many steps
PLANT = {
    "readings": {"level": {"valid": [-5, 5]}},
    "actions": {"valve": {"range": [10, 90], "max_change": 7, "fallback": 30}},
    "limits": {"level": {"max": 0.6}, "power": {"max": 50, "share": "5%"}},
}


class Tank(gymnasium.Env):
    """The level follows the valve. The higher it is the better, and `power` is the valve's."""

    observation_names, action_names, max_episode_steps = ("level", "clock"), ("valve",), STEPS

    def __init__(self, bad=None, fails_at=FAILS_AT, pay=1.0):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = gymnasium.spaces.Box(0, 100, (1,))
        self._bad, self._fails_at, self._pay = bad, fails_at, pay

    def reset(self, *, seed=None, options=None):
        self._level, self._step = float(np.random.default_rng(seed).uniform(0, 0.4)), 0
        return self._observe(), {}

    def step(self, action):
        self._level += 0.5 * (float(action[0]) / 100 - self._level)
        self._step += 1
        seen = self._observe()
        reward = self._pay * float(np.nan_to_num(seen[0], posinf=7, neginf=7))
        return seen, reward, False, self._step == STEPS, {"power": float(action[0])}

    def get_state(self):
        return [self._level, self._step]

    def set_state(self, state):
        self._level, self._step = state

    def _observe(self):
        has_failed = self._bad is not None and self._step in self._fails_at
        return np.float32([float(self._bad) if has_failed else self._level, self._step / STEPS])


def steady(observation):
    return [40.0]


def proportional(observation):
    """Gives NaN for NaN."""
    return [40.0 - 10 * observation[0]]


def swinging(observation):
    return [100.0 * (round(observation[1] * STEPS) % 2)]
