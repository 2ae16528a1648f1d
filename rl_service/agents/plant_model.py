"""A small model of the plant under its controller, and recorded stretches replayed through it.

The replay asks what a recorded stretch would have been under other actions. Each step is the
recorded change, plus the model's change for the new state and action, less its change for the
recorded ones: the on-policy correction of Fröhlich et al. (2022). So weather, set points, noise
and the model's own bias carry over. The controller is modelled too, and never run again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rl_service.agents.base import Batch, Metrics
from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.networks.graph import Pass, Tensors
from rl_service.networks.graph_ops import GraphOps
from rl_service.networks.spec import NetworkSpec
from rl_service.networks.unroll import unroll
from rl_service.networks.variables import TrainedNetwork, Variables
from rl_service.policies.stages.chain import Chain, Turn
from rl_service.replay.samplers.stretches import STRETCH_STEPS
from rl_service.seeds import derive_seed

OPS = GraphOps(np.float32)
WEIGHT_DECAY = 0.1
MEMORY = 200.0  # batches, of the running means
CLIP = 10.0  # deviations
LARGEST_SLOPE = 1.0  # of a stretch's return by one step's code
_END_LOGIT = -7.0  # of a termination, before the model has learned anything
_TINY = 1e-12


class Replayed(NamedTuple):
    """Each part is [steps, stretches, width]. `inputs` and `signals` have one step more."""

    inputs: tf.Tensor
    signals: tf.Tensor
    wish: tf.Tensor  # the code before its tanh
    action: tf.Tensor  # as it was applied, in [-1, 1]
    reward: tf.Tensor  # standardised
    end: tf.Tensor  # the probability of a termination


class PlantModel:
    """One network for the change of the signals, and one for the reward and for terminations."""

    def __init__(self, chain: Chain, spec_of: Callable[[int, int], NetworkSpec], seed: int) -> None:
        self._chain, spaces = chain, chain.row_spaces
        self._widths = {"observation": spaces.observation.size, **spaces.columns}
        is_choice = {
            "observation": spaces.observation.is_choice,
            CONTROLLER_ACTION: spaces.action.is_choice,
        }
        choices = [is_choice.get(name, np.zeros(n, bool)) for name, n in self._widths.items()]
        self._is_number = (~np.concatenate(choices)).astype(np.float32)  # choices stay as recorded
        self._centre = spaces.action_centre.astype(np.float32)
        self._radius = np.float32(np.where(spaces.action_radius > 0, spaces.action_radius, 1))
        signals, actions = len(self._is_number), 2 * spaces.action.size + chain.actions.code_size
        hidden = sum(spaces.columns[name] for name in spaces.results)
        self._least_variance = np.array([1e-6] * actions + [1e-30] * hidden, np.float32)
        actions += hidden
        inputs = chain.input_size + actions
        self.change = TrainedNetwork(spec_of(inputs, signals), derive_seed(seed, "change"))
        self.payoff = TrainedNetwork(spec_of(inputs, 2), derive_seed(seed, "payoff"))
        sizes = {"change": signals, "action": actions, "action_squares": actions}
        sizes |= dict.fromkeys(("reward", "reward_squares", "ends", "excess"), 1)
        self.means = {name: tf.Variable(tf.zeros(size)) for name, size in sizes.items()}
        self.mean_error = tf.Variable(tf.zeros(signals))  # of each signal's change, with limits

    def variables(self) -> tuple[Variables, Variables]:
        """Its own, and its optimisers'."""
        own = {f"mean_{name}": variable for name, variable in self.means.items()}
        own |= self.change.variables("_change") | self.payoff.variables("_payoff")
        optimizers = self.change.optimizer.variables("change")
        return own, optimizers | self.payoff.optimizer.variables("payoff")

    @property
    def reward_spread(self) -> tf.Tensor:
        return tf.sqrt(
            self.means["reward_squares"] + _TINY * tf.square(self.means["reward"]) + 1e-30
        )

    @property
    def reward_level(self) -> tf.Tensor:
        """The mean reward, in deviations."""
        return tf.clip_by_value(self.means["reward"] / self.reward_spread, -100.0, 100.0)

    def fit(self, steps: Batch, train_step: tf.Tensor, rate: tf.Tensor) -> Metrics:
        inputs, actions, next_inputs = self._recorded(steps)
        change = steps.next_signals - steps.signals
        has_ended = tf.cast(steps.discount <= 0, tf.float32)
        self._measure(steps.reward, has_ended, change, actions, train_step)
        actions, unit = self._standardiser()(actions), self.means["change"]
        change = tf.math.divide_no_nan(change, unit)
        reward = tf.clip_by_value(self._standard_reward(steps.reward), -CLIP, CLIP)

        def change_loss(network: Pass) -> tuple[tf.Tensor, tf.Tensor]:
            error = (network(tf.concat([inputs, actions], 1)) - change) * self._is_number
            return tf.reduce_mean(tf.sqrt(1 + tf.square(error)) - 1), error

        def payoff_loss(network: Pass) -> tuple[tf.Tensor, None]:
            guess, logit = tf.split(network(tf.concat([next_inputs, actions], 1)), 2, axis=1)
            ending = tf.nn.softplus(logit + _END_LOGIT) - has_ended * (logit + _END_LOGIT)
            # Squared, since a rare bad step may be all that matters.
            return tf.reduce_mean(tf.square(guess - reward) + ending), None

        losses, errors = {}, {}
        for name, network, loss in (
            ("model_loss", self.change, change_loss),
            ("reward_loss", self.payoff, payoff_loss),
        ):
            losses[name], errors[name] = network.minimize(loss, rate)
            network.weights.assign_sub(rate * WEIGHT_DECAY * network.weights, read_value=False)
        if self._chain.limits:
            _follow(self.mean_error, unit * tf.abs(errors["model_loss"]), train_step)
        return losses

    def replayer(self, stretches: Batch) -> Callable[..., Replayed]:
        """Replays as many copies of the stretches as the noise has room for."""
        change, payoff = self.change.read(), self.payoff.read()
        unit = self.means["change"] * self._is_number
        inputs, actions, next_inputs = self._recorded(stretches)
        standard = self._standardiser()
        actions = standard(actions)
        modelled = unit * change(tf.concat([inputs, actions], 1))
        unexplained = stretches.next_signals - stretches.signals - modelled
        reward = tf.clip_by_value(self._standard_reward(stretches.reward), -CLIP, CLIP)
        surprise = reward - payoff(tf.concat([next_inputs, actions], 1))[:, :1]
        may_end = tf.cast(self.means["ends"] > 0, tf.float32)

        def replay(policy: Pass, noise: tf.Tensor, strength: Any = 1.0) -> Replayed:
            def by_step(rows: tf.Tensor) -> tf.Tensor:
                rows = tf.reshape(rows, [STRETCH_STEPS, -1, rows.shape[1]])
                return tf.tile(rows, [1, noise.shape[1] // rows.shape[1], 1])

            def step(carried: Tensors, given: Tensors, weights: Tensors) -> Tensors:
                (signals, state), (rest, draw, is_real) = carried, given
                turn, inputs = self._turn(signals, state, stretches)
                outputs = dataclasses.replace(policy, weights=weights)(inputs)
                wish = outputs[:, : draw.shape[1]]
                code = _with_bounded_gradient(strength * tf.tanh(wish + draw))
                actions, after = self._apply(turn, signals, turn.action(code))
                moved = rest + unit * change(tf.concat([inputs, standard(actions)], 1))
                signals, state = signals + is_real * moved, state + is_real * (after - state)
                return signals, state, inputs, wish, actions

            first = by_step(stretches.signals)[0], by_step(stretches.state)[0]
            blanks = [tf.zeros([noise.shape[1], x.shape[-1]]) for x in (inputs, noise, actions)]
            given = by_step(unexplained), noise, by_step(stretches.is_real)
            signals, states, seen, wishes, taken = unroll(
                step, first, blanks, given, policy.weights
            )
            seen = tf.concat([seen, self._turn(signals[-1], states[-1], stretches)[1][None]], 0)
            outputs = over_steps(payoff, tf.concat([seen[1:], standard(taken)], 2))
            return Replayed(
                inputs=seen,
                signals=tf.concat([first[0][None], signals], 0),
                wish=wishes,
                action=taken[..., : len(self._centre)],
                reward=outputs[..., :1] + by_step(surprise),
                end=may_end * tf.sigmoid(outputs[..., 1:] + _END_LOGIT),
            )

        return replay

    def _turn(self, signals: tf.Tensor, state: tf.Tensor, batch: Batch) -> tuple[Turn, tf.Tensor]:
        turn = Turn(self._chain, OPS, self.named(signals), state)
        return turn, self._chain.to_network(OPS, turn.inputs, batch.statistics)

    def named(self, signals: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = tf.split(signals, list(self._widths.values()), axis=1)
        return dict(zip(self._widths, parts, strict=True))

    def _apply(
        self, turn: Turn, signals: tf.Tensor, action: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the model sees of an action: itself, its distance from the controller's, and its
        code; and with it the limited numbers, which the policy cannot see. And the next state.
        """
        code, state = turn.applied(action)
        values = self.named(signals)
        distance = (action - values[CONTROLLER_ACTION]) / self._radius
        hidden = [values[name] for name in self._chain.row_spaces.results]
        return tf.concat(
            [(action - self._centre) / self._radius, distance, code, *hidden], 1
        ), state

    def _recorded(self, steps: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        turn, inputs = self._turn(steps.signals, steps.state, steps)
        actions, state = self._apply(turn, steps.signals, steps.action)
        return inputs, actions, self._turn(steps.next_signals, state, steps)[1]

    def _standardiser(self) -> Callable[[tf.Tensor], tf.Tensor]:
        mean = self.means["action"].value()
        scale = tf.math.rsqrt(self.means["action_squares"] + self._least_variance)
        return lambda actions: OPS.clip((actions - mean) * scale, -CLIP, CLIP)

    def _standard_reward(self, reward: tf.Tensor) -> tf.Tensor:
        return (reward - self.means["reward"]) / self.reward_spread

    def _measure(
        self,
        reward: tf.Tensor,
        has_ended: tf.Tensor,
        change: tf.Tensor,
        actions: tf.Tensor,
        train_step: tf.Tensor,
    ) -> None:
        means = self.means

        def follow(name: str, rows: tf.Tensor) -> None:
            _follow(means[name], rows, train_step)

        follow("change", tf.abs(change))
        follow("action", actions)
        follow("action_squares", tf.square(actions - means["action"]))
        # A crash's penalty would set the scale of all other rewards. It is counted apart.
        weights = 1 - (1 - 1e-6) * has_ended
        weights /= tf.reduce_mean(weights)
        follow("reward", weights * reward)
        follow("reward_squares", weights * tf.square(reward - means["reward"]))
        standard = self._standard_reward(reward)
        follow("ends", has_ended)
        follow("excess", has_ended * (standard - tf.clip_by_value(standard, -CLIP, CLIP)))


def _follow(mean: tf.Variable, rows: tf.Tensor, train_step: tf.Tensor) -> None:
    share = 1 / tf.minimum(tf.cast(train_step + 1, tf.float32), MEMORY)
    mean.assign_add(share * (tf.reduce_mean(rows, 0) - mean), read_value=False)


def over_steps(network: Pass, x: tf.Tensor) -> tf.Tensor:
    """For [steps, stretches, width]."""
    return tf.reshape(network(tf.reshape(x, [-1, x.shape[2]])), [*x.shape[:2], -1])


@tf.custom_gradient
def _with_bounded_gradient(code: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Where the plant or the model is unstable, one stretch would otherwise drown all others."""
    limit = LARGEST_SLOPE / code.shape[0]
    return tf.identity(code), lambda upstream: OPS.clip(upstream, -limit, limit)
