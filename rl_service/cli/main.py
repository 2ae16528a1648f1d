"""Finds the command, runs it, and turns failures into a sentence and an exit status."""

import importlib
import logging
import os
import sys
import traceback
from typing import NoReturn

import rl_service
from rl_service.cli import console, flags, streams
from rl_service.compatibility import require_working_stack
from rl_service.config.text import suggest
from rl_service.errors import RlServiceError, Stopped, UsageError
from rl_service.signals import handling_signals, raise_stopped, watching_for_hangs
from rl_service.simulator.leaving import run_and_leave
from rl_service.training import devices

log = logging.getLogger(__name__)

COMMANDS = {
    "check-env": "Drive a simulator with random and repeated actions, and say how to train on it.",
    "train": "Train an agent, or resume its run.",
    "evaluate": "Score a policy, alone or against a baseline.",
    "compare": "Rank groups of runs, over their seeds, on the same episodes.",
    "tune": "Search for good options, or resume the search.",
    "populate": "Fill a starter buffer from a schedule or another policy.",
    "inspect": "Show where a run stands, and check its files.",
    "plot": "Draw the learning curves of one run or many.",
    "generate-configs": "Write a grid of training configs.",
    "export-policy": "Write a policy as SavedModel, ONNX or TFLite.",
    "export-replay": "Write stored steps as episodes, Parquet, CSV or Minari.",
    "import-replay": "Make a starter buffer from episodes, Parquet, CSV, JSON Lines or Minari.",
}


def main() -> NoReturn:
    streams.outlast_readers()
    console.set_up()
    run_and_leave(lambda: run_command(sys.argv[1:]))


def run_command(arguments: list[str]) -> int:
    try:
        with handling_signals(raise_stopped), watching_for_hangs():
            _dispatch(arguments)
    except Stopped as stop:
        log.info("%s.", str(stop)[0].upper() + str(stop)[1:])
        return stop.exit_status
    except console.NotPassed as verdict:
        return verdict.exit_status
    except (RlServiceError, OSError, MemoryError) as error:
        if os.environ.get("RL_SERVICE_DEBUG"):
            traceback.print_exc()
        log.error("%s", str(error) or "Out of memory.")
        return getattr(error, "exit_status", 1)
    return 0


def _dispatch(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        rows = [f"  {name:18}{summary}" for name, summary in COMMANDS.items()]
        print("Usage: rl-service COMMAND [--flag=value ...]\n", *rows, sep="\n")
        print("\nrl-service COMMAND --help lists a command's flags.")
        return
    if arguments[0] == "--version":
        print(f"rl-service {rl_service.__version__}")
        return
    name, rest = arguments[0].replace("_", "-"), arguments[1:]
    if name not in COMMANDS:
        hint = suggest(name, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
        raise UsageError(f"Unknown command '{arguments[0]}'.{hint}")
    require_working_stack()
    devices.hide_gpus()
    command = importlib.import_module(f"rl_service.cli.{name.replace('-', '_')}")
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(rest):
        print(f"rl-service {name}: {COMMANDS[name]}\n\n{flags.help_text(command.Options)}")
        return
    options = flags.parse(command.Options, rest)
    with console.stdout_reserved(getattr(options, "json", False)):
        command.run(options)
