"""The `train` command."""

import dataclasses
import logging
import shlex
from typing import ClassVar

from rl_service.cli.console import command_line, print_json
from rl_service.cli.observers import OBSERVERS_HELP, make_observers
from rl_service.config.given import given_values
from rl_service.config.loading import read_config
from rl_service.config.options import fields_of, option
from rl_service.config.train import TrainConfig, overlay
from rl_service.errors import RunError, Stopped
from rl_service.reports.decision import breach_rows, decision_rows, next_flags
from rl_service.reports.tables import counted
from rl_service.training.offline import describe
from rl_service.training.train import TrainResult, train

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TrainConfig):
    config: str | None = option(None, "A YAML file of these options, or the name of a preset.")
    observers: tuple[str, ...] = option((), OBSERVERS_HELP)
    json: bool = option(False, "Print the result as one JSON object on stdout.")

    FIRST: ClassVar[tuple[str, ...]] = (
        *("env", "env_kwargs", "env_python", "controller", "plant", "agent", "env_steps"),
        *("run_dir", "config", "seed", "gamma", "eval_interval"),
    )


def run(options: Options) -> None:
    flags = {k: v for k, v in given_values(options).items() if k in fields_of(TrainConfig)}
    config = TrainConfig(**overlay(read_config(options.config) if options.config else {}, flags))
    try:
        result = train(config, make_observers(options.observers))
    except Stopped:
        log.info("Run the same command to carry on.")
        raise
    log.info(_summary(result))
    if options.json:
        derived = {"run_dir": str(result.run_dir), "total_env_steps": result.total_env_steps}
        print_json(vars(result) | derived)
    if result.evaluation_error:
        raise RunError(
            f"Training is finished and saved, but evaluation failed: {result.evaluation_error} "
            "Run the same command to try it again, or add --eval_interval=0 to do without."
        )


def _summary(result: TrainResult) -> str:
    lines = [f"Finished: {result.env_steps:,} simulator steps, {result.train_step:,} train steps."]
    shares = f"{result.evaluation_steps:,} of them for evaluation"
    lines.append(f"  In all           {result.total_env_steps:,} simulator steps, {shares}")
    if failures := result.failed_evaluations:
        last = ", the last among them" if result.evaluation_error else ""
        lines.append(f"  Failed           {counted(failures, 'evaluation')}{last}")
    if result.no_best:
        lines.append(f"  Best evaluation  none, since {result.no_best}")
    evaluate = f"{command_line('evaluate')} --run_dir={shlex.quote(str(result.run_dir))}"
    if result.best_mean_return is not None:
        best = f"{result.best_mean_return:,.1f} at train step {result.best_train_step:,}"
        lines.append(f"  Best evaluation  {best}")
        evaluate += " --checkpoint=best" * (not result.decision)  # which is of the final weights
    if (policy := result.run_dir / "policies" / "greedy_policy").exists():
        lines.append(f"  Policy           {policy}")
    if decision := result.decision:
        lines += [f"  {name:17}{text}" for name, text in decision_rows(decision).items()]
    lines += [f"  {name:17}{text}" for name, text in breach_rows(result.breaches).items()]
    if result.action_variation:
        lines.append(f"  Logs             {describe(result.action_variation)}")
    if result.has_simulator:
        evaluate += next_flags(decision) if decision else " --baseline=random"
    else:
        evaluate += " --logs=BUFFER"
    lines.append(f"  Next             {evaluate}")
    return "\n".join(lines)
