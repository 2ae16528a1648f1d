"""A run's evaluations, its trial and a study's ranking all look at limits before returns."""

import pytest

from rl_service.errors import UsageError
from rl_service.reports.decision import decision_rows
from rl_service.studies.compare import compare
from rl_service.training.evaluations.contest import Contest
from rl_service.training.evaluations.decision import PairedTrial, decision_of
from support.guarded_plants import PLANT, STEPS
from support.training_runs import metrics, resume, train

PLANTS = "support.guarded_plants"


def arm(mean, broken, lengths=(100, 100), share=0.05):
    steps = {"heat": {"allowed_share": share, "broken": broken, "checked": [100] * len(broken)}}
    returns = [mean] * len(broken)
    figures = {"mean_return": mean, "returns": returns, "starts": ["a"] * len(broken)}
    return figures | {"lengths": list(lengths), "limit_steps": steps}


@pytest.mark.parametrize(
    ("evaluations", "best"),
    [
        ([(9, [6, 5]), (1, [5, 5]), (99, [0, 11])], 1),
        ([(1, [0, 0]), (2, [10, 0])], 1),  # within its share, a breach costs nothing
        ([(9, [30, 30]), (1, [20, 20]), (5, [25, 25])], 1),
        ([(1, [0, 50]), (2, [6])], 0),  # on the episodes that both had
    ],
)
def test_the_best_evaluation(evaluations, best):
    contest = Contest()
    for step, figures in enumerate(evaluations):
        contest.enter(arm(*figures), lambda step=step: {"train_step": step}, tries_patience=True)
    assert contest.best["train_step"] == best


@pytest.mark.parametrize(
    ("policy", "controller", "expected"),
    [
        (arm(9, [6, 6]), arm(1, [0, 0]), (True, "breaks_limits")),
        (arm(9, [5, 5]), arm(1, [0, 0]), (False, "trial")),
        (arm(9, [8, 8]), arm(1, [9, 9]), (False, "trial")),
        (arm(9, [8, 8]), arm(1, [7, 7, 99]), (True, "breaks_limits")),
        (arm(1, [0, 0]), arm(9, [6, 6]), (False, "keeps_limits")),
        (arm(1, [8, 8]), arm(9, [9, 9]), (True, "loss")),
        (arm(1, [0, 0], lengths=[3, 100]), arm(9, [6, 6]), (True, "loss")),
    ],
)
def test_the_trial(policy, controller, expected):
    decision = decision_of(None, PairedTrial(1, policy, controller))
    assert (decision["falls_back"], decision["reason"]) == expected
    assert decision_rows(decision)["Trial's limits"].startswith("heat broken on")


def limited_to(most):
    return PLANT | {"limits": {"power": {"max": most}}}


def test_a_return_that_breaks_a_limit_stops_no_run_and_other_limits_begin_the_contest_anew(
    tmp_path,
):
    options = {"env": f"{PLANTS}:Tank", "stop_at_return": -1, "eval_interval": 10}
    assert train(tmp_path, **options, plant=limited_to(5), train_steps=20).train_step == 20
    event = metrics(tmp_path, "eval")[-1]
    assert event["limits"]["power"]["broken_steps"] == STEPS * len(event["returns"])
    assert "valve" in event["travel"]
    result = resume(tmp_path, plant=limited_to(95), train_steps=90, allow_config_change=True)
    assert (result.train_step, result.best_train_step) == (30, 30)


def test_compare_ranks_by_requirements_and_wants_one_plant_file(tmp_path):
    plant = {"limits": {"power": {"max": 90}}}
    train(tmp_path / "a", env=f"{PLANTS}:Tank", plant=plant, train_steps=2)
    result = compare([tmp_path / "a"], [f"{__name__}:flat_out"], episodes=6)
    run, baseline = result.to_json()["groups"]
    assert run["runs"] and run["mean_return"] < baseline["mean_return"]
    assert run["requirements"][0]["met"] and baseline["limits"]["power"]["share"] == 1
    assert "meets more of the requirements" in str(result) and not run["passed"]

    train(tmp_path / "b", env=f"{PLANTS}:Tank", plant=limited_to(50), train_steps=2)
    with pytest.raises(UsageError, match="with --plant"):
        compare([tmp_path / "a", tmp_path / "b"])


def flat_out(observation):
    return [100.0]
