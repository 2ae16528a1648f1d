"""The trainer's view of the log: a window of steps, reduced to one packed float32 transition."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.envs.spaces import LARGEST
from rl_service.episodes.steps import NEXT, ends_episode
from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.chain import Chain, Turn
from rl_service.policies.stages.limits import Limits
from rl_service.policies.stages.screen import Screen
from rl_service.replay.corrections import Corrections
from rl_service.replay.log.rows import Windows
from rl_service.replay.samplers import goals
from rl_service.replay.view import GoalView, Relabelling

# An episode whose rows lie further apart in the log than this has its state forgotten. That
# bounds how much of the log an item depends on, and so how many evicted rows a resume needs.
_WIDEST_GAP = 8192
_WAVE = 16  # rows between the places at which an episode is begun, for each step of memory


class TransitionView(GoalView):
    """An item is its `fields`, side by side. Observations are as the fixed stages pass them in.

    For a window of k steps the reward is their discounted sum, and the discount is gamma^(k-1)
    times the product of their own discounts. The agent applies the last factor of gamma.

    With limits, `breaches` is the same sum of the steps past each, and then of how far past. With
    a guard, the item of a step with a bad reading is all zeros, `is_usable` among them.
    """

    input_fields: tuple[str, ...] = (
        "observation",
        "next_observation",
    )  # which the measured stages have yet to see
    sampler: type | None = None  # one of its own, in the place of --replay_sampler
    extra_rows = 0  # in each sample, beyond the batch's size

    def __init__(self, chain: Chain, gamma: float, clip_reward: float | None = None) -> None:
        self._chain, self._gamma, self._clip_reward = chain, gamma, clip_reward
        self._spaces = spaces = chain.row_spaces
        self._read = {"observation": len(chain.origins), **chain.spaces.columns}
        self.fields = {  # the width of each
            **self._read,
            "action": chain.actions.code_size,
            "reward": 1,
            "discount": 1,
            **{NEXT + name: width for name, width in self._read.items()},
            **({"breaches": 2 * len(chain.limits.limits)} if chain.limits else {}),
            **({"is_usable": 1} if chain.guard else {}),
        }
        self.spec = self.item_spec = tf.TensorSpec([sum(self.fields.values())], tf.float32)
        self._screen = Screen(spaces, chain.guard.valid if chain.guard else None)
        self.keep_notes({})
        self.lookback = _WIDEST_GAP * chain.memory
        self.corrections = Corrections()  # whoever changes them must refill the table
        self.is_refilling = False  # the measured stages take in each row once, so not then
        self.relabels_goals = False  # the normaliser must then know the goals achieved, too
        self.clear()

    def keep_notes(self, notes: Mapping[str, int]) -> None:
        """Before a log is made for it: its rows have these columns too, which no item rests on."""
        ours = self._spaces
        self.stored_spaces = ours.with_columns({**ours.columns, **notes}) if notes else ours
        self.description = {"kind": "steps", **self.stored_spaces.describe()}
        self.row_dtype = self.stored_spaces.step_dtype

    def clear(self) -> None:
        self._rows_seen = 0
        self._last_seen: dict[int, int] = {}  # at which row, by episode, the least recent first
        self._states: dict[int, np.ndarray] = {}  # of the stages after that row

    def split(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each field."""
        ends = np.cumsum(list(self.fields.values()))
        return dict(zip(self.fields, np.split(items, ends[:-1], axis=1), strict=True))

    def rewards(self, rows: np.ndarray) -> np.ndarray:
        return self._clipped(rows["reward"])

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Which rows may be learned from: those with a reward, and no bad reading."""
        if not self._chain.guard:
            return np.ones(len(rows), bool)
        before, after = (self._screen.passes(NUMPY, self.values(rows, at)) for at in ("", NEXT))
        return ((before * after)[:, 0] > 0) & (np.abs(rows["reward"]) <= LARGEST)

    def values(self, rows: np.ndarray, when: str = "") -> dict[str, np.ndarray]:
        return {name: rows[when + name] for name in ("observation", *self._spaces.columns)}

    def items(self, windows: Windows) -> np.ndarray:
        if (corrected := self.corrections.apply(windows.rows)) is not windows.rows:
            windows = Windows(corrected, windows.indices, windows.lengths)
        chain, first, width = self._chain, windows.at(0), windows.indices.shape[1]
        last = windows.at(-1) if width > 1 else first
        before = {name: first[name] for name in self._read}
        after = {name: last[NEXT + name] for name in self._read}
        is_usable = self.usable(windows.rows)[windows.indices] if chain.guard else None
        turn, _, code, state = self._take_up(first, is_usable)
        for position in range(1, width if chain.state_size else 0):
            is_real = (position < windows.lengths)[:, None]
            state = np.where(is_real, self._state_after(windows.at(position), state), state)
        before["observation"] = turn.inputs
        after["observation"] = chain.turn(after, state).inputs
        parts = [*before.values(), code, self._returns(windows), *after.values()]
        if chain.limits:
            parts.append(self._breaches(windows, chain.limits))
        if is_usable is not None:
            return with_flag(parts, is_usable.all(axis=1, keepdims=True))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def screened(
        self, fields: Mapping[str, tf.Tensor]
    ) -> tuple[Mapping[str, tf.Tensor], tf.Tensor]:
        """In the graph: a batch with usable rows in the place of the others; and if it has any."""
        is_usable = fields["is_usable"][:, 0] > 0
        rows, good = tf.range(tf.size(is_usable)), tf.cast(tf.where(is_usable)[:, 0], tf.int32)
        stand_ins = tf.gather(tf.pad(good, [[0, 1]]), rows % tf.maximum(tf.size(good), 1))
        rows = tf.where(is_usable, rows, stand_ins)
        return {name: tf.gather(x, rows) for name, x in fields.items()}, tf.size(good) > 0

    def observation_parts(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        return goals.parts_of(self._spaces.observation)

    def outcomes(self, rows: np.ndarray) -> goals.Outcomes:
        rows = self.corrections.apply(rows)
        if not (is_usable := self.usable(rows)).all():  # as a fault, which achieved no goal
            rows = rows.copy()
            for name in ("observation", "next_observation", "reward", "discount"):
                rows[name][~is_usable] = 0
        return goals.step_outcomes(self._spaces.observation, rows)

    def relabel(self, items: np.ndarray, change: Relabelling) -> None:
        fields = self.split(items)
        places, wanted = self._goal_inputs(fields, change.goals)
        for name in self.input_fields:
            fields[name][:, places] = wanted
        reward, discount = fields["reward"], fields["discount"]

        factors = np.where(change.is_real, self._gamma * change.discounts, 1.0)
        factors[:, 0] = change.discounts[:, 0]
        kept = factors.cumprod(axis=1)  # the item's discount, had it ended at each step
        rewards = self._clipped(change.rewards)
        reward[:, 0] = rewards[:, 0] + self._gamma * (kept[:, :-1] * rewards[:, 1:]).sum(axis=1)
        discount[:, 0] = kept[:, -1]

    def _goal_inputs(
        self, values: dict[str, np.ndarray], desired: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of a turn's inputs show the goal, and what they would be for those."""
        chain, space = self._chain, self._spaces.observation
        columns = goals.goal_columns(space, goals.DESIRED)
        observations = np.zeros((len(desired), space.size), space.dtype)
        observations[:, columns] = desired
        places = np.flatnonzero((chain.origins >= columns.start) & (chain.origins < columns.stop))
        return places, Turn(chain, NUMPY, values | {"observation": observations}).inputs[:, places]

    def _as_if_arrived(self, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """With the goal achieved before each step, since the one after may be a crash's freak."""
        columns = goals.goal_columns(self._spaces.observation, goals.ACHIEVED)
        achieved = rows["observation"][:, columns]
        places, wanted = self._goal_inputs({name: rows[name] for name in self._read}, achieved)
        inputs = inputs.copy()
        inputs[:, places] = wanted
        return inputs

    def _clipped(self, rewards: np.ndarray) -> np.ndarray:
        limit = self._clip_reward
        return np.clip(rewards, -limit, limit) if limit else rewards

    def _returns(self, windows: Windows) -> np.ndarray:
        """The reward and the discount of each."""
        rewards, discounts = self.rewards(windows.rows), windows.rows["discount"]
        if len(windows.lengths) == 1:  # the same arithmetic, without the cost of arrays
            first, *others = windows.indices[0].tolist()[: windows.lengths[0]]
            reward, discount = rewards.item(first), discounts.item(first)
            for index in others:
                carried = self._gamma * discount
                reward += carried * rewards.item(index)
                discount = carried * discounts.item(index)
            return np.array([[reward, discount]])
        first, *others = windows.indices.T
        reward, discount = rewards[first], discounts[first]
        for position, index in enumerate(others, 1):
            carried, is_real = self._gamma * discount, position < windows.lengths
            reward = np.where(is_real, reward + carried * rewards[index], reward)
            discount = np.where(is_real, carried * discounts[index], discount)
        return np.stack([reward, discount], axis=1)

    def _breaches(self, windows: Windows, limits: Limits) -> np.ndarray:
        depth = np.maximum(limits.excess(NUMPY, self.values(windows.rows, NEXT)), 0)
        costs = np.hstack([depth > 0, depth])[windows.indices]
        factors = self._gamma * windows.rows["discount"][windows.indices]
        weights = np.cumprod(np.c_[np.ones(len(factors)), factors[:, :-1]], axis=1)
        weights *= np.arange(weights.shape[1]) < windows.lengths[:, None]
        return (weights[..., None] * costs).sum(axis=1)

    def _state_after(self, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
        values = {name: rows[name] for name in self._read}
        return self._chain.turn(values, state).applied(rows["action"])[1]

    def _take_up(
        self, rows: np.ndarray, is_usable: np.ndarray | None
    ) -> tuple[Turn, Any, np.ndarray, Any]:
        """Each row once, in the log's order: its turn, state before, code, and state after.

        The first column of `is_usable` is for those rows.
        """
        chain, values = self._chain, {name: rows[name] for name in self._read}
        before, newest = self._states_before(rows) if chain.state_size else (None, {})
        turn = chain.turn(values, before)
        code, after = turn.applied(rows["action"])
        for episode, index in newest.items():
            self._states[episode] = after[index].copy()
        if not self.is_refilling and chain.measured:
            kept = slice(None) if is_usable is None else is_usable[:, 0]
            if len(inputs := turn.inputs[kept]):
                chain.measure(inputs, self.rewards(rows)[kept])
                if self.relabels_goals:
                    chain.standardise_by(self._as_if_arrived(rows[kept], inputs))
        return turn, before, code, after

    def _states_before(self, rows: np.ndarray) -> tuple[np.ndarray, dict[int, int]]:
        """And which row is the newest of each episode that goes on.

        An episode's rows are taken in turn, but those of different episodes side by side.
        """
        states, last_seen = (
            np.zeros((len(rows), self._chain.state_size), np.float32),
            self._last_seen,
        )
        newest: dict[int, int] = {}
        depths, following = [0] * len(rows), np.full(len(rows), -1)
        episodes, ends = rows["episode"].tolist(), ends_episode(rows).tolist()
        for index, episode in enumerate(episodes):
            self._rows_seen += 1
            is_recent = self._rows_seen - last_seen.pop(episode, -math.inf) <= _WIDEST_GAP
            earlier, state = newest.pop(episode, None), self._states.pop(episode, None)
            if is_recent and earlier is None:
                states[index] = state
            elif is_recent and earlier is not None:
                depths[index], following[earlier] = depths[earlier] + 1, index
            if not ends[index]:
                last_seen[episode], newest[episode] = self._rows_seen, index
            if len(last_seen) > _WIDEST_GAP:  # so the oldest is too far back to count
                oldest = next(iter(last_seen))
                for known in (last_seen, newest, self._states):
                    known.pop(oldest, None)
        if any(depths):
            self._pass_on(rows, states, following, np.array(depths))
        return states, newest

    def _pass_on(
        self, rows: np.ndarray, states: np.ndarray, following: np.ndarray, depths: np.ndarray
    ) -> None:
        """Fills in the state of each row that follows another.

        A long episode is begun at many places at once. Each wave runs on into the next one's rows
        until it changes nothing, which is soon, since stages forget.
        """
        is_known = depths % (_WAVE * self._chain.memory or _WAVE) == 0
        front = np.flatnonzero(is_known)
        while len(front := front[following[front] >= 0]):
            found, front = self._state_after(rows.take(front), states[front]), following[front]
            differs = (found.view(np.uint32) != states[front].view(np.uint32)).any(axis=1)
            is_new, states[front], is_known[front] = differs | ~is_known[front], found, True
            front = front[is_new]


def with_flag(parts: Sequence[np.ndarray], is_usable: np.ndarray) -> np.ndarray:
    """Side by side, and then the flag. A row that is not usable is all zeros."""
    with np.errstate(over="ignore"):
        return NUMPY.choose(is_usable, np.concatenate([*parts, is_usable], 1, dtype=np.float32))
