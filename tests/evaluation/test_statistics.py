import numpy as np
import pytest

from rl_service.evaluation.statistics import paired_difference, spread


def test_pairing_removes_the_luck_of_the_episode():
    generator = np.random.default_rng(0)
    luck = generator.normal(0, 100, 30)
    difference = paired_difference(luck + generator.normal(1, 0.1, 30), luck)
    assert 0.9 < difference.ci95[0] < difference.mean < difference.ci95[1] < 1.1
    assert difference.sign == 1


@pytest.mark.parametrize(("count", "t"), [(20, 2.093), (250, 1.970)])
def test_the_interval_is_students_on_normal_data(count, t):
    values = np.random.default_rng(1).normal(size=count)
    low, high = paired_difference(values, np.zeros(count)).ci95
    assert (high - low) / 2 == pytest.approx(t * spread(values) / count**0.5, rel=0.04)


def test_equal_policies_get_a_false_verdict_about_one_time_in_twenty():
    """Plain percentiles of eight episodes give one in nine."""
    samples = np.random.default_rng(2).normal(size=(1000, 8))
    false_verdicts = sum(abs(paired_difference(each, np.zeros(8)).sign) for each in samples)
    assert 30 <= false_verdicts <= 75


def test_the_interval_repeats_and_degenerate_samples_have_honest_ones():
    values = [1.0, 5.0, 2.5, 7.0, 0.3, 0.11, 9.4]
    assert paired_difference(values, [0] * 7) == paired_difference(values, [0] * 7)
    assert paired_difference(values, values).ci95 == (0, 0)
    assert paired_difference(values, values).sign == 0
    assert paired_difference([3.0], [1.0]).ci95 is None
    assert spread([3.0]) is None
