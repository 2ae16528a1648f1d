"""The `inspect` command."""

import shlex
from dataclasses import dataclass

from rl_service.cli.console import command_line, print_json
from rl_service.config.options import REQUIRED, option
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.errors import DamageError
from rl_service.reports.decision import next_flags
from rl_service.training.inspection import describe_report, inspect_run, is_decided


@dataclass(frozen=True, kw_only=True)
class Options:
    run_dir: str = option(REQUIRED, "A run or buffer folder. It may be in use.")
    verify: bool = option(False, "Check every file of every checkpoint; status 1 on damage.")
    json: bool = option(False, "Print one JSON object on stdout.")


def run(options: Options) -> None:
    report = inspect_run(options.run_dir, verify=options.verify)
    if options.json:
        print_json(report)
    else:
        print(describe_report(report))
        if is_decided(report):
            evaluate = f"{command_line('evaluate')} --run_dir={shlex.quote(options.run_dir)}"
            evaluate += " --logs=BUFFER" * (report["config"]["env"] == NO_SIMULATOR)
            print(f"{'Next':19}{evaluate}{next_flags(report['decision'])}")
    if report.get("damage"):
        raise DamageError("\n".join(report["damage"]))
