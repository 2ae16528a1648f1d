"""`frugal` in race.py, at its defaults for the budget. It logs, journals and saves as usual."""

import sys
from typing import Any

import rl_service
from contestants.course import EVERY, Judge
from contestants.job import ENV
from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.chain import Turn
from rl_service.training.evaluations.trigger import Evaluations


class StepCount(rl_service.Observer):
    total = 0

    def on_step(self, step: Any) -> None:
        self.total += 1


def main(agent: str, seed: int, budget: int) -> None:
    steps, judge, usual = StepCount(), Judge(), Evaluations.evaluate

    # The run's own evaluation is the moment at which the actor is at rest.
    def evaluate(self: Evaluations, actor: Any, *others: Any) -> dict[str, Any]:
        def act(seen: Any) -> Any:
            return actor.greedy(Turn(actor.chain, NUMPY, {"observation": seen[None]}))[0]

        judge.report(steps.total, act)
        return usual(self, actor, *others)

    Evaluations.evaluate = evaluate
    config = rl_service.TrainConfig(
        agent=agent,
        env=ENV,
        env_steps=budget,
        seed=seed,
        run_dir="run",
        replay_backend="tf_uniform",
        eval_interval=EVERY * (4 if budget <= 25_000 else 2),  # its default updates a step
        eval_episodes=1,
    )
    rl_service.train(config, [steps])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
