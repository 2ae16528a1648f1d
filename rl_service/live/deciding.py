"""Who acts at a step of a live plant, and with what. In NumPy, on a copy of the weights."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rl_service.config.spelling import brief
from rl_service.envs.plant import Plant
from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.live.options import FIXED, LEARNING, SHADOW
from rl_service.networks.ops import NUMPY
from rl_service.policies.actor import Actor, NoCommand
from rl_service.policies.base import StepContext
from rl_service.policies.exploration import Explorer

POLICY, CONTROLLER, FALLBACK = "policy", "controller", "fallback"
NOTE = "rl_service"  # in each `info` of the journal: what was decided there, and when


@dataclasses.dataclass(frozen=True)
class Decision:
    """Actions are in the plant's units, and within its guards."""

    action: Any  # send this; None if nothing is commanded
    proposed: Any  # the policy's; None if it could make no proposal
    source: str  # "policy", "controller" or "fallback"
    reason: str


class Learned(NamedTuple):
    """All that deciding needs of the run, as of one moment. Nothing in it changes later."""

    weights: tuple[np.ndarray, np.ndarray]  # as `NumpyNetwork.assign` takes them
    statistics: Mapping[str, np.ndarray]  # of the measured stages
    deviation: float  # of a deterministic actor's noise
    falls_back: bool
    budget: int  # the steps that may count since this start, those that have among them


class Choice(NamedTuple):
    decision: Decision  # whose actions are flat
    learns: bool = False  # whether its step is one of the budget's


class Decider:
    def __init__(
        self, actor: Actor, is_correlated: bool, plant: Plant, mode: str, strength: float | None
    ) -> None:
        actor = Actor.from_state(actor.spaces, actor.state_dict())
        self._actor = actor if strength is None else actor.with_strength(float(strength))
        assert self._actor.chain.guard, "a live run has a plant file"
        self._guard, self._explorer = self._actor.chain.guard, Explorer(self._actor, is_correlated)
        self._plant, self._mode, self._strength = plant, mode, strength
        self._learned: Learned | None = None

    def take(self, learned: Learned) -> None:
        if learned is not self._learned:
            self._learned, self._explorer.deviation = learned, learned.deviation
            self._actor.network.assign(*learned.weights)
            for stage in self._actor.chain.measured:
                stage.statistics = learned.statistics[stage.kind]

    def follow(self, context: StepContext, applied: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self._explorer.follow(context, applied)

    def choose(
        self, context: StepContext, standing: np.ndarray | None, has_budget: bool, trouble: str
    ) -> Choice:
        """`standing` is where the actuators are, if that is known. Changes nothing."""
        state = np.zeros((1, self._guard.state_size), np.float32)
        if standing is not None:
            state[0] = [1, *standing]
        given = {k: context.info[k][None] for k in context.info.keys() & {CONTROLLER_ACTION}}
        stand_in, exists = self._guard.fall_back(NUMPY, state, given)
        spare = self._typed(stand_in) if exists else None
        if cause := self._why_fall_back(context):
            return Choice(_without_policy(spare, None, FALLBACK, cause))

        learns = self._mode == LEARNING and has_budget and not trouble
        caution = self._why_not_explore(context) if learns else ""
        explores = learns and not caution
        if veto := self._why_not_correct(explores):
            proposed = spare
        elif (wish := self._wish(context, explores)) is not None:
            proposed = self._typed(self._guard.outward(NUMPY, wish[None], state, given))
        else:
            return Choice(_without_policy(spare, None, FALLBACK, "the policy is not finite there"))

        shadow = "the mode is shadow" * (self._mode == SHADOW)
        reason = "; ".join(filter(None, [trouble, shadow, caution, veto]))
        if trouble or shadow or veto:
            has_controller = bool(given) and np.isfinite(given[CONTROLLER_ACTION]).all()
            source = CONTROLLER if has_controller else FALLBACK
            return Choice(_without_policy(spare, proposed, source, reason), learns)
        usual = "the mode is fixed" if self._mode == FIXED else "the budget is spent"
        reason = reason or ("it explores" if explores else usual)
        return Choice(Decision(proposed, proposed, POLICY, reason), learns)

    def _why_fall_back(self, context: StepContext) -> str:
        """A policy that corrects no controller can do without that one's action."""
        info = context.info if self._actor.chain.has_controller else {}
        return self._plant.why_fall_back(context.observation, info)

    def _why_not_explore(self, context: StepContext) -> str:
        values = self._plant.limited(context.observation, context.info)
        for limit, value in zip(self._plant.limits, values, strict=True):
            if not limit.excess(value) <= 0:
                standing = "may be broken" if np.isnan(value) else f"is broken, at {value:g}"
                return f"it does not explore while the limit on {brief(limit.name)} {standing}"
        return ""

    def _why_not_correct(self, explores: bool) -> str:
        assert self._learned
        if self._strength is None and self._learned.falls_back and not explores:
            return "the correction has shown no gain"
        return "the strength is 0" if self._strength == 0 else ""

    def _wish(self, context: StepContext, explores: bool) -> np.ndarray | None:
        """None where a reading is so large that something overflows."""
        actor = self._actor
        with np.errstate(all="ignore"), contextlib.suppress(NoCommand):
            turn: Any = actor.turn_at([context])
            if turn.is_usable and np.isfinite(actor.outputs(turn)).all():
                return self._explorer.act(context) if explores else actor.greedy(turn)[0]
        return None

    def _typed(self, actions: np.ndarray) -> np.ndarray:
        return actions[0].astype(self._plant.spaces.action.dtype)


def _without_policy(
    action: np.ndarray | None, proposed: np.ndarray | None, source: str, reason: str
) -> Decision:
    if action is None:
        reason += "; nothing is commanded, since there is no fallback and no last action"
    return Decision(action, proposed, source, reason)
