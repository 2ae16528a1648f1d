"""`LiveRun`: a run for a program that polls a plant."""

import contextlib
import dataclasses
import gc
import logging
import math
import threading
import time as wall
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from rl_service.collection import journal_records
from rl_service.collection.requests import Answer, Request, Reset, Step
from rl_service.collection.running_episode import RunningEpisode
from rl_service.config.train import TrainConfig
from rl_service.envs.answers import Outcome
from rl_service.envs.spaces import CONTROLLER_ACTION, PROPOSED_ACTION, numbers_in
from rl_service.errors import RunError, UsageError
from rl_service.live import inputs, options
from rl_service.live.background import DISK_ERRORS, Background, disk_trouble
from rl_service.live.clock import Clock, seconds_of
from rl_service.live.controller import LiveController
from rl_service.live.deciding import FALLBACK, NOTE, Decider, Decision
from rl_service.seeds import episode_seed
from rl_service.signals import StopRequest
from rl_service.training.train import Start

if TYPE_CHECKING:
    from rl_service.live.live_training import LiveTraining

log = logging.getLogger(__name__)

Exchange = tuple[Request, Answer]

# A caller that has got this far ahead of the learner, as on a mock plant, is held back a little.
_FAR_AHEAD, _HOLD_SECONDS = 64, 0.01
# An applied action is an override if it is further from the decision than this share of its range,
# or this many times nearer to the controller's action, or to where it stood.
_READ_BACK_ERROR, _MUCH_NEARER = 0.1, 4
_CLOSE: Exchange = Step(cast(RunningEpisode, None), np.empty(0)), None


