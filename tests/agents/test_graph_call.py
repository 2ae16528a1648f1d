"""`GraphCall` leans on TensorFlow's private names, so it is held to the public way."""

import contextlib
import gc
import sys

import numpy as np
import pytest
import tensorflow as tf
from agent_fixtures import (
    KINDS,
    Rows,
    assert_close,
    assert_same_state,
    make_agent,
    make_batch,
    update,
)

from rl_service.agents.base import Batch
from rl_service.learning.graph_call import GraphCall

SIGNATURE = [tf.TensorSpec(part.shape) for part in make_batch()]


def run(call, arguments):
    call.start(arguments)
    return call.wait()


def updating(agent):
    return lambda *parts: list(agent.update(Batch(Rows(*parts)._asdict())).metrics.values())


@pytest.mark.parametrize("kind", KINDS)
def test_updates_equal_those_of_a_tf_function_and_of_eager_code(kind):
    direct, public, eager = (make_agent(kind, learning_rate=0.003) for _ in range(3))
    call = GraphCall(updating(direct), SIGNATURE)
    function = tf.function(updating(public), input_signature=SIGNATURE, autograph=False)
    assert_same_state(direct, eager)  # tracing runs nothing

    for seed in range(4):
        batch = make_batch(seed)
        results = run(call, list(batch))
        np.testing.assert_array_equal(results, function(*batch))
        assert_close(results, list(update(eager, batch).values()))
    assert_same_state(direct, public)
    # Eager code runs in the order written, so this finds a read that a graph lets pass a write.
    for part in ("actor", "critic"):
        for name, expected in eager.state_dict()[part].items():
            assert_close(direct.state_dict()[part][name], expected, 1e-4, name)


def make_accumulator():
    total = tf.Variable([0.0, 0.0])

    def accumulate(rows, times):
        total.assign_add(tf.reduce_sum(rows, axis=0) * tf.cast(times, tf.float32))
        return [total.value(), times + 1]

    return total, GraphCall(accumulate, [tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int64)])


def test_call_sees_assignments_and_keeps_dtypes():
    total, call = make_accumulator()
    gc.collect()
    total.assign([10.0, 20.0])
    result, count = run(call, [np.ones((3, 2), np.float32), np.array(2**40)])
    assert (result.dtype, count.dtype, count) == (np.float32, np.int64, 2**40 + 1)
    total.assign([10.0, 20.0])
    assert run(call, [np.ones((1, 2), np.float32), np.array(2)])[0].tolist() == [12, 22]


def test_results_that_are_kept_do_not_change_with_later_calls():
    _, call = make_accumulator()
    results = [run(call, [np.ones((1, 2), np.float32), np.array(1)])[0] for _ in range(3)]
    assert np.array(results).tolist() == [[1, 1], [2, 2], [3, 3]]


def test_a_started_call_gives_the_same_results_and_leaves_other_ops_free():
    _, call = make_accumulator()
    call.start([np.ones((3, 2), np.float32), np.array(2)])
    assert call.pending == 1
    assert tf.add(1, 2).numpy() == 3
    assert call.wait()[0].tolist() == [6, 6]
    assert not call.pending
    assert run(call, [np.ones((1, 2), np.float32), np.array(1)])[0].tolist() == [7, 7]


def test_queued_calls_run_in_order_and_each_gives_its_own_results():
    total, call = make_accumulator()
    for times in range(1, 5):
        call.start([np.ones((1, 2), np.float32), np.array(times)])
    assert [call.wait()[0][0] for _ in range(2)] == [1, 3]
    call.drain()
    assert (call.pending, total.numpy().tolist()) == (0, [10, 10])


def test_calls_leave_no_memory_behind():
    _, call = make_accumulator()
    arguments, blocks = [np.ones((1, 2), np.float32), np.array(1)], []
    for _ in range(2):
        for _ in range(1000):
            run(call, arguments)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 500  # a call has four tensors


def test_an_error_in_a_started_call_is_raised_by_the_wait():
    call = GraphCall(lambda x: [tf.debugging.check_numerics(x, "bad input")], [tf.TensorSpec([1])])
    call.start([np.float32([np.nan])])
    with contextlib.suppress(tf.errors.InvalidArgumentError):  # if the first has failed by now
        call.start([np.float32([2])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad input"):
        call.wait()
    call.start([np.float32([1])])
    assert call.wait()[0] == 1
