"""The `plot` command."""

import logging
from dataclasses import dataclass
from pathlib import Path

from rl_service.config.options import REQUIRED, option
from rl_service.reports.curves import DEFAULT_MEASURES, X_AXES, plot_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    run_dir: tuple[str, ...] = option(
        REQUIRED,
        "A run's folder, or a pattern such as 'runs/sac*'. Repeat it for more. Runs that differ "
        "only in their seed share a line and a band.",
        repeatable=True,
    )
    output: str = option("learning_curves.png", "The image to write: .png, .svg or .pdf.")
    x_axis: str = option("env_steps", "What to plot returns against.", choices=tuple(X_AXES))
    measures: tuple[str, ...] | None = option(
        None,
        "Numbers and flags in info to plot too, each as NAME (its sum in an episode), NAME:mean "
        f"or NAME:last. If unset, the first {DEFAULT_MEASURES}: amounts summed, and others as "
        "means. --measures= gives none.",
    )


def run(options: Options) -> None:
    run_dirs = [Path(run_dir).expanduser() for run_dir in options.run_dir]
    plot_runs(run_dirs, Path(options.output).expanduser(), options.x_axis, options.measures)
    log.info("Wrote %s.", options.output)
