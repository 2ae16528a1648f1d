"""Minari datasets, through Minari's own storage classes. Minari is an optional extra."""

import contextlib
import importlib
import itertools
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.envs.spaces import Spaces
from rl_service.episodes.episode import Episode
from rl_service.episodes.nested import leaves, map_leaves
from rl_service.errors import DamageError, RlServiceError, UsageError, describe
from rl_service.progress import Progress
from rl_service.transfer.checks import StepBuilder
from rl_service.transfer.episode_files import episode_steps, gather_episodes

MAX_EPISODE_BYTES = 2**28
MAX_METADATA_BYTES = 2**24
_EPISODES_AN_OPENING = 100  # HDF5 keeps a large cache of whatever it has seen in an open file.
# What Minari has no field for travels in each episode's infos and metadata.
_DISCOUNT, _ID, _FIRST_STEP = "rl_service_discount", "rl_service_id", "rl_service_first_step"
_CHECKSUM = "rl_service_checksum"


def find_data_folder(path: Path) -> Path | None:
    """A dataset is named by its folder, or by the `data` folder inside it."""
    return next((at for at in (path / "data", path) if (at / "metadata.json").is_file()), None)


def dataset_id(output: Path) -> str:
    if not re.fullmatch(r"[-\w]+-v\d+", output.name):
        return re.sub(r"[^-\w]", "_", output.name) + "-v0"
    return output.name


def require_minari() -> None:
    try:
        for module in ("minari", "h5py", "PIL"):
            importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"Minari datasets need the minari extra ({describe(error)}). From the checkout, "
            'run: pip install ".[minari]"'
        ) from error


def write_minari(
    folder: Path, spaces: Spaces, batches: Iterable[np.ndarray], stops: set[int], name: str
) -> None:
    import minari
    from minari.dataset.minari_storage import MinariStorage, is_image_space

    space = spaces.observation.space
    if any(map(is_image_space, _leaf_spaces(space))):
        raise UsageError("Minari stores images as JPEG, which alters them. Use --format=episodes.")
    folder.mkdir(exist_ok=True)
    # Minari measures a dataset's size wrongly under a relative path.
    storage = MinariStorage.new(folder.resolve() / "data", space, spaces.action.space)
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
    episodes = enumerate(gather_episodes(batches, spaces, stops))

    def buffers(origins: dict[int, Any]) -> Iterator[Any]:
        for index, episode in itertools.islice(episodes, _EPISODES_AN_OPENING):
            checksum = _checksum(episode)
            origins[index] = {_ID: episode.id, _FIRST_STEP: episode.first_step, _CHECKSUM: checksum}
            yield _to_buffer(episode, index)

    while True:
        origins: dict[int, Any] = {}
        storage.update_episodes(buffers(origins))
        if not origins:
            return
        storage.update_episode_metadata(origins.values(), origins.keys())


def minari_steps(data: Path, builder: StepBuilder) -> Iterator[np.ndarray]:
    require_minari()
    from minari.dataset.minari_storage import MinariStorage

    with _blamed_on(data):
        _require_safe_metadata(data / "metadata.json")
        storage = MinariStorage.read(data)
        with Progress("Importing", storage.total_steps, "steps") as progress:
            for index, stored, metadata in _stored_episodes(storage):
                if len(stored["rewards"]) or _CHECKSUM in metadata:
                    place = f"{data}, episode {index}"
                    episode = _from_stored(stored, metadata, index, place)
                    yield episode_steps(episode, builder, place)
                    progress.advance(len(episode))


def _stored_episodes(storage: Any) -> Iterator[tuple[int, Any, Any]]:
    every = range(storage.total_episodes)
    for start in every[::_EPISODES_AN_OPENING]:
        indices = every[start : start + _EPISODES_AN_OPENING]
        if storage.FORMAT == "hdf5":
            _require_safe_arrays(storage.data_path, indices)
        metadata = list(storage.get_episode_metadata(indices))
        yield from zip(indices, storage.get_episodes(indices), metadata, strict=True)


