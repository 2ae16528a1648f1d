"""RUN/policies/, in the layout of TF-Agents' `PolicySavedModelTrigger`."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_service.config.schedule import Schedule
from rl_service.envs.plant import Plant
from rl_service.errors import describe
from rl_service.exports.graph import ExportableActor, saving
from rl_service.policies.actor import Actor
from rl_service.policies.trained import Names
from rl_service.storage import files
from rl_service.storage.run_folder import FolderLost

log = logging.getLogger(__name__)

_PREFIX = "policy_checkpoint_"
_GREEDY, _COLLECT, _CONTROLLER = "greedy", "collect", "controller"  # the graphs that there are


class PolicyExports:
    """Unlike the stock trigger, keeps the SavedModels' own weights current, and prunes.

    Each graph is traced once, at the first export that needs it; a run that falls back to its
    controller needs another. Other exports only write variables.
    """

    def __init__(
        self,
        folder: Path,
        actor: Actor,
        names: Names,
        plant: Plant,
        noise: Schedule,
        keep: int,
        falls_back: Callable[[], bool] = lambda: False,
    ) -> None:
        self._folder, self._actor, self._names, self._plant = folder, actor, names, plant
        self._noise, self._keep, self._falls_back = noise, keep, falls_back
        self._checkpoints = folder / "checkpoints"
        self._models: dict[bool, ExportableActor] = {}  # by whether it is the controller
        self._savers: dict[str, Any] = {}  # by graph
        self._has_fallen_back = False
        self._graphs: dict[str, dict[str, bytes]] = {}  # the files of each, but for its variables
        self._exported_step: int | None = None

    def export(self, train_step: int) -> None:
        """A failure is only a warning: the policy is in the checkpoints all the same."""
        if self._falls_back() != self._has_fallen_back:
            self._has_fallen_back = not self._has_fallen_back
            self._exported_step = None
        if train_step == self._exported_step:
            return
        try:
            with saving():
                self._export(train_step)
            self._exported_step = train_step
        except FolderLost:
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or describe(error).splitlines()[0][:300]
            log.warning(
                "Could not export the policy to %s: %s. It is in the checkpoints all the same, "
                "for evaluate, load_policy and export-policy.",
                self._folder,
                cause,
            )

    def trace_ahead(self) -> None:
        """Every graph that an export may need, since tracing holds up other threads for seconds."""
        for graph in (_GREEDY, _COLLECT, *[_CONTROLLER] * self._actor.chain.has_controller):
            with saving(), tempfile.TemporaryDirectory() as scratch:
                self._save_whole(graph, Path(scratch))

    def _export(self, train_step: int) -> None:
        greedy = _CONTROLLER if self._has_fallen_back else _GREEDY
        graphs = {"greedy_policy": greedy, "collect_policy": _COLLECT}
        for model in set(map(self._model, graphs.values())):
            model.assign(self._actor, train_step, self._noise.value(train_step))

        # First, so that a SavedModel is never newer than the newest of these.
        weights = self._checkpoints / f"{_PREFIX}{train_step:010d}"
        files.discard(weights)
        with files.staged(weights) as temporary:
            self._saver(greedy).save_checkpoint(str(temporary))
        for name, graph in graphs.items():
            with files.staged(self._folder / name) as temporary:
                self._write_saved_model(graph, temporary, weights)
                self._model(graph).describe_in(temporary)
                files.discard(self._folder / name)
        for old in [path for path in self._exported() if path <= weights][: -self._keep]:
            files.discard(old)

    def repair(self, train_step: int) -> None:
        """Undoes exports that a killed run made after the checkpoint it now resumes from."""
        files.sweep_unfinished(self._folder)
        files.sweep_unfinished(self._checkpoints)
        exported = self._exported()
        ahead = [path for path in exported if int(path.name.removeprefix(_PREFIX)) > train_step]
        models = (self._folder / name for name in ("greedy_policy", "collect_policy"))
        if ahead or (exported and not all(path.is_dir() for path in models)):
            self._exported_step = None
            self.export(train_step)
            for path in ahead:  # last: after a kill, they show that the repair is not done
                files.discard(path)

    def _exported(self) -> list[Path]:
        return sorted(self._checkpoints.glob(_PREFIX + "[0-9]" * 10))

    def _model(self, graph: str) -> ExportableActor:
        if (is_controller := graph == _CONTROLLER) not in self._models:
            actor = self._actor.with_strength(0.0) if is_controller else self._actor
            self._models[is_controller] = ExportableActor(actor, self._names, self._plant)
        return self._models[is_controller]

    def _saver(self, graph: str) -> Any:
        if graph not in self._savers:
            self._savers[graph] = self._model(graph).saver(explore=graph == _COLLECT)
        return self._savers[graph]

    def _save_whole(self, graph: str, folder: Path) -> None:
        self._saver(graph).save(str(folder))
        # The fingerprint covers the variables, so it would not fit later ones.
        (folder / "fingerprint.pb").unlink(missing_ok=True)
        self._graphs[graph] = {p.name: p.read_bytes() for p in folder.iterdir() if p.is_file()}

    def _write_saved_model(self, graph: str, folder: Path, weights: Path) -> None:
        if graph not in self._graphs:
            self._save_whole(graph, folder)
            return
        shutil.copytree(weights, folder)
        for file_name, content in self._graphs[graph].items():
            (folder / file_name).write_bytes(content)
