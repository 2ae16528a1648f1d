"""Starting the kind of worker that was asked for."""

import functools
import logging

from rl_service.collection.process_worker import ProcessWorker
from rl_service.collection.ray_worker import RayWorker
from rl_service.collection.worker import InlineWorker, Placement, Worker
from rl_service.envs.factory import EnvSpec
from rl_service.errors import UsageError

log = logging.getLogger(__name__)


def start_worker(spec: EnvSpec, placement: Placement) -> Worker:
    """Remote workers return at once and build their environment meanwhile."""
    if placement.is_inline(spec):
        if placement.env_timeout not in (0, Placement.env_timeout):
            _warn_of_timeout(placement.env_timeout)
        return InlineWorker(spec)
    if spec.env.startswith("__main__:"):
        raise UsageError(
            f"Workers do not run your script, so they cannot find {spec.env}. Move it to a module "
            "of its own, and give that as module:callable."
        )
    if placement.worker_type == "ray":
        return RayWorker(spec, placement.env_timeout, placement.ray_address)
    return ProcessWorker(spec, placement.env_timeout)


@functools.cache  # once, though a command opens several groups of environments
def _warn_of_timeout(seconds: float) -> None:
    log.warning(
        "--env_timeout=%g has no effect on an inline simulator, which nothing can interrupt. Add "
        "--worker_type=process.",
        seconds,
    )
