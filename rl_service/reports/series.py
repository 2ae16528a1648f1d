"""Each group's look, which does not depend on its rank, and so is the same from page to page."""

from dataclasses import dataclass

from rl_service.evaluation.scoreboard import Group, Scoreboard
from rl_service.reports.charts import Look, baseline_look, run_look

_MOST_GROUPS = 10  # as there are no more lines that can be told apart


@dataclass(frozen=True)
class Series:
    group: Group
    look: Look

    @classmethod
    def of(cls, group: Group) -> "Series":
        return cls(group, (baseline_look if group.is_baseline else run_look)(group.number))

    @property
    def legend(self) -> tuple[str, Look]:
        return self.group.key, self.look


def series_of(board: Scoreboard) -> list[Series]:
    return list(map(Series.of, board.groups[:_MOST_GROUPS]))
