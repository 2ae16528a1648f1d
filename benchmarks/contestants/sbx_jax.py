"""SBX, with no logging and no checkpoints."""

import jax
import sbx

from contestants.baselines import arguments, fill
from contestants.job import Job
from contestants.stopwatch import Stopwatch


def main(job: Job) -> None:
    model = {"sac": sbx.SAC, "ddpg": sbx.DDPG}[job.agent](**arguments(job))
    policy = model.policy
    weights = jax.tree.leaves([policy.actor_state.params, policy.qf_state.params])
    job.check_weight_count(sum(each.size for each in weights if each.dtype == "float32"))

    def optimizer_steps() -> dict[str, int]:
        actor, critic = policy.actor_state, policy.qf_state
        return {"actor_updates": int(actor.step), "critic_updates": int(critic.step)}

    fill(model.replay_buffer, job)
    Stopwatch(job, optimizer_steps).attach()
    model.learn(10**9)


if __name__ == "__main__":
    main(Job.from_command_line())
