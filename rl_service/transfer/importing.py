"""A buffer folder from logs, episode files or a Minari dataset. The format is told by content."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.episodes import files as episode_format
from rl_service.errors import DamageError, UsageError
from rl_service.replay.log.folder import write_steps
from rl_service.transfer import parquet_files
from rl_service.transfer.bad_rows import BadRows
from rl_service.transfer.columns import Columns
from rl_service.transfer.csv_files import open_csv
from rl_service.transfer.episode_files import Placed, columns_in, episode_steps, read_episode_files
from rl_service.transfer.failures import writing
from rl_service.transfer.json_lines import is_json, open_json_lines
from rl_service.transfer.lines import TextFile
from rl_service.transfer.minari_reading import find_data_folder, read_minari
from rl_service.transfer.rewards import RewardFunction, by_position, with_rewards
from rl_service.transfer.spool import Spool
from rl_service.transfer.tables import table_steps
from rl_service.transfer.values import ValueChecks

# The spaces, with the further columns that a source has, and what reads its steps.
_Source = tuple[Spaces, Callable[[ValueChecks, Spool], Iterator[np.ndarray]]]

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x89HDF": "an HDF5 file. If it is a Minari dataset's main_data.hdf5, give its folder",
}


def import_replay(
    source: Path,
    spaces: Spaces,
    output_dir: Path,
    columns: Path | None = None,
    check_observation_bounds: bool = True,
    plant: Plant | None = None,
    reward: RewardFunction | None = None,
    bad_rows: str = "refuse",
    keeps_plant: bool = False,
) -> int:
    """Returns the number of steps. `output_dir` appears whole or not at all."""
    plant, bad = plant or Plant.bind(None, spaces), BadRows(source, bad_rows)
    reward = reward and by_position(reward)
    if not source.exists():
        raise UsageError(f"{source} does not exist. Check --input.")
    if output_dir.exists() and (not output_dir.is_dir() or any(output_dir.iterdir())):
        raise UsageError(f"{output_dir} already exists. Remove it, or choose another --output_dir.")
    # On the output's disk, since the system's temporary folder may be held in memory.
    scratch = next(folder for folder in output_dir.absolute().parents if folder.is_dir())
    try:
        spaces, read = _open(source, columns, spaces, plant, not reward, bad)
        with writing(output_dir), contextlib.closing(Spool(spaces.step_dtype, scratch)) as spool:
            batches = read(ValueChecks(spaces, plant, bad, check_observation_bounds), spool)
            if reward:
                batches = with_rewards(batches, spaces, reward)
            if (first := next(batches, None)) is None:
                raise UsageError(f"{source} holds no complete step, so there is nothing to import.")
            steps = itertools.chain([first], batches)
            return write_steps(output_dir, spaces, steps, plant if keeps_plant else None)
    except DamageError as error:  # Nothing of ours is harmed: this input is simply refused.
        raise UsageError(str(error)) from error


def _open(
    source: Path,
    mapping: Path | None,
    spaces: Spaces,
    plant: Plant,
    needs_reward: bool,
    bad_rows: BadRows,
) -> _Source:
    start = b"" if source.is_dir() else _first_bytes(source)
    is_episode_file = start.startswith(episode_format.MAGIC)
    if source.is_dir() or is_episode_file or source.suffix == episode_format.SUFFIX:
        if mapping is not None:
            raise UsageError(f"--columns is for CSV, JSON Lines and Parquet, not for {source}.")
        if data := find_data_folder(source):
            return _of_episodes(read_minari(data, spaces), spaces)
        paths = _episode_files(source) if source.is_dir() else [source]
        return _of_episodes(read_episode_files(paths), spaces)
    columns = Columns.load(mapping, spaces, plant, needs_reward)
    if start.startswith(parquet_files.MAGIC) or source.suffix == ".parquet":
        table = parquet_files.open_parquet(source, columns)
    elif is_json(text := TextFile.at(source)):
        table = open_json_lines(text, columns)
    else:
        table = open_csv(text, columns, bad_rows)
    return table.columns.spaces, functools.partial(table_steps, table)


def _of_episodes(chunks: Iterator[Placed], spaces: Spaces) -> _Source:
    if first := next(chunks, None):
        sizes = {str(name): values.shape[1] for name, values in columns_in(*first).items()}
        spaces = spaces.with_columns(sizes | spaces.columns)
        chunks = itertools.chain([first], chunks)
    return spaces, functools.partial(episode_steps, chunks, spaces)


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save its content to one first.")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    for magic, advice in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise UsageError(f"{path} is {advice}.")
    return start


def _episode_files(folder: Path) -> list[Path]:
    for candidate in (folder, folder / "episodes"):  # The second is a run that recorded them.
        paths = candidate.glob(f"*{episode_format.SUFFIX}")
        if visible := sorted(path for path in paths if not path.name.startswith(".")):
            return visible
    raise UsageError(
        f"{folder} is not a Minari dataset, and holds no *{episode_format.SUFFIX} episode files. "
        "For a table, give the file itself."
    )
