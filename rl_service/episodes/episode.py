"""An episode, or a chunk of one, whose whole state is plain values and arrays."""

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from rl_service.episodes.nested import Series, map_leaves, same
from rl_service.errors import UsageError

Info = Mapping[str, Any]


class Episode:
    """Consecutive steps of one episode, in the environment's own units and nesting.

        episode = Episode.begin(*env.reset(seed=7), id=0, seed=7)
        while not episode.done:
            action = policy(episode.last_observation)
            episode.add_step(action, *env.step(action))

    T steps have T actions, rewards and discounts, and T + 1 observations and infos. Observations
    and actions are stacked along a first axis, inside the dicts and tuples of their spaces.

    A chunk is an `Episode` that starts at `first_step`. Its `lookback`, if any, is another one
    that holds the steps just before; these are context, and are never counted as its own.
    """

    def __init__(
        self,
        observations: Any,
        actions: Any = None,
        rewards: npt.ArrayLike = (),
        *,
        discounts: npt.ArrayLike | None = None,
        terminated: bool = False,
        truncated: bool = False,
        infos: Sequence[Info] | None = None,
        id: int = 0,
        seed: int | None = None,
        first_step: int = 0,
        lookback: "Episode | None" = None,
    ) -> None:
        """`observations` and `actions` are either stacked, or lists with one value a step."""
        self.id = operator.index(id)
        self.seed = None if seed is None else operator.index(seed)
        self.first_step = operator.index(first_step)
        self.terminated = bool(terminated)
        self.truncated = bool(truncated)
        self.lookback = lookback
        self._observations = Series(observations)
        self._actions = Series(actions)
        self._rewards = Series(_one_number_a_step(rewards, "rewards"))
        if discounts is None:
            discounts = np.ones(len(self))
            discounts[-1:] = not terminated
        self._discounts = Series(_one_number_a_step(discounts, "discounts"))
        self.infos: list[Info] = (
            [{} for _ in range(len(self) + 1)] if infos is None else list(infos)
        )
        self._require_consistency()

    @classmethod
    def begin(
        cls, observation: Any, info: Info | None = None, *, id: int = 0, seed: int | None = None
    ) -> "Episode":
        """An episode of no steps, from what `env.reset` returned."""
        return cls([observation], infos=[_own_copy(info)], id=id, seed=seed)

    def add_step(
        self,
        action: Any,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Info | None = None,
        *,
        discount: float | None = None,
    ) -> None:
        """Appends an action, then what `env.step` returned for it, in the same order."""
        self._require_unfinished("take another step")
        reward = float(reward)
        discount = float(not terminated if discount is None else discount)
        info = _own_copy(info)
        # A refused observation must not leave its action behind.
        self._observations.require_fit(observation)
        self._actions.append(action)
        self._observations.append(observation)
        self._rewards.append(reward)
        self._discounts.append(discount)
        self.infos.append(info)
        self.terminated, self.truncated = bool(terminated), bool(truncated)

    def __len__(self) -> int:
        return len(self._rewards)

    @property
    def observations(self) -> Any:
        return self._observations.read()

    @property
    def last_observation(self) -> Any:
        return self._observations.last()

    @property
    def actions(self) -> Any:
        return self._actions.read()

    @property
    def rewards(self) -> np.ndarray:
        return self._rewards.read()

    @property
    def discounts(self) -> np.ndarray:
        """The environment's own, without gamma: 0 on termination, and usually 1 otherwise."""
        return self._discounts.read()

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated

    def __getitem__(self, steps: slice) -> "Episode":
        """The chunk of those steps, counted from this one's first. It has no lookback."""
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            raise TypeError("An episode takes a slice of consecutive steps, such as [10:20].")
        start, stop, _ = steps.indices(len(self))
        stop = max(start, stop)
        return Episode(
            self._observations.read(start, stop + 1),
            self._actions.read(start, stop),
            self._rewards.read(start, stop),
            discounts=self._discounts.read(start, stop),
            terminated=self.terminated and stop == len(self),
            truncated=self.truncated and stop == len(self),
            infos=self.infos[start : stop + 1],
            id=self.id,
            seed=self.seed,
            first_step=self.first_step + start,
        )

    def cut(self, lookback: int = 0) -> "Episode":
        """The chunk that carries on from here: no steps yet, and up to `lookback` behind it."""
        self._require_unfinished("be cut")
        if lookback < 0:
            raise UsageError(f"The lookback must be 0 or more, not {lookback}.")
        successor = self[len(self) :]
        if lookback:
            known = self if self.lookback is None else Episode.join([self.lookback, self])
            successor.lookback = known[-lookback:] if len(known) else None
        return copy.deepcopy(successor)  # Views would keep the whole of this chunk in memory.

    @classmethod
    def join(cls, chunks: Iterable["Episode"]) -> "Episode":
        """Consecutive chunks as one, with the lookback of the first."""
        remaining = iter(chunks)
        first = next(remaining, None)
        if first is None:
            raise UsageError("There are no chunks to join.")
        whole = first[:]
        whole.lookback = first.lookback
        for chunk in remaining:
            whole._require_followed_by(chunk)
            whole._observations.extend(chunk._observations.read(1))
            whole._actions.extend(chunk.actions)
            whole._rewards.extend(chunk.rewards)
            whole._discounts.extend(chunk.discounts)
            whole.infos += chunk.infos[1:]
            whole.terminated, whole.truncated = chunk.terminated, chunk.truncated
        return whole

    def get_state(self) -> dict[str, Any]:
        """Plain values and arrays, under the names of the constructor's arguments."""
        return {
            "id": self.id,
            "seed": self.seed,
            "first_step": self.first_step,
            "observations": self.observations,
            "actions": self.actions,
            "rewards": self.rewards,
            "discounts": self.discounts,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "infos": list(self.infos),
            "lookback": None if self.lookback is None else self.lookback.get_state(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Episode":
        try:
            before = state["lookback"]
            return cls(**{**state, "lookback": None if before is None else cls.from_state(before)})
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"This is not the state of an episode: {error}.") from error

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Episode):
            return NotImplemented
        return same(self.get_state(), other.get_state())

    def __repr__(self) -> str:
        end = "terminated" if self.terminated else "truncated" if self.truncated else "unfinished"
        return f"<Episode {self.id}: {len(self)} steps from step {self.first_step}, {end}>"

    def _require_consistency(self) -> None:
        steps = len(self)
        for name, found, needed in (
            ("observations", len(self._observations), steps + 1),
            ("actions", len(self._actions), steps),
            ("discounts", len(self._discounts), steps),
            ("infos", len(self.infos), steps + 1),
        ):
            if found != needed:
                raise UsageError(f"An episode of {steps} steps needs {needed} {name}, not {found}.")
        if min(self.id, self.first_step) < 0:
            raise UsageError("An episode's id and first_step cannot be negative.")
        if self.lookback is not None:
            self.lookback._require_followed_by(self)

    def _require_unfinished(self, action: str) -> None:
        if self.done:
            raise UsageError(f"Episode {self.id} has ended, so it cannot {action}.")

    def _require_followed_by(self, chunk: "Episode") -> None:
        self._require_unfinished("be continued by another chunk")
        end = self.first_step + len(self)
        if (chunk.id, chunk.first_step) != (self.id, end):
            raise UsageError(f"{chunk!r} does not continue episode {self.id} at step {end}.")
        first_observation = map_leaves(lambda leaf: leaf[0], chunk.observations)
        if not same(first_observation, self.last_observation):
            raise UsageError(f"{chunk!r} does not start at the last observation before it.")


def _one_number_a_step(values: npt.ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"An episode's {name} must be one number a step.")
    return array.astype(np.float64, copy=False)


def _own_copy(info: Info | None) -> dict[str, Any]:
    return copy.deepcopy(dict(info)) if info else {}
