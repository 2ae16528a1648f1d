"""What `refine` computes, stages included, in plain NumPy and in float64.

The plant has two readings, of which one tracks the other, a choice of two, and two actions.
"""

import numpy as np

from rl_service.agents import plant_model, refine
from rl_service.networks.spec import split
from rl_service.replay.samplers.stretches import STRETCH_STEPS, STRETCHES

LOW, HIGH = np.array([0.0, 10.0]), np.array([1.0, 30.0])
CENTRE, RADIUS = (HIGH + LOW) / 2, (HIGH - LOW) / 2
REACH, GAMMA, MOVE_PENALTY = 0.3, 0.9, 0.4
IS_NUMBER = np.array([1, 1, 0, 1, 1])  # of the signals: the readings, then the controller's action
WARP, END_LOGIT = 4, -7


def network(spec, weights, gain=1):
    kernel, bias, last_kernel, last_bias = split(np.float64(weights), spec.weight_shapes)

    def forward(*parts):
        x = np.concatenate(parts, axis=-1)
        hidden = x @ kernel + bias
        return gain * (np.concatenate([hidden * sigmoid(hidden), x], -1) @ last_kernel + last_bias)

    return forward


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def action_of(code, advice):
    distance = 2 * REACH * RADIUS * np.sinh(WARP * code) / np.sinh(WARP)
    return np.clip(np.clip(advice, LOW, HIGH) + distance, LOW, HIGH)


def code_of(action, advice):
    distance = action - np.clip(advice, LOW, HIGH)
    return np.arcsinh(distance / (2 * REACH * RADIUS) * np.sinh(WARP)) / WARP


def features(signals):
    advice = (np.clip(signals[:, 3:], LOW, HIGH) - CENTRE) / RADIUS
    return np.c_[signals[:, :2], np.eye(2)[signals[:, 2].round().astype(int)], advice]


