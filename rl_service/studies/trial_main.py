"""One run of a trial, in a process of its own: an ordinary `train`, with a line to the study.

    python -m rl_service.studies.trial_main DESCRIPTOR

The line is a simulator's `Channel`. The run awaits an answer to each message, so what is decided
after an evaluation does not depend on timing. It dies with the study, and resumes as after a kill.
"""

import contextlib
import functools
import logging
import os
import queue
import signal
import socket
import sys
import threading
import time
from typing import Any

from rl_service.collection.observers import Observer
from rl_service.config.train import TrainConfig
from rl_service.errors import RlServiceError, RunError, Stopped, UsageError
from rl_service.evaluation.conduct import overshoots_in
from rl_service.evaluation.terms import TRACKING_ERROR, TRAVEL
from rl_service.learning.errors import Diverged
from rl_service.plugins import load_callable
from rl_service.simulator.framing import Channel
from rl_service.simulator.leaving import run_and_leave
from rl_service.storage.run_folder import RunFolder
from rl_service.training.train import train

_PROGRESS_SECONDS = 1.0


class _Line:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)  # or a simulator's own children would hold it open
        self._channel = Channel(socket.socket(fileno=descriptor))
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, **message: Any) -> bool:
        """Whether the trial is to go on."""
        with contextlib.suppress(OSError):  # the study is gone, so `_listen` is about to end us
            self._channel.send(message)
        return self.answers.get()

    def _listen(self) -> None:
        try:
            while True:
                self.answers.put(self._channel.receive())
        finally:
            os._exit(1)


class _Reporter(Observer):
    def __init__(self, line: _Line, run: RunFolder) -> None:
        self._line, self._run, self._told = line, run, 0.0
        self.scored_at: int | None = None  # the train step of the newest evaluation

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if metrics["event"] == "eval":
            self.scored_at = metrics["train_step"]
            if not self._line.tell(kind="evaluation", evaluation=self._summary(metrics)):
                signal.raise_signal(signal.SIGTERM)
        elif time.monotonic() - self._told > _PROGRESS_SECONDS:
            self._told = time.monotonic()
            self._line.tell(kind="progress", env_steps=metrics["env_steps"])

    @functools.cached_property
    def _budget(self) -> int:
        """In train steps, as the run has worked it out."""
        return self._run.read_newest(lambda last: last.parts["config"]["train_steps"])

    def _summary(self, event: dict[str, Any]) -> dict[str, Any]:
        faults = event.get("faults", 0)
        amounts = {name: event.get(name, {}) for name in (TRAVEL, TRACKING_ERROR)}
        amounts |= {name: {name: total} for name, total in event.get("totals", {}).items()}
        return {
            **{name: event[name] for name in ("train_step", "env_steps", "mean_return")},
            "thousandths": 1000 * event["train_step"] // self._budget,
            "faults": faults,
            "starts": event["starts"],
            "overshoots": list(overshoots_in(event.get("limit_steps", {})).values()),
            "amounts": amounts,
            "steps": round((event["mean_length"] or 0) * (len(event["returns"]) - faults))
            + event.get("controller_steps", 0),
        }


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rl_service").setLevel(logging.INFO)
    line = _Line(int(sys.argv[1]))
    options, references = line.answers.get()
    run = RunFolder(options["run_dir"])
    try:
        observers = [load_callable(reference)() for reference in references]
        reporter = _Reporter(line, run)
        result = train(TrainConfig(**options), [*observers, reporter])
        if result.evaluation_error and reporter.scored_at != result.train_step:
            raise RunError(f"Its last evaluation failed: {result.evaluation_error}")
        line.tell(kind="finished", env_steps=result.env_steps)
    except Stopped as stop:
        line.tell(kind="stopped", status=stop.exit_status)
    except Diverged as error:
        env_steps = run.read_newest(lambda checkpoint: checkpoint.summary["env_steps"])
        line.tell(kind="diverged", error=str(error).partition(". ")[0], env_steps=env_steps)
    except (RlServiceError, OSError, MemoryError) as error:
        is_new = isinstance(error, UsageError) and not run.is_run()
        line.tell(kind="refused" if is_new else "failed", error=str(error) or "Out of memory.")


if __name__ == "__main__":
    run_and_leave(main)
