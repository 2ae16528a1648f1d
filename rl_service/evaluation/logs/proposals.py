"""What a policy would have done at each logged step, had all before it gone as logged."""

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.episodes.steps import ends_episode
from rl_service.evaluation.logs.blocks import Block
from rl_service.networks.ops import NUMPY
from rl_service.policies.actor import Actor
from rl_service.policies.serving import serve_in_numpy
from rl_service.policies.stages.base import Values
from rl_service.policies.stages.chain import CheckedTurn


class Proposer:
    """Takes a log's blocks in order. Its stages' state follows the logged actions."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._states: dict[tuple[int, int], np.ndarray] = {}  # by the episode and step that is due

    def propose(self, block: Block) -> np.ndarray:
        """NaN where the policy would have left the step to the fallback."""
        values = self._values(block.rows)
        states = self._states_in(block, values) if self._actor.chain.state_size else None
        actions, used_fallback, _ = serve_in_numpy(self._actor, values, states)
        return np.where(used_fallback == 0, actions.astype(np.float64), np.nan)

    def _values(self, rows: np.ndarray) -> Values:
        """A log without the controller's action is taken to be of the controller itself."""
        fields = rows.dtype.fields or {}
        sources = {name: name for name in ("observation", *self._actor.spaces.columns)}
        if CONTROLLER_ACTION in sources and CONTROLLER_ACTION not in fields:
            sources[CONTROLLER_ACTION] = "action"
        return {name: rows[source].astype(np.float64) for name, source in sources.items()}

    def _states_in(self, block: Block, values: Values) -> np.ndarray:
        """Each row hands its state to the next, all at once, until no state changes.

        Stages remember only a few steps, so that takes a few rounds however long an episode is.
        """
        chain, rows = self._actor.chain, block.rows
        before, after = np.zeros((2, len(rows), chain.state_size), np.float32)
        for first in np.flatnonzero(~block.follows):
            before[first] = self._states.pop((rows["episode"][first], rows["step"][first]), 0)
        is_followed, due = np.append(block.follows[1:], False), np.arange(len(rows))
        while len(due):
            with np.errstate(all="ignore"):
                turn = CheckedTurn(
                    chain, NUMPY, {k: x[due] for k, x in values.items()}, before[due]
                )
                after[due] = turn.applied(rows["action"][due])[1]
            due = due[is_followed[due]] + 1
            due = due[(before[due].view(np.int32) != after[due - 1].view(np.int32)).any(axis=1)]
            before[due] = after[due - 1]
        for last in np.flatnonzero(~is_followed & ~ends_episode(rows)):
            self._states[rows["episode"][last], rows["step"][last] + 1] = after[last].copy()
        return before
