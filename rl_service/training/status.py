"""What a person watching a run sees."""

import logging
from typing import Any

from rl_service.collection.observers import Observer
from rl_service.progress import Progress
from rl_service.reports.tables import counted, number, share

log = logging.getLogger(__name__)


class Status(Observer):
    """One progress bar a phase, with the latest return; and a line for each evaluation."""

    def __init__(self) -> None:
        self._progress = Progress("", None)
        self._latest_return = ""
        self._evaluation_steps = 0
        self._has_updated = False

    def begin_phase(self, description: str, total: int, done: int, unit: str) -> None:
        self._progress.close()
        self._progress = Progress(description, total, unit, done)

    def show(self, done: int, train_step: int) -> None:
        if train_step and not self._has_updated:  # the first update takes long to compile
            self._has_updated = True
            self._progress.time_afresh(done)
        if self._progress.is_due():
            self._progress.note = f"{self._latest_return}train step {train_step:,}"
            self._progress.advance_to(done)

    def note_evaluation_step(self) -> None:
        """Keeps the bar alive through a slow evaluation."""
        self._evaluation_steps += 1
        self._progress.note = f"{self._latest_return}evaluating, step {self._evaluation_steps:,}"
        self._progress.advance(0)

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if metrics["event"] == "episode":
            self._latest_return = f"return {metrics['return']:,.1f}, "
        elif metrics["event"] == "eval":
            self._evaluation_steps, mean, faults = 0, metrics["mean_return"], metrics.get("faults")
            gain = metrics.get("gain")
            broken = "".join(
                f"; {name} broken on {share(limit['share'])} of steps"
                for name, limit in metrics.get("limits", {}).items()
                if limit["broken_steps"]
            )
            log.info(
                "Evaluation at %s simulator steps, train step %s: %s over %s%s%s%s.",
                f"{metrics['env_steps']:,}",
                f"{metrics['train_step']:,}",
                "no return" if mean is None else f"mean return {mean:,.1f}",
                counted(len(metrics["returns"]), "episode"),
                f", of which {faults} met a fault" if faults else "",
                "" if gain is None else f"; {number(gain, '+')} against the controller",
                broken,
            )

    def close(self) -> None:
        self._progress.close()
