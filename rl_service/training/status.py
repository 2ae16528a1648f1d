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

    def begin_phase(self, description: str, total: int, done: int) -> None:
        note = self.progress.note
        self.progress.close()
        self.progress = Progress(description, total, done=done)
        self.progress.note = note

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if metrics["event"] == "episode":
            self.progress.note = f"return {metrics['return']:,.1f}"
        elif metrics["event"] == "eval":
            log.info(
                "Evaluation at train step %s: mean return %s over %d episodes.",
                f"{metrics['train_step']:,}",
                f"{metrics['mean_return']:,.1f}",
                len(metrics["returns"]),
            )

    def close(self) -> None:
        self.progress.close()
