"""From what a user calls a policy to something that acts."""

import functools
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_service.config.loading import find_file
from rl_service.config.text import read_yaml, suggest
from rl_service.envs.plant.order import require_same_order
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.policies.base import Policy, PolicyHost
from rl_service.policies.choice import parse_choice
from rl_service.policies.controller import ControllerPolicy
from rl_service.policies.function import CallablePolicy, ReferencedPolicy
from rl_service.policies.guarded import guarded
from rl_service.policies.policy_folder import find_graph
from rl_service.policies.random import RandomPolicy
from rl_service.policies.schedule import SchedulePolicy
from rl_service.policies.trained import (
    TrainedPolicy,
    admit_weights,
    no_controller,
    read_trained_policy,
)
from rl_service.storage import files
from rl_service.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from rl_service.policies.saved_model import SavedModelPolicy

PolicyLike = str | os.PathLike[str] | Callable[[Any], Any]
POLICY_HELP = (
    "random, controller, a schedule's YAML file, module:callable, a run, or a folder of TF-Agents "
    "SavedModel policies"
)


def load_policy(
    path: str | os.PathLike[str],
    checkpoint: str | int | None = None,
    *,
    strength: float | None = None,
    controller: Callable[..., Any] | None = None,
) -> "TrainedPolicy | SavedModelPolicy":
    """A function from a raw observation to an action in the environment's units.

    `path` is a run, which may be training, or a folder of TF-Agents SavedModel policies. A
    SavedModel is code: load only one that you trust. `checkpoint` is "latest", "best" or a step.
    Without one it is the latest, but a killed run is refused until it has caught up.

    A run with a controller needs that one's action: give the function or class as `controller`,
    or give each call `controller_action`. A schedule is stored, and needs only `info`. `strength`
    goes from 0, the controller, to 1; without it, it is 0 if the run fell back and otherwise 1.
    """
    folder, choice = Path(path).expanduser(), parse_choice(checkpoint)
    if not folder.is_dir():
        raise UsageError(f"{path} is not a folder. Give a run, or a folder of SavedModel policies.")
    graph = find_graph(folder)
    if not graph and RunFolder(folder).is_run():
        policy = read_trained_policy(folder, choice, strength)
        return policy if controller is None else policy.with_controller(controller)
    if graph := graph or find_graph(folder / "policies"):
        if strength is not None or controller is not None:
            raise UsageError(
                f"{path} is a SavedModel, whose strength is fixed and whose calls take "
                "controller_action. For strength or controller, give the run's own folder."
            )
        if run := _run_that_exported(graph):
            admit_weights(run, choice)
        from rl_service.policies.saved_model import SavedModelPolicy

        return SavedModelPolicy(graph, "latest" if choice is None else choice)
    raise UsageError(
        f"{path} is not a run with a checkpoint, and has a SavedModel in neither greedy_policy/ "
        "nor policy/. Give a run, or the folder that holds one of those two."
    )


@dataclass(frozen=True)
class PolicySource:
    """A policy that has been read, and waits for the environment that it is to act in."""

    name: str
    make: Callable[[PolicyHost], Policy]
    fingerprint: str = ""  # of the content, wherever it lies
    train_step: int | None = None
    run: TrainedPolicy | None = None
    controller: str | dict[str, Any] | None = None  # its own, as `EnvSpec` has one

    def bind(self, envs: PolicyHost) -> Policy:
        """The result acts in those environments only, and under their plant file's guards."""
        if self.run:
            require_same_order(self.run.names, envs.plant.names, self.name, "the simulator")
        return guarded(self.make(envs), envs.plant, bool(envs.spec.controller))

    @property
    def label(self) -> str:
        step = "" if self.train_step is None else f" at train step {self.train_step:,}"
        return self.name + step


CONTROLLER = PolicySource("controller", lambda envs: ControllerPolicy(envs.spaces), "controller")


def is_word(policy: PolicyLike | None, word: str) -> bool:
    """A run that happens to have that name is still a run."""
    is_spelt_so = isinstance(policy, str) and policy.strip().lower() == word
    return is_spelt_so and not RunFolder(str(policy)).is_run()


