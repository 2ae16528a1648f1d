"""Reading what people type: YAML files, numbers and misspelt names."""

import codecs
import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from rl_service.errors import UsageError

SWITCH_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_INTEGER = re.compile(r"^[-+]?\d+(_\d+)*$")
_FLOAT = re.compile(r"^[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?$|^[-+]?\.(inf|nan)$")
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `3e-4` as text, `19:00` as 1140 and `010` as 8. This does not."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"'{key.value}' appears twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would read as numbers."""


_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if not rule[0].endswith(("int", "float", "timestamp"))]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


class _NoBlanksLoader(_Loader):
    """For files where `null` is a decision, which a line left unfinished must not pass for."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value:
            if value.tag == _TAG + "null" and not value.value:
                raise UsageError(
                    f"line {key.start_mark.line + 1} has no value. Give it one, or write null."
                )
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str, allow_blanks: bool = True) -> Any:
    """Plain values only. `source` names the text in errors."""
    try:
        return yaml.load(text, _Loader if allow_blanks else _NoBlanksLoader)
    except UsageError as error:
        raise UsageError(f"{source}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Use spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise UsageError(f"{source}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid YAML: {str(error).splitlines()[0]}") from None


def dump_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_yaml(path: str | os.PathLike[str], allow_blanks: bool = True) -> dict[Any, Any]:
    """The mapping that a file holds, in any encoding that an editor is likely to have used."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    values = parse_yaml(_decode(data, str(path)), str(path), allow_blanks)
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold 'key: value' lines, with a space after each colon.")
    return values or {}


def _decode(data: bytes, source: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            return data.decode(encoding).replace("\N{NO-BREAK SPACE}", " ")
        except UnicodeDecodeError:
            continue
    raise UsageError(f"{source} is not a text file. Save it as UTF-8.")


def suggest(word: object, choices: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest choice, or '' if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower, n=1, cutoff=0.6)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""
