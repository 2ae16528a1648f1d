"""The trained policy in NumPy: a chain of stages around a network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.networks.ops import NUMPY
from rl_service.networks.spec import NumpyNetwork
from rl_service.policies.base import Policy, StepContext
from rl_service.policies.stages.chain import Chain, Turn, with_guards
from rl_service.policies.stages.correction import Correction
from rl_service.storage.state import State

# The kinds of stage that a network's shape and the statistics already tell apart.
_EVIDENT = ("features", "scale", "history", "normalizer")


class NoCommand(RunError):
    def __init__(self) -> None:
        super().__init__(
            "A reading is bad at an episode's first step, so there is no last action to hold. Give "
            "each action a `fallback` in the plant file, or check the readings' `valid` ranges."
        )


class Actor(Policy):
    """Greedy. The stages' state is in each episode's `memory`, and only `follow` moves it on."""

    def __init__(self, chain: Chain, network: NumpyNetwork) -> None:
        self.chain, self.network, self.spaces = chain, network, chain.spaces
        has_deviations = network.spec.sizes[-1] > chain.actions.code_size
        is_stochastic = has_deviations or bool(chain.actions.choices)
        self.head = dataclasses.replace(chain.actions, is_stochastic=is_stochastic)
        self._last_turn: tuple[StepContext, Any, Turn] | None = None  # with its stages' state

    def act(self, context: StepContext) -> np.ndarray:
        return self.act_in_all([context])[0]

    def act_in_all(self, contexts: Sequence[StepContext]) -> np.ndarray:
        return self.greedy(self.turn_at(contexts))

    def follow(self, context: StepContext, action: np.ndarray) -> None:
        if self.chain.state_size:
            context.memory["stages"] = self.turn_at([context]).applied(action[None])[1][0]

    def turn_at(self, contexts: Sequence[StepContext]) -> Turn:
        if len(contexts) > 1:
            return self._new_turn(contexts)
        # A step's turn is wanted twice: to act, and to follow what was applied.
        (context,), last = contexts, self._last_turn
        state = context.memory.get("stages")
        if not (last and last[0] is context and last[1] is state):
            self._last_turn = last = context, state, self._new_turn(contexts)
        return last[2]

    def _new_turn(self, contexts: Sequence[StepContext]) -> Turn:
        values = {"observation": np.array([context.observation for context in contexts])}
        if self.spaces.columns:
            read = list(map(self._columns_at, contexts))
            values |= {name: np.array([each[name] for each in read]) for name in read[0]}
        state = np.array(list(map(self._state_at, contexts))) if self.chain.state_size else None
        return self.chain.turn(values, state)

    def outputs(self, turn: Turn) -> np.ndarray:
        return self.network(self.chain.to_network(NUMPY, turn.inputs, self.chain.statistics()))

    def action(self, turn: Turn, code: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        command = turn.command(code, outputs)
        if self.chain.guard and command.used_fallback.min() < 0:
            raise NoCommand
        return command.action.astype(self.spaces.action.dtype)

    def greedy(self, turn: Turn) -> np.ndarray:
        outputs, chain = self.outputs(turn), self.chain
        code = self.head.greedy(NUMPY, outputs)
        return self.action(
            turn, chain.from_network(NUMPY, code, turn.inputs, chain.statistics()), outputs
        )

    @property
    def strength(self) -> float | None:
        """How much of its correction it applies; None if it has no controller."""
        correction = self.chain.spec.get(Correction.kind)
        return None if correction is None else correction.get("strength", 1.0)

    def with_strength(self, strength: float) -> "Actor":
        """It shares this one's network, and has its statistics as they are now."""
        if strength == self.strength:
            return self
        spec = self.chain.spec
        correction = spec[Correction.kind] | {"strength": strength}
        return self._with_spec(spec | {Correction.kind: correction})

    def with_plant(self, plant: Plant) -> "Actor":
        """Under the guards of that plant file, in the place of its own."""
        spec = with_guards(self.chain.spec, plant) if plant.has_file else self.chain.spec
        return self if spec == self.chain.spec else self._with_spec(spec)

    def _with_spec(self, spec: State) -> "Actor":
        chain = Chain(self.spaces, spec)
        for ours, theirs in zip(self.chain.measured, chain.measured, strict=True):
            theirs.load_state_dict(ours.state_dict())
            theirs.statistics = ours.statistics  # which is all that an export's weights hold
        return Actor(chain, self.network)

    def arrays(self) -> list[Any]:
        """All that decides its actions. Stored buffers know their policy by a hash of this."""
        measured = [self.network.statistics] if len(self.network.statistics) else []
        others = [entry for entry in self.chain.spec.items() if entry[0] not in _EVIDENT]
        statistics: list[Any] = list(self.chain.statistics().values()) or [None]
        return [self.network.weights, *statistics, *measured, *others]

    def state_dict(self) -> State:
        """All that acting needs, but for the spaces."""
        return self.network.state_dict() | self.chain.state_dict()

    @classmethod
    def from_state(cls, spaces: Spaces, state: State) -> "Actor":
        chain = Chain(spaces, state["stages"])
        chain.load_state_dict(state)
        return cls(chain, NumpyNetwork.from_state(state))

    def _columns_at(self, context: StepContext) -> dict[str, np.ndarray]:
        try:
            return self.spaces.read_columns(context.info, may_fail=bool(self.chain.guard))
        except RunError as error:
            raise RunError(f"The policy cannot act at {context.place}: {error}.") from None

    def _state_at(self, context: StepContext) -> np.ndarray:
        state, size = context.memory.get("stages", ()), self.chain.state_size
        # Another policy may have begun the episode.
        return state if len(state) == size else np.zeros(size, np.float32)
