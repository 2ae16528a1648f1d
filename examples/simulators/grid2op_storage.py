"""Grid2Op: a grid of 14 substations, run by redispatching generators and by two storage units.

`test=True` takes the few days of data that ship with Grid2Op, so nothing is downloaded.
"""

import grid2op
import numpy as np
from grid2op.gym_compat import BoxGymActSpace, BoxGymObsSpace, GymEnv

OBSERVED = ["rho", "gen_p", "load_p", "actual_dispatch", "storage_charge"]
CONTROLLED = ["redispatch", "set_storage"]
ACTIONS = 5  # three generators and two storage units


def make():
    grid = grid2op.make("educ_case14_storage", test=True)
    env = GymEnv(grid)
    env.observation_space = BoxGymObsSpace(grid.observation_space, attr_to_keep=OBSERVED)
    env.action_space = BoxGymActSpace(grid.action_space, attr_to_keep=CONTROLLED)
    return env


def do_nothing(observation):
    """The usual baseline for a grid."""
    return np.zeros(ACTIONS)
