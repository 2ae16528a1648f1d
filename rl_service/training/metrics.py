"""metrics.jsonl, and the TensorBoard file that is derived from it."""

import io
import json
import logging
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rl_service.storage.append_log import AppendLog
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State

log = logging.getLogger(__name__)

_EVENTS_FILE = "events.out.tfevents.rl-service"


class MetricsLog:
    """Both files are cut back to a checkpoint's lengths on resume, so no step appears twice."""

    def __init__(self, run: RunFolder, state: State | None) -> None:
        self._run = run
        self._lines = AppendLog(run.metrics)
        self._events = AppendLog(run.tensorboard / _EVENTS_FILE)
        # With no lengths to go by, whatever is there is kept.
        self.load_state_dict(state or {"lines": self._whole_lines_length(), "events": 0})

    def write(self, record: dict[str, Any]) -> None:
        try:
            self._lines.append(json.dumps(record).encode() + b"\n")
        finally:
            self._events.append(_to_event(record))

    def state_dict(self) -> State:
        return {"lines": self._lines.sync(), "events": self._events.sync()}

    def load_state_dict(self, state: State) -> None:
        lines_are_whole = self._lines.rewind(state["lines"])
        if not lines_are_whole:
            log.warning("%s is missing or cut short. Training goes on.", self._run.metrics)
            self._lines.rewind(self._whole_lines_length())
        if not (self._events.rewind(state["events"]) and state["events"] and lines_are_whole):
            self._rebuild_events()

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _whole_lines_length(self) -> int:
        return self._run.metrics.read_bytes().rfind(b"\n") + 1

    def _rebuild_events(self) -> None:
        self._events.rewind(0)
        self._events.append(_framed(Event(wall_time=time.time(), file_version="brain.Event:2")))
        with self._run.metrics.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    self._events.append(_to_event(json.loads(line)))
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    log.warning("Line %d of %s is damaged.", number, self._run.metrics)


def _to_event(record: dict[str, Any]) -> bytes:
    """Episodes are drawn against simulator steps, since a whole warm-up has train step 0."""
    figures = {**record, **record["timing"]}
    kind, wall_time = figures.pop("event"), figures.pop("wall_time")
    train_step, env_steps = figures.pop("train_step"), figures.pop("env_steps")
    for name, statistics in figures.pop("info", {}).items():
        figures |= {f"info/{name}/{statistic}": x for statistic, x in statistics.items()}
    for name, limit in figures.pop("limits", {}).items():
        figures |= {f"limits/{name}/{key}": limit.get(key) for key in ("share", "worst")}
    for measure in ("travel", "tracking_error"):
        figures |= {f"{measure}/{name}": x for name, x in figures.pop(measure, {}).items()}
    values = [
        Summary.Value(tag=f"{kind}/{name}", simple_value=value)
        for name, value in figures.items()
        if isinstance(value, int | float)
    ]
    step = env_steps if kind in ("episode", "fault") else train_step
    return _framed(Event(wall_time=wall_time, step=step, summary=Summary(value=values)))


def _framed(event: Event) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()
