"""Starting the kind of worker that was asked for."""

from rl_service.collection.worker import InlineWorker, Placement, Worker
from rl_service.envs.factory import EnvSpec


def start_worker(spec: EnvSpec, placement: Placement) -> Worker:
    """Remote workers return at once and build their environment meanwhile."""
    if placement.worker_type == "process":
        from rl_service.collection.process_worker import ProcessWorker

        return ProcessWorker(spec, placement.env_timeout)
    if placement.worker_type == "ray":
        from rl_service.collection.ray_worker import RayWorker

        return RayWorker(spec, placement.env_timeout, placement.ray_address)
    return InlineWorker(spec)
