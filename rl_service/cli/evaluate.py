"""The `evaluate` command."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from rl_service.cli.console import print_json
from rl_service.cli.observers import OBSERVERS_HELP, make_observers
from rl_service.collection.worker import Placement
from rl_service.config.options import option, same_option
from rl_service.config.train import TrainConfig
from rl_service.errors import UsageError
from rl_service.evaluation.evaluator import DEFAULT_EPISODES, ExperimentEvaluator
from rl_service.policies.loading import POLICY_HELP

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    run_dir: str | None = option(None, "The run to evaluate. It may be training.")
    policy: str | None = option(None, f"In place of --run_dir: {POLICY_HELP}.")
    checkpoint: str = option("latest", "Which weights: latest, best or a train step.")
    baseline: str | None = option(None, "A second policy, to run on the same episodes.")
    baseline_checkpoint: str = option("latest", "As --checkpoint, for the baseline.")
    env: str | None = same_option(TrainConfig, "env", default=None)
    env_kwargs: dict[str, Any] | None = same_option(TrainConfig, "env_kwargs", default=None)  # noqa: RUF009
    episodes: int = option(DEFAULT_EPISODES, "Episodes for each policy.", minimum=1)
    seed: int | None = option(
        None,
        "Decides the episodes. The run's own seed gives its trainer's; unset gives unseen ones.",
        minimum=0,
    )
    max_episode_steps: int | None = option(
        None, "Cut episodes off here, for an environment that never ends one.", minimum=1
    )
    output_dir: str | None = option(None, "A folder for results.json, trajectories and plots.")
    num_envs: int = same_option(TrainConfig, "num_envs")
    worker_type: str = same_option(TrainConfig, "worker_type")
    ray_address: str | None = same_option(TrainConfig, "ray_address")
    env_timeout: float = same_option(TrainConfig, "env_timeout")
    observers: tuple[str, ...] = option((), OBSERVERS_HELP)
    json: bool = option(False, "Print one JSON object on stdout, in place of the table.")


def run(options: Options) -> None:
    policy = options.run_dir or options.policy
    if not policy or (options.run_dir and options.policy):
        raise UsageError("Give either --run_dir=RUN, or --policy=POLICY with --env.")
    if options.run_dir and not Path(policy).expanduser().is_dir():
        raise UsageError(f"There is no folder {policy}. Check --run_dir.")
    observers = make_observers(options.observers)
    with ExperimentEvaluator(
        policy,
        options.checkpoint,
        env=options.env,
        env_kwargs=options.env_kwargs,
        **dataclasses.asdict(Placement.of(options)),
    ) as evaluator:
        result = evaluator.evaluate(
            options.episodes,
            options.seed,
            baseline=options.baseline,
            baseline_checkpoint=options.baseline_checkpoint,
            output_dir=options.output_dir,
            max_episode_steps=options.max_episode_steps,
            observers=observers,
        )
    if options.json:
        print_json(result.to_json())
    else:
        print(result, flush=True)
    if options.output_dir:
        log.info("Wrote results.json, trajectories and plots to %s.", options.output_dir)
    elif not options.json:
        log.info("Add --output_dir=FOLDER for results.json, trajectories and plots.")
