"""Stable-Baselines3's SAC, with no logging and no checkpoints."""

import torch
from stable_baselines3 import SAC

from contestants.baselines import arguments, fill
from contestants.job import Job
from contestants.stopwatch import Stopwatch


def main(job: Job) -> None:
    # Two savings that a user in a hurry would make. Neither changes the algorithm.
    torch.distributions.Distribution.set_default_validate_args(False)
    model = SAC(**arguments(job, optimizer_kwargs={"fused": True}))
    networks = {"actor": model.actor, "critic": model.critic}
    weights = [each for network in networks.values() for each in network.parameters()]
    job.check_weight_count(sum(each.numel() for each in weights if each.dtype == torch.float32))

    def optimizer_steps() -> dict[str, int]:
        return {
            f"{name}_updates": int(network.optimizer.state[next(network.parameters())]["step"])
            for name, network in networks.items()
        }

    fill(model.replay_buffer, job)
    Stopwatch(job, optimizer_steps).attach()
    model.learn(10**9)


if __name__ == "__main__":
    main(Job.from_command_line())
