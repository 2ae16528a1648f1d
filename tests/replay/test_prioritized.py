"""Prioritized replay and samplers of one's own, through a manager."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from replay_kit import BUILT_IN, PLUGGED_IN, episode, feed, flip_a_byte, needs_reverb
from tf_agents.specs import ArraySpec

from rl_service.errors import DamageError, UsageError
from rl_service.replay.backends.base import open_backend
from rl_service.replay.backends.sum_tree import SumTree
from rl_service.replay.samplers.base import Sample, UniformSampler
from rl_service.replay.samplers.prioritized import PrioritizedSampler
from rl_service.replay.samplers.recent import RecentSampler

NUMBER = ArraySpec((), np.int64)
ERRORS = 1.0 + np.arange(30) % 7 * 3  # of the numbers 0 to 29


def priority(errors):
    return np.maximum(errors, PrioritizedSampler.floor) ** PrioritizedSampler.exponent


@pytest.fixture
def numbers(make_manager):
    def make(backend="tf_uniform", capacity=20, sampler="prioritized", **options):
        return make_manager(
            backend, NUMBER, capacity, sequence_length=1, sampler=sampler, **options
        )

    return make


def add(manager, values):
    manager.get_replay_buffer_and_observer()[1](np.asarray(values))


def draw(manager, size):
    return next(manager.get_dataset(size).as_numpy_iterator())


def taught(manager):
    """Holds the numbers 10 to 29, in a table that has wrapped."""
    for start in range(0, 30, 6):
        add(manager, range(start, start + 6))
    values, info = draw(manager, 600)
    np.testing.assert_array_equal(info.keys, values)
    manager.update_priorities(info.keys, -ERRORS[values])
    return manager


def assert_draws_in_proportion(manager, first, priorities):
    values, info = draw(manager, 8000)
    probabilities = priorities / priorities.sum()
    np.testing.assert_allclose(info.probabilities, probabilities[values - first], 1e-5)
    weights = probabilities[values - first] ** -PrioritizedSampler.correction
    np.testing.assert_allclose(info.weights, weights / weights.mean(), 1e-5)
    counts, expected = (
        np.bincount(values - first, minlength=len(probabilities)),
        probabilities * len(values),
    )
    # Chi-squared with up to 24 degrees of freedom passes 95 less than once in a billion times.
    assert np.sum((counts - expected) ** 2 / expected) < 95
    assert np.sum((counts - counts.mean()) ** 2 / counts.mean()) > 200  # so uniform would fail


@pytest.mark.parametrize("backend", BUILT_IN)
def test_draws_in_proportion_and_a_new_item_has_the_highest_priority(numbers, backend):
    manager = taught(numbers(backend))
    assert_draws_in_proportion(manager, 10, priority(ERRORS[10:]))
    add(manager, [30, 31])
    manager.update_priorities([10, 11, 99], [1e6] * 3)  # evicted, and never held
    assert_draws_in_proportion(manager, 12, priority(np.r_[ERRORS[12:], [ERRORS.max()] * 2]))


@pytest.mark.parametrize("backend", BUILT_IN)
def test_recent_favours_the_newest_alike_before_and_after_a_reload(numbers, backend):
    manager, wanted = numbers(backend, sampler="recent"), np.arange(11, 31) ** 1.5
    for start in range(0, 30, 6):
        add(manager, range(start, start + 6))
    manager.save_checkpoint()
    for _ in range(2):
        values, info = draw(manager, 8000)
        expected = wanted / wanted.sum() * len(values)
        assert np.sum((np.bincount(values - 10) - expected) ** 2 / expected) < 95
        np.testing.assert_allclose(info.probabilities, (wanted / wanted.sum())[values - 10], 1e-5)
        manager.load_checkpoint()


@needs_reverb
def test_reverb_need_not_rebuild_its_tree_late_in_a_run_with_recent(capfd):
    table = open_backend("reverb", tf.TensorSpec([1]), 4000).table
    with contextlib.closing(table):
        sampler = RecentSampler(table, 4000)
        sampler.add(np.zeros((4000, 1), "f"), np.arange(4000))
        sampler.sample(1, 0)
        sampler.add(np.ones((8000, 1), "f"), 10**8 + np.arange(8000))
        assert sampler.sample(50, 0).items.all()
    assert "approximation error" not in capfd.readouterr().err


@needs_reverb
def test_reverb_takes_up_the_priority_of_an_item_that_it_had_not_drawn(numbers):
    manager = numbers("reverb", capacity=30)
    add(manager, range(30))
    draw(manager, 1)
    manager.update_priorities(range(30), ERRORS)
    draw(manager, 2000)
    assert_draws_in_proportion(manager, 0, priority(ERRORS))


@pytest.mark.parametrize("by_state", [False, True], ids=["folder", "state_dict"])
@pytest.mark.parametrize(
    ("backend", "capacity"),
    [("tf_uniform", 12), ("tf_uniform", 50), pytest.param("reverb", 15, marks=needs_reverb)],
)
def test_priorities_survive_another_sampler_capacity_and_backend(
    numbers, backend, capacity, by_state
):
    def hand_over(old, new):
        if by_state:
            new.load_state_dict(old.state_dict())
        else:
            old.save_checkpoint()
            new.load_checkpoint()
        return new

    between = hand_over(taught(numbers()), numbers(PLUGGED_IN, sampler="uniform"))
    add(between, [30])
    last = hand_over(between, numbers(backend, capacity))
    first = 31 - min(capacity, 20)
    assert_draws_in_proportion(last, first, priority(np.r_[ERRORS[first:], ERRORS.max()]))


def test_a_load_draws_what_the_saver_would_have(numbers, tmp_path):
    saver = taught(numbers())
    saver.save_checkpoint()
    saver.update_priorities([15], [40.0])
    saver.save_checkpoint()
    tf.nest.map_structure(np.testing.assert_array_equal, draw(numbers(), 50), draw(saver, 50))

    (file,) = (tmp_path / "buffer").glob("priorities-*")
    flip_a_byte(file)
    with pytest.raises(DamageError, match=file.name):
        saver.load_checkpoint()
    assert saver.num_frames() == 20


def test_a_graph_can_update_the_priorities_of_windows(make_manager):
    manager = make_manager("tf_uniform", sampler="prioritized", sequence_length=3)
    feed(manager.create_replay_buffer()[1], episode(0, 4), episode(1, 4))
    batches = iter(manager.get_dataset(200))

    @tf.function(autograph=False)
    def learn():
        batch, info = next(batches)
        manager.update_priorities(info.keys, 1e9 * tf.cast(batch.observation[:, 0, :1], "float32"))

    learn()
    assert set(next(batches)[0].observation[:, 0, 0].numpy()) == {1}


@pytest.mark.parametrize(
    ("keys", "errors"), [([12], [np.nan]), ([12], [1e300]), ([12, 13], [1.0]), ([0.5], [12])]
)
def test_bad_priorities_are_refused_and_change_nothing(numbers, keys, errors):
    manager = taught(numbers())
    with pytest.raises(UsageError, match="update_priorities"):
        manager.update_priorities(keys, errors)
    assert_draws_in_proportion(manager, 10, priority(ERRORS[10:]))


class Newest(UniformSampler):
    def add(self, items, keys):
        self._newest = items[-1:]

    def sample(self, batch_size, seed):
        return Sample(self._newest.repeat(batch_size, axis=0))


class Forgetful(UniformSampler):
    def update_priorities(self, keys, errors):
        pass


@pytest.mark.parametrize("sampler", [Newest, f"{__name__}:Newest"])
def test_a_sampler_of_ones_own(numbers, sampler):
    manager = numbers(sampler=sampler)
    add(manager, range(5))
    assert draw(manager, 3)[0].tolist() == [4, 4, 4]
    with pytest.raises(UsageError, match="Newest has no priorities"):
        manager.update_priorities([0], [1.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "prioritised"}, "Did you mean.*prioritized"),
        ({"sampler": 3}, "a name or a class"),
        ({"sampler": slice}, "not a Sampler"),
        ({"sampler": dict}, "Could not build"),
        ({"sampler": Forgetful}, "needs state_dict"),
        ({"backend": PLUGGED_IN}, f"sample_by_priority, which {PLUGGED_IN} lacks"),
    ],
)
def test_refusals(numbers, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        numbers(**options).create_replay_buffer()
    assert not (tmp_path / "buffer").exists()


@pytest.mark.parametrize("size", [1, 4096, 4097, 70_001])
def test_the_tree_finds_what_a_running_sum_would(size):
    draws, tree = np.random.default_rng(size), SumTree(size)
    tree.set(np.arange(size), draws.random(size) * 1e30)  # of which no trace may stay
    values = draws.random(size) * (draws.random(size) < 0.3)
    values[size // 2] = 1
    tree.set(np.arange(size), values)
    shares = draws.random(500)
    slots, probabilities = tree.find(np.r_[shares, 0, 1])
    np.testing.assert_array_equal(slots[:-2], values.cumsum().searchsorted(shares * values.sum()))
    np.testing.assert_allclose(probabilities, values[slots] / values.sum())
    assert probabilities.min() > 0
