"""Whether a run's newest checkpoint may stand for the run, or the run has gone on beyond it."""

import logging
import shlex
from dataclasses import dataclass

from rl_service.errors import UsageError
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.journal_format import read_records
from rl_service.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

LIVE = "live"  # in the summary and among the parts of a live plant's checkpoints


@dataclass(frozen=True)
class Lag:
    """False for a run that ended with a checkpoint of all that it did."""

    run: RunFolder
    train_step: int  # of the newest checkpoint
    steps: int  # simulator steps in the journal, beyond that
    is_training: bool
    was_cut_off: bool  # it went on from that checkpoint, and never saved again
    is_live: bool = (
        False  # then it has no end, and each checkpoint's weights have been on the plant
    )

    def __bool__(self) -> bool:
        return bool(self.steps or self.was_cut_off or self.is_training)

    def __str__(self) -> str:
        state = "is still training" if self.is_training else "was interrupted"
        checkpoint = f"its newest checkpoint, of train step {self.train_step:,}"
        if self.steps:
            kind = "plant" if self.is_live else "simulator"
            behind = f"is {self.steps:,} {kind} steps behind its journal"
        else:
            behind = "lacks whatever it learned after that"
        return f"{self.run.path} {state}: {checkpoint}, {behind}."

    @property
    def remedy(self) -> str:
        if self.is_live:
            return "Its next start catches up."
        return f"To catch up, run: rl-service train --run_dir={shlex.quote(str(self.run.path))}"

    def admit(self, is_chosen: bool, otherwise: str = "") -> None:
        """Weights that were left behind must be chosen by name, unless newer ones are coming."""
        if self and not (is_chosen or self.is_training or self.is_live):
            raise UsageError(f"{self} Its weights are not its result. {otherwise}{self.remedy}")
        self.warn()

    def warn(self) -> None:
        if self:
            log.warning("%s", self if self.is_training else f"{self} {self.remedy}")


def newest_with_lag(run: RunFolder) -> tuple[Checkpoint, Lag]:
    was_locked = run.is_locked()  # or a run that ends meanwhile would look killed
    newest = run.read_newest(lambda checkpoint: checkpoint)
    if (live := newest.summary.get(LIVE)) and live["mode"] != "learning":
        return newest, Lag(run, newest.train_step, 0, is_training=False, was_cut_off=False)
    steps = read_records(run.journal, newest.summary.get("journal")).steps
    is_midway = newest.summary["status"] == "running"
    is_training = was_locked or run.is_locked()
    return newest, Lag(run, newest.train_step, steps, is_training, is_midway, bool(live))
