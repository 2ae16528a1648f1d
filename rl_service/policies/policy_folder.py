"""The folders that TF-Agents' `PolicySavedModelTrigger` writes. Nothing here changes one.

That trigger saves each graph once, with the untrained weights. The trained ones go to
checkpoints/policy_checkpoint_<step>/, so a usable SavedModel has to be put together from both.
"""

import contextlib
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rl_service.errors import DamageError, UsageError
from rl_service.policies.choice import Choice
from rl_service.signals import handling_signals
from rl_service.storage import files

GRAPH, SPECS = "saved_model.pb", "policy_specs.pbtxt"
_GRAPH_FOLDERS = ("greedy_policy", "policy")  # in order of preference
_WEIGHTS_INDEX = "variables/variables.index"  # written last
_ATTEMPTS, _PAUSE_SECONDS = 40, 0.05


def exported_steps(folder: Path) -> dict[int, Path]:
    """The weights under `folder`/checkpoints, by train step, without any still being written."""
    return {
        int(match[1]): path
        for path in folder.glob("checkpoints/*")
        if (match := re.fullmatch(r"policy_checkpoint_(\d+)", path.name))
        and (path / _WEIGHTS_INDEX).is_file()
    }


def find_graph(path: Path) -> Path | None:
    """The SavedModel that `path` is, or the preferred one that it holds."""
    for _ in range(_ATTEMPTS):
        is_being_replaced = any(map(files.is_unfinished, path.glob("*_policy")))
        for folder in (path, *(path / name for name in _GRAPH_FOLDERS)):
            if (folder / GRAPH).is_file():
                return folder
        if not (is_being_replaced or any(map(files.is_unfinished, path.glob("*_policy")))):
            break
        time.sleep(_PAUSE_SECONDS)
    return None


@contextlib.contextmanager
def merged(graph: Path, choice: Choice) -> Iterator[tuple[Path, int | None]]:
    """Yields a temporary SavedModel with the chosen weights, and their step if they have one."""
    with _signals_held(), tempfile.TemporaryDirectory(prefix="rl-service-policy-") as temporary:
        for attempt in range(_ATTEMPTS):
            weights, step = _choose_weights(graph, choice)
            target = Path(temporary, str(attempt))
            try:
                _copy(graph, weights, target)
                break
            except OSError as error:  # as when a live run prunes or replaces what is being copied
                problem = error.filename or weights / "variables"
                time.sleep(_PAUSE_SECONDS)
        else:
            raise DamageError(f"{problem} is missing, or cannot be copied to {temporary}.")
        yield target, step


def _choose_weights(graph: Path, choice: Choice) -> tuple[Path, int | None]:
    place = graph.resolve()
    is_part_of_a_set = place.name in (*_GRAPH_FOLDERS, "collect_policy")
    steps = exported_steps(place.parent) if is_part_of_a_set else {}
    if choice == "latest":
        return (steps[max(steps)], max(steps)) if steps else (graph, None)
    if isinstance(choice, int) and choice in steps:
        return steps[choice], choice
    wanted = "best checkpoint" if choice == "best" else f"checkpoint of train step {choice}"
    others = f", or one of {', '.join(map(str, sorted(steps)))}" if steps else ""
    raise UsageError(f"{graph} has no {wanted}. Use --checkpoint=latest{others}.")


def _copy(graph: Path, weights: Path, target: Path) -> None:
    shutil.copytree(weights / "variables", target / "variables", copy_function=shutil.copyfile)
    (target / "variables").chmod(0o700)  # the source may be read-only
    for name in (GRAPH, SPECS):
        shutil.copyfile(graph / name, target / name)
    if (graph / "assets").is_dir():
        shutil.copytree(graph / "assets", target / "assets")
    # A folder that was deleted while it was being listed is copied short, with no error.
    (weights / _WEIGHTS_INDEX).stat()


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Delivers SIGINT and SIGTERM after the block, so that neither can cut its clean-up short."""
    held: list[int] = []
    try:
        with handling_signals(lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
