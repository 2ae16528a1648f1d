"""Getting TensorFlow and TF-Agents to work beside packages that are newer than they are."""

import importlib.metadata
import importlib.util
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType

from rl_service.errors import UsageError

_PLAIN_WRAPT = "WRAPT_DISABLE_EXTENSIONS"


def prepare() -> None:
    """Has its effect only before TensorFlow is imported."""
    if (
        _PLAIN_WRAPT not in os.environ
        and importlib.util.find_spec("wrapt")
        and _needs_plain_wrapt()
    ):
        os.environ[_PLAIN_WRAPT] = "true"
        try:
            importlib.import_module("wrapt")
        finally:
            del os.environ[_PLAIN_WRAPT]  # a simulator's own Python should not inherit it


def require_working_stack() -> None:
    """Refuses now what would otherwise fail in mid-run, or only at the last export."""
    if not importlib.util.find_spec("tf_agents"):
        raise UsageError(
            "TF-Agents is not installed. After Python 3.11 it has to go in without its pins: "
            f"{shlex.quote(sys.executable)} -m pip install --no-deps tf-agents==0.19.0"
        )
    if "wrapt._wrappers" in sys.modules and _needs_plain_wrapt():
        raise UsageError(
            "With this typing-extensions, TensorFlow cannot export a policy unless rl_service is "
            f"imported before it. Import rl_service first, or set {_PLAIN_WRAPT}=true."
        )


def free_attributes(tensors: Iterable[object]) -> None:
    """For eager tensors made at every update: TensorFlow 2.15 on Python 3.11 would leak them."""
    for tensor in tensors:
        del tensor.__dict__


class AroundTensorFlowImport:
    """An import hook, for `sys.meta_path`: TensorFlow will load inside that context."""

    def __init__(self, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._context, self._is_asking_the_others = context, False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != "tensorflow" or self._is_asking_the_others:
            return None
        self._is_asking_the_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking_the_others = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_inside(module: ModuleType) -> None:
                with self._context():
                    load(module)

            spec.loader.exec_module = load_inside  # type: ignore[method-assign]
        return spec


def _needs_plain_wrapt() -> bool:
    """Protocols after typing-extensions 4.5 raise on TensorFlow 2.15's proxies that are in C."""
    return sys.version_info < (3, 12) and _version("typing-extensions") > (4, 5)


def _version(package: str) -> tuple[int, ...]:
    return tuple(map(int, importlib.metadata.version(package).split(".")[:2]))