class LiveRun:
    """Opens the run in `config.run_dir`, or starts it. That takes seconds; `act` does not.

    In `shadow` mode the controller acts, and the policy's proposals are recorded. In `fixed` the
    policy acts, and nothing is learned. In `learning` it explores and learns until the budget is
    spent, and then goes on as in `fixed`. `strength` scales the correction, from 0 to 1.

    It is no safety system. docs/live.md says what it guarantees.
    """

    def __init__(
        self, config: TrainConfig, mode: str = options.SHADOW, strength: float | None = None
    ) -> None:
        options.check_mode(mode, strength)
        self._mode, self._lock, self._is_closed = mode, threading.Lock(), False
        with contextlib.ExitStack() as resources:
            self._run = run = self._open(config, strength, resources)
            run.begin_recovery()
            self._background = Background(run)
            self._background.catch_up()
            if self._background.is_broken or run.has_work:
                raise RunError(f"{run.folder.path} cannot go on: {self._background.trouble}.")
            run.get_ready(has_strength=strength is not None)
            self._resources = resources.pop_all()
        self._plant, self._spaces = run.plant, run.plant.spaces
        self._clock = Clock(run.plant.period, run.last_note.get("time"))
        self._commanded: np.ndarray | None = run.last_note.get("action")
        self._stood: np.ndarray | None = None  # the actuators, at the last decision
        self._episode: RunningEpisode | None = None
        self._next_episode, self._counted = run.next_episode, 0
        self._said: set[str] = set()
        self.end_episode()  # that of a run that was killed
        gc.collect()  # or all that tracing left behind would be collected in the middle of a call
        self._background.start()

    @property
    def action_names(self) -> tuple[str, ...]:
        """In the order of a decision's flat `action`."""
        return self._plant.action_names

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._close(catches_up=failure is None)

    def act(
        self,
        readings: Any,
        controller_action: Any = None,
        reward: float | None = None,
        applied: Any = None,
        info: Mapping[str, Any] | None = None,
        time: Any = None,
    ) -> Decision:
        """Call it once a period, and send the decision's `action`.

        `readings` and actions are sequences, or mappings by name; None is a value that has failed.
        `reward` and `applied` are those of the step that has just ended, and `applied` defaults to
        the last decision's action. On an episode's first call it says where the actuators stand.
        `time` is seconds or a datetime, and defaults to the clock. A gap in it ends the episode.
        """
        info = info or {}
        names = self._plant.reading_names
        observation = inputs.vector(readings, self._spaces.observation, names, "readings")
        if controller_action is None:
            controller_action = info.get(CONTROLLER_ACTION)
        given = self._action(controller_action, "controller_action")
        reported, kept = self._action(applied, "applied"), self._kept_of(info)
        if reported is not None and not self._is_plausible(reported):
            self._warn_once(
                f"applied is {reported}, which no actuator gives. Such steps are dropped."
            )
            reported = np.full_like(reported, np.nan)
        with self._lock:
            if self._is_closed:
                raise UsageError("This LiveRun is closed. Open another to go on.")
            now = wall.time() if time is None else time
            gap = self._clock.advance(seconds := seconds_of(now), is_wall_time=time is None)
            try:
                exchanges = self._ending_if_cut(gap, reported)
                action = self._controller.act(observation, info, now, given)
                if self._run.config.controller or given is not None:
                    kept[CONTROLLER_ACTION] = action
                standing = self._standing(gap, reported, None if given is None else action)
                kept[NOTE] = {"time": seconds}
                exchanges.append(self._arrive(observation, kept, inputs.number(reward), standing))
                decision = self._decide(exchanges, standing)
            except BaseException:  # as from a Ctrl-C: the journal may lack this step
                self._episode = None
                raise
        if len(self._run.journal) > _FAR_AHEAD and not self._background.trouble:
            wall.sleep(_HOLD_SECONDS)
        return decision

    def end_episode(self) -> None:
        """The next call begins another, and no step joins it to the last."""
        with self._lock:
            if exchanges := self._ending():
                try:
                    self._post(exchanges)
                except DISK_ERRORS:
                    self._post(exchanges, may_wait=True)

    def catch_up(self) -> None:
        """Returns once every step so far is in replay and learned from, or the disk has refused.

        A plant never needs this. A loop that outruns the learner, as on a simulator, may call it.
        """
        if not self._is_closed:
            self._background.catch_up()

    def close(self) -> None:
        """Learns what is left to learn, and saves. Unlike `act`, it raises if the disk fails."""
        self._close(catches_up=True)

    def _open(
        self, config: TrainConfig, strength: float | None, resources: contextlib.ExitStack
    ) -> "LiveTraining":
        config, inherited = options.live_config(config)
        start = Start(config, StopRequest(), resources)
        options.check_run(start.config, self._mode, strength)
        from rl_service.live.live_training import LiveTraining

        def make(*arguments: Any) -> LiveTraining:
            """Before anything is written, so it may still refuse."""
            run = LiveTraining(*arguments, mode=self._mode, inherited=inherited)
            self._controller = LiveController(start.spec, run.plant.spaces)
            actor, is_correlated = run.learner.actor, run.learner.agent.has_correlated_noise()
            self._decider = Decider(actor, is_correlated, run.plant, self._mode, strength)
            return run

        return cast(LiveTraining, start.open(None, live=make))

    def _close(self, catches_up: bool) -> None:
        self.end_episode()
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if was_closed:
            return
        with self._resources:
            self._background.stop()
            if catches_up:
                self._background.catch_up()
            if self._background.is_broken:
                self._run.folder.mark_failed()
                self._run.journal.sync()
            else:
                self._run.end()

    def _action(self, given: Any, what: str) -> np.ndarray | None:
        if given is None:
            return None
        return inputs.vector(given, self._spaces.action, self._plant.action_names, what)

    def _is_plausible(self, action: np.ndarray) -> bool:
        """An operator may leave the range, but not by more than its width, as a code like -9999."""
        space = self._spaces.action
        width = space.high - space.low
        return not ((action < space.low - width) | (action > space.high + width)).any()

    def _kept_of(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Its numbers, and each column that the policy reads."""
        kept: dict[str, Any] = numbers_in(info)
        kept.pop(CONTROLLER_ACTION, None)
        for name, size in self._run.learner.actor.spaces.columns.items():
            if name != CONTROLLER_ACTION:
                kept[name] = inputs.numbers(info.get(name, kept.get(name)), size, f"info[{name!r}]")
        return kept

    def _ending_if_cut(self, gap: str, reported: np.ndarray | None) -> list[Exchange]:
        if self._episode:
            applied = self._commanded if reported is None else reported
            if not (cause := gap or "the applied action is not known" * (not _is_known(applied))):
                return []
            log.info("Episode %d ends, since %s.", self._episode.id, cause)
        return self._ending()

    def _ending(self) -> list[Exchange]:
        self._episode = None
        self._controller.reset()
        return [_CLOSE] if self._run.journal.is_within_episode else []

    def _standing(
        self, gap: str, reported: np.ndarray | None, external: np.ndarray | None
    ) -> np.ndarray | None:
        """Where the actuators are. Over a gap, a controller outside this program has had them."""
        likely = (external, self._commanded) if gap else (self._commanded, external)
        return next(filter(_is_known, (reported, *likely)), None)

    def _arrive(
        self, observation: np.ndarray, info: dict[str, Any], reward: float, applied: Any
    ) -> Exchange:
        """Begins an episode with those readings, or ends the step that is under way."""
        if not (episode := self._episode):
            number, self._next_episode = self._next_episode, self._next_episode + 1
            reset = Reset(number, episode_seed(self._run.config.seed, "collection", number))
            self._episode = RunningEpisode.begin(*reset[:2], first := Outcome(observation, info))
            return reset, first
        lacking = ["reward"] * math.isnan(reward)
        for name in self._plant.results:
            info[name] = inputs.number(info.get(name))
            lacking += [f"info[{name!r}]"] * math.isnan(info[name])
        needed = info if self._run.config.controller else {}
        is_whole = not (lacking or self._plant.why_fall_back(observation, needed))
        before = episode.context.info
        counts = is_whole and before[NOTE]["learns"] and self._was_obeyed(before, applied)
        info[NOTE]["counts"] = counts
        self._counted += counts
        for name in lacking:
            self._warn_once(f"A step has no {name}. Such steps are recorded, but not learned from.")
        self._decider.follow(episode.context, applied)
        episode.advance(applied, outcome := Outcome(observation, info, reward), may_replay=False)
        return Step(episode, applied), outcome

    def _was_obeyed(self, info: Mapping[str, Any], applied: np.ndarray) -> bool:
        """Or a plant that is left in manual would spend the budget with nothing explored."""
        widths = np.maximum(self._plant.action_high - self._plant.action_low, 1e-30)
        ours, *others = (
            np.abs((applied - action) / widths).max()
            for action in (info[NOTE]["action"], info.get(CONTROLLER_ACTION), self._stood)
            if action is not None
        )
        if ours <= _READ_BACK_ERROR and not any(_MUCH_NEARER * other < ours for other in others):
            return True
        self._warn_once("The plant did not follow a decision. Such steps spend no budget.")
        return False

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)

    def _decide(self, exchanges: list[Exchange], standing: np.ndarray | None) -> Decision:
        """The policy's action is handed out only once it is in the journal."""
        learned, trouble = self._background.learned, self._background.trouble
        self._decider.take(learned)
        has_budget = self._counted < learned.budget
        decision = self._choose(standing, has_budget, trouble)
        try:
            self._post(exchanges)
        except DISK_ERRORS as error:
            decision = self._choose(standing, has_budget, disk_trouble(error))
            self._post(exchanges, may_wait=True)
        self._commanded, self._stood, space = decision.action, standing, self._spaces.action
        action, proposed = (
            None if flat is None else space.unflatten(flat)
            for flat in (decision.action, decision.proposed)
        )
        reason = decision.reason
        if decision.source == FALLBACK and self._controller.failure:
            reason += f"; {self._controller.failure}"
        return dataclasses.replace(decision, action=action, proposed=proposed, reason=reason)

    def _choose(self, standing: np.ndarray | None, has_budget: bool, trouble: str) -> Decision:
        """And notes it in the newest `info`, which the newest exchange holds too."""
        assert self._episode
        context = self._episode.context
        decision, learns = self._decider.choose(context, standing, has_budget, trouble)
        info = cast(dict[str, Any], context.info)
        info[NOTE] |= {"action": decision.action, "source": decision.source, "learns": learns}
        nothing = np.full(self._spaces.action.size, np.nan)
        info[PROPOSED_ACTION] = nothing if decision.proposed is None else decision.proposed
        return decision

    def _post(self, exchanges: list[Exchange], may_wait: bool = False) -> None:
        entries = [(journal_records.kind_of(*x), journal_records.body_of(*x)) for x in exchanges]
        self._run.journal.post(entries, may_wait)


def _is_known(action: np.ndarray | None) -> bool:
    return action is not None and bool(np.isfinite(action).all())
