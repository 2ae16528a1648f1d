"""absl flags, made from a dataclass of options."""

import dataclasses
import json
import shutil
import textwrap
from typing import Any

from absl import flags

from rl_service.config.options import REQUIRED, convert_all, default_of, fields_of, plain, rules_of
from rl_service.config.simulator import SimulatorOptions
from rl_service.config.text import suggest
from rl_service.errors import UsageError

_SHORT_LIST = 30


def parse(kind: type, arguments: list[str]) -> Any:
    """An instance of `kind`, given only the flags that are present."""
    fields, values = fields_of(kind), flags.FlagValues()
    for name, field in fields.items():
        define: Any = (
            flags.DEFINE_multi_string if rules_of(field).repeatable else flags.DEFINE_string
        )
        if _is_switch(field):
            define = flags.DEFINE_boolean
        define(name, None, rules_of(field).help, flag_values=values)
    try:
        _, *stray = values(["rl-service", *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = suggest(f"--{error.flagname}", [f"--{name}" for name in fields]) or " See --help."
        raise UsageError(f"Unknown flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{error}. See --help.") from None
    if stray:
        raise UsageError(
            f"Unexpected argument '{stray[0]}'. Write flags as --name=value, with quotes around a "
            "value that holds a space or a *."
        )

    given = {name: values[name].value for name in fields if values[name].present}
    for name, field in fields.items():
        if name not in given and default_of(field) is REQUIRED:
            raise UsageError(f"--{name} is required. {rules_of(field).help}")
    options = kind(**given)
    convert_all(options)
    return options


def shown_default(field: dataclasses.Field) -> str:
    """The default as one would type it, or '' if there is none."""
    default = default_of(field)
    if default is REQUIRED or default is None:
        return ""
    value = plain(default)
    if isinstance(value, list):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)


def full_help(field: dataclasses.Field) -> str:
    rules = rules_of(field)
    return rules.help + (f" Choices: {', '.join(rules.choices)}." if rules.choices else "")


def grouped(kind: type) -> dict[str, dict[str, dataclasses.Field]]:
    """The options by heading, with the class's `FIRST` on top. A short list has no headings."""
    fields, first = fields_of(kind), getattr(kind, "FIRST", ())
    if not any(rules_of(field).group for field in fields.values()) or len(fields) <= _SHORT_LIST:
        return {"": fields}
    groups = {"Start with these": {name: fields.pop(name) for name in first if name in fields}}
    for name, field in fields.items():
        usual = "The simulator" if name in fields_of(SimulatorOptions) else "This command"
        groups.setdefault(rules_of(field).group or usual, {})[name] = field
    return {heading: members for heading, members in groups.items() if members}


def help_text(kind: type) -> str:
    width, indent = min(shutil.get_terminal_size().columns, 100), " " * 6
    lines = []
    for heading, fields in grouped(kind).items():
        lines += ["", f"{heading}:"] if heading else []
        for name, field in fields.items():
            default = shown_default(field)
            note = "required" if default_of(field) is REQUIRED else default and f"default {default}"
            lines.append(f"  --{'[no]' * _is_switch(field)}{name}" + (note and f"  ({note})"))
            lines += textwrap.wrap(
                full_help(field), width, initial_indent=indent, subsequent_indent=indent
            )
    return "\n".join(lines).lstrip("\n")


def _is_switch(field: dataclasses.Field) -> bool:
    return field.type in (bool, bool | None)
