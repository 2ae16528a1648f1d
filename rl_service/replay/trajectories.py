"""From a driver's stream of values to log rows, and from windows of rows back to sequences."""

import base64

import numpy as np
from tf_agents.trajectories.time_step import StepType

from rl_service.replay.log import ReplayLog
from rl_service.replay.rows import Windows


def row_dtype(record: np.dtype, paired: bool) -> np.dtype:
    """A paired row also holds the trajectory step after it, which has its next observation."""
    return np.dtype(
        [
            ("episode", np.int64),
            ("step", np.int64),
            ("records", record, (1 + paired,)),
            ("terminated", np.bool_),
            ("truncated", np.bool_),
        ]
    )


def single_rows(records: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(records), row_dtype(records.dtype, paired=False))
    rows["records"][:, 0], rows["terminated"] = records, True
    return rows


def to_sequences(windows: Windows) -> np.ndarray:
    """Items, as bytes. A window cut short is padded with the step that follows its last."""
    records = windows.rows["records"]
    if records.shape[1] == 1:
        sequences = records[windows.indices[:, 0]]
    else:
        first = records[windows.indices[:, :1], 0]
        sequences = np.concatenate([first, records[windows.indices, 1]], axis=1)
    return np.ascontiguousarray(sequences).view(np.uint8).reshape(len(windows), -1)


class StepPairer:
    """Holds back each environment's newest step until the next one shows where it led."""

    def __init__(self, record: np.dtype, log: ReplayLog) -> None:
        self._log = log
        self._dtype = row_dtype(record, paired=True)
        self.held: dict[int, np.ndarray] = {}  # a half-filled row, by place in the batch

    def add(self, records: np.ndarray) -> None:
        for place, record in enumerate(records):
            row = self.held.pop(place, None)
            if row is not None and record["step_type"] != row["records"]["next_step_type"][0, 0]:
                self._close(row)
                row = None
            if row is not None:
                row["records"][0, 1] = record
                row["terminated"] = record["step_type"] == StepType.LAST
                self._log.append(row)
            if record["step_type"] != StepType.LAST:
                self.held[place] = self._next_row(row, record)

    def break_off(self) -> None:
        """Ends every running episode, for when the next steps will not follow on from these."""
        self.held.clear()
        self._log.truncate_all()

    def state_dict(self) -> dict[str, str]:
        return {
            str(place): base64.b64encode(row.tobytes()).decode() for place, row in self.held.items()
        }

    def load_state_dict(self, state: dict[str, str]) -> None:
        self.held = {
            int(place): np.frombuffer(bytearray(base64.b64decode(text)), self._dtype)
            for place, text in state.items()
        }

    def _close(self, row: np.ndarray) -> None:
        """The environment was reset without a boundary step, so `row` has no next observation."""
        first = row["records"][0, 0]
        if first["next_step_type"] == StepType.LAST and first["discount"] == 0:
            # After a termination nothing reads that observation, so the step can stay.
            row["records"][0, 1] = first
            boundary = row["records"][0, 1:]
            boundary["step_type"], boundary["next_step_type"] = StepType.LAST, StepType.FIRST
            row["terminated"] = True
            self._log.append(row)
        else:
            self._log.truncate(int(row["episode"][0]))

    def _next_row(self, previous: np.ndarray | None, record: np.void) -> np.ndarray:
        row = np.zeros(1, self._dtype)
        if previous is None:
            row["episode"] = self._log.next_episode
            self._log.next_episode += 1
        else:
            row["episode"], row["step"] = previous["episode"], previous["step"] + 1
        row["records"][0, 0] = record
        return row
