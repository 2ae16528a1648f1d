"""Finding, before anything is written, a name in the plant file that the simulator's info lacks."""

from rl_service.collection.simulators import Simulators
from rl_service.envs.spaces import numbers_in
from rl_service.policies.controller import ControllerPolicy
from rl_service.policies.guarded import guarded
from rl_service.policies.random import RandomPolicy


def try_info_names(envs: Simulators) -> None:
    """It takes one simulator step if a reset does not show them all. A fault is left to the run."""
    if not envs.plant.info_names:
        return
    envs.try_to_begin({0: (-1, 0)})
    episode = envs.episodes.get(0)
    if episode and not numbers_in(episode.context.info).keys() >= set(envs.plant.info_names):
        kind = ControllerPolicy if envs.controller else RandomPolicy
        policy = guarded(kind(envs.spaces), envs.plant, bool(envs.controller))
        envs.step({0: policy.act(episode.context)})  # whose info `Simulators` checks
    envs.episodes.clear()
