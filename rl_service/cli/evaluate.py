"""The `evaluate` command."""

import dataclasses
import logging
from pathlib import Path

from rl_service.cli.console import NotPassed, print_json
from rl_service.cli.observers import OBSERVERS_HELP, make_observers
from rl_service.config.options import default_of, fields_of, option, same_option
from rl_service.config.simulator import GivenSimulator, SimulatorOptions
from rl_service.errors import UsageError
from rl_service.evaluation.rollouts import MOST_EPISODES
from rl_service.evaluation.runner import DEFAULT_EPISODES, read_policy
from rl_service.policies.loading import POLICY_HELP
from rl_service.studies.compare_result import Comparison
from rl_service.studies.evaluate import ExperimentEvaluator
from rl_service.studies.evaluate_result import Evaluation
from rl_service.studies.review import review
from rl_service.studies.review_result import Review

log = logging.getLogger(__name__)

_FOR_LOGS = "run_dir policy checkpoint strength plant logs output_dir strict json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(GivenSimulator):
    run_dir: str | None = option(None, "The run to evaluate. It may be training.")
    policy: str | None = option(None, f"In place of --run_dir: {POLICY_HELP}.")
    checkpoint: str | None = option(
        None,
        "Which weights: latest, best or a train step. If unset, the latest, but a killed run is "
        "refused until it has caught up.",
    )
    strength: float | None = option(
        None,
        "How much of its correction a run with a controller applies: 0 is the controller, and 1 "
        "all of it. If unset, 1, or 0 if the run fell back.",
        minimum=0,
        maximum=1,
    )
    logs: str | None = option(
        None,
        "A buffer or a run. In place of a simulator, hold the policy against the actions that were "
        "recorded there. No return is claimed.",
    )
    baseline: str | None = option(
        None,
        "A second policy, to run on the same episodes. If unset, the controller, where there is "
        "one; none leaves that out.",
    )
    baseline_checkpoint: str | None = option(None, "As --checkpoint, for the baseline.")
    episodes: int = option(
        DEFAULT_EPISODES, "Episodes for each policy.", minimum=1, maximum=MOST_EPISODES
    )
    seed: int | None = option(
        None,
        "Decides the episodes. The run's own seed gives its trainer's; unset gives unseen ones.",
        minimum=0,
    )
    output_dir: str | None = option(
        None,
        "A folder for report.html, results.json and trajectories. An evaluation that was "
        "cut short carries on there.",
    )
    reuse_baseline: bool = option(
        False, "Keep the baseline's episodes from the last evaluation in --output_dir."
    )
    strict: bool = option(
        False,
        "Leave with status 3 unless the policy passed: every requirement of the plant file is "
        "met, and it is better than any baseline. With --logs: unless there is no concern.",
    )
    video: bool = option(False, "Film each policy's first episode, into --output_dir.")
    fault_reward: float | None = same_option(
        GivenSimulator,
        "fault_reward",
        help="Give an episode that meets a fault this last reward, and so a place in the mean.",
    )
    num_envs: int = same_option(SimulatorOptions, "num_envs")
    observers: tuple[str, ...] = option((), OBSERVERS_HELP)
    json: bool = option(False, "Print one JSON object on stdout, in place of the table.")


def run(options: Options) -> None:
    policy = options.run_dir or options.policy
    if not policy or (options.run_dir and options.policy):
        raise UsageError("Give either --run_dir=RUN, or --policy=POLICY with --env.")
    if options.run_dir and not Path(policy).expanduser().is_dir():
        raise UsageError(f"There is no folder {policy}. Check --run_dir.")
    result = _on_simulator(policy, options) if options.logs is None else _on_logs(policy, options)
    if options.strict and not result.passed:
        raise NotPassed


def _on_logs(policy: str, options: Options) -> Review:
    for name, field in fields_of(Options).items():
        if name not in _FOR_LOGS.split() and getattr(options, name) != default_of(field):
            raise UsageError(f"With --logs no simulator runs, so leave out --{name}.")
    if not options.logs:
        raise UsageError("--logs is empty. Give a buffer or a run.")
    source = read_policy(policy, options.checkpoint, options.strength)
    is_chosen = options.checkpoint is not None or options.strength is not None
    result = review(source, options.logs, options.output_dir, options.plant, is_chosen)
    show(result, options.json, options.output_dir, "report.html and results.json")
    return result


def _on_simulator(policy: str, options: Options) -> Evaluation:
    observers = make_observers(options.observers)
    simulator = {name: getattr(options, name) for name in (*fields_of(GivenSimulator), "num_envs")}
    with ExperimentEvaluator(
        policy, options.checkpoint, strength=options.strength, **simulator
    ) as evaluator:
        result = evaluator.evaluate(
            options.episodes,
            options.seed,
            baseline=options.baseline,
            baseline_checkpoint=options.baseline_checkpoint,
            output_dir=options.output_dir,
            observers=observers,
            reuse_baseline=options.reuse_baseline,
            video=options.video,
        )
    show(result, options.json, options.output_dir, "report.html, results.json and trajectories")
    if options.strict and not (result.requirements or result.baseline):
        log.warning("--strict had nothing to check. Add --baseline, or a --plant with limits.")
    return result


def show(
    result: Evaluation | Comparison | Review, as_json: bool, folder: str | None, files: str
) -> None:
    if as_json:
        for caveat in result.caveats:
            log.warning("%s", caveat)
        print_json(result.to_json())
    else:
        print(result, flush=True)
    if folder:
        log.info("Wrote %s to %s.", files, folder)
    elif not as_json:
        log.info("Add --output_dir=FOLDER for %s.", files)
