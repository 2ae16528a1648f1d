"""What a person watching a run sees."""

import logging
from typing import Any

from rl_service.collection.observers import Observer
from rl_service.progress import Progress

log = logging.getLogger(__name__)


class StatusObserver(Observer):
    """One progress bar a phase, with the latest return; and a line for each evaluation."""

    def __init__(self) -> None:
        self.progress = Progress("", None)
        self._latest_return = ""
        self._evaluation_steps = 0

    def begin_phase(self, description: str, total: int, done: int) -> None:
        self.progress.close()
        self.progress = Progress(description, total, done=done)
        self.progress.note = self._latest_return

    def note_evaluation_step(self) -> None:
        """Keeps the bar alive through a slow evaluation, or one whose episodes never end."""
        self._evaluation_steps += 1
        self.progress.note = f"evaluating, step {self._evaluation_steps:,}"
        self.progress.advance(0)

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if metrics["event"] == "episode":
            self.progress.note = self._latest_return = f"return {metrics['return']:,.1f}"
        elif metrics["event"] == "eval":
            self.progress.note, self._evaluation_steps = self._latest_return, 0
            log.info(
                "Evaluation at train step %s: mean return %s over %d episodes.",
                f"{metrics['train_step']:,}",
                f"{metrics['mean_return']:,.1f}",
                len(metrics["returns"]),
            )

    def close(self) -> None:
        self.progress.close()
