"""Which options to try next, and which trials to give up. The one module that imports Optuna.

Optuna's study lives in memory, and is rebuilt from our own record by telling it the same history.
Its sampler is seeded anew for each trial. So no kill can change a decision, or tear a database.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_service.errors import UsageError
from rl_service.evaluation.verdict import Standing
from rl_service.seeds import derive_seed, episode_seed
from rl_service.studies.space import Dimension, Space, combinations
from rl_service.studies.trials import COMPLETE, RUNNING, Trial, standing_of

# Successive halving: the best third go on from a tenth of the budget, from 30% and from 90%.
FIRST_RUNG, REDUCTION = 100, 3  # in thousandths
_RANDOM_TRIALS = 6  # before the sampler has enough to go by
_UNMET = 1e100  # far beyond any return, whose rewards are of float32's size


def require_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UsageError("tune needs Optuna: pip install 'rl-service[tune]'.") from None
    return optuna


class SearchState:
    def __init__(self, space: Space, seed: int, trials: Sequence[Trial]) -> None:
        optuna = require_optuna()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._space, self._seed = optuna, space, seed
        self._distributions = {key: self._distribution(each) for key, each in space.items()}
        pruner = optuna.pruners.SuccessiveHalvingPruner(FIRST_RUNG, REDUCTION)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._twins: list[Any] = []  # Optuna's, by the number of ours
        self._tried: set[tuple[float, ...]] = set()
        self._reported: dict[int, int] = {}
        for trial in trials:
            self._enter(trial.draws)
            self.is_behind(trial)
            if trial.state != RUNNING:
                self.close(trial)

    def draw(self) -> dict[str, float]:
        """For the next trial. Each list is gone through, and no combination repeats needlessly."""
        number = len(self._twins)
        fixed = {
            key: int(self._shuffled(key, len(each.values))[number])
            for key, each in self._space.items()
            if each.kind == "choices" and number < len(each.values)
        }
        draws = self._suggest(fixed, number)
        if (count := combinations(self._space)) and len(self._tried) < count:
            draws = self._untried(draws)
        self._enter(draws)
        return draws

    def is_behind(self, trial: Trial) -> bool:
        """Takes in its first seed's new evaluations. Other trials had that seed's episodes too."""
        twin, run, is_behind = self._twins[trial.number], trial.runs[0], False
        for count, evaluation in enumerate(run.evaluations, start=1):
            if evaluation["thousandths"] > self._reported.get(trial.number, -1):
                self._reported[trial.number] = evaluation["thousandths"]
                twin.report(_objective(standing_of(run.best(count))), evaluation["thousandths"])
                is_behind = twin.should_prune()
        return is_behind

    def close(self, trial: Trial) -> None:
        """The sampler ranks all that did not complete below those that did."""
        twin = self._twins[trial.number]
        if trial.state == COMPLETE:
            self._study.tell(twin, _objective(trial.standing))
        else:
            self._study.tell(twin, state=self._optuna.trial.TrialState.PRUNED)

    def _suggest(self, fixed: dict[str, int], number: int) -> dict[str, float]:
        """In a copy of the study, since the suggestion may not be taken."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._optuna.exceptions.ExperimentalWarning)
            sampler = self._optuna.samplers.TPESampler(
                seed=episode_seed(self._seed, "trial", number),
                n_startup_trials=_RANDOM_TRIALS,
                constant_liar=True,  # keeps trials that run side by side apart
            )
        copy = self._optuna.create_study(direction="maximize", sampler=sampler)
        copy.add_trials(self._study.get_trials(deepcopy=False))
        copy.enqueue_trial(fixed)
        return dict(copy.ask(self._distributions).params)

    def _untried(self, draws: dict[str, float]) -> dict[str, float]:
        """Those draws, or else a combination near them that no trial has had."""
        orders = [
            [draws[key], *(i for i in range(len(each.values)) if i != draws[key])]
            for key, each in self._space.items()
        ]
        found = next(each for each in itertools.product(*orders) if each not in self._tried)
        return dict(zip(self._space, found, strict=True))

    def _enter(self, draws: dict[str, float]) -> None:
        self._study.enqueue_trial(draws)
        self._twins.append(self._study.ask(self._distributions))
        self._tried.add(tuple(draws[key] for key in self._space))

    def _shuffled(self, key: str, count: int) -> np.ndarray:
        return np.random.default_rng(derive_seed(self._seed, f"choices of {key}")).permutation(
            count
        )

    def _distribution(self, dimension: Dimension) -> Any:
        kinds = self._optuna.distributions
        if dimension.kind == "choices":
            return kinds.CategoricalDistribution(range(len(dimension.values)))
        kind = kinds.IntDistribution if dimension.is_whole else kinds.FloatDistribution
        return kind(*dimension.values, log=dimension.kind != "linear")


def _objective(merit: Standing) -> float:
    """The return, if it meets the requirements; else a number that keeps its place below those.

    The sampler and the pruner go by rank alone.
    """
    if not merit.compliance:
        return merit.mean_return
    breaches = -merit.restraint / (1 - merit.restraint)  # below 1
    return _UNMET * (merit.compliance - breaches + 1e-9 * math.asinh(merit.mean_return))
