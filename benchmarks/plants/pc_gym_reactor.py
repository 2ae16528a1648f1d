"""PC-Gym's stirred tank reactor, and PIDs for it. Run this file in PC-Gym's Python to tune those.

The jacket's temperature is to hold the concentration on a set point that steps twice. `make` has
PC-Gym's normalised units. `make_limited` has the plant's own, and starts below its limit of 327 K.
"""

import dataclasses
from typing import Any

import numpy as np
import pcgym
from scipy.optimize import minimize

STEPS, LIMIT = 60, 327.0


def make(**changes: Any) -> Any:
    return pcgym.make_env(
        {
            "model": "cstr",
            "N": STEPS,
            "tsim": 26,
            "SP": {"Ca": np.repeat([0.85, 0.9, 0.87], STEPS // 3).tolist()},
            "x0": np.array([0.8, 330, 0.8]),
            "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
            "a_space": {"low": np.array([295.0]), "high": np.array([302.0])},
            "r_scale": {"Ca": 1e3},
            "normalise_a": True,
            "normalise_o": True,
            "noise": True,
            "noise_percentage": 0.001,
            "integration_method": "casadi",
        }
        | changes
    )


def make_limited() -> Any:
    set_points = {"Ca": np.repeat([0.86, 0.9, 0.86], STEPS // 3).tolist()}
    start = np.array([0.88, 324, 0.86])
    return make(SP=set_points, x0=start, normalise_a=False, normalise_o=False)


@dataclasses.dataclass
class PID:
    """In velocity form, so it cannot wind up. A warmer jacket lowers the concentration."""

    proportional: float = 34.6
    integral: float = 28.5
    derivative: float = 22.3

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._action, self._errors = 0.0, (0.0, 0.0)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = 0.15 * observation[0] - 0.05 * observation[2]  # both ranges centre on 0.85 mol/l
        last, before = self._errors
        move = self.proportional * (error - last) + self.integral * error
        move += self.derivative * (error - 2 * last + before)
        self._action, self._errors = float(np.clip(self._action + move, -1, 1)), (error, last)
        return np.array([self._action])


@dataclasses.dataclass
class LimitedPID(PID):
    """For `make_limited`. Its gains are the best that were found to keep the limit."""

    proportional: float = 33.87
    integral: float = 6.21
    derivative: float = 1.61

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        normalised = (observation - [0.85, 325, 0.85]) / [0.15, 25, 0.05]
        return 298.5 + 3.5 * super().__call__(normalised)


def play(env: Any, pid: PID, episodes: int) -> tuple[float, float]:
    """The mean return, and the share of the steps over the limit."""
    np.random.seed(0)
    total, over = 0.0, []
    for _ in range(episodes):
        (observation, _), is_over = env.reset(), False
        pid.reset()
        while not is_over:
            observation, reward, is_over, *_ = env.step(pid(observation))
            total += reward
            over.append(observation[1] > LIMIT)
    return total / episodes, float(np.mean(over))


def tune(env: Any, kind: type[PID], episodes: int) -> None:
    def loss(logarithms: np.ndarray) -> float:
        mean_return, over = play(env, kind(*np.exp(logarithms)), episodes)
        return 100 * max(over - 0.002, 0) - mean_return

    start = np.log(dataclasses.astuple(kind()))
    options = {"initial_simplex": start + 0.7 * np.eye(4, 3, k=-1), "xatol": 0.05, "fatol": 0.01}
    found = minimize(loss, start, method="Nelder-Mead", options=options)
    print(kind(*np.exp(found.x).round(2).tolist()), f"scores {-found.fun:.3f}")


if __name__ == "__main__":
    tune(make(), PID, episodes=2)
    tune(make_limited(), LimitedPID, episodes=20)
