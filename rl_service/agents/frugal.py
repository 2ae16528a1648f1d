"""SAC for few simulator steps: normalised networks and a categorical critic.

After XQC (Palenicek et al., 2025), which joins the batch norm of CrossQ (Bhatt et al., 2024) to
unit-length weights and the critic of Bellemare et al. (2017). Rewards are scaled as in SimbaV2
(Lee et al., 2025). docs/frugal.md says where this departs from them.
"""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from rl_service.agents.base import Batch, Metrics, Update
from rl_service.agents.imagination import Imagination
from rl_service.agents.sac import STATISTICS_SHARE, SacAgent
from rl_service.config.agents import AgentOptions, Task
from rl_service.networks.graph import Pass, Tensors
from rl_service.networks.graph_heads import Atoms, sample
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.variables import TrainedNetwork, Variables
from rl_service.policies.stages.chain import Chain
from rl_service.seeds import derive_seed

ATOMS = Atoms(count=101, limit=5.0)
_ACTOR_METRICS = ("actor_loss", "temperature_loss", "temperature", "entropy")
_FEW_ACTIONS = 3
_SHORT_BUDGET = 25_000  # simulator steps
_LONGEST_RAMP = 72_000  # train steps


class FrugalAgent(SacAgent):
    critic_outputs = ATOMS.count
    scales_rewards = True
    uses_xla = True
    entropy_an_action = -0.5
    search_space = (
        "gamma=[0.9, 0.95, 0.98, 0.99, 0.995]",
        "n_step=[1, 3, 5]",
        "learning_rate=falling:3e-4:3e-3",
        "updates_per_iteration=[1, 2, 4]",
    )

    def __init__(self, config: AgentOptions, chain: Chain, seed: int) -> None:
        super().__init__(config, chain, seed)
        actions = self.head.continuous + len(self.head.choices)
        is_small = actions <= _FEW_ACTIONS
        # The more actions an actor has, the more ways it has to exploit a critic's errors.
        self._actor_period = (2 if config.imagined_share else 1) if is_small else 3
        self._actor_metrics = tf.Variable([0.0] * len(_ACTOR_METRICS))  # for steps that skip it
        self._caution = tf.Variable(0.0)  # 1 once a mistake may end an episode, or go uncorrected
        self._imagination = None
        if config.imagined_share:
            inputs, hidden = chain.input_size, (64 if is_small else 128,) * 3
            spec = self.network_spec(inputs + self.head.code_size, *hidden, inputs + 1)
            self._imagination = Imagination(spec, derive_seed(seed, "model"))
        self._compiled = tf.function(self._step, autograph=False, jit_compile=True)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        is_small = task.action_size <= _FEW_ACTIONS
        # A tiny task is soon fitted, and further updates then overfit its few episodes.
        updates_a_step = 1 if task.action_size <= 2 and task.env_steps > 15_000 else 2
        longest = min(max(task.env_steps // 250, 100), 200) if is_small else 100
        horizon = min(max((task.episode_steps or 500) / 5, 20), longest)
        # With a long horizon from the start, what can fall learns to stand still and stays so.
        ramp = min(3 * task.train_steps // 4, _LONGEST_RAMP) if is_small else 0
        n_step = 5 if is_small and horizon >= 100 else 3
        return {
            "hidden_sizes": (64,) * 4,
            "critic_hidden_sizes": (64 if is_small else 128,) * 4,
            "normalize_observations": True,
            "initial_temperature": 0.01,
            "gamma": 1 - 1 / horizon,
            "horizon_ramp": 0 if "gamma" in task.inherited else ramp,
            # A longer return would follow actions that were aimed at another goal.
            "n_step": 1 if task.relabels_goals else n_step,
            "replay_sampler": "recent" if task.may_favour_recent else "uniform",
            "updates_per_iteration": max(updates_a_step * task.steps_an_iteration, 1),
            "batch_size": 128,
            "tau": 0.05 if is_small else 0.02,
            "warmup_steps": min(max(task.env_steps // 10, 200), 1000),
            "learning_rate": f"linear:1.5e-3:1e-4:{max(task.train_steps, 1)}",
            **task.short_episodes(),
            **(_with_a_model(task) if _imagined_share(task) else {}),
            **task.inherited,
        }

    def network_spec(self, *sizes: int) -> NetworkSpec:
        spec = super().network_spec(*sizes)
        return dataclasses.replace(spec, norm=spec.norm or "batch", unit_kernels=True)

    def variables_by_part(self) -> dict[str, Variables]:
        parts = super().variables_by_part()
        parts["critic"]["caution"] = self._caution
        parts["optimizers"]["actor_metrics"] = self._actor_metrics
        if self._imagination:
            parts["model"] = self._imagination.variables()
        return parts

    def _learn(self, batch: Batch) -> Update:
        # Drawn here, since XLA's generator is slower and takes shorter seeds.
        widths = {"normal": self.head.continuous, "gumbel": sum(self.head.choices)}
        draws = {
            use: {kind: self.noise(use, batch.reward)(kind, n) for kind, n in widths.items() if n}
            for use in ("next", "current", *["imagined"] * bool(self._imagination))
        }
        return self._compiled(dict(batch.fields), batch.weight, draws)

    def _step(self, fields: Metrics, weight: tf.Tensor | None, draws: dict[str, Metrics]) -> Update:
        recorded, rate = Batch(fields, weight), self.scheduled("learning_rate")
        batch, metrics = self._imagine(recorded, rate, draws)
        following, penalty = self._next_action(batch, lambda kind, _: draws["next"][kind])
        # Each is normalised beside the other, so that a value and its target are treated alike.
        now = tf.concat([batch.observation, batch.action], axis=1)
        then = tf.concat([batch.next_observation, following], axis=1)

        targets = (critic.read() for critic in self.target_critics)
        first, second = (tf.nn.softmax(each.on_batch(then, now)[0]) for each in targets)
        lower = tf.where(ATOMS.mean(first) <= ATOMS.mean(second), first, second)
        is_risky = tf.reduce_any(batch.discount == 0) | (not self.config.bc_weight.is_zero)
        self._caution.assign(tf.where(is_risky, 1.0, self._caution))
        probabilities = _between((first + second) / 2, lower, (1 + self._caution) / 2)
        moved = batch.reward + self._discount(batch) * (ATOMS.values - penalty)
        target = ATOMS.project(probabilities, moved)

        fits = [_fit(critic, batch, now, then, target, rate) for critic in self.critics]
        losses, errors = zip(*fits, strict=True)
        self._move_target_critics()

        def step_actor() -> tf.Tensor:
            metrics = self._improve_actor(recorded, lambda kind, _: draws["current"][kind])
            return tf.stack([metrics[name] for name in _ACTOR_METRICS])

        is_due = self.train_step_counter % self._actor_period == 0
        figures = tf.cond(is_due, step_actor, self._actor_metrics.value)
        self._actor_metrics.assign(figures)
        metrics |= dict(zip(_ACTOR_METRICS, tf.unstack(figures), strict=True))
        return Update({"critic_loss": tf.add_n(losses), **metrics}, tf.maximum(*errors))

    def _imagine(
        self, batch: Batch, rate: tf.Tensor, draws: dict[str, Metrics]
    ) -> tuple[Batch, Metrics]:
        """Steps any model, and gives a share of the rows actions that the policy takes now."""
        if not self._imagination:
            return batch, {}
        loss = self._imagination.fit(batch, rate)
        count = math.ceil(self.config.imagined_share * batch.reward.shape[0])
        outputs = self.actor.read()(batch.observation[:count])
        draw = sample(self.head, outputs, lambda kind, _: draws["imagined"][kind][:count])
        return self._imagination.with_actions(batch, draw.action), {"model_loss": loss}

    def _value(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        inputs = tf.concat([observation, action], axis=1)
        first, second = (ATOMS.mean(tf.nn.softmax(c.read()(inputs))) for c in self.critics)
        return _between((first + second) / 2, tf.minimum(first, second), self._caution.value())


def _imagined_share(task: Task) -> float:
    if task.imagined_share is not None:
        return task.imagined_share
    is_hurried = task.action_size > _FEW_ACTIONS and task.env_steps <= _SHORT_BUDGET
    gains = task.action_size == _FEW_ACTIONS or is_hurried
    return 0.75 if gains and task.is_plain and not task.has_switches else 0.0


def _with_a_model(task: Task) -> dict[str, Any]:
    """Imagined rows never repeat, so more updates gain where they would otherwise overfit."""
    is_small = task.action_size <= _FEW_ACTIONS
    return {
        "imagined_share": _imagined_share(task),
        "activation": "silu",
        "critic_hidden_sizes": (64,) * 4,
        "updates_per_iteration": max(4 * task.steps_an_iteration, 1),
        "n_step": 2 if is_small and not task.relabels_goals else 1,
        "target_entropy": -task.action_size if is_small and not task.has_switches else None,
    }


def _between(start: tf.Tensor, end: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    return (1 - share) * start + share * end


def _fit(
    critic: TrainedNetwork,
    batch: Batch,
    now: tf.Tensor,
    then: tf.Tensor,
    target: tf.Tensor,
    rate: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """One step down the cross-entropy. Returns that, and how far each row's mean was off."""

    def loss(network: Pass) -> tuple[tf.Tensor, tuple[tf.Tensor, Tensors]]:
        logits, statistics = network.on_batch(now, then)
        log_probabilities = tf.nn.log_softmax(logits)
        cross_entropy = -tf.reduce_sum(target * log_probabilities, axis=1, keepdims=True)
        return batch.mean(cross_entropy), (log_probabilities, statistics)

    value, (log_probabilities, statistics) = critic.minimize(loss, rate)
    critic.update_statistics(statistics, STATISTICS_SHARE)
    return value, tf.abs(ATOMS.mean(tf.exp(log_probabilities) - target))
