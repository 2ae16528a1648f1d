"""The `import-replay` command."""

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_service.collection.simulators import Simulators
from rl_service.config.options import REQUIRED, option, same_option
from rl_service.config.simulator import NO_SIMULATOR, SimulatorOptions
from rl_service.envs.plant import Plant, spaces_of
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.plugins import load_callable
from rl_service.transfer.bad_rows import CHOICES
from rl_service.transfer.importing import import_replay
from rl_service.workers.worker import Placement

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    input: str = option(
        REQUIRED,
        "A CSV, JSON Lines or Parquet file, an episode file or a folder of them, or a Minari "
        "dataset.",
    )
    env: str | None = same_option(
        SimulatorOptions,
        "env",
        default=None,
        help="The simulator whose spaces the steps have. With --plant none is needed; with "
        f"neither, it is {SimulatorOptions.env}.",
    )
    env_kwargs: dict[str, Any] = same_option(SimulatorOptions, "env_kwargs")  # noqa: RUF009
    env_python: str | None = same_option(SimulatorOptions, "env_python")
    plant: str | dict[str, Any] | None = same_option(SimulatorOptions, "plant")  # noqa: RUF009
    columns: str | None = option(None, "A YAML file that gives the table's own headers.")
    reward: str | None = option(
        None, "module:callable that gives each reward from observation, action, next_observation."
    )
    bad_rows: str = option(
        "refuse",
        "For rows with a value that is missing or out of range: count and name them, or end the "
        "episode before each.",
        choices=CHOICES,
    )
    check_observation_bounds: bool = option(
        True, "Refuse observations outside the environment's bounds."
    )
    output_dir: str = option(REQUIRED, "The buffer folder to make. It must be new or empty.")


def run(options: Options) -> None:
    plant = _plant(options)
    output_dir = Path(options.output_dir).expanduser()
    steps = import_replay(
        Path(options.input).expanduser(),
        plant.spaces,
        output_dir,
        Path(options.columns).expanduser() if options.columns else None,
        options.check_observation_bounds,
        plant,
        load_callable(options.reward) if options.reward else None,
        options.bad_rows,
        keeps_plant=not _has_simulator(options),
    )
    flags = f"--starter_buffer={output_dir}"
    flags += "" if _has_simulator(options) else " --collect_steps_per_iteration=0"
    log.info("Imported %s steps. Train from them with %s", f"{steps:,}", flags)


def _has_simulator(options: Options) -> bool:
    return options.env not in (None, NO_SIMULATOR) or not (options.env or options.plant)


def _plant(options: Options) -> Plant:
    spec = EnvSpec.of(vars(options))
    if _has_simulator(options):
        # `chdir` comes back, wherever the simulator goes.
        with contextlib.chdir("."), contextlib.closing(Simulators(spec, Placement())) as envs:
            return envs.plant
    if not spec.plant:
        raise UsageError("With no simulator, --plant has to list the readings and actions.")
    if options.env_kwargs or options.env_python:
        raise UsageError("--env_kwargs and --env_python are for a simulator. Add --env.")
    return Plant.bind(spec.plant, spaces_of(spec.plant))
