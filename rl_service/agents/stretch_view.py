"""The log as `refine` sees it: steps in the plant's own units, for the stages to take anew."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rl_service.agents.transitions import TransitionView, with_flag
from rl_service.episodes.steps import NEXT
from rl_service.policies.stages.chain import Chain
from rl_service.replay.log.rows import Windows
from rl_service.replay.samplers.stretches import STRETCH_STEPS, STRETCHES, StretchSampler


class StretchView(TransitionView):
    """`signals` is the observation and then each column: all that a replay has to move on."""

    input_fields = ()
    sampler = StretchSampler
    extra_rows = STRETCHES * STRETCH_STEPS

    def __init__(self, chain: Chain, gamma: float, clip_reward: float | None = None) -> None:
        super().__init__(chain, gamma, clip_reward)
        width = chain.spaces.observation.size + sum(chain.row_spaces.columns.values())
        self.fields = {
            "signals": width,
            "state": chain.state_size,
            "action": chain.spaces.action.size,
            "reward": 1,
            "discount": 1,
            "next_signals": width,
            "is_usable": 1,
            "spare": 1,
            "is_real": 1,
        }
        self.spec = self.item_spec = tf.TensorSpec([sum(self.fields.values())], tf.float32)

    def items(self, windows: Windows) -> np.ndarray:
        rows = self.corrections.apply(windows.at(0))
        before, after = (self.values(rows, when).values() for when in ("", NEXT))
        is_usable = self.usable(rows)[:, None]
        outcome = rows["action"], self.rewards(rows)[:, None], rows["discount"][:, None]
        items = with_flag([*before, self._take_up(rows, is_usable)[1], *outcome, *after], is_usable)
        tags = rows["episode"][:, None] % 2**24, rows["step"][:, None]
        return np.concatenate([items, *tags], axis=1, dtype=np.float32)

    def screened(
        self, fields: Mapping[str, tf.Tensor]
    ) -> tuple[Mapping[str, tf.Tensor], tf.Tensor]:
        """The sampler has left bad steps out: it ends a stretch at one."""
        return fields, fields["is_usable"][0, 0] > 0
