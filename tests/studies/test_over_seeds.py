import numpy as np
import pytest

from rl_service.evaluation.statistics import _expanded_tail, interval_of_mean
from rl_service.studies import over_seeds


@pytest.fixture
def stats():
    return pytest.importorskip("scipy.stats")


@pytest.mark.parametrize("count", [1, 3, 4, 7, 10, 21])
def test_the_iqm_is_scipys_trimmed_mean(stats, count):
    values = np.random.default_rng(count).lognormal(size=count)
    assert over_seeds.interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_the_chance_to_beat_is_mann_whitneys_with_ties(stats):
    ours, theirs = [3, 1, 4, 4, 9], [2, 4, 1, 0]
    expected = stats.mannwhitneyu(ours, theirs).statistic / 20
    assert over_seeds.chance_to_beat(ours, theirs) == pytest.approx(expected)
    assert over_seeds.chance_to_beat(theirs, ours) == pytest.approx(1 - expected)


def test_intervals_are_scipys_bootstrap_at_the_widened_level(stats):
    values = np.random.default_rng(0).lognormal(size=12)
    level = 1 - 2 * stats.norm.cdf(-stats.t.ppf(0.975, 11) * (12 / 11) ** 0.5)
    assert 1 - 2 * _expanded_tail(12) == pytest.approx(level, abs=5e-4)
    for ours, statistic in [
        (interval_of_mean, np.mean),
        (over_seeds.interval_of_iqm, lambda x, axis: stats.trim_mean(x, 0.25, axis)),
    ]:
        options = {"method": "percentile", "confidence_level": level, "rng": 1}
        theirs = stats.bootstrap([values], statistic, **options).confidence_interval
        assert ours(values) == pytest.approx(tuple(theirs), rel=0.04)


def test_a_difference_has_the_luck_of_seeds_but_not_that_which_episodes_share(stats):
    generator = np.random.default_rng(1)
    weather = generator.normal(0, 100, 40)
    ours, theirs = (generator.normal(mean, 1, (20, 1)) + weather for mean in (1, 0))
    expected = stats.ttest_ind(ours.mean(axis=1), theirs.mean(axis=1)).confidence_interval()
    difference = over_seeds.group_difference(ours, theirs)
    assert difference.ci95 == pytest.approx(tuple(expected), abs=0.06)


def test_equal_groups_of_five_seldom_get_a_verdict(monkeypatch):
    monkeypatch.setattr(over_seeds, "RESAMPLES", 1000)
    generator = np.random.default_rng(2)
    pairs = generator.normal(size=(300, 2, 5, 1)) + generator.normal(0, 0.5, (300, 2, 5, 10))
    assert 1 <= sum(abs(over_seeds.group_difference(*pair).sign) for pair in pairs) <= 15
