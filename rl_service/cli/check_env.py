"""The `check-env` command."""

import dataclasses
import json
import logging
import os
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_service.cli.console import command_line, print_json
from rl_service.config.options import REQUIRED, default_of, fields_of, option, same_option
from rl_service.config.simulator import GivenSimulator, SimulatorOptions
from rl_service.diagnostics.check_env import Report, check_env
from rl_service.diagnostics.plant_trial import PlantTrial, percentage
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.workers.worker import Placement, checked_placement

log = logging.getLogger(__name__)

_DRAFT, _NO_DRAFT = "plant.yaml", "none"
_SEED_NOTES = {True: "yes", False: "no", None: "not tried"}
_SHARING_NOTES = {
    "nothing": "independent",
    "globals": "share one plant, if they share a process",
    "server": "share one plant, even between processes",
    None: "not tried",
}
_RESTORE_NOTES = {
    "state": "get_state and set_state bring a running episode back exactly",
    "replay": "its seed and its actions, sent again, bring a running episode back exactly",
    "restart": "a resume closes the running episode, and starts another",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(GivenSimulator):
    env: str = same_option(SimulatorOptions, "env", default=REQUIRED)
    max_steps: int = option(10_000, "The most simulator steps to take.", minimum=1)
    max_seconds: float = option(
        120.0, "The most time to take, once the simulator has been made.", above=0
    )
    output: str | None = option(
        None,
        f"Where to write a first plant file, if there is no --plant; or {_NO_DRAFT}. By default "
        f"{_DRAFT}, unless that exists.",
    )
    json: bool = option(False, "Print one JSON object on stdout, in place of the report.")


def run(options: Options) -> None:
    placement = checked_placement(
        Placement(1, options.worker_type, options.ray_address, options.env_timeout)
    )
    spec, output = EnvSpec.of(vars(options)), _draft_path(options)
    print(
        f"check-env drives the simulator with random and repeated actions, for at most "
        f"{options.max_steps:,} steps and {options.max_seconds:g} s.",
        flush=True,
    )
    report = check_env(spec, placement, options.max_steps, options.max_seconds)
    report.ends_are_time_limits &= options.ends_are_time_limits is not False
    command = _train_command(options, report)
    written = _write_draft(report.plant_draft, output) if report.plant_draft and output else None
    if options.json:
        print_json(dataclasses.asdict(report) | {"plant_file": written, "train_command": command})
        return
    parts = [_as_text(report)]
    if written:
        flag = _flag("plant", options.output or _DRAFT)
        parts.append(f"Wrote a first plant file. Edit it, then add {flag} here and to train.")
    print(*parts, f"Train with:\n  {command}", sep="\n\n", flush=True)


def _draft_path(options: Options) -> Path | None:
    """Absolute, since a simulator may change the working folder."""
    if options.output == _NO_DRAFT or (options.plant and not options.output):
        return None
    if options.plant:
        raise UsageError("--output is for a first plant file, and --plant gives one. Choose one.")
    path = Path(options.output or _DRAFT).expanduser().absolute()
    if options.output and os.path.lexists(path):
        raise UsageError(f"{options.output} already exists. Check it with --plant, or remove it.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Check --output.")
    return path


def _write_draft(text: str, path: Path) -> str | None:
    """Its failure must not cost the report, which took the simulator's time."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        log.info("%s exists, and is left as it is. To check it, add --plant=%s.", *[path.name] * 2)
    except OSError as error:
        log.warning("Could not write a first plant file to %s: %s.", path, error.strerror)
    else:
        return str(path)
    return None


def _train_command(options: Options, report: Report) -> str:
    given = {
        name: value
        for name, field in fields_of(GivenSimulator).items()
        if (value := getattr(options, name)) != default_of(field)
    }
    chosen = given | {name: value for name, value in report.options.items() if name not in given}
    if not options.controller:  # with which the defaults already spare the simulator
        chosen |= {"agent": "frugal", "env_steps": 10_000}
    return " ".join([command_line("train"), *(_flag(*each) for each in chosen.items())])


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={shlex.quote(value if isinstance(value, str) else json.dumps(value))}"


def _as_text(report: Report) -> str:
    rows = {
        "Runs on": report.runs_on,
        "Observations": report.observation_space,
        "Actions": report.action_space,
        "A step": f"{_duration(report.seconds_per_step)}, the median of {report.steps:,}",
        "A reset": _duration(report.seconds_per_reset),
        "Making it": _duration(report.seconds_to_build),
        "Episodes": _episodes(report),
        "Uses its seed": _SEED_NOTES[report.uses_seed],
        "Two instances": _SHARING_NOTES[report.instances_share],
        "Restore": f"{report.restore}: {_RESTORE_NOTES[report.restore]}",
    }
    if report.snapshot_seconds is not None:
        cost = f"{report.snapshot_bytes:,} bytes and {_duration(report.snapshot_seconds)}"
        rows["A snapshot"] = cost
    if (trial := report.controller) and trial.random_return is not None:
        rows["Controller"] = (
            f"{trial.name} returns {trial.mean_return:,.4g} and random actions "
            f"{trial.random_return:,.4g}, on the same seeds"
        )
        rows["It repeats"] = _SEED_NOTES[trial.repeats]
    lines = [*rows.items(), *(_plant_rows(report.plant) if report.plant else ())]
    width = min(shutil.get_terminal_size().columns, 100)
    wrapping = textwrap.TextWrapper(
        width, "- ", "  ", break_long_words=False, break_on_hyphens=False
    )
    warnings = [wrapping.fill(warning) for warning in report.warnings]
    verdict = ["What looks wrong:", *warnings] if warnings else ["Nothing looks wrong."]
    return "\n".join(["", *(f"{name:15}{text}" for name, text in lines), "", *verdict])


def _plant_rows(trial: PlantTrial) -> Iterator[tuple[str, str]]:
    policies = {"the controller's steps": trial.controller, "random steps": trial.random}
    tried = {words: shares for words, shares in policies.items() if shares}
    parts = [f"{percentage(each.fallback)} of {words}" for words, each in tried.items()]
    yield "Fallback", f"acts on {' and '.join(parts)}"
    for name in trial.random.limits:
        shares = {words: each.limits[name]["share"] or 0 for words, each in tried.items()}
        parts = [f"{percentage(share)} of {words}" for words, share in shares.items()]
        yield "Limit", f"{name}: broken on {' and '.join(parts)}"
    if own := trial.controller:
        for key, held in (("range", own.range), ("max_change", own.max_change)):
            for name, share in held.items():
                yield "Guard", f"{name}: {key} holds the controller on {percentage(share)} of steps"


def _episodes(report: Report) -> str:
    lengths = report.episode_lengths
    if not lengths:
        limit = report.max_episode_steps
        return "none ended" + (f"; the limit is {limit:,} steps" if limit else "")
    longest = f" to {max(lengths):,}" * (max(lengths) > min(lengths))
    handled = "; train takes that termination for a time limit" * report.ends_are_time_limits
    return f"{len(lengths):,} ended, after {min(lengths):,}{longest} steps{handled}"


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
