"""Which options a study says mattered."""

import numpy as np

from rl_service.studies.influence import influences
from rl_service.studies.space import parse_space
from rl_service.studies.study import Study


def study_of(count, score, seed=0):
    space = parse_space(["gamma=0:1", "tau=0.1:0.9", "n_step=[1, 3, 5]"])
    study, luck = Study(None, {"train_steps": 9}, space, 1, count), np.random.default_rng(seed)
    for _ in range(count):
        trial = study.add_trial(
            {"gamma": luck.random(), "tau": luck.uniform(0.1, 0.9), "n_step": luck.integers(3)}
        )
        mean = score(trial.options) + luck.normal(0, 0.03)
        trial.runs[0].evaluations.append({"mean_return": mean, "faults": 0})
        trial.state = "complete"
    return study


def test_an_option_with_a_peak_inside_its_range_is_found_and_so_is_a_choice():
    first, *others = influences(study_of(24, lambda options: -abs(options["gamma"] - 0.5)))
    low, high = map(float, first.best.split(" to "))
    assert (first.option, first.is_clear) == ("gamma", True) and low < 0.5 < high
    assert not any(each.is_clear for each in others)
    first, *_ = influences(study_of(16, lambda options: options["n_step"] == 3))
    assert (first.option, first.is_clear, first.best) == ("n_step", True, "3")


def test_luck_is_rarely_called_an_effect_and_few_trials_never():
    claims = [influences(study_of(12, lambda _: 0, seed))[0].is_clear for seed in range(40)]
    assert sum(claims) <= 4
    assert influences(study_of(7, lambda options: options["gamma"])) == []
