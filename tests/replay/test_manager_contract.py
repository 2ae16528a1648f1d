"""Every method of `ReplayBufferManager`, with the same outcome on every backend."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from replay_kit import (
    BACKENDS,
    BUILT_IN,
    COUNTER_SPEC,
    FIRST,
    LAST,
    MID,
    episode,
    feed,
    sample_all,
    sampled_windows,
    windows_of,
)
from tf_agents.specs import ArraySpec, tensor_spec

from rl_service import ReplayBufferManager
from rl_service.errors import RunError, UsageError
from rl_service.storage import state as states

NESTED_SPEC = {
    "pair": (ArraySpec((2, 2), np.float64), ArraySpec((), np.bool_)),
    "image": ArraySpec((3,), np.uint8),
    "more": {"half": ArraySpec((1,), np.float16), "id": ArraySpec((), np.int64)},
}


def nested_value(ids):
    ids = np.asarray(ids)
    return {
        "pair": (np.multiply.outer(ids, np.full((2, 2), 1 / 3)), ids % 2 == 1),
        "image": np.add.outer(ids, [0, 100, 200]).astype(np.uint8),
        "more": {"half": ids[..., None].astype(np.float16), "id": ids + 2**60},
    }


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def test_creates_saves_and_loads(make_manager, backend, tmp_path):
    first = make_manager(backend)
    buffer, observer = first.create_replay_buffer()
    assert buffer.num_frames() == 0
    feed(observer, episode(0, 3), episode(1, 4, terminated=True))
    assert buffer.num_frames() == first.num_frames() == 7
    assert not (tmp_path / "buffer").exists()
    first.save_checkpoint()
    feed(observer, episode(2, 5))

    metadata = json.loads((tmp_path / "buffer/replay_buffer_metadata.json").read_text())
    expected = {"backend": backend, "capacity": 100, "sequence_length": 2, "num_frames": 7}
    assert expected.items() <= metadata.items()
    assert {"format_version", "data_spec"} <= metadata.keys()

    second = make_manager(backend, capacity=None)
    with pytest.raises(UsageError, match="already holds a saved buffer"):
        second.create_replay_buffer()
    buffer, observer = second.load_replay_buffer()
    assert buffer.num_frames() == 7
    assert sampled_windows(second) == {*windows_of(0, 3), *windows_of(1, 4)}
    feed(observer, episode(3, 2))
    assert second.get_replay_buffer_and_observer()[0].num_frames() == 9


def test_clear_and_load_checkpoint_act_on_the_buffer_in_use(make_manager, backend):
    manager = make_manager(backend)
    buffer, observer = manager.get_replay_buffer_and_observer()
    batches = buffer.as_dataset(50, 2).as_numpy_iterator()
    feed(observer, episode(0, 3))
    manager.save_checkpoint()
    assert set(next(batches)[0].observation[..., 0].flat) == {0}
    manager.clear()
    assert buffer.num_frames() == 0
    feed(observer, episode(1, 2))
    assert set(next(batches)[0].observation[..., 0].flat) == {1}
    manager.load_checkpoint()
    assert set(next(batches)[0].observation[..., 0].flat) == {0}
    assert buffer.num_frames() == 3


def test_dataset_shapes_and_refusals(make_manager, backend):
    manager = make_manager(backend)
    buffer, observer = manager.create_replay_buffer()
    with pytest.raises(tf.errors.OpError, match="no whole window yet"):
        next(iter(manager.get_dataset()))
    feed(observer, episode(0, 4))
    for dataset, outer in [
        (manager.get_dataset(), [64, 2]),
        (buffer.as_dataset(sample_batch_size=5, num_steps=2, num_parallel_calls=3), [5, 2]),
        (buffer.as_dataset(), [2]),
    ]:
        batch, info = next(iter(dataset))
        assert batch.observation.shape == dataset.element_spec[0].observation.shape == [*outer, 2]
        assert np.all(info.probabilities == 0.25)
    with pytest.raises(UsageError, match="num_steps is 3, but sequence_length is 2"):
        manager.get_dataset(num_steps=3)
    with pytest.raises(UsageError, match="batch_size is 0"):
        buffer.as_dataset(0)


@pytest.mark.parametrize("as_spec", [lambda spec: spec, tensor_spec.from_spec], ids=["np", "tf"])
def test_holds_any_nested_spec(make_manager, backend, as_spec):
    options = {"spec": as_spec(NESTED_SPEC), "sequence_length": 1, "capacity": 6}
    manager = make_manager(backend, **options)
    _, observer = manager.create_replay_buffer()
    observer(nested_value(0))
    observer(nested_value([1, 2, 3]))
    observer(nested_value([4]))
    observer(tf.nest.map_structure(tf.constant, nested_value(5)))
    tf.function(observer)(tf.nest.map_structure(tf.constant, nested_value([6, 7])))
    manager.save_checkpoint()

    manager.load_checkpoint()
    batch = sample_all(manager)
    ids = batch["more"]["id"] - 2**60
    assert set(ids) == {2, 3, 4, 5, 6, 7}
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_array_equal(a, b, strict=True), batch, nested_value(ids)
    )
    assert manager.get_dataset(4, num_steps=1).element_spec[0]["image"].shape == [4, 1, 3]


@pytest.mark.parametrize(
    ("size", "longest"), [(2, 5000), (4, 100), pytest.param(4, 5000, marks=pytest.mark.slow)]
)
def test_windows_stay_inside_episodes_as_the_capacity_wraps(make_manager, backend, size, longest):
    manager = make_manager(backend, capacity=20, sequence_length=size)
    _, observer = manager.create_replay_buffer()
    expected = []
    for number, length in enumerate([1, 2, longest, 1, 2, 1]):
        feed(observer, episode(number, length, terminated=number % 2))
        expected += windows_of(number, length, size)
    assert manager.num_frames() == 20
    assert sampled_windows(manager) == set(expected[-20:])
    manager.save_checkpoint()
    manager.load_checkpoint()
    assert sampled_windows(manager) == set(expected[-20:])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_snapshot_carries_only_the_filled_rows(make_manager, backend, size):
    source = make_manager("tf_uniform", capacity=100_000, sequence_length=size)
    running = episode(1, 6)
    feed(source.create_replay_buffer()[1], episode(0, 5), running[:4])
    state = source.state_dict()
    tree, arrays = states.split(state)  # only arrays and plain values
    assert sum(array.nbytes for array in arrays.values()) + len(json.dumps(tree)) < 2000

    copy = make_manager(backend, sequence_length=size, folder="other")
    copy.load_state_dict(states.join(json.loads(json.dumps(tree)), arrays))
    assert copy.num_frames() == 9
    assert states.digest(copy.state_dict()) == states.digest(state)
    feed(copy.get_replay_buffer_and_observer()[1], running[4:])
    observed = sample_all(copy).observation.reshape(-1, size, 2).tolist()
    assert {tuple(map(tuple, window)) for window in observed} == {
        *windows_of(0, 5, size),
        *windows_of(1, 6, size),
    }


def test_a_closed_manager_refuses_and_leaves_what_was_saved(backend, tmp_path):
    with ReplayBufferManager(COUNTER_SPEC, 10, tmp_path, backend=backend) as manager:
        _, observer = manager.create_replay_buffer()
        feed(observer, episode(0, 2))
        manager.save_checkpoint()
        feed(observer, episode(1, 2))
    manager.close()
    for use in (manager.save_checkpoint, manager.num_frames, lambda: feed(observer, episode(2, 1))):
        with pytest.raises(RunError, match="is closed"):
            use()
    with manager:
        assert manager.load_replay_buffer()[0].num_frames() == 2


@pytest.mark.parametrize("backend", BUILT_IN)
def test_a_moved_folder_loads_at_any_capacity(make_manager, backend, tmp_path, caplog):
    manager = make_manager(capacity=1000, folder="before")
    feed(manager.create_replay_buffer()[1], episode(0, 80))
    manager.save_checkpoint()
    shutil.move(tmp_path / "before", tmp_path / "buffer")
    assert sampled_windows(make_manager(backend, capacity=5000)) == set(windows_of(0, 80))
    assert not caplog.text
    assert sampled_windows(make_manager(backend, capacity=30)) == set(windows_of(0, 80)[-30:])
    assert "newest 30 of its 80 steps" in caplog.text


def test_batches_go_on_after_a_load_as_if_there_had_been_none(make_manager):
    def draw(manager):
        batches = manager.get_dataset(8).as_numpy_iterator()
        return [next(batches)[0].observation.tolist() for _ in range(3)]

    manager = make_manager("tf_uniform", capacity=20)
    feed(manager.create_replay_buffer()[1], episode(0, 33))
    before = draw(manager)
    manager.save_checkpoint()
    assert draw(manager) == draw(make_manager("tf_uniform", capacity=20)) != before
    assert draw(make_manager("tf_uniform", seed=1)) != draw(make_manager("tf_uniform"))


def test_a_short_window_is_filled_with_boundary_steps(make_manager):
    manager = make_manager(sequence_length=4)
    _, observer = manager.create_replay_buffer()
    # The first has its boundary step; the second is cut off by a reset.
    feed(observer, episode(0, 2), episode(1, 9)[:3], episode(2, 9)[:1])
    for _ in range(2):
        batch = sample_all(manager)
        for number in (0, 1):
            index = batch.observation[:, 0].tolist().index([number, 0])
            assert batch.observation[index, :, 1].tolist() == [0, 1, 2, 2]
            assert batch.step_type[index].tolist() == [FIRST, MID, LAST, LAST]
            assert batch.next_step_type[index].tolist() == [MID, LAST, FIRST, FIRST]
            assert batch.reward[index].tolist() == [1, 2, 0, 0]
        manager.save_checkpoint()
        manager.load_checkpoint()


def test_without_a_boundary_step_a_termination_stays_and_a_time_limit_goes(make_manager, caplog):
    manager = make_manager()
    _, observer = manager.create_replay_buffer()
    feed(observer, episode(0, 2, terminated=True)[:-1], episode(1, 2)[:-1])
    assert not caplog.text
    feed(observer, episode(2, 1))
    assert "no next observation" in caplog.text
    terminal = ((0, 1), (0, 1))
    assert sampled_windows(manager) == {
        ((0, 0), (0, 1)),
        terminal,
        ((1, 0), (1, 1)),
        ((2, 0), (2, 1)),
    }


@pytest.mark.parametrize("steps_between", [0, 2])
def test_loading_an_older_state_joins_nothing_to_a_running_episode(make_manager, steps_between):
    manager, steps = make_manager(), episode(0, 8)
    _, observer = manager.create_replay_buffer()
    feed(observer, steps[:3])
    manager.save_checkpoint()
    feed(observer, steps[3 : 3 + steps_between])
    manager.state_dict()
    manager.load_checkpoint()
    feed(observer, steps[3 + steps_between :])
    windows = windows_of(0, 8)
    assert sampled_windows(manager) == set(windows[:2] + windows[5:] if steps_between else windows)


def test_environments_that_leave_the_batch_are_not_waited_for(make_manager):
    manager = make_manager(sequence_length=3)
    _, observer = manager.create_replay_buffer()
    for steps in zip(episode(0, 9)[:2], episode(1, 9)[:2], strict=True):
        observer(tf.nest.map_structure(lambda *leaves: np.stack(leaves), *steps))
    feed(observer, episode(2, 1))
    assert sampled_windows(manager) == {windows_of(number, 1, 3)[0] for number in range(3)}
