"""The `export-replay` command."""

from dataclasses import dataclass
from pathlib import Path

from rl_service.config.options import REQUIRED, option
from rl_service.transfer.exporting import FORMATS, export_replay


@dataclass(frozen=True, kw_only=True)
class Options:
    input: str = option(REQUIRED, "A run or a buffer folder.")
    format: str | None = option(
        None, "By default, told by an output ending in .msgpack, .parquet or .csv.", choices=FORMATS
    )
    output: str = option(REQUIRED, "The file to write; for Minari, the folder. It must be new.")


def run(options: Options) -> None:
    source, output = Path(options.input).expanduser(), Path(options.output).expanduser()
    export_replay(source, output, options.format)
