"""A study ranks, prunes and samples by the plant file's requirements before the return."""

import pytest

from rl_service.studies.search_state import SearchState
from rl_service.studies.space import parse_space
from rl_service.studies.study import Study
from rl_service.studies.yardstick import Yardstick
from support.guarded_plants import STEPS

pytest.importorskip("optuna")

PLANTS = "support.guarded_plants"


def play(study, trials, figures):
    """The higher a trial's gamma, the higher its return."""
    state = SearchState(study.space, 0, [])
    for _ in range(trials):
        trial = study.add_trial(state.draw())
        gamma = trial.options["gamma"]
        evaluation = {"thousandths": 111, "mean_return": gamma, "faults": 0, "steps": 0}
        trial.runs[0].evaluations.append(evaluation | figures(gamma))
        trial.state = "pruned" if state.is_behind(trial) else "complete"
        state.close(trial)


def test_the_search_closes_in_on_the_best_that_keeps_the_limits(tmp_path):
    study = Study.plan(tmp_path, {"train_steps": 90}, parse_space(["gamma=0:1"]), 1)
    play(study, 25, lambda gamma: {"overshoots": [max(gamma - 0.4, 0)]})
    assert 0.35 < study.winner.options["gamma"] <= 0.4
    assert sum(trial.options["gamma"] > 0.7 for trial in study.trials[10:]) <= 3


def test_no_worse_holds_trials_against_the_baseline_on_their_own_episodes(tmp_path):
    options = {"env": f"{PLANTS}:Tank", "train_steps": 90, "eval_episodes": 2}
    options["plant"] = {"no_worse": {"power": "10%"}}
    study = Study.plan(tmp_path, options, parse_space(["gamma=[0.41, 0.43, 0.45]"]), 1)
    play(study, 3, lambda gamma: {"amounts": {"power": {"power": 100 * gamma * STEPS}}})
    for trial in study.trials:
        trial.state = "complete"
    yardstick = Yardstick.measure(study, f"{PLANTS}:steady", lambda: None)
    assert (study.winner.options["gamma"], yardstick.steps) == (0.43, 2 * STEPS)
    Yardstick.measure(study, "none", lambda: None)
    assert study.winner.options["gamma"] == 0.45
