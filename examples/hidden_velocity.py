"""Pendulum without its velocity: a plant whose state no single reading shows.

rl-service train --env=examples.hidden_velocity:make_env --hidden_sizes=64,64 --history=3
"""

import gymnasium


def make_env() -> gymnasium.Env:
    angle = gymnasium.spaces.Box(-1, 1, (2,))
    env = gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda reading: reading[:2], angle)