def resolve_policy(
    policy: PolicyLike, checkpoint: str | int | None = None, strength: float | None = None
) -> PolicySource:
    """Takes a function, or any of the names that `POLICY_HELP` lists."""
    is_named = str(policy) == "random" or is_word(policy, CONTROLLER.name)
    if not (callable(policy) or is_named) and Path(policy).expanduser().is_dir():
        policy = load_policy(policy, checkpoint, strength=strength)
    elif parse_choice(checkpoint) not in (None, "latest"):
        raise UsageError(f"{policy} is not a run, so it has no checkpoint {checkpoint}.")

    if isinstance(policy, TrainedPolicy):
        if policy.controller and policy.controller.is_coded:
            raise UsageError(
                "In a simulator, the controller runs beside it. Give the run's folder, and to "
                "change its controller, controller='module:callable'."
            )
        policy = policy if strength is None else policy.with_strength(strength)
    elif strength is not None:
        raise no_controller(getattr(policy, "__name__", policy), "strength")
    if isinstance(policy, str | os.PathLike):
        return _rule_based(str(policy))
    loaded: Any = policy
    if hasattr(loaded, "bind") and hasattr(loaded, "fingerprint"):  # a result of `load_policy`
        run = loaded if isinstance(loaded, TrainedPolicy) else None
        step = loaded.train_step if loaded.train_step >= 0 else None  # -1: saved with no counter
        bind, controller = _from_spaces(loaded.bind), run.env.controller if run else None
        return PolicySource(str(loaded.path), bind, loaded.fingerprint(), step, run, controller)
    name = getattr(policy, "__name__", type(policy).__name__)
    return PolicySource(name, _from_spaces(functools.partial(CallablePolicy, policy)))


def choose_env(
    known: EnvSpec | None,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    **given: Any,
) -> EnvSpec | None:
    """The options that are not None, over what is known. Those of no simulator are ignored."""
    if not (known or env):
        return None
    return (known or EnvSpec()).with_options({"env": env, "env_kwargs": env_kwargs, **given})


def _run_that_exported(graph: Path) -> RunFolder | None:
    exports = graph.resolve().parent
    run = RunFolder(exports.parent)
    return run if run.policies == exports and run.is_run() else None


def _from_spaces(make: Callable[[Spaces], Policy]) -> Callable[[PolicyHost], Policy]:
    return lambda envs: make(envs.spaces)


def source_checksum(reference: str) -> str:
    """Of the module's file, found without running it; '' if only the simulator's Python has it."""
    stem = reference.partition(":")[0].replace(".", "/")
    for folder in (*sys.path, os.getcwd()):
        for path in (Path(folder, stem, "__init__.py"), Path(folder, f"{stem}.py")):
            if path.is_file():
                return files.checksum(reference.encode() + path.read_bytes())
    return ""


def _rule_based(name: str) -> PolicySource:
    if name.strip().lower() == "random":
        return PolicySource("random", _from_spaces(RandomPolicy), "random")
    if is_word(name, CONTROLLER.name):
        return CONTROLLER
    if re.fullmatch(r"[\w.]+:[\w.]+", name) and not Path(name).exists():
        return PolicySource(name, functools.partial(ReferencedPolicy, name), source_checksum(name))
    try:
        path = find_file(name)
    except UsageError as error:
        hint = suggest(name, ["random", CONTROLLER.name])
        problem = f"There is no policy named {name}.{hint}" if hint else error
        raise UsageError(f"{problem} A policy is {POLICY_HELP}.") from None
    if path.suffix.lower() in (".onnx", ".tflite", ".pb"):
        raise UsageError(f"{name} is an exported model's file. A policy is {POLICY_HELP}.")
    schedule = read_yaml(path)
    bind = _from_spaces(functools.partial(SchedulePolicy, schedule, source=name))
    return PolicySource(name, bind, files.checksum(repr(schedule).encode()))
