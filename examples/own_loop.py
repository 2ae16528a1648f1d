"""Stock TF-Agents SAC on Pendulum, with replay that survives. Run it again to resume."""

import argparse
from pathlib import Path

import tensorflow as tf
from tf_agents.agents import SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.environments import suite_gym
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.train import Actor, Learner
from tf_agents.train.utils import spec_utils, train_utils

from rl_service import ReplayBufferManager


def make_agent(env):
    observation, action, time_step = spec_utils.get_tensor_specs(env)
    return SacAgent(
        time_step,
        action,
        critic_network=CriticNetwork((observation, action), joint_fc_layer_params=(64, 64)),
        actor_network=ActorDistributionNetwork(
            observation,
            action,
            fc_layer_params=(64, 64),
            continuous_projection_net=TanhNormalProjectionNetwork,
        ),
        actor_optimizer=tf.keras.optimizers.legacy.Adam(1e-3),
        critic_optimizer=tf.keras.optimizers.legacy.Adam(1e-3),
        alpha_optimizer=tf.keras.optimizers.legacy.Adam(1e-3),
        target_update_tau=0.005,
        gamma=0.99,
        train_step_counter=train_utils.create_train_step(),
    )


def train(folder, backend, steps, warmup=256, save_interval=500):
    env = suite_gym.load("Pendulum-v1")
    agent = make_agent(env)
    step = agent.train_step_counter
    spec = agent.collect_data_spec

    with ReplayBufferManager(spec, 100_000, folder / "replay", backend=backend) as replay:
        buffer, observer = replay.get_replay_buffer_and_observer()
        policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
        actor = Actor(env, policy, step, steps_per_run=1, observers=[observer])
        learner = Learner(  # restores the agent and its step, and saves them
            str(folder),
            step,
            agent,
            lambda: buffer.as_dataset(sample_batch_size=256, num_steps=2),
            checkpoint_interval=save_interval,
        )
        print(f"From train step {step.numpy()}, with {buffer.num_frames()} frames")

        while buffer.num_frames() < warmup:
            actor.run()
        while step.numpy() < steps:
            actor.run()
            learner.run(iterations=1)
            if step.numpy() % save_interval == 0:
                replay.save_checkpoint()
        print(f"To train step {step.numpy()}, with {buffer.num_frames()} frames")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--steps", type=int, default=1000)
    train(**vars(parser.parse_args()))
