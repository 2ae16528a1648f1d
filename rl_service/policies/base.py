"""What every policy looks like to the code that runs episodes."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec


@dataclass(frozen=True, slots=True)
class StepContext:
    """Where an episode stands when an action is needed."""

    episode: int
    seed: int  # of this episode's reset
    step: int  # steps taken so far
    observation: np.ndarray  # flat, in the environment's units
    info: Mapping[str, Any]
    reward: float = 0.0  # of the step that led here
    discount: float = 1.0
    worker: int = 0
    # One for the whole episode, and stored with it: what a policy has to remember, as plain values.
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"step {self.step + 1} of episode {self.episode}"


class Policy(abc.ABC):
    """Steps of several episodes may arrive interleaved, and one may be asked about twice."""

    keeps_to_bounds = False  # if so, its actions need no clipping

    @abc.abstractmethod
    def act(self, context: StepContext) -> np.ndarray:
        """A flat action in the environment's units. A coded policy's may be out of bounds."""

    def act_in_all(self, contexts: Sequence[StepContext]) -> np.ndarray:
        return np.array([self.act(context) for context in contexts])

    def follow(self, context: StepContext, action: np.ndarray) -> None:  # noqa: B027
        """Hears of the action that was applied there, whoever chose it."""


class PolicyHost(Protocol):
    """What a policy may need of the environments that it acts in. `Simulators` is one."""

    spec: EnvSpec
    spaces: Spaces
    plant: Plant

    def __len__(self) -> int: ...

    def load_policy(self, reference: str) -> None: ...

    def act(self, reference: str, context: StepContext, notes: list[Any] | None) -> Any: ...
