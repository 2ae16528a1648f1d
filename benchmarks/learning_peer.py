"""SBX's SAC learning curve on HalfCheetah-v5, to set beside ours. Prints a JSON object a line.

    python benchmarks/learning_peer.py > sbx.jsonl

Each line holds the mean return of greedy episodes, from the same starts at every evaluation.
"""

import argparse
import json
import os
import sys

from peers import add_peer_python_flag, peer_python

ENV = "HalfCheetah-v5"
WARMUP_STEPS = 5_000
EVAL_SEED = 1234


def learn(options: argparse.Namespace) -> None:
    import gymnasium
    import sbx
    from stable_baselines3.common.evaluation import evaluate_policy

    model = sbx.SAC(
        "MlpPolicy",
        gymnasium.make(ENV),
        policy_kwargs={"net_arch": [256, 256]},
        learning_starts=WARMUP_STEPS,
        learning_rate=3e-4,
        qf_learning_rate=3e-4,
        batch_size=256,
        tau=0.005,
        gamma=0.99,
        seed=options.seed,
    )
    model.learn(WARMUP_STEPS)
    for done in range(0, options.train_steps, options.eval_interval):
        steps = min(options.eval_interval, options.train_steps - done)
        model.learn(steps, reset_num_timesteps=False)
        env = gymnasium.make(ENV)
        env.reset(seed=EVAL_SEED)
        mean, _ = evaluate_policy(model, env, options.eval_episodes, warn=False)
        print(json.dumps({"train_step": done + steps, "mean_return": float(mean)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train_steps", type=int, default=100_000)
    parser.add_argument("--eval_interval", type=int, default=10_000)
    parser.add_argument("--eval_episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--among_peers", action="store_true", help=argparse.SUPPRESS)
    add_peer_python_flag(parser)
    options = parser.parse_args()
    if min(options.train_steps, options.eval_interval, options.eval_episodes) < 1:
        parser.error("--train_steps, --eval_interval and --eval_episodes must each be at least 1")
    if options.among_peers:
        return learn(options)
    python = options.peer_python or peer_python()
    os.execv(python, [python, __file__, *sys.argv[1:], "--among_peers"])


if __name__ == "__main__":
    main()
