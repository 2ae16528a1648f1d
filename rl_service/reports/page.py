"""report.html: one file that fetches nothing."""

import contextlib
import importlib.metadata
import json
import platform
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import rl_service
from rl_service.reports.charts import Chart
from rl_service.reports.tables import CONCERN, FINE, MET, NOT_MET, Rows
from rl_service.storage.files import write_atomically

GOOD, BAD, UNSURE = "good", "bad", "unsure"
_TONES = {MET: GOOD, FINE: GOOD, NOT_MET: BAD, CONCERN: BAD}  # of a table's cells
_LIBRARIES = ("numpy", "gymnasium", "tensorflow", "tf-agents", "optuna")


class Status(NamedTuple):
    word: str
    tone: str
    note: str


class Figure(NamedTuple):
    """One of the few that are set large."""

    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    rows: Rows | None = None
    charts: Sequence[Chart] = ()
    commands: Sequence[str] = ()
    is_prose: bool = False  # its cells are words, and not figures to line up


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    subtitle: str
    status: Status | None
    figures: Sequence[Figure]
    checks: Rows | None
    verdict: str
    caveats: Sequence[str]
    sections: Sequence[Section | None]  # None for one that has nothing to show
    command: str

    def write(self, path: Path) -> None:
        source = Path(__file__).with_name("report.html.j2").read_text()
        template = jinja2.Template(
            source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        page = template.render(vars(self), versions=_versions(), tones=_TONES)
        write_atomically(
            path, page.lstrip().encode(errors="replace")
        )  # a path need not be valid Unicode


def command_line(command: str, options: Iterable[tuple[str, Any]]) -> str:
    """As one would type it in a POSIX shell. Options that are None are left out."""
    words = []
    for name, value in options:
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no'}{name}")
        elif value is not None:
            is_nested = isinstance(value, Mapping | list)
            text = json.dumps(value, ensure_ascii=False) if is_nested else str(value)
            words.append(f"--{name}={shlex.quote(text)}")
    return " \\\n  ".join([f"rl-service {command}", *words])


def _versions() -> str:
    found = [f"rl-service {rl_service.__version__}", f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    return f"{', '.join(found)}; on {platform.system()} {platform.machine()}."
