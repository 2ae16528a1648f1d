"""What a study remembers of its trials. All of it is plain values."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rl_service.evaluation.verdict import Standing, standing

RUNNING, COMPLETE, PRUNED, DIVERGED, FAILED = "running", "complete", "pruned", "diverged", "failed"


@dataclass
class Run:
    """One seed of a trial."""

    seed: int
    env_steps: int = 0
    is_finished: bool = False
    # Each has train_step, env_steps, thousandths (of the budget), mean_return, faults and steps;
    # and, unless it is from an earlier release, the starts of its episodes, its limits' overshoots,
    # its amounts, and the number of those that `no_worse` finds it worse_in.
    evaluations: list[dict[str, Any]] = field(default_factory=list)

    def best(self, count: int | None = None) -> dict[str, Any]:
        """Of the first `count` evaluations, the one that the trainer keeps as its best."""
        scored = [each for each in self.evaluations[:count] if each["mean_return"] is not None]
        none = {"mean_return": None, "faults": 0}
        return max(scored, key=lambda it: standing_of(it | {"worse_in": 0}), default=none)


def standing_of(evaluation: dict[str, Any]) -> Standing:
    return standing(
        evaluation["mean_return"],
        evaluation["faults"],
        overshoots=evaluation.get("overshoots", ()),
        worse_in=evaluation.get("worse_in", 0),
    )


@dataclass
class Trial:
    number: int
    draws: dict[str, float]  # as the sampler knows them
    options: dict[str, Any]  # as `train` does
    runs: list[Run]
    state: str = RUNNING
    error: str | None = None

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Trial":
        runs = [Run(**run) for run in document.pop("runs")]
        return cls(**document, runs=runs)

    @property
    def score(self) -> float | None:
        """Its seeds' best evaluations, averaged; so far, if it was pruned. None is the worst."""
        means = [run.best()["mean_return"] for run in self.runs if run.evaluations]
        return fmean(means) if means and None not in means and not self.error else None

    @property
    def faults(self) -> int:
        """Of the evaluations that make its score."""
        return sum(run.best()["faults"] for run in self.runs)

    @property
    def standing(self) -> Standing:
        """With the requirements as its worst seed meets them."""
        seeds = [standing_of(run.best()) for run in self.runs]
        return standing(self.score, self.faults)._replace(
            compliance=min(each.compliance for each in seeds),
            restraint=min(each.restraint for each in seeds),
        )

    @property
    def env_steps(self) -> int:
        return sum(run.env_steps for run in self.runs)

    @property
    def evaluation_steps(self) -> int:
        return sum(each["steps"] for run in self.runs for each in run.evaluations)

    @property
    def next_run(self) -> Run | None:
        return next((run for run in self.runs if not run.is_finished), None)
