"""Off-policy control on TF-Agents, for slow simulators, that survives any interruption.

The names exported here are the public API; everything else may change. They load on first use, so
importing the package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from rl_service import compatibility

if TYPE_CHECKING:
    from rl_service.collection.observers import Observer
    from rl_service.config.train import TrainConfig
    from rl_service.episodes.episode import Episode
    from rl_service.live.live_run import LiveRun
    from rl_service.policies.loading import load_policy
    from rl_service.replay.backends.base import ReplayBackend
    from rl_service.replay.manager import ReplayBufferManager
    from rl_service.replay.samplers.base import Sample, Sampler
    from rl_service.studies.evaluate import ExperimentEvaluator
    from rl_service.training.train import train

__version__ = "0.3.0"
__all__ = [
    "Episode",
    "ExperimentEvaluator",
    "LiveRun",
    "Observer",
    "ReplayBackend",
    "ReplayBufferManager",
    "Sample",
    "Sampler",
    "TrainConfig",
    "load_policy",
    "train",
]

_HOMES = {
    "Episode": "episodes.episode",
    "ExperimentEvaluator": "studies.evaluate",
    "LiveRun": "live.live_run",
    "Observer": "collection.observers",
    "ReplayBackend": "replay.backends.base",
    "ReplayBufferManager": "replay.manager",
    "Sample": "replay.samplers.base",
    "Sampler": "replay.samplers.base",
    "TrainConfig": "config.train",
    "load_policy": "policies.loading",
    "train": "training.train",
}

compatibility.prepare()
gymnasium.register("rl_service/Building-v0", entry_point="rl_service.envs.building:BuildingEnv")
gymnasium.register("rl_service/Heater-v0", entry_point="rl_service.envs.heater:HeaterEnv")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("train", "LiveRun"):
        compatibility.require_working_stack()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
