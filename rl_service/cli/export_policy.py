"""The `export-policy` command."""

import logging
from dataclasses import dataclass
from pathlib import Path

from rl_service.cli import evaluate
from rl_service.config.options import REQUIRED, option, same_option
from rl_service.exports.export import FORMATS, export_policy
from rl_service.policies.choice import parse_choice
from rl_service.policies.trained import read_trained_policy

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    run_dir: str = option(REQUIRED, "The run whose policy to export. It may be training.")
    checkpoint: str | None = option(
        None,
        "Which weights: latest, best or a train step. If unset, the latest, but a killed run is "
        "refused until it has caught up.",
    )
    strength: float | None = same_option(evaluate.Options, "strength")
    plant: str | None = option(None, "A plant file whose guards take the place of the run's own.")
    format: str | None = option(
        None, "If unset, as the output's suffix says; with no suffix, saved_model.", choices=FORMATS
    )
    output: str = option(REQUIRED, "The file to make, or for a SavedModel or C the folder.")


def run(options: Options) -> None:
    policy = read_trained_policy(
        options.run_dir, parse_choice(options.checkpoint), options.strength
    )
    if options.plant:
        policy = policy.with_plant(options.plant)
    export_policy(policy, Path(options.output).expanduser(), options.format)
    log.info("Wrote the policy of train step %s to %s.", f"{policy.train_step:,}", options.output)
    if policy.fell_back:
        log.warning(
            "The run fell back to its controller, so this export returns controller_action as it "
            "is. --strength=1 exports the correction all the same."
        )
