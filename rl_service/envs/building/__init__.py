"""A small office in the heating season: an example to learn on, not a validated simulator."""

from rl_service.envs.building.env import BuildingEnv

__all__ = ["BuildingEnv"]
