"""The outcome of `tune`, as JSON and in words."""

from dataclasses import dataclass
from typing import Any

from rl_service.evaluation.scoreboard import Group
from rl_service.reports.requirements import requirement_rows, restlessness
from rl_service.reports.tables import MET, NOT_MET, Rows, aligned, counted, gain, interval, number
from rl_service.studies.compare_result import Comparison
from rl_service.studies.study import Study
from rl_service.studies.trials import Trial

_MOST_LISTED = 10  # on a terminal


@dataclass(frozen=True)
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
        amount = gain(gap.mean, self.group.gain_share(self.baseline))
        return (
            f"{lead}: these weights {word} {self.baseline.name}, by {amount} an episode (95% "
            f"interval over episodes {interval(gap.ci95, '+')}).{aside}"
        )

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
            "best": self._describe(self.winner) | {"fresh_mean_return": self.group.mean_return},
            "fresh": self.fresh.to_json() | {"verdict": self.verdict},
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
        return "\n".join([table, "", self.cost, *seeds, *self.fresh.caveats, self.verdict])

    def _describe(self, trial: Trial) -> dict[str, Any]:
        names = "number", "state", "score", "faults", "env_steps", "evaluation_steps"
        runs = [str(path) for path in self.study.run_dirs(trial) if path.exists()]
        return {name: getattr(trial, name) for name in names} | {
            "unmet_requirements": None if trial.score is None else -trial.standing.compliance,
            "options": self.study.shareable_options(trial),
            "error": trial.error and self.study.secrets_of(trial).message(trial.error),
            "runs": runs,
        }
