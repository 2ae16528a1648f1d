"""Where a run that has no simulator, offline or on a live plant, gets its spaces."""

from collections.abc import Mapping
from typing import Any

from rl_service.config.train import TrainConfig
from rl_service.envs.answers import EnvTraits
from rl_service.envs.plant import spaces_of
from rl_service.envs.plant.file import PlantSource
from rl_service.envs.spaces import Spaces
from rl_service.errors import UsageError
from rl_service.replay.log.folder import StoredSteps, open_steps
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.run_folder import RunFolder


def traits_without_simulator(
    config: TrainConfig, plant: PlantSource | None, own: tuple[RunFolder, Checkpoint] | None
) -> EnvTraits:
    """The run's own; or those of what it starts from; or else the plant file's."""
    if not own and config.init_from:
        source = RunFolder(config.init_from)
        own = source, source.read_newest(lambda checkpoint: checkpoint)
    if own:
        return _traits(StoredSteps.of_checkpoint(*own).spaces, own[1].parts.get("names", {}))
    if config.starter_buffer:
        return _traits(open_steps(config.starter_buffer).spaces)
    if plant is None:
        raise UsageError("With no simulator, a plant file has to list the readings and actions.")
    return _traits(spaces_of(plant))


def _traits(spaces: Spaces, names: Mapping[str, Any] = {}) -> EnvTraits:
    actions, readings = (names.get(kind) for kind in ("action", "observation"))
    return EnvTraits(spaces.with_columns({}).describe(), actions, readings)
