"""The stretch sampler: whatever the log's order, a stretch is one episode's steps in a row."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from replay_kit import BACKENDS, ArrayBackend

from rl_service.replay.backends.base import open_backend
from rl_service.replay.samplers.stretches import STRETCH_STEPS, STRETCHES, StretchSampler

SPEC = tf.TensorSpec([5], tf.float32)  # an episode and a step, a flag, and those two as the tags
CAPACITY, SINGLES = 100, 40


def log_of(count, workers, lengths=(1, 2, 7, 31, 32, 33, 90)):
    """Workers that take their turns at random, each through one episode after another."""
    draw, rows, running, begun = np.random.default_rng(workers), [], {}, 0
    for worker in draw.integers(workers, size=count):
        if not running.get(worker):
            running[worker] = [(begun, step) for step in range(draw.choice(lengths))]
            begun += 1
        rows.append(running[worker].pop(0))
    return np.c_[rows, np.ones(count), rows].astype(np.float32)


def fill(sampler, items, chunk, first_key=0):
    for start in range(0, len(items), chunk):
        added = items[start : start + chunk]
        sampler.add(added, first_key + start + np.arange(len(added)))
    return sampler


def drawn(sampler, seed):
    return np.asarray(sampler.sample(SINGLES + STRETCHES * STRETCH_STEPS, seed).items)


def in_memory(capacity=CAPACITY):
    return StretchSampler(ArrayBackend(SPEC, capacity), capacity)


def assert_is_from(sample, held):
    """Returns its single steps, and its stretches' first ones."""
    newest = dict(held[:, :2].tolist())
    singles, stretches = sample[:SINGLES], sample[SINGLES:].reshape(STRETCH_STEPS, STRETCHES, -1)
    assert steps_of(sample) <= steps_of(held) and (singles[:, -1] == 1).all()
    for stretch in stretches.swapaxes(0, 1):
        episode, first = stretch[0, :2]
        wanted = first + np.arange(STRETCH_STEPS)
        assert (stretch[:, 0] == episode).all()
        np.testing.assert_array_equal(stretch[:, 1], np.minimum(wanted, newest[episode]))
        np.testing.assert_array_equal(stretch[:, -1], wanted <= newest[episode])
    return steps_of(singles), steps_of(stretches[0])


def steps_of(items):
    return set(map(tuple, items[:, :2].tolist()))


@pytest.fixture(scope="module", params=BACKENDS)
def shared_sampler(request):
    with contextlib.closing(open_backend(request.param, SPEC, CAPACITY).table) as table:
        yield StretchSampler(table, CAPACITY)


@pytest.fixture
def sampler(shared_sampler):
    shared_sampler.clear()
    return shared_sampler


@pytest.mark.parametrize(("workers", "chunk"), [(1, 65), (3, 39), (3, 130), (40, 78)])
def test_stretches_follow_their_episodes_while_the_ring_wraps(sampler, workers, chunk):
    items = log_of(390, workers)
    for end in range(chunk, len(items) + 1, chunk):
        fill(sampler, items[end - chunk : end], chunk, first_key=end - chunk)
        assert_is_from(drawn(sampler, seed=end), items[:end][-CAPACITY:])
    np.testing.assert_array_equal(items, log_of(390, workers))  # it wrote into none of them


def test_one_step_is_enough_and_a_clear_forgets_all(sampler):
    items = log_of(50, 1, lengths=[90])
    fill(sampler, items[:49], 49).clear()
    assert_is_from(drawn(fill(sampler, items[49:], 1), seed=0), items[49:])


def test_every_held_step_is_drawn_alone_and_as_a_start():
    items = log_of(250, 3)
    sampler, held = fill(in_memory(), items, 1), items[-CAPACITY:]
    draws = [assert_is_from(drawn(sampler, seed), held) for seed in range(80)]
    for kind in zip(*draws, strict=True):
        assert set().union(*kind) == steps_of(held)


def test_a_stretch_stops_at_a_gap_in_its_episode():
    items = np.delete(log_of(21, 1, lengths=[90]), 10, axis=0)
    stretches = drawn(fill(in_memory(), items, 4), seed=0)[SINGLES:].reshape(-1, STRETCHES, 5)
    last = np.where(stretches[0, :, 1] < 10, 9, 20)
    assert set(last) == {9, 20}
    np.testing.assert_array_equal(stretches[-1, :, 1], last)


def test_a_refill_of_the_held_steps_draws_as_the_unbroken_sampler_does():
    items = log_of(345, 3)
    unbroken = fill(in_memory(), items, 1)
    refilled = fill(in_memory(), items[-CAPACITY:], 64, first_key=len(items) - CAPACITY)
    for seed in range(5):
        np.testing.assert_array_equal(drawn(refilled, seed), drawn(unbroken, seed))
    assert not np.array_equal(drawn(unbroken, 0), drawn(unbroken, 1))


def test_keys_and_slots_may_be_large():
    items = log_of(300, 2)
    sampler = fill(in_memory(10_000), items, 50, first_key=10**10 - 150)
    assert_is_from(drawn(sampler, seed=0), items)


def test_single_steps_are_those_of_the_whole_sample():
    sampler = fill(in_memory(), log_of(150, 2), 50)
    whole = drawn(sampler, seed=3)
    whole[SINGLES:] = 0
    np.testing.assert_array_equal(sampler.single_steps(len(whole), seed=3), whole)


def test_a_step_that_is_not_usable_is_not_drawn_alone_and_ends_its_stretch():
    items = log_of(90, 1, lengths=[90])
    items[[30, 31, 70], 2] = 0
    sampler = fill(in_memory(), items, 7)
    for sample in (drawn(sampler, seed) for seed in range(10)):
        assert sample[:SINGLES, 2].all()
        stretches = sample[SINGLES:].reshape(STRETCH_STEPS, STRETCHES, -1)
        for first, real in zip(stretches[0, :, 1], stretches[..., -1].T, strict=True):
            end = min(step for step in (30, 31, 70, 90) if step >= first)
            np.testing.assert_array_equal(real, first + np.arange(STRETCH_STEPS) < end)