class Maths:
    """Of an agent's networks as they were `before` an update, and its means `after` it."""

    def __init__(self, agent, before, after, fields):
        self.agent, self.statistics = agent, agent.chain.statistics()
        self.means = {
            name.removeprefix("mean_"): x.astype(float) for name, x in after["critic"].items()
        }
        self.change = network(agent.model.change.spec, before["critic"]["weights_change"])
        self.payoff = network(agent.model.payoff.spec, before["critic"]["weights_payoff"])
        self.target = network(agent.value.spec, before["critic"]["target"])
        self.spread = np.sqrt(self.means["reward_squares"])
        self.level = self.means["reward"] / self.spread
        count = STRETCHES * STRETCH_STEPS
        self.singles = {name: np.float64(x[:-count]) for name, x in fields.items()}
        steps = {
            name: np.split(np.float64(x[-count:]), STRETCH_STEPS) for name, x in fields.items()
        }
        self.stretches = [{name: x[t] for name, x in steps.items()} for t in range(STRETCH_STEPS)]
        self.is_real = np.array(steps["is_real"])
        self._unexplained = [self.unexplained(step) for step in self.stretches]

    # The stages. A memory is the last step's features and code.

    @staticmethod
    def memory(step):
        has_begun, _guard, memory = np.split(step["state"], [1, 4], axis=1)
        return np.where(has_begun, memory, np.pad(features(step["signals"]), [(0, 0), (0, 2)]))

    def inputs(self, signals, memory):
        now = features(signals)
        trend = now - memory[:, :-2]
        errors = np.c_[now[:, 0] - now[:, 1], trend[:, 0] - trend[:, 1]]
        logarithms = np.sign(errors) * np.log1p(np.abs(errors) * self.statistics["tracking"][1])
        mean, scale = self.statistics["normalizer"]
        x = np.c_[now, trend, memory[:, -2:], errors, logarithms]
        return np.clip((x - mean) * scale, -10, 10)

    # The model

    @staticmethod
    def described(action, signals):
        advice = signals[:, 3:]
        return np.c_[
            (action - CENTRE) / RADIUS, (action - advice) / RADIUS, code_of(action, advice)
        ]

    def standard(self, described):
        scaled = (described - self.means["action"]) / np.sqrt(self.means["action_squares"] + 1e-6)
        return np.clip(scaled, -plant_model.CLIP, plant_model.CLIP)

    def reward(self, step):
        standard = (step["reward"] - self.means["reward"]) / self.spread
        return np.clip(standard, -plant_model.CLIP, plant_model.CLIP)

    def recorded(self, step):
        described = self.described(step["action"], step["signals"])
        later = np.c_[features(step["signals"]), described[:, -2:]]
        inputs = self.inputs(step["signals"], self.memory(step))
        return inputs, self.standard(described), self.inputs(step["next_signals"], later)

    def model_loss(self, weights):
        step, (inputs, action, _) = self.singles, self.recorded(self.singles)
        guess = network(self.agent.model.change.spec, weights)(inputs, action)
        error = guess - (step["next_signals"] - step["signals"]) / self.means["change"]
        return np.mean(np.sqrt(1 + (IS_NUMBER * error) ** 2) - 1)

    def reward_loss(self, weights):
        step, (_, action, later) = self.singles, self.recorded(self.singles)
        guess, logit = network(self.agent.model.payoff.spec, weights)(later, action).T
        end, has_ended = sigmoid(logit + END_LOGIT), step["discount"][:, 0] == 0
        surprise = -np.log(np.where(has_ended, end, 1 - end))
        return np.mean((guess - self.reward(step)[:, 0]) ** 2 + surprise)

    # The replay

    def modelled(self, inputs, action):
        return IS_NUMBER * self.means["change"] * self.change(inputs, action)

    def unexplained(self, step):
        """The recorded change and reward, less the model's for the recorded action."""
        inputs, action, later = self.recorded(step)
        change = step["next_signals"] - step["signals"] - self.modelled(inputs, action)
        return change, self.reward(step) - self.payoff(later, action)[:, :1]

    def replay(self, weights, noise=None, strength=1):
        policy = network(self.agent.actor.spec, weights, refine.OUTPUT_GAIN)
        signals, memory = self.stretches[0]["signals"], self.memory(self.stretches[0])
        steps, later = [], self.inputs(signals, memory)
        for t, (change, reward) in enumerate(self._unexplained):
            inputs, is_real = later, self.is_real[t]
            wish = policy(inputs)[:, :2]
            code = strength * np.tanh(wish + (0 if noise is None else noise[t]))
            described = self.described(action_of(code, signals[:, 3:]), signals)
            action = self.standard(described)
            memory = np.where(is_real, np.c_[features(signals), described[:, -2:]], memory)
            signals = signals + is_real * (change + self.modelled(inputs, action))
            later = self.inputs(signals, memory)
            guess, logit = np.split(self.payoff(later, action), 2, axis=1)
            end = sigmoid(logit + END_LOGIT)
            steps.append((inputs, signals, wish, described[:, :2], reward + guess, end))
        names = "inputs", "signals", "wish", "action", "reward", "end"
        return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True), last=later)

    def returns(self, replayed, payoff, later):
        """As mean payoffs. An end pays what its clipped reward left out, and then 0 for ever."""
        excess, nothing, found = self.means["excess"] / self.means["ends"], -self.level, []
        for t in reversed(range(STRETCH_STEPS)):
            end, discount = replayed["end"][t], self.stretches[t]["discount"]
            going_on = np.where(discount > 0, discount, 1) * later
            now = (1 - GAMMA) * (payoff[t] + end * excess)
            now += GAMMA * (end * nothing + (1 - end) * going_on)
            found.append(later := np.where(self.is_real[t], now, later))
        return np.array(found[::-1])

    def policy_returns(self, weights, move_penalty=MOVE_PENALTY):
        replayed = self.replay(weights)
        moves = np.diff(replayed["action"], axis=0)
        travel = np.pad(np.sqrt(moves**2 + 1e-8), [(1, 0), (0, 0), (0, 0)])
        cost = (refine.PULL * replayed["wish"] ** 2 + move_penalty * travel).sum(2, keepdims=True)
        last = self.target(replayed["last"])
        return replayed["inputs"], self.returns(replayed, replayed["reward"] - cost, last)

    def actor_loss(self, weights, **options):
        return -self.policy_returns(weights, **options)[1][0].mean()

    def score(self, weights, **how):
        replayed = self.replay(weights, **how)
        return self.returns(replayed, replayed["reward"], 0)[0].mean()


def slopes(loss, weights, step=1e-7):
    weights = np.float64(weights)
    here = loss(weights)
    return np.array([loss(weights + step * each) - here for each in np.eye(len(weights))]) / step
