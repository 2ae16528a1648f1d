"""Where a run stands, read without TensorFlow and without disturbing it."""

import collections
import contextlib
import os
from typing import Any

from rl_service.episodes.files import read_chunks
from rl_service.errors import DamageError
from rl_service.replay.log.folder import StoredSteps
from rl_service.replay.log.journal_tail import JournalTail
from rl_service.replay.log.metadata import FILE_NAME, ReplayMetadata
from rl_service.reports.decision import breach_rows, decision_rows
from rl_service.storage import files
from rl_service.storage.checkpoints import Checkpoint, read_checkpoint, read_summary
from rl_service.storage.journal_format import read_records
from rl_service.storage.lag import LIVE
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import digest
from rl_service.storage.upgrade import evaluation_steps
from rl_service.training.buffer_inspection import inspect_buffer


def inspect_run(path: str | os.PathLike[str], verify: bool = False) -> dict[str, Any]:
    """Describes the newest good checkpoint. With `verify`, `damage` lists what is wrong in any."""
    run = RunFolder(path)
    if not run.is_run() and (run.path / FILE_NAME).exists():
        return inspect_buffer(run, verify)
    was_locked = run.is_locked()  # or a run that ends meanwhile would look killed
    try:
        report = run.read_newest(lambda checkpoint: _report(run, checkpoint, was_locked))
    except DamageError:
        if not verify:
            raise
        listing = "".join(f"\n  {problem}" for problem in _damage(run))
        raise DamageError(f"No checkpoint in {run.path} verifies:{listing}") from None
    return report | ({"damage": _damage(run)} if verify else {})


def is_decided(report: dict[str, Any]) -> bool:
    """An interrupted run's decision is about weights that a resume will leave behind."""
    return bool(report.get("decision")) and report["state"] != "interrupted"


def describe_report(report: dict[str, Any]) -> str:
    config, replay, best = report["config"], report["replay"], report["best"]
    held = f"{replay['num_frames']:,} of {replay['capacity']:,} steps"
    kept, lost = report["journal_steps"], report["journal_steps_lost"]
    live = report.get(LIVE) or {}
    spent = report["env_steps"] - live.get("only_recorded", 0)
    rows = {
        "State": report["state"],
        "Environment": f"a live plant, in {live['mode']} mode" if live else config["env"],
        "Agent": config.get("agent"),
        "Plant steps": live and f"{report['env_steps']:,}",
        "Of those, learning" if live else "Simulator steps": f"{spent:,}"
        + (f" of {config['env_steps']:,}" if config.get("env_steps") else ""),
        "With evaluation": report.get("evaluation_steps")
        and f"{report['total_env_steps']:,} simulator steps in all",
        "Train steps": "train_steps" in config
        and f"{report['train_step']:,} of {config['train_steps']:,}",
        "Journal": (kept or lost)
        and f"{kept:,} more {'plant' if live else 'simulator'} steps"
        + f", and about {lost:,} that cannot be read" * bool(lost),
        "Replay": f"{held}, on {replay['backend'] or 'disk'}",
        "Checkpoints": "agent" in config
        and "at train steps " + ", ".join(map(str, dict.fromkeys(report["checkpoints"]))),
        "Evaluation": report.get("evaluation_error") and f"failed: {report['evaluation_error']}",
        "Best evaluation": f"{best['mean_return']:,.1f} at train step {best['train_step']:,}"
        if best
        else report.get("no_best") and f"none, since {report['no_best']}",
        **(decision_rows(report["decision"]) if is_decided(report) else {}),
        **breach_rows(report.get("breaches")),
        "Agent digest": report["digests"]["agent"],
        "Replay digest": report["digests"]["replay"],
        "Files": "damage" in report and ("damaged" if report["damage"] else "all verified"),
    }
    return "\n".join(f"{name:19}{value}" for name, value in rows.items() if value)


def _report(run: RunFolder, checkpoint: Checkpoint, was_locked: bool) -> dict[str, Any]:
    steps, parts = StoredSteps.of_checkpoint(run, checkpoint), checkpoint.parts
    steps.segments.pin(steps.metadata.all_segments)
    train_steps = []
    for path in run.checkpoints.paths():
        with contextlib.suppress(DamageError):
            if path <= checkpoint.path:
                train_steps.append(read_summary(path)["train_step"])
    best, backlog = parts.get("best"), JournalTail.of_checkpoint(run, checkpoint).to_read()
    summary, learned = checkpoint.summary, parts.get("agent", {}).get("parts", ())
    return {
        "state": "running" if was_locked else _state(run, checkpoint),
        "train_step": checkpoint.train_step,
        "env_steps": summary["env_steps"],
        "evaluation_steps": (evaluated := evaluation_steps(parts, summary, run.metrics)),
        "total_env_steps": summary["env_steps"] + evaluated,
        "evaluation_error": summary.get("evaluation_error"),
        "no_best": summary.get("no_best"),
        "journal_steps": backlog.steps,
        "journal_steps_lost": backlog.lost_steps,
        "checkpoints": train_steps or [checkpoint.train_step],
        "best": {key: best[key] for key in ("train_step", "mean_return")} if best else None,
        "decision": parts.get("decision"),
        "breaches": parts.get("breaches"),
        LIVE: summary.get(LIVE),
        "config": parts["config"],
        "replay": checkpoint.replay,
        "digests": {
            "agent": digest({name: parts[name] for name in learned if name in parts}),
            "replay": steps.segments.digest(steps.metadata),
        },
    }


def _state(run: RunFolder, checkpoint: Checkpoint) -> str:
    if run.is_locked():
        return "running"
    if run.is_marked_failed():
        return "failed"
    status = checkpoint.summary["status"]
    return "interrupted" if run.is_marked_active() or status == "running" else status


def _damage(run: RunFolder) -> list[str]:
    return _checkpoint_damage(run) + _journal_damage(run) + _side_file_damage(run)


def _checkpoint_damage(run: RunFolder) -> list[str]:
    problems: list[str] = []
    checked: set[str] = set()
    for path in run.checkpoints.paths():
        try:
            steps = StoredSteps.of_checkpoint(run, read_checkpoint(path))
            new = [segment for segment in steps.metadata.all_segments if segment[0] not in checked]
            found = list(steps.segments.damage(new).values())
        except DamageError as error:
            new, found = [], [str(error)]
        if path.exists():  # or else the live run has pruned it, which is no damage
            problems += found
            checked.update(name for name, _ in new)
    return problems


def _journal_damage(run: RunFolder) -> list[str]:
    """From the oldest checkpoint on. A tail that is only cut short is what a kill may leave."""
    for path in run.checkpoints.paths():
        with contextlib.suppress(DamageError, KeyError):
            backlog = read_records(run.journal, read_summary(path)["journal"])
            if backlog.damaged and path.exists():
                return [str(backlog.problem)]
    return []


def _side_file_damage(run: RunFolder) -> list[str]:
    problems = []
    try:
        # A first commit comes before this copy, so only a clean stop vouches for it.
        if (run.replay / FILE_NAME).exists() or not run.is_marked_active():
            ReplayMetadata.read(run.replay)
    except DamageError as error:
        problems.append(f"{error} A resume writes it again.")
    for path in files.visible(run.episodes, "*.msgpack"):
        try:
            collections.deque(read_chunks(path), maxlen=0)
        except DamageError as error:
            problems.append(str(error))
    return problems
