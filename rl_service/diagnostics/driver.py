"""Driving one simulator within a budget, and keeping count of what it does."""

import contextlib
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from rl_service.collection.faults import MOST_IN_A_ROW
from rl_service.collection.running_episode import RunningEpisode
from rl_service.collection.simulators import Simulators
from rl_service.diagnostics.conduct import Conduct
from rl_service.envs.answers import EnvFault, Outcome
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RunError
from rl_service.policies.actor import NoCommand
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.guarded import guarded
from rl_service.policies.random import RandomPolicy
from rl_service.workers.worker import Placement


class OutOfBudget(Exception):
    """There is no room for another step."""


@dataclass
class Seen:
    """All that the simulator has done. Valid readings are kept as a summary, by column."""

    build_seconds: list[float] = field(default_factory=list)
    reset_seconds: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    lowest: np.ndarray | float = np.inf
    highest: np.ndarray | float = -np.inf
    ends: list[tuple[int, bool]] = field(default_factory=list)  # length, and whether it terminated
    longest: int = 0
    faults: list[str] = field(default_factory=list)


class _Told(Policy):
    action: np.ndarray

    def act(self, context: StepContext) -> np.ndarray:
        return self.action


class Driver:
    """Holds one simulator at a time, since there may be a licence for only one.

    Every action that it sends has passed the plant file's guards.
    """

    def __init__(self, spec: EnvSpec, placement: Placement, steps: int, seconds: float) -> None:
        self.seen = Seen()
        self.spec, self.placement, self._steps = spec, placement, steps
        self._episodes = self._faults_in_a_row = 0
        self._build()
        self.chance = Conduct(self.envs.plant)  # under random actions, each episode once
        self._told = _Told()
        self._guarded = guarded(self._told, self.envs.plant, bool(spec.controller))
        self._deadline = time.monotonic() + seconds

    def close(self) -> None:
        self.envs.close()

    def steps_left(self) -> int:
        """At the pace so far."""
        pace = statistics.fmean(self.seen.step_seconds or [0]) or 1e-9
        in_time = int((self._deadline - time.monotonic()) / pace)
        left = min(self._steps - len(self.seen.step_seconds), in_time)
        return left if self.seen.rewards else max(left, 1)  # one good step is the least to go by

    def make_anew(self) -> None:
        """As a resume would."""
        self._require_budget()
        self.close()
        self._build()

    def begin(self, seed: int) -> RunningEpisode | None:
        """None after a fault."""
        self._require_budget()
        began, self._episodes = time.perf_counter(), self._episodes + 1
        if faults := self.envs.try_to_begin({0: (self._episodes - 1, seed)}):
            self._note_fault(str(faults[0]))
            return None
        self.seen.reset_seconds.append(time.perf_counter() - began)
        return self.envs.episodes[0]

    def random_actions(self) -> Iterator[np.ndarray]:
        plant = self.envs.plant
        policy = RandomPolicy(plant.spaces.with_action_bounds(plant.action_low, plant.action_high))
        while True:
            yield policy.act(self.envs.episodes[0].context)

    def first_action(self, reset: Outcome, asked: np.ndarray) -> np.ndarray:
        """For another instance, on which no controller is asked."""
        self._told.action, context = asked, StepContext(0, 0, 0, reset.observation, {})
        return guarded(self._told, self.envs.plant, False).act(context)

    def play(
        self, actions: Iterable[np.ndarray], is_repeat: bool = False, conduct: Conduct | None = None
    ) -> Iterator[Outcome]:
        """Steps until the actions or the episode end. A fault ends it with no outcome.

        A repeated episode says nothing new about how episodes end.
        """
        last, conduct = None, conduct if is_repeat else self.chance
        for asked in actions:
            before = self.envs.episodes[0].context
            action = self._guard(before, asked)
            with self.counted_step():
                outcome = self.envs.step({0: action})[0]
            if isinstance(outcome, EnvFault):
                self._note_fault(outcome.with_action())
                return
            if outcome is None:
                self._note_fault("The simulator's process died during a step.")
                return
            self._faults_in_a_row = 0
            self._guarded.follow(before, action)
            if conduct:
                conduct.note(before, asked, last, outcome)
            last = action
            if not is_repeat:
                self._note(outcome, self.envs.episodes[0].length)
            yield outcome
            if outcome.terminated or outcome.truncated:
                return

    @contextlib.contextmanager
    def counted_step(self) -> Iterator[None]:
        self._require_budget()
        began = time.perf_counter()
        yield
        self.seen.step_seconds.append(time.perf_counter() - began)

    def _build(self) -> None:
        began = time.perf_counter()
        self.envs = Simulators(self.spec, self.placement)
        self.seen.build_seconds.append(time.perf_counter() - began)

    def _guard(self, context: StepContext, asked: np.ndarray) -> np.ndarray:
        self._told.action = asked
        try:
            return self._guarded.act(context)
        except NoCommand as error:
            reason = self.envs.plant.why_fall_back(context.observation, context.info)
            raise RunError(f"After a reset, {reason}. {error}") from None

    def _require_budget(self) -> None:
        if self.steps_left() <= 0:
            raise OutOfBudget

    def _note(self, outcome: Outcome, length: int) -> None:
        seen = self.seen
        seen.rewards.append(outcome.reward)
        is_valid = self.envs.plant.is_valid(outcome.observation)
        seen.lowest = np.minimum(seen.lowest, np.where(is_valid, outcome.observation, np.inf))
        seen.highest = np.maximum(seen.highest, np.where(is_valid, outcome.observation, -np.inf))
        seen.longest = max(seen.longest, length)
        if outcome.terminated or outcome.truncated:
            seen.ends.append((length, outcome.terminated))

    def _note_fault(self, account: str) -> None:
        self.seen.faults.append(account)
        self._faults_in_a_row += 1
        is_late = time.monotonic() > self._deadline or len(self.seen.faults) >= self._steps
        if self._faults_in_a_row >= MOST_IN_A_ROW or (is_late and not self.seen.rewards):
            raise RunError(
                f"The simulator fails at every step ({self._faults_in_a_row} in a row). "
                f"{self.seen.faults[-self._faults_in_a_row]}"
            )
