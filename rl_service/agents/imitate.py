"""Doing what the logs did (Pomerleau, 1989), for logs that say nothing of other actions."""

from typing import Any

import numpy as np
import tensorflow as tf

from rl_service.agents.base import Agent, Batch, Update
from rl_service.agents.transitions import TransitionView, with_flag
from rl_service.config.agents import Task
from rl_service.networks.graph import Pass
from rl_service.networks.spec import NetworkSpec
from rl_service.policies.stages.chain import Chain
from rl_service.replay.log.rows import Windows

OUTPUT_GAIN = 0.1
ROUNDING = 1e-3  # of a code: the error below which the loss is squared, and above it absolute
FIRST_STEP_WEIGHT = 0.1


class ImitationView(TransitionView):
    """Each step twice: as it was, and as an episode's first, of which a long log has too few.

    `bound` is 1 or -1 for an action at its upper or lower bound, where the law may have asked more.
    """

    input_fields = ("observation", "first_observation")

    def __init__(self, chain: Chain, gamma: float, clip_reward: float | None = None) -> None:
        super().__init__(chain, gamma, clip_reward)
        step = {"observation": len(chain.origins), "action": chain.actions.code_size}
        first = {f"first_{name}": width for name, width in step.items()}
        self.fields = {
            **step,
            **first,
            "bound": chain.actions.continuous,
            "reward": 1,
            "is_usable": 1,
        }
        self.spec = self.item_spec = tf.TensorSpec([sum(self.fields.values())], tf.float32)

    def items(self, windows: Windows) -> np.ndarray:
        rows = windows.at(0)
        is_usable, first = self.usable(rows)[:, None], self._chain.turn(self.values(rows))
        turn, _, code, _ = self._take_up(rows, is_usable)
        parts = turn.inputs, code, first.inputs, first.applied(rows["action"])[0]
        space = (self._chain.guard.inner_spaces() if self._chain.guard else self._spaces).action
        bound = np.subtract(rows["action"] >= space.high, rows["action"] <= space.low, dtype=int)
        return with_flag([*parts, bound[:, ~space.is_choice], rows["reward"][:, None]], is_usable)


class ImitateAgent(Agent):
    """The loss is absolute, so that an operator's rare overrides do not move the policy."""

    view = ImitationView
    takes_switches = True
    standardises_rewards = True  # it has no use for them
    search_space = ("increments=[false, true]", "hidden_sizes=[[64, 64], [128, 128], [256, 256]]")

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return {
            "hidden_sizes": (64, 64),
            "activation": "silu",
            "normalize_observations": True,
            "learning_rate": f"linear:3e-3:0:{max(task.train_steps, 1)}",
        }

    def network_spec(self, *sizes: int) -> NetworkSpec:
        norm = "layer" if self.config.layer_norm else None
        return NetworkSpec(sizes, self.config.activation, norm, has_shortcut=True, gain=OUTPUT_GAIN)

    def schedules(self) -> list[str]:
        return [name for name in super().schedules() if name != "exploration_noise"]

    def _learn(self, batch: Batch) -> Update:
        def loss(actor: Pass) -> tuple[tf.Tensor, tf.Tensor]:
            losses = errors = self._errors(actor(batch.observation), batch.action, batch.bound)
            if self.chain.state_size:
                first = self._errors(
                    actor(batch.first_observation), batch.first_action, batch.bound
                )
                losses += FIRST_STEP_WEIGHT * first
            return batch.mean(losses), errors

        actor_loss, errors = self.actor.minimize(loss, self.actor_rate())
        return Update({"actor_loss": actor_loss}, errors)

    def _errors(self, outputs: tf.Tensor, code: tf.Tensor, bound: tf.Tensor) -> tf.Tensor:
        size = self.head.continuous
        misses = tf.tanh(outputs[:, :size]) - code[:, :size]
        misses = tf.sqrt(tf.square(misses - bound * tf.nn.relu(bound * misses)) + ROUNDING**2)
        scores = outputs[:, -self.head.code_size :]
        switches = [
            -code[:, at] * tf.nn.log_softmax(scores[:, at]) for at in self.head.choice_columns
        ]
        return tf.reduce_sum(tf.concat([misses - ROUNDING, *switches], 1), 1, keepdims=True)
