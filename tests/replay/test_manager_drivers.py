"""The observer, under the stock Actor and drivers."""

import numpy as np
import pytest
import tensorflow as tf
from replay_kit import BACKENDS, sampled_windows, windows_of
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TFPyEnvironment
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.train.actor import Actor
from tf_agents.trajectories import time_step

pytestmark = [
    pytest.mark.parametrize("backend", BACKENDS),
    pytest.mark.filterwarnings("ignore::RuntimeWarning:tf_agents.specs.array_spec"),
]


class CounterEnv(PyEnvironment):
    """Observes (episode, step). Episodes are numbered from 100 times their length."""

    def __init__(self, length):
        super().__init__(handle_auto_reset=True)
        self.length, self.episode, self.steps = length, 100 * length - 1, 0
        self.transitions = set()

    def observation_spec(self):
        return ArraySpec((2,), np.int64)

    def action_spec(self):
        return BoundedArraySpec((1,), np.float32, -1, 1)

    def _reset(self):
        self.episode, self.steps = self.episode + 1, 0
        return time_step.restart(np.array([self.episode, 0]))

    def _step(self, action):
        self.transitions.add(windows_of(self.episode, self.length)[self.steps])
        self.steps += 1
        make = time_step.truncation if self.steps == self.length else time_step.transition
        return make(np.array([self.episode, self.steps]), 1.0)


def assert_holds_every_step(manager, envs):
    assert manager.num_frames() == sum(len(env.transitions) for env in envs)
    taken = set().union(*(env.transitions for env in envs))
    windows = sampled_windows(manager)
    # Each environment's newest step may still wait for its next observation.
    assert windows <= taken
    assert taken - windows <= {max(env.transitions) for env in envs}


def test_actor(make_manager, backend):
    env = CounterEnv(3)
    policy = RandomPyPolicy(env.time_step_spec(), env.action_spec())
    manager = make_manager(backend, policy.collect_data_spec)
    _, observer = manager.create_replay_buffer()
    actor = Actor(env, policy, tf.Variable(0, dtype=tf.int64), 1, observers=[observer])
    for _ in range(20):
        actor.run()
    assert manager.num_frames() == 20
    assert_holds_every_step(manager, [env])


def test_py_driver_on_a_batch(make_manager, backend):
    envs = [CounterEnv(length) for length in (1, 2, 7)]
    env = BatchedPyEnvironment(envs, multithreading=False)
    policy = RandomPyPolicy(env.time_step_spec(), env.action_spec())
    manager = make_manager(backend, policy.collect_data_spec)
    PyDriver(env, policy, [manager.create_replay_buffer()[1]], max_steps=40).run(env.reset())
    assert_holds_every_step(manager, envs)


def test_dynamic_step_driver_and_dataset_in_one_graph(make_manager, backend):
    envs = [CounterEnv(length) for length in (2, 5)]
    env = TFPyEnvironment(BatchedPyEnvironment(envs, multithreading=False))
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    manager = make_manager(backend, policy.collect_data_spec)
    buffer, observer = manager.create_replay_buffer()
    driver = DynamicStepDriver(env, policy, [observer], num_steps=10)
    batches = iter(buffer.as_dataset(sample_batch_size=4, num_steps=2))

    @tf.function(autograph=False)
    def collect_and_sample():
        with tf.control_dependencies(tf.nest.flatten(driver.run())):
            return next(batches)[0].observation

    for _ in range(3):
        assert collect_and_sample().shape == [4, 2, 2]
    assert manager.num_frames() >= 30
    assert_holds_every_step(manager, envs)
