"""The outcome of `evaluate`, as Python values, as JSON and in words."""

import dataclasses
from typing import Any

from rl_service.config.options import fields_of
from rl_service.envs.spec import EnvSpec
from rl_service.evaluation.requirements import Requirement
from rl_service.evaluation.results import Scores
from rl_service.evaluation.scoreboard import Scoreboard
from rl_service.evaluation.statistics import Difference
from rl_service.reports import text
from rl_service.reports.requirements import conduct_rows, outcome, requirement_rows, restlessness
from rl_service.reports.tables import aligned, counted, estimate, number

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    """The policy's scores, and the baseline's on the same episodes if there was one."""

    env: EnvSpec
    seed: int
    baseline: Scores | None
    board: Scoreboard = dataclasses.field(repr=False, compare=False)

    @classmethod
    def of(cls, board: Scoreboard) -> "Evaluation":
        policy, baseline = (*board.everyone, None)[:2]
        ours = {name: getattr(policy, name) for name in fields_of(Scores)}
        return cls(**ours, env=board.settings.spec, seed=board.seed, baseline=baseline, board=board)

    @property
    def difference(self) -> Difference | None:
        return self.board.duel.difference if self.board.duel else None

    @property
    def verdict(self) -> str | None:
        """better, worse or inconclusive; None without a baseline."""
        words = {1: "better", -1: "worse", 0: "inconclusive"}
        return words[self.board.duel.sign] if self.board.duel else None

    @property
    def requirements(self) -> list[Requirement]:
        """One for each of the plant file's `limits` and `no_worse`, with a `name` and `met`."""
        return self.board.groups[0].requirements

    @property
    def passed(self) -> bool:
        """Whether every requirement is met and, with a baseline, the verdict is better."""
        return self.board.has_passed(self.board.groups[0])

    @property
    def gains(self) -> list[float]:
        """Policy minus baseline, in each episode that both met and finished."""
        return self.board.duel.gains if self.board.duel else []

    @property
    def gain_share(self) -> float | None:
        """The difference, as a share of the baseline's return, where that means something."""
        return self.board.groups[0].gain_share(self.board.groups[1]) if self.baseline else None

    @property
    def caveats(self) -> list[str]:
        return text.caveats(self.board)

    @property
    def conclusion(self) -> str:
        if not (duel := self.board.duel):
            if self.mean_return is None:
                return "The policy finished no episode without a fault."
            over = counted(sum(each is not None for each in self.once(self.returns)), "episode")
            return f"The policy's mean return is {number(self.mean_return)}, over {over}."
        rival, moves = self.rival, restlessness(self.board.groups[0].restless)
        aside = f" Against {rival}, the policy {moves}." * bool(moves)
        if duel.obstacle or not self.difference:
            return f"No verdict: {duel.obstacle}.{aside}"
        if not duel.sign:
            lead = f"No verdict on the policy: the interval includes zero.{aside}"
        elif duel.sign < 0:
            lead = f"The policy is worse than {rival}{f', and {moves}' * bool(moves)}."
        elif moves or not self.passed:  # its return is all that is better
            lead = f"The policy earns more than {rival}{f', but {moves}' * bool(moves)}."
        else:
            lead = f"The policy is better than {rival}."
        wins = sum(each > 0 for each in self.gains)
        return (
            f"{lead} The gain over {rival} is {estimate(self.difference, self.gain_share)}. It has "
            f"the higher return in {wins} of {counted(len(self.gains), 'episode')}."
        )

    @property
    def rival(self) -> str:
        return self.board.baseline.title if self.board.baseline else ""

    @property
    def outcome(self) -> str:
        """Whether it passed, and why. Nothing, if the plant file requires nothing."""
        is_better = self.verdict == "better" if self.baseline else None
        return outcome(self.requirements, is_better, self.rival) if self.requirements else ""

    @property
    def headline(self) -> str:
        return f"{self.outcome} {self.conclusion}".lstrip()

    def to_json(self) -> dict[str, Any]:
        document = {
            "format_version": FORMAT_VERSION,
            **self.board.conditions(),
            **super().to_json(),
            "requirements": [each.to_json() for each in self.requirements],
            "passed": self.passed,
            "headline": self.headline,
            "warnings": self.caveats,
        }
        if self.baseline and (duel := self.board.duel):
            document["baseline"] = self.baseline.to_json()
            document["difference"] = {
                **(vars(duel.difference) if duel.difference else {"mean": None, "ci95": None}),
                "share": self.gain_share,
                "verdict": self.verdict,
                "same_starts": self.board.is_paired,
                "info": {
                    name: {statistic: dataclasses.asdict(gap) for statistic, gap in each.items()}
                    for name, each in duel.measure_differences.items()
                },
            }
        return document

    def __str__(self) -> str:
        lines = [text.setting(self.board)]
        lines += [f"{group.role + ':':10}{group.scores[0].label}" for group in self.board.groups]
        board = self.board
        rows = text.return_rows(board) + conduct_rows(board) + text.measure_rows(board)[1:]
        lines += ["", aligned(rows)]
        if self.requirements:
            lines += ["", aligned(requirement_rows(self.requirements), is_prose=True)]
        closing = [*self.caveats, *([self.conclusion] if self.baseline else [])]
        closing += [self.outcome] if self.requirements else []
        return "\n".join([*lines, "", *closing] if closing else lines)
