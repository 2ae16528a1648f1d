"""One environment, as every kind of worker runs it: flat values out, checked, and restorable."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Callable, Sequence, TypeVar

import numpy as np

from . import codec, factory, time_limits
from .autoreset import TrueEnds
from .checks import checked_flat, finite_number
from .coded_policy import CodedPolicy, load_policy
from .controller import CONTROLLER_ACTION, NOTHING, Controller, Seen, called
from .descriptions import package_of
from .errors import Fault, Refusal, describe
from .generators import GlobalGenerators
from .goals import judge_each
from .importing import WorkingFolder, no_arguments
from .plain import to_plain

Result = TypeVar("Result")


class EnvHost:
    """The public methods are the calls that a worker takes. They take and give plain values.

    `reset` and `step` give (observation, info, reward, discount, terminated, truncated, snapshot).
    With a `controller`, the info has its answer, and the snapshot its state. If the run
    `has_fallback`, neither that answer nor a reading has to be finite.
    """

    def __init__(
        self,
        env: str,
        kwargs: dict[str, Any],
        renders: bool = False,
        controller: str | None = None,
        has_fallback: bool = False,
    ) -> None:
        self._home, self._has_fallback = os.getcwd(), has_fallback
        self._globals = GlobalGenerators()
        # The command line of a script that defines its own simulator is that simulator's too.
        self._arguments: Any = (
            contextlib.nullcontext if env.startswith("__main__:") else no_arguments
        )
        with self._globals, self._arguments():
            self._env = factory.make(env, kwargs, self._home, renders)
        self._ends = TrueEnds(self._env.layers)
        packages = {package_of(type(layer)) for layer in self._env.layers}
        self._shipped = packages == {"gymnasium"} and not factory.names_a_callable(env)
        self._aside = GlobalGenerators()  # for all that must not disturb the episode
        self._policies: dict[str, CodedPolicy] = {}
        try:
            self._controller = (
                Controller(self._load(controller), has_fallback) if controller else None
            )
        except Refusal as refusal:
            self.close()
            refusal.args = (f"The controller {controller} cannot be used. {refusal}",)
            raise

    def traits(self) -> dict[str, Any]:
        env = self._env
        return {
            "spaces": {
                "observation": env.observation.description,
                "action": env.action.description,
            },
            "action_names": self._names("action_names"),
            "observation_names": self._names("observation_names"),
            "ships_with_gymnasium": self._shipped,
            "max_episode_steps": time_limits.episode_length(env.layers),
            "has_compute_reward": callable(env.find("compute_reward")),
            "has_compute_terminated": callable(env.find("compute_terminated")),
            "runs_on": f"Python {sys.version.split()[0]}, NumPy {np.__version__}",
            "controller_recalls": self._controller.recalls if self._controller else NOTHING,
        }

    def reset(self, seed: int, with_snapshot: bool = False) -> tuple[Any, ...]:
        self._globals.seed(seed)
        with self._arguments():
            observation, info = self._call("reset", self._env.reset, seed)
        flat = checked_flat(self._env.observation, observation, "observation", self._has_fallback)
        info = _plain_info(info)
        if self._controller:
            info.pop(CONTROLLER_ACTION, None)
            info[CONTROLLER_ACTION] = self._controller.begin(seed, flat, info)
        return flat, info, 0.0, 1.0, False, False, self.snapshot() if with_snapshot else None

    def step(self, action: np.ndarray, with_snapshot: bool = False) -> tuple[Any, ...]:
        raw = self._call("step", lambda: self._ends.mend(self._env.step(action)))
        flat = checked_flat(
            self._env.observation, raw.observation, "observation", self._has_fallback
        )
        info = _plain_info(raw.info)
        paid = finite_number(raw.reward, "reward"), finite_number(raw.discount, "discount")
        if self._controller:
            info.pop(CONTROLLER_ACTION, None)
            info[CONTROLLER_ACTION] = self._controller.answer(flat, info)
        snapshot = self.snapshot() if with_snapshot else None
        return (flat, info, *paid, raw.terminated, raw.truncated, snapshot)

    def snapshot(self) -> bytes | None:
        """All its state, encoded once for every use; None if it has none that can be stored."""
        try:
            return self._snapshot()
        except Exception:
            return None

    def why_no_snapshot(self) -> str | None:
        try:
            self._snapshot()
        except Fault as fault:
            cause = fault.__cause__
            return str(cause if isinstance(cause, NotImplementedError) and str(cause) else fault)
        except Exception as error:
            return f"its state cannot be stored: {error}"
        return None

    def restore(
        self, seed: int, encoded: bytes, steps_taken: int, seen: Sequence[Seen] = ()
    ) -> None:
        self.reset(seed)
        snapshot, layers = codec.decode(encoded), self._env.layers
        at_reset = time_limits.counts(layers)
        self._call("set_state", self._env.set_state, snapshot["env"])
        counts = snapshot.get("time_limits", [])  # older snapshots hold none
        if len(counts) != len(at_reset):
            counts = time_limits.inferred_counts(layers, at_reset, steps_taken)
        time_limits.set_counts(layers, counts)
        if snapshot["globals"]:  # older ones of a registered environment hold none
            self._globals.load_state_dict(snapshot["globals"])
        if self._controller:
            self._controller.restore(seed, snapshot.get("controller", {}), seen)

    def render(self) -> np.ndarray | None:
        """Rows, columns and RGB, in bytes."""
        picture = self._call_aside("render", self._env.render)
        if picture is None:
            return None
        picture = np.asarray(picture)
        if picture.ndim != 3 or picture.shape[2] not in (3, 4) or picture.dtype.kind not in "iuf":
            raise Fault(f"render() gave an array of shape {picture.shape}, not an RGB picture")
        if picture.dtype.kind == "f" and picture.max() <= 1:
            picture = picture * 255
        return np.clip(picture[..., :3], 0, 255).astype(np.uint8)

    def judge_goals(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A goal environment's `compute_reward` or `compute_terminated`, for rows of goals."""
        function = self._env.find(method)
        results = self._call_aside(method, judge_each, function, achieved, desired)
        if not np.isfinite(results).all():
            raise Fault(f"{method}() gave {results[~np.isfinite(results)][0]}")
        return results

    def load_policy(self, reference: str) -> None:
        if reference not in self._policies:
            self._policies[reference] = self._load(reference)

    def act(
        self,
        reference: str,
        place: tuple[int, int],
        observation: np.ndarray,
        info: Any,
        seed: int,
        notes: list[tuple[int, str, bytes]] | None,
    ) -> tuple[np.ndarray, Any] | None:
        """The flat action of a `module:callable` at an (episode, step), and a note of its memory.

        With `notes`, each after its seed, it begins afresh and takes those up. Without, the answer
        is None unless it took the step before. Its global generators follow the seeds.
        """
        self.load_policy(reference)
        policy = self._policies[reference]
        if notes is None and policy.place != place:
            return None

        def act() -> tuple[np.ndarray, Any]:
            return policy(observation, info), policy.note(observation, info)

        policy.place = None  # in case it fails half way
        if notes is not None:
            self._aside.seed(notes[0][0] if notes else seed)
            self._call_aside(reference, policy.begin)
            for earlier_seed, kind, content in notes:
                self._aside.seed(earlier_seed)
                self._call_aside(reference, policy.recall, kind, content)
        self._aside.seed(seed)
        answer = self._call_aside(reference, act)
        policy.place = place[0], place[1] + 1
        return answer

    def close(self) -> None:
        with contextlib.suppress(Fault):
            self._call("close", self._env.close)

    def _snapshot(self) -> bytes:
        parts = {
            "env": self._call("get_state", self._env.get_state),
            "globals": self._globals.encoded(),
            "time_limits": time_limits.counts(self._env.layers),
        }
        if self._controller:
            parts["controller"] = self._controller.snapshot()
        return codec.encode(parts)

    def _load(self, reference: str) -> CodedPolicy:
        with self._aside, WorkingFolder(), self._arguments():
            return load_policy(reference, self._home, self._env.observation, self._env.action)

    def _names(self, attribute: str) -> list[str] | None:
        try:
            names = list(self._env.find(attribute))
        except Exception:  # they are only labels
            return None
        if len(names) == 1 and isinstance(names[0], (list, tuple)):  # one agent's
            names = list(names[0])
        return list(map(str, names))

    def _call(self, name: str, method: Callable[..., Result], *arguments: Any) -> Result:
        return called(self._globals, name, method, *arguments)

    def _call_aside(self, name: str, method: Callable[..., Result], *arguments: Any) -> Result:
        return called(self._aside, name, method, *arguments)


def _plain_info(info: Any) -> dict[str, Any]:
    try:
        plain = to_plain(info)
    except Exception as error:
        raise Fault(f"the info cannot be read: {describe(error)}") from None
    return plain if isinstance(plain, dict) else {}
