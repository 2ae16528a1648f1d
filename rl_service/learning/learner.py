"""All that learns, and the rule by which its updates and the simulator's steps see each other."""

import contextlib
import copy
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from rl_service.agents.base import Agent
from rl_service.agents.transitions import TransitionView
from rl_service.episodes.steps import NEXT
from rl_service.learning import multipliers
from rl_service.learning.acting import Acting, WarmUp
from rl_service.learning.corrector import Corrector
from rl_service.learning.errors import Diverged
from rl_service.learning.return_scale import ReturnScale
from rl_service.learning.updater import PRICES, QUEUE_DEPTH, REWARD_FACTOR, Scales, Updater
from rl_service.networks.spec import NumpyNetwork
from rl_service.policies.actor import Actor
from rl_service.replay.corrections import Corrections
from rl_service.replay.store import ReplayStore
from rl_service.storage.state import State, first_non_finite


class Learner:
    """With overlap, an iteration's updates see replay and the scales as they were when it began,
    and its steps are chosen by the weights of that moment. Neither half then waits for the other.
    """

    OCCASIONAL_PARTS = ("iteration", "priorities")  # a checkpoint may rightly lack these

    def __init__(
        self,
        agent: Agent,
        replay: ReplayStore,
        view: TransitionView,
        corrector: Corrector,
        return_scale: ReturnScale | None,
        overlaps: bool,
    ) -> None:
        self.agent, self._replay, self._view = agent, replay, view
        self._corrector, self._return_scale, self._overlaps = corrector, return_scale, overlaps
        view.corrections, replay.log.is_reread = self.corrections, True
        self._updater = Updater(agent, replay, view)
        limits = agent.chain.limits if "breaches" in view.fields else None
        self._multipliers = multipliers.Multipliers(limits) if limits else None
        self.spaces = view.stored_spaces
        self._trained = [each for each in (agent, self._updater.bonus) if each]
        self.actor = Actor(agent.chain, self._updater.network)  # current once settled
        self.policy = Acting(self.actor, agent.config, agent.has_correlated_noise())
        # A plant that has a controller is spared random actions.
        self.warm_up_policy = self.policy if agent.chain.has_controller else WarmUp(self.policy)
        self._scales: Scales | None = None  # those of the iteration under way
        self._thread = ThreadPoolExecutor(1, "updates")
        self._feeding: Future | None = None
        self._halt = threading.Event()
        self._is_only_recording = False

    @property
    def train_step(self) -> int:
        """Counts updates that are still running too; `settle` waits for them."""
        return self._updater.started

    @property
    def corrections(self) -> Corrections:
        return self._corrector.corrections

    def observe(self, rows: np.ndarray, known: Collection[str] = ()) -> None:
        """Takes in recorded steps, but not into the `known` parts, which have seen them."""
        before, rows = self.corrections, self._usable(rows)
        self._corrector.update(rows)
        if self._is_only_recording:
            return
        if self._multipliers:
            rewards = self._view.rewards(self.corrections.apply(rows))
            self._multipliers.update(self._view.values(rows, NEXT), rewards)
        if self.corrections != before:
            self._remeasure_returns()
        elif "return_scale" not in known:
            self._measure_returns(rows)

    @contextlib.contextmanager
    def only_recording(self) -> Iterator[None]:
        """Steps that come meanwhile enter replay, but move no statistic and no multiplier."""
        self._is_only_recording = self._view.is_refilling = True
        try:
            yield
        finally:
            self._is_only_recording = self._view.is_refilling = False

    # Updating

    def rehearse(self) -> None:
        """An update that leaves no trace, so that no later one has to wait for the compiler."""
        self.settle()
        before = [each.state_dict() for each in self._trained]
        self._updater.rehearse()
        for each, parts in zip(self._trained, before, strict=True):
            each.load_state_dict(parts)
        self._updater.reload(self.train_step)

    def begin_updates(self, count: int) -> int:
        """With overlap they start now, beside the steps. Returns the train step they lead to."""
        goal = self.train_step + count
        if self._overlaps:
            self._start_beside(goal)
        else:
            self._publish(self.train_step)
        return goal

    def finish_updates(self, goal: int, safe_point: Callable[[], None]) -> None:
        """After the steps: starts those that have yet to start."""
        self._stop_feeding()
        while self.train_step < goal:
            self._updater.start(self._scales if self._scales is not None else self._catch_up())
            if self.train_step < goal:
                safe_point()

    def end_iteration(self) -> None:
        """Lets later updates see its steps."""
        self._scales = None
        self._replay.log.release()

    def settle(self) -> None:
        """Waits for the updates that have started. `finish_updates` takes up any others later."""
        self._stop_feeding()
        self._updater.wait_until(self.train_step)

    def require_finite_actor(self) -> None:
        # A loss is computed before its step, so it shows a ruined network one update late.
        if not self.actor.network.is_finite():
            raise Diverged(f"The actor is not finite at train step {self.train_step:,}.")

    def figures(self) -> dict[str, float]:
        """Those of the last update, and what the schedules in use give for the next."""
        agent, step = self.agent, self.train_step
        values = {name: getattr(agent.config, name).value(step) for name in agent.schedules()}
        if bonus := self._updater.bonus:
            values |= bonus.figures(step)
        if self._return_scale:
            values[REWARD_FACTOR] = self._reward_factor(self._return_scale)
        if self._multipliers:
            values |= self._multipliers.figures()
        return self._updater.metrics | values

    def close(self) -> None:
        self._halt.set()
        self._thread.shutdown()
        self._updater.drop_queued()

    # State

    def state_dict(self) -> dict[str, State]:
        """One entry a checkpoint part."""
        self.settle()
        parts = {name: part for each in self._trained for name, part in each.state_dict().items()}
        if name := first_non_finite(parts):
            raise Diverged(f"{name[1:]} is not finite at train step {self.train_step:,}.")
        parts["actor"] |= self.actor.network.spec.state_dict()
        parts |= self.actor.chain.state_dict()
        if self._return_scale:
            parts["return_scale"] = self._return_scale.state_dict()
        if self._multipliers:
            parts[multipliers.PART] = self._multipliers.state_dict()
        parts["agent"] = {"parts": sorted(parts)}  # those that hold what has been learned
        in_table = self._view.corrections._asdict()
        parts["corrections"] = self._corrector.state_dict() | {"in_table": in_table}
        if self._scales is not None:
            network, step = self.policy.actor.network.state_dict(), self.policy.train_step
            parts["iteration"] = {"network": network, "train_step": step, "scales": self._scales}
        if priorities := self._updater.feed.state_dict():
            parts["priorities"] = priorities
        return parts

    def without_experience(self, parts: Mapping[str, State]) -> dict[str, State]:
        """Less the parts that follow collection, not updates."""
        measured = *self.actor.chain.statistics(), "return_scale", "corrections", "iteration"
        measured += (multipliers.PART,) * bool(self._multipliers)
        return {name: part for name, part in parts.items() if name not in measured}

    def prepare_refill(self, parts: Mapping[str, State]) -> None:
        """Before replay is restored, so that its table need not be filled twice."""
        self._view.is_refilling = True
        if parts.get("corrections"):
            self._view.corrections = Corrections(**parts["corrections"]["in_table"])

    def load_state_dict(self, parts: Mapping[str, State], train_step: int) -> None:
        """Parts that are not given stay as they are. Replay is to be restored first."""
        with contextlib.suppress(Diverged):
            self._stop_feeding()
        self._updater.drop_queued()
        self._view.is_refilling = False
        for each in (*self._trained, self.actor.chain):
            each.load_state_dict(parts)
        self._updater.reload(train_step)
        self._updater.feed.load_state_dict(parts.get("priorities"))
        for name, owner in (
            ("return_scale", self._return_scale),
            ("corrections", self._corrector),
            (multipliers.PART, self._multipliers),
        ):
            if owner and parts.get(name):
                owner.load_state_dict(copy.deepcopy(parts[name]))
        self._restore_table(parts.get("corrections"))
        if self._return_scale and not (train_step or self._replay.num_frames):
            self._return_scale.inherit()
        elif self._return_scale and not self._return_scale.fits(parts.get("return_scale", {})):
            self._remeasure_returns()
        if self._overlaps and (iteration := parts.get("iteration")):
            network = NumpyNetwork.from_state(iteration["network"])
            self.policy.take_weights(network, iteration["train_step"])
            self._scales = iteration["scales"]
            self._replay.log.hold()
        else:
            self._publish(train_step)
            self.end_iteration()

    def _restore_table(self, state: State | None) -> None:
        """To the corrections that it had, which may lag behind the evidence in mid-iteration."""
        if state:
            if (in_table := Corrections(**state["in_table"])) != self._view.corrections:
                self._refill(in_table)
        elif not self._corrector.has_seen_steps and self._replay.num_frames:
            for rows in self._replay.log.chunks():  # stored before there were corrections
                self._corrector.update(self._usable(rows))
            self._correct()

    def _correct(self) -> None:
        if self.corrections != self._view.corrections:
            self._corrector.announce(self._view.corrections)
            self._refill(self.corrections)
            self._remeasure_returns()

    def _refill(self, corrections: Corrections) -> None:
        self._updater.wait_until(self.train_step)  # those that run may be reading the table
        self._view.corrections, self._view.is_refilling = corrections, True
        self._replay.refill()
        self._view.is_refilling = False

    def _measure_returns(self, rows: np.ndarray) -> None:
        if self._return_scale:
            rows = self.corrections.apply(rows)
            self._return_scale.update(rows, self._view.rewards(rows))

    def _remeasure_returns(self) -> None:
        if self._return_scale:
            self._return_scale.clear()
            for rows in self._replay.log.chunks():
                self._measure_returns(self._usable(rows))

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._view.usable(rows)] if self.actor.chain.guard else rows

    def _reward_factor(self, scale: ReturnScale) -> float:
        return scale.factor_beside(self._multipliers.usual_penalty if self._multipliers else 0.0)

    def _catch_up(self) -> Scales:
        """Brings the table in line with what the steps so far have shown. Returns their scales."""
        self._correct()
        scales = self.actor.chain.statistics()
        if self._return_scale:
            scales[REWARD_FACTOR] = np.array(self._reward_factor(self._return_scale), np.float32)
        if self._multipliers:
            scales[PRICES] = self._multipliers.prices
        return scales

    def _publish(self, train_step: int) -> None:
        self._updater.wait_until(train_step)
        self.policy.take_weights(self.actor.network, train_step)

    def _start_beside(self, goal: int) -> None:
        if self._scales is None:
            self._scales, began = self._catch_up(), self.train_step
            self._replay.log.hold()
            self._feed(min(goal, began + 1))  # queued first, so that it follows the last at once
            self._publish(began)
        self._feed(min(goal, self._updater.finished + QUEUE_DEPTH))
        # More than the queue takes, and the body may be slow. But the simulator is the body's.
        if self.train_step < goal and not self._updater.feed.calls_simulator:
            self._feeding = self._thread.submit(self._feed, goal)

    def _feed(self, goal: int) -> None:
        assert self._scales is not None
        while self.train_step < goal and not self._halt.is_set():
            self._updater.start(self._scales)

    def _stop_feeding(self) -> None:
        if feeding := self._feeding:
            self._halt.set()
            try:
                feeding.result()
            finally:
                self._feeding = None
                self._halt.clear()
