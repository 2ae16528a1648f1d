"""Trains `frugal` at its defaults on Gymnasium's tasks, and scores the policy that a user gets.

Each result is added to --results as it ends, and one that is there already is not run again.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

from common import Result, Results, grouped, row
from matplotlib.figure import Figure

from rl_service import ExperimentEvaluator, Observer, TrainConfig, train

BUDGETS = {
    "Hopper-v5": 50_000,
    "Walker2d-v5": 50_000,
    "HalfCheetah-v5": 20_000,
    "Pendulum-v1": 3_000,
}
# Where the defaults have changed since seed 51 was seen, the seeds are later ones.
FIRST_SEEDS = {"Hopper-v5": 81, "HalfCheetah-v5": 71}
POINTS = 15  # of a curve


class Curve(Observer):
    """The returns of the training episodes, by the stretch of the budget in which each ended."""

    def __init__(self, budget: int) -> None:
        self._width, self._steps = math.ceil(budget / POINTS), 0
        self._ends: dict[int, list[tuple[int, float]]] = {}

    def on_episode(self, episode: Any) -> None:
        self._steps += episode.length
        stretch = self._ends.setdefault(math.ceil(self._steps / self._width), [])
        stretch.append((self._steps, episode.total_reward))

    def points(self) -> list[list[float]]:
        return [
            [ends[-1][0], round(statistics.fmean(total for _, total in ends), 1)]
            for ends in self._ends.values()
        ]


def run(job: Result) -> Result:
    options = {"env": job["task"], "env_steps": job["steps"], "seed": job["seed"]}
    curve = Curve(job["steps"])
    with tempfile.TemporaryDirectory() as folder:
        config = TrainConfig(agent="frugal", run_dir=folder, replay_backend="tf_uniform", **options)
        train(config, [curve])
        score = ExperimentEvaluator(folder).evaluate(job["episodes"]).to_json()["mean_return"]
    return {"score": round(score, 1), "curve": curve.points()}


def print_table(results: list[Result]) -> None:
    print(row("Task", "Simulator steps", "Seeds", "Score of each", "Mean", "Lowest"))
    print("|---|--:|---|---|--:|--:|")
    for (task, steps), runs in grouped(results, "task", "steps").items():
        seeds, scores = zip(*sorted((x["seed"], x["score"]) for x in runs), strict=True)
        cells = ", ".join(map(str, seeds)), "; ".join(f"{x:,.0f}" for x in scores)
        print(
            row(
                task,
                f"{steps:,}",
                *cells,
                f"{statistics.fmean(scores):,.0f}",
                f"{min(scores):,.0f}",
            )
        )


def draw(results: list[Result], path: Path) -> None:
    figure, tasks = Figure(figsize=(9, 6), layout="constrained"), grouped(results, "task")
    for place, ((task,), runs) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(math.ceil(len(tasks) / 2), 2, place, title=task)
        for each in runs:
            (line,) = axes.plot([x for x, _ in each["curve"]], [y for _, y in each["curve"]])
            axes.scatter(each["steps"], each["score"], color=line.get_color())
    figure.suptitle("A line is a seed's training episodes, and a dot is its score")
    figure.supxlabel("Simulator steps")
    figure.supylabel("Return")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", default=BUDGETS, help="none: only print the table")
    parser.add_argument("--steps", type=int, help="of each run (the task's own, or 10,000)")
    parser.add_argument("--seeds", nargs="+", type=int, help="(five, as in docs/results.md)")
    parser.add_argument(
        "--episodes", type=int, help="(20, or 100 where the budget is under 10,000)"
    )
    parser.add_argument("--results", type=Results, default="from_nothing.jsonl")
    parser.add_argument("--figure", type=Path, default=Path("from_nothing.png"))
    args = parser.parse_args()
    for task in args.tasks:
        steps = args.steps or BUDGETS.get(task, 10_000)
        episodes = args.episodes or (100 if steps < 10_000 else 20)
        first = FIRST_SEEDS.get(task, 51)
        for seed in args.seeds or range(first, first + 5):
            args.results.of({"task": task, "steps": steps, "seed": seed, "episodes": episodes}, run)
    print_table(args.results.stored())
    draw([each for each in args.results.stored() if each["task"] in BUDGETS], args.figure)


if __name__ == "__main__":
    main()
