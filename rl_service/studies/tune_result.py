"""The outcome of `tune`, as JSON and in words."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from rl_service.evaluation.scoreboard import Group
from rl_service.reports import text
from rl_service.reports.requirements import requirement_rows, restlessness
from rl_service.reports.tables import (
    MET,
    NOT_MET,
    Rows,
    aligned,
    counted,
    estimate,
    listed,
    number,
)
from rl_service.studies.compare_result import Comparison
from rl_service.studies.influence import FEWEST_TRIALS, Influence, influences
from rl_service.studies.study import Study
from rl_service.studies.trials import Trial

CHOSEN = (
    "The winner's seeds are those that chose it, and may have been lucky. So the verdict holds for "
    "these weights; training on a new seed shows whether it holds for their options."
)
_MOST_LISTED = 10  # on a terminal


@dataclasses.dataclass(frozen=True)
class Findings:
    study: Study
    winner: Trial
    fresh: Comparison  # the winner and the baseline, on episodes that no trial met
    baseline_steps: int = 0  # on the trials' episodes, for `no_worse`

    @property
    def group(self) -> Group:
        return next(group for group in self.fresh.groups if group.runs)

    @property
    def baseline(self) -> Group | None:
        return next((group for group in self.fresh.groups if not group.runs), None)

    @functools.cached_property
    def board(self) -> Comparison:
        """The winner and then its baseline, whichever ranks higher."""
        groups = [dataclasses.replace(self.group, name="The winner", role="Winner")]
        groups += [dataclasses.replace(self.baseline, role="Baseline")] if self.baseline else []
        return dataclasses.replace(self.fresh, groups=groups)

    @property
    def caveats(self) -> list[str]:
        return [CHOSEN, *text.caveats(self.board)]

    @property
    def passed(self) -> bool:
        return self.fresh.has_passed(self.group)

    @property
    def verdict(self) -> str:
        return f"{self.conclusion} {self.fresh.outcome(self.group)}".rstrip()

    @property
    def conclusion(self) -> str:
        fresh = (
            f"{number(self.group.mean_return)} on {counted(self.fresh.episodes, 'fresh episode')}"
        )
        lead = f"Trial {self.winner.number} wins, and scores {fresh}"
        if not self.baseline:
            return f"{lead}."
        match = self.group.against(self.baseline)
        moves = restlessness(self.group.restless)
        aside = f" Against that, the winner {moves}." * bool(moves)
        if match.obstacle or not (gap := match.difference):
            return f"{lead}. No verdict against {self.baseline.name}: {match.obstacle}.{aside}"
        above = "are better than" if self.passed and not moves else "earn more than"
        word = {1: above, -1: "are worse than", 0: "are not clearly apart from"}[match.sign]
        amount = estimate(gap, self.group.gain_share(self.baseline))
        return f"{lead}: these weights {word} {self.baseline.name}. The gain is {amount}.{aside}"

    @property
    def checkpoints(self) -> list[tuple[Path, int]]:
        """The weights that were scored: each seed's run in the study's folder, and its step."""
        runs = [path.relative_to(self.study.folder) for path in self.group.runs]
        return [
            (run, each.train_step or 0) for run, each in zip(runs, self.group.scores, strict=True)
        ]

    @functools.cached_property
    def influences(self) -> list[Influence]:
        return influences(self.study)

    @property
    def what_mattered(self) -> str:
        count = counted(len(self.study.trials), "trial")
        if clear := [f"{x.option} (best at {x.best})" for x in self.influences if x.is_clear]:
            return f"Over {count}, what mattered was {listed(clear)}."
        if len(self.study.trials) < FEWEST_TRIALS:
            return (
                f"Too few trials to tell which option mattered: that takes {FEWEST_TRIALS} or more."
            )
        return f"In {count}, no option's effect stands out from luck. More trials may show one."

    @property
    def cost(self) -> str:
        spent, full = self.study.steps_spent, self.study.steps_unpruned
        saved = f" Pruning saved about {1 - spent / full:.0%}." if spent < full else ""
        trials = counted(len(self.study.trials), "trial")
        if self.baseline_steps:
            saved += f" The baseline took {self.baseline_steps:,} on the same episodes."
        return f"{trials} took {spent:,} simulator steps, their evaluations included.{saved}"

    def trial_rows(self) -> Rows:
        keys = [key for key, each in self.study.space.items() if len(each.values) > 1]
        has_faults = any(trial.faults for trial in self.study.trials)
        is_judged = bool(self.group.requirements)
        header = ["", "State", *["Requirements"] * is_judged, "Score", *["Faults"] * has_faults]
        rows = [[*header, "Simulator steps", *keys]]
        for trial in self.study.ranked:
            met = "-" if trial.score is None else NOT_MET if trial.standing.compliance else MET
            row = [f"Trial {trial.number}", trial.state, *[met] * is_judged, number(trial.score)]
            row += [*[str(trial.faults)] * has_faults, f"{trial.env_steps:,}"]
            options = self.study.shareable_options(trial)
            rows.append(row + [self.study.space[key].shown(options[key]) for key in keys])
        return rows

    def to_json(self) -> dict[str, Any]:
        study = self.study
        return {
            "study_dir": str(study.folder),
            "best": self._describe(self.winner)
            | {"fresh_mean_return": self.group.mean_return}
            | {"train_steps": [step for _, step in self.checkpoints]},
            "influences": list(map(dataclasses.asdict, self.influences)),
            "fresh": self.fresh.to_json() | {"verdict": self.verdict, "warnings": self.caveats},
            "requirements": [each.to_json() for each in self.group.requirements],
            "passed": self.passed,
            "trials": [self._describe(trial) for trial in study.trials],
            "steps_spent": study.steps_spent,
            "steps_unpruned": study.steps_unpruned,
        }

    def __str__(self) -> str:
        table = aligned(self.trial_rows()[: 1 + _MOST_LISTED])
        if requirements := self.group.requirements:
            table += "\n\n" + aligned(requirement_rows(requirements), is_prose=True)
        means = "; ".join(map(number, self.group.means))
        seeds = [f"The winner's seeds, on fresh episodes: {means}."] * (self.study.seeds > 1)
        weights = "; ".join(f"{run} at train step {step:,}" for run, step in self.checkpoints)
        notes = [self.cost, self.what_mattered, f"The winning weights: {weights}.", *seeds]
        return "\n".join([table, "", *notes, *self.caveats, self.verdict])

    def _describe(self, trial: Trial) -> dict[str, Any]:
        names = "number", "state", "score", "faults", "env_steps", "evaluation_steps"
        runs = [str(path) for path in self.study.run_dirs(trial) if path.exists()]
        return {name: getattr(trial, name) for name in names} | {
            "unmet_requirements": None if trial.score is None else -trial.standing.compliance,
            "options": self.study.shareable_options(trial),
            "error": trial.error and self.study.secrets_of(trial).message(trial.error),
            "runs": runs,
        }
