"""Which of a run's evaluations is the best, if they can be compared at all. Limits come first."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

from rl_service.evaluation.conduct import overshoots_in
from rl_service.evaluation.starts import same_starts
from rl_service.evaluation.verdict import Standing, standing
from rl_service.storage.state import State

OTHER_EPISODES = "the evaluations met different episodes: the simulator does not repeat them"


class Contest:
    def __init__(self) -> None:
        self.leader: State = {}  # an evaluation, with the weights that earned it
        self.since_leader: int | None = None  # None while there is none to compare with
        self.doubt: str | None = None  # why the leader is not called best

    @property
    def best(self) -> State:
        return {} if self.doubt else self.leader

    @property
    def rival(self) -> State:
        """What the next evaluation has to beat."""
        return {} if self.since_leader is None else self.leader

    @property
    def is_rival_sound(self) -> bool:
        """Whether it met no fault, and kept every limit."""
        overshoots = overshoots_in(self.rival.get("limit_steps", {}))
        return "faults" not in self.rival and not any(overshoots.values())

    def begin_anew(self) -> None:
        self.since_leader = None

    def enter(
        self, figures: Mapping[str, Any], weights: Callable[[], State], tries_patience: bool
    ) -> None:
        rival = self.rival
        is_fair = same_starts(figures["starts"], rival.get("starts", []))
        shared = min(len(figures["returns"]), len(rival.get("returns", [])))
        wins = not (rival and is_fair) or _standing(figures, shared) > _standing(rival, shared)
        if wins and figures["mean_return"] is not None:
            names = "mean_return", "returns", "starts", "faults", "limits", "limit_steps"
            self.leader = {name: figures[name] for name in names if name in figures} | weights()
            self.since_leader = 0
        elif self.since_leader is not None:
            self.since_leader += tries_patience and is_fair
        if self.rival:
            self.doubt = None if is_fair else OTHER_EPISODES

    def state_dict(self) -> State:
        withheld = {"withheld": self.leader} if self.doubt else {}
        return {"since_best": self.since_leader, "doubt": self.doubt, **withheld}

    def load_state_dict(self, state: State, best: State) -> None:
        self.leader, self.doubt = state.get("withheld", best), state.get("doubt")
        self.since_leader = state.get("since_best", 0) if self.leader else None


def _standing(figures: Mapping[str, Any], episodes: int) -> Standing:
    """On the first so many episodes."""
    whole = [each for each in figures["returns"][:episodes] if each is not None]
    mean = statistics.fmean(whole) if whole else None
    overshoots = overshoots_in(figures.get("limit_steps", {}), episodes)
    return standing(mean, episodes - len(whole), overshoots=overshoots.values())
