"""Which of a study's options decided how its trials ranked, as far as the trials can tell."""

from dataclasses import dataclass

import numpy as np

from rl_service.studies.space import Dimension
from rl_service.studies.study import Study, merit
from rl_service.studies.trials import RUNNING

FEWEST_TRIALS = 8
_SHUFFLES, _LEVEL = 2_000, 0.05


@dataclass(frozen=True)
class Influence:
    option: str
    share: float  # of the variance in the trials' ranks, that this option alone accounts for
    is_clear: bool  # shuffled ranks rarely give as much, even with every option tried
    best: str  # the choice, or the third of the values drawn, whose trials ranked highest


def influences(study: Study) -> list[Influence]:
    """The strongest first; none if the trials are too few. A pruned trial counts by its rank."""
    trials = [trial for trial in study.trials if trial.state != RUNNING]
    varied = [key for key in study.space if len({trial.draws[key] for trial in trials}) > 1]
    merits = list(map(merit, trials))
    if len(trials) < FEWEST_TRIALS or len(set(merits)) < 2:
        return []
    ranks = np.array([sum((x > y) - (x < y) for y in merits) for x in merits], float)  # about zero
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    found = []
    for key in varied:
        dimension = study.space[key].shareable(key)
        draws = np.array([trial.draws[key] for trial in trials])
        members = _members(dimension, draws)
        explained, by_chance = (
            ((each @ members.T) ** 2 / members.sum(axis=1)).sum(axis=-1) / (ranks @ ranks)
            for each in (ranks, shuffled)
        )
        is_clear = np.mean(by_chance >= explained - 1e-12) <= _LEVEL / len(varied)
        best = draws[members[np.argmax(members @ ranks / members.sum(axis=1))]]
        found.append(Influence(key, float(explained), bool(is_clear), _shown(dimension, best)))
    return sorted(found, key=lambda each: (each.is_clear, each.share), reverse=True)


def _members(dimension: Dimension, draws: np.ndarray) -> np.ndarray:
    """A row of flags for each choice; or for each third of a range, whose peak may be inside."""
    if dimension.kind != "choices":
        draws = np.searchsorted(np.quantile(draws, [1 / 3, 2 / 3]), draws)
    return np.unique(draws)[:, None] == draws


def _shown(dimension: Dimension, draws: np.ndarray) -> str:
    if dimension.kind == "choices":
        return str(dimension.value(draws[0]))
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (draws.min(), draws.max())))
