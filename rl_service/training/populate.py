"""`populate`: fills a buffer folder from a fixed policy, and resumes as exactly as training."""

import base64
import contextlib
import dataclasses
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.numpy

from rl_service.collection.collector import Collector, CollectSettings
from rl_service.collection.controller_column import with_controller
from rl_service.collection.info_names import try_info_names
from rl_service.collection.observers import Observer, ObserverList
from rl_service.collection.requests import Request, Reset
from rl_service.collection.simulators import Simulators
from rl_service.config.options import REQUIRED, OnResume, fields_of, option, rules_of, same_option
from rl_service.config.private import holds_text
from rl_service.config.resume import refuse_changes
from rl_service.config.simulator import (
    NO_SIMULATOR,
    GivenSimulator,
    SimulatorOptions,
    check_simulator,
)
from rl_service.config.train import TrainConfig
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.policies.base import Policy
from rl_service.policies.loading import CONTROLLER, POLICY_HELP, PolicySource, resolve_policy
from rl_service.progress import Progress
from rl_service.replay.log.folder import StoredSteps, empty_metadata
from rl_service.replay.log.journal_tail import POPULATE, JournalTail
from rl_service.replay.log.metadata import FILE_NAME, ReplayMetadata
from rl_service.replay.log.replay_log import ReplayLog
from rl_service.signals import StopRequest, stoppable
from rl_service.storage import files
from rl_service.storage.journal_format import Backlog
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State, split
from rl_service.training.run import Run, drive
from rl_service.training.saving import Parts, Saver
from rl_service.workers.worker import Placement

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of our entry in the metadata's `owner`
_GUARDED = ["seed"] + [
    name
    for name, field in fields_of(SimulatorOptions).items()
    if rules_of(field).on_resume is OnResume.GUARDED
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PopulateConfig(GivenSimulator):
    """An option that is None takes the buffer's stored value when resuming, else its default."""

    output_dir: str = option(REQUIRED, "The buffer folder to make, or to carry on with.")
    steps: int = option(REQUIRED, "Fill up to this many steps; raise it to extend.", minimum=1)
    policy: str | None = option(
        None, f"What acts: {POLICY_HELP}. If unset, the --controller, or else random."
    )
    checkpoint: str | None = option(None, "Which weights: latest (if unset), best or a train step.")
    seed: int | None = same_option(TrainConfig, "seed", default=None)
    checkpoint_seconds: float = same_option(TrainConfig, "checkpoint_seconds", default=60.0)
    journal: bool = option(True, "Write every simulator step down as it returns.")
    env_restore: str | None = same_option(TrainConfig, "env_restore", default=None)
    num_envs: int | None = same_option(TrainConfig, "num_envs", default=None)
    allow_config_change: bool = option(
        False, "Carry on although the policy, environment or seed has changed."
    )


def populate(config: PopulateConfig, observers: Iterable[Observer] = ()) -> int:
    """Returns the number of steps held. A signal to stop saves, then raises `KeyboardInterrupt`."""
    folder = RunFolder(config.output_dir)  # for its lock
    with stoppable() as stop, contextlib.ExitStack() as resources:
        # A new folder is made only once nothing is left to refuse.
        if saved := _read_buffer(folder):
            resources.enter_context(folder.locked())
            saved = _read_buffer(folder)
        source = _source(config, saved)
        settings = _settings(config, source, saved)
        if saved and saved.num_frames >= config.steps:
            log.info("There is nothing to do. Raise --steps to go on.")
            return saved.num_frames

        values = vars(config) | settings
        simulator = SimulatorOptions(**{name: values[name] for name in fields_of(SimulatorOptions)})
        check_simulator(simulator)
        if simulator.env == NO_SIMULATOR:
            raise UsageError(f"{source.name} has no simulator to take steps in. Add --env.")
        spec = EnvSpec.of(settings | {"plant": config.plant or settings["plant"]})  # for its lines
        envs = Simulators(spec, Placement.of(simulator), simulator.env_restore)
        resources.callback(envs.close)
        if not saved:
            try_info_names(envs)
        run = BufferRun(
            config, settings, source.bind(envs), envs, observers, stop, resources, folder
        )
        if saved:
            run.resume(saved)
        else:
            # A policy may refuse only at its first step, as a schedule does for want of a clock.
            while isinstance((requests := run.ask())[min(requests)], Reset):
                run.tell(envs.answer(requests))
            resources.enter_context(folder.locked())
            if _read_buffer(folder):
                raise UsageError(f"Another process has just filled {folder.path}. Run again.")
            run.begin()
        log.info("Filling %s from %s on %s.", folder.path, source.label, spec.env)
        drive(run, envs)
        return run.collector.env_steps


class BufferRun(Run):
    """A run that learns nothing, and ends when its buffer holds enough steps."""

    def __init__(
        self,
        config: PopulateConfig,
        settings: dict[str, Any],
        policy: Policy,
        envs: Simulators,
        observers: Iterable[Observer],
        stop: StopRequest,
        resources: contextlib.ExitStack,
        folder: RunFolder,
    ) -> None:
        super().__init__(folder, stop, resources)
        self._config, self._settings, self._policy = config, settings, policy
        columns = with_controller(envs.spaces).columns if envs.controller else {}
        self._spaces = spaces = envs.spaces.with_columns(columns, envs.plant.results)
        replay = ReplayLog(folder.path, spaces.step_dtype, empty_metadata(spaces, sys.maxsize))
        watchers = ObserverList(spaces, (), observers, lambda: self.collector.is_recalling)
        collecting = CollectSettings.of(settings, envs.traits)
        self.collector = Collector(spaces, replay, self.journal, collecting, [watchers])
        self.saver = Saver(folder, replay, _BufferCommits(folder.path), config.checkpoint_seconds)

    def begin(self) -> None:
        self._open(Backlog(), self._config.journal)

    def resume(self, saved: ReplayMetadata) -> None:
        stored = StoredSteps.at(self.folder.path, saved).spaces
        changes: list[Any] = stored.differences(self._spaces)
        if stored.columns != self._spaces.columns:
            changes.append(("recorded columns", list(stored.columns), list(self._spaces.columns)))
        if changes:
            refuse_changes(changes, "One buffer holds one kind of step. Use another --output_dir.")
        with Progress("Checking the saved steps", saved.num_frames) as progress:
            self.saver.replay.restore(saved, progress.advance)
        tail = JournalTail.of_buffer(self.folder, saved)
        self.collector.load_state_dict(tail.collector)
        log.info("Resuming at step %s.", f"{saved.num_frames:,}")
        self._open(backlog := tail.to_resume(), self._config.journal)
        self._recover(backlog, tail.options, self._settings)

    @property
    def finished(self) -> bool:
        return self.collector.env_steps >= self._config.steps

    @property
    def policy(self) -> Policy:
        return self._policy

    def ask(self) -> dict[int, Request]:
        return self.collector.ask(self._policy, self._config.steps - self.collector.env_steps)

    def safe_point(self) -> None:
        super().safe_point()
        self._progress.advance_to(self.collector.env_steps)

    def summary(self) -> State:
        return {"format_version": FORMAT_VERSION, "settings": self._settings}

    def _before_the_loop(self) -> None:
        self.save()
        progress = Progress("Collecting", self._config.steps, done=self.collector.env_steps)
        self._progress = self._resources.enter_context(progress)

    def _saved(self) -> str:
        return f"{self.collector.env_steps:,} steps are saved"


@dataclasses.dataclass
class _BufferCommits:
    """A buffer has one commit: the collector's state rides in the metadata file."""

    folder: Path
    _needs: tuple[set[str], list[State]] = dataclasses.field(init=False)

    def publish(self, summary: State, parts: Parts, replay: ReplayMetadata) -> None:
        tree, arrays = split(parts["collector"])
        packed = base64.b64encode(safetensors.numpy.save(arrays)).decode()
        owner = {POPULATE: summary | {"collector": tree, "arrays": packed}}
        document = files.seal_json(dataclasses.replace(replay.fitted(), owner=owner).to_json())
        files.write_atomically(self.folder / FILE_NAME, document, holds_text(summary["settings"]))
        self._needs = {name for name, _ in replay.all_segments}, [summary["journal"]]

    def prune(self) -> tuple[set[str], list[State]]:
        return self._needs


def _read_buffer(folder: RunFolder) -> ReplayMetadata | None:
    """What an earlier `populate` left there, or None if the folder is free."""
    path = folder.path
    if (path / FILE_NAME).exists():
        saved = ReplayMetadata.read(path)
        if POPULATE in saved.owner:
            version = saved.owner[POPULATE].get("format_version")
            files.require_version(version, FORMAT_VERSION, path / FILE_NAME)
            return saved
    elif not path.is_file() and all(entry.name.startswith(".") for entry in path.glob("*")):
        return None
    raise UsageError(f"{path} holds something that populate did not write. Give a new folder.")


def _source(config: PopulateConfig, saved: ReplayMetadata | None) -> PolicySource:
    stored = saved.owner[POPULATE]["settings"] if saved else {}
    source = resolve_policy(config.policy or "random", config.checkpoint)
    if config.policy or not (config.controller or stored.get("controller")):
        return source
    return CONTROLLER


def _settings(
    config: PopulateConfig, source: PolicySource, saved: ReplayMetadata | None
) -> dict[str, Any]:
    """What decides the steps: as given, else as stored, else the default."""
    stored = saved.owner[POPULATE]["settings"] if saved else {}
    known = source.run.env if source.run else EnvSpec()
    spec = EnvSpec.of(stored) if stored else known
    if config.env_kwargs not in (None, spec.kwargs):  # or one that is dropped would go unnoticed
        spec = dataclasses.replace(spec, kwargs=known.kwargs if known.env == spec.env else {})
    spec = spec.with_options(vars(config))
    settings = spec.options() | {"policy": source.label, "policy_fingerprint": source.fingerprint}
    for name in ("seed", "num_envs", "env_restore", "max_env_faults", "fault_reward"):
        given = getattr(config, name)
        settings[name] = stored.get(name, getattr(TrainConfig, name)) if given is None else given
    if stored and spec.controller and not stored.get("controller"):
        change = "controller", None, spec.controller
        refuse_changes([change], "One buffer holds one kind of step. Use another --output_dir.")
    if stored and not config.allow_config_change:
        before = {"fault_reward": None} | EnvSpec.of(stored).options() | stored
        changes = [
            (name, before[name], settings[name])
            for name in _GUARDED
            if before[name] != settings[name]
        ]
        if stored["policy_fingerprint"] != source.fingerprint:
            note = ", which has changed since" * (stored["policy"] == source.label)
            changes.append(("policy", stored["policy"], source.label + note))
        if changes:
            refuse_changes(changes, "Use another --output_dir, or add --allow_config_change.")
    return settings
