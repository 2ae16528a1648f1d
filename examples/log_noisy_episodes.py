"""Stands in for a plant's logger: writes a Pendulum policy's noisy episodes to a CSV file.

python examples/log_noisy_episodes.py RUN log.csv
"""

import csv
import sys

import gymnasium
import numpy as np

from rl_service import load_policy

EPISODES = 100
NOISE = 0.4  # newton-metres, of a range of -2 to 2


def main(run_dir: str, output: str) -> None:
    policy, env = load_policy(run_dir, checkpoint="best"), gymnasium.make("Pendulum-v1")
    noise, total = np.random.default_rng(0), 0.0
    with open(output, "w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["Day", "Cos", "Sin", "Speed (rad/s)", "Torque (Nm)", "Score"])
        for day in range(EPISODES):
            observation, _ = env.reset(seed=day)
            is_over = False
            while not is_over:
                action = np.clip(policy(observation) + noise.normal(0, NOISE), -2, 2)
                following, reward, _, is_over, _ = env.step(action)
                log.writerow([day, *observation, *action, reward])
                observation, total = following, total + float(reward)
    print(f"Logged {EPISODES} episodes, with a mean return of {total / EPISODES:.1f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