def _to_buffer(episode: Episode, index: int) -> Any:
    from minari.data_collector import EpisodeBuffer

    is_last = np.arange(len(episode)) == len(episode) - 1
    return EpisodeBuffer(
        id=index,
        # Minari would take any table of bytes for an image, and store it as JPEG.
        observations=map_leaves(
            lambda leaf: leaf.astype(np.int16) if leaf.dtype == np.uint8 else leaf,
            episode.observations,
        ),
        actions=episode.actions,
        rewards=episode.rewards,  # type: ignore[arg-type, unused-ignore]
        terminations=is_last & episode.terminated,
        truncations=is_last & episode.truncated,
        infos={_DISCOUNT: np.append(1.0, episode.discounts)},  # The first info is the reset's.
    )


def _from_stored(
    stored: Mapping[str, Any], metadata: Mapping[str, Any], index: int, place: str
) -> Episode:
    terminations, truncations = (np.ravel(stored[key]) for key in ("terminations", "truncations"))
    if len(early := np.flatnonzero(terminations[:-1] | truncations[:-1])):
        raise UsageError(f"{place}, step {early[0]}: it is flagged as an end, yet steps follow.")
    discounts = (stored.get("infos") or {}).get(_DISCOUNT)
    try:
        episode = Episode(
            stored["observations"],
            stored["actions"],
            np.ravel(stored["rewards"]),
            discounts=None if discounts is None else discounts[1:],
            terminated=terminations[-1],
            truncated=truncations[-1],
            id=metadata.get(_ID, index),
            first_step=metadata.get(_FIRST_STEP, 0),
        )
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    if {_ID, _CHECKSUM} & metadata.keys() and metadata.get(_CHECKSUM) != _checksum(episode):
        raise DamageError(
            f"{place} is damaged: it fails its checksum. If you changed it on purpose, delete "
            f"{_ID} and {_CHECKSUM} from the episode's metadata."
        )
    return episode


def _checksum(episode: Episode) -> int:
    """HDF5 keeps none. This one depends on neither the order of keys nor the stored dtypes."""
    scalars = [episode.id, episode.first_step, episode.terminated, episode.truncated]
    arrays = leaves((episode.observations, episode.actions, episode.rewards, episode.discounts))
    start = zlib.crc32(np.array(scalars, "<i8").tobytes())
    return sum(zlib.crc32(array.astype("<f8").tobytes(), start) for array in arrays)


def _require_safe_metadata(path: Path) -> None:
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_METADATA_BYTES >> 20} MiB.")
    if not {"observation_space", "action_space"} <= json.loads(path.read_bytes()).keys():
        raise UsageError(
            f"{path} lists no spaces, so Minari would run the code that it names to find them. "
            "If you trust the dataset, load it and save it again with a current Minari."
        )


def _require_safe_arrays(data: Path, indices: range) -> None:
    import h5py

    def arrays(group: Any) -> Iterator[Any]:
        for item in group.values():
            yield from arrays(item) if isinstance(item, h5py.Group) else [item]

    with h5py.File(data / "main_data.hdf5") as file:
        for index in indices:
            size = 0
            for array in arrays(file[f"episode_{index}"]):
                size += array.nbytes
                if size > MAX_EPISODE_BYTES:
                    limit = MAX_EPISODE_BYTES >> 20
                    raise UsageError(f"{data}: episode {index} is past the limit of {limit} MiB.")
                if not _is_all_present(array):
                    raise ValueError(f"{array.name} claims values that the file does not hold")


def _is_all_present(array: Any) -> bool:
    """HDF5 would fill a gap with zeros, or fetch values from any other file that it is told to."""
    if array.external or array.is_virtual:
        return False
    if not array.chunks:
        return True
    sides = zip(array.shape, array.chunks, strict=True)
    return array.id.get_num_chunks() >= math.prod(math.ceil(size / side) for size, side in sides)


def _leaf_spaces(space: Any) -> Iterator[Any]:
    parts = getattr(space, "spaces", None)
    if parts is None:
        yield space
    else:
        for part in parts.values() if isinstance(parts, Mapping) else parts:
            yield from _leaf_spaces(part)


@contextlib.contextmanager
def _blamed_on(data: Path) -> Iterator[None]:
    try:
        yield
    except RlServiceError:
        raise
    except Exception as error:  # Minari reports bad data by assertions and errors of any type.
        raise DamageError(
            f"{data} is damaged, or is not a Minari dataset ({describe(error)[:200]}). "
            "Copy it again from its source."
        ) from error
