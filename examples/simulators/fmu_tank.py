"""An FMU through FMPy: keep a tank at 55 C with little power, while people draw hot water.

For another FMI 2 co-simulation model, change the variables' names, the spaces and the reward.
"""

import shutil

import fmpy
import gymnasium
import numpy as np
from fmpy.simulation import instantiate_fmu

STEP_SECONDS, EPISODE_STEPS, TARGET = 300.0, 96, 55.0


class TankEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,), np.float64)
    observation_names = ("above the target (K)", "draw (kg/s)")
    action_names = ("heating",)
    max_episode_steps = EPISODE_STEPS

    def __init__(self, fmu="Tank.fmu"):
        model = fmpy.read_model_description(fmu)
        self._references = {each.name: each.valueReference for each in model.modelVariables}
        self._folder = fmpy.extract(fmu)
        self._fmu = instantiate_fmu(self._folder, model, "CoSimulation")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._fmu.reset()
        self._fmu.setupExperiment(startTime=0.0)
        self._fmu.enterInitializationMode()
        self._fmu.exitInitializationMode()
        self._steps = 0
        return self._draw_and_observe(), {}

    def step(self, action):
        self._fmu.setReal([self._references["heating"]], [float(action[0])])
        self._fmu.doStep(self._steps * STEP_SECONDS, STEP_SECONDS)
        self._steps += 1
        observation = self._draw_and_observe()
        reward = -abs(observation[0]) / 10 - 0.1 * action[0]
        return observation, reward, False, self._steps == EPISODE_STEPS, {}

    # With these two, a resume carries on in the middle of an episode.
    def get_state(self):
        state = self._fmu.getFMUstate()
        serialised = self._fmu.serializeFMUstate(state)
        self._fmu.freeFMUstate(state)
        return {"fmu": serialised, "steps": self._steps}

    def set_state(self, state):
        restored = self._fmu.deSerializeFMUstate(state["fmu"])
        self._fmu.setFMUstate(restored)
        self._fmu.freeFMUstate(restored)
        self._steps = state["steps"]

    def close(self):
        self._fmu.freeInstance()
        shutil.rmtree(self._folder)

    def _draw_and_observe(self):
        draw = self.np_random.uniform(0, 0.04)
        self._fmu.setReal([self._references["draw"]], [draw])
        (temperature,) = self._fmu.getReal([self._references["temperature"]])
        return np.array([temperature - TARGET, draw])


def thermostat(observation):
    """A baseline: full power below the target, and none above."""
    return [1.0 if observation[0] < 0 else 0.0]
