"""Prints docs/options.md from the options' own declarations.

python tools/options_reference.py > docs/options.md
"""

import importlib

from rl_service.cli.flags import full_help, grouped, shown_default
from rl_service.cli.main import COMMANDS
from rl_service.config.options import REQUIRED, default_of, fields_of, rules_of
from rl_service.config.train import TrainConfig

INTRODUCTION = """\
# Options

<!-- Written by tools/options_reference.py. Edit the options' declarations, not this page. -->

A boolean flag is switched off as `--nosave_replay`. Numbers may be written `3e-4`, `1e6` or
`1_000_000`. A relative path starts from the folder where you typed the command.

| Exit status | Meaning |
|---|---|
| 0 | done |
| 1 | a failure while running, or damaged files |
| 2 | refused, with nothing written |
| 75 | `--max_hours` has passed, and a checkpoint is saved |
| 128 + N | stopped by signal N; `train` and `populate` checkpoint first |

Logs go to stderr. With `--json`, stdout holds one JSON object and nothing else.
`RL_SERVICE_DEBUG=1` brings back tracebacks and TensorFlow's own log.
"""

TRAIN_NOTE = """\
Each option with an entry under *On resume* is also a YAML key and an argument of `TrainConfig`. A
flag wins over `--config`, which wins over the run's stored config, which wins over the default.
The defaults shown are those of `sac`, `ddpg` and `td3`; [`frugal`](frugal.md#defaults) has its own.
"""


def section(command: str) -> str:
    options = importlib.import_module(f"rl_service.cli.{command.replace('-', '_')}").Options
    is_train = command == "train"
    header = ["Flag", "Default", "Meaning", *["On resume"] * is_train]
    blocks = [f"## {command}\n", COMMANDS[command] + "\n", *[TRAIN_NOTE] * is_train]
    for heading, fields in grouped(options).items():
        rows = [header, ["---"] * len(header)]
        for name, field in fields.items():
            default = shown_default(field)
            shown = "required" if default_of(field) is REQUIRED else default and f"`{default}`"
            on_resume = rules_of(field).on_resume.value if name in fields_of(TrainConfig) else ""
            rows.append([f"`--{name}`", shown, full_help(field), *[on_resume] * is_train])
        blocks += [f"### {heading}\n"] if heading else []
        blocks.append("".join(f"| {' | '.join(row)} |\n" for row in rows))
    return "\n".join(blocks)


if __name__ == "__main__":
    print(INTRODUCTION, *map(section, COMMANDS), sep="\n", end="")
