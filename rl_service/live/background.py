"""The thread that takes a live run through its journal, and what it does when that fails."""

import logging
import threading
from typing import TYPE_CHECKING

from rl_service.errors import describe
from rl_service.learning.errors import Diverged
from rl_service.storage.run_folder import FolderLost
from rl_service.training.saving import SaveFailed

if TYPE_CHECKING:
    from rl_service.live.live_training import LiveTraining

log = logging.getLogger(__name__)

DISK_ERRORS = OSError, SaveFailed, FolderLost
_IDLE_SECONDS = 1.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 8.0


def disk_trouble(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, SaveFailed) else error
    return f"the run cannot be saved: {str(getattr(cause, 'strerror', None) or cause).rstrip('.')}"


class Background:
    """While the disk fails, records wait in memory, and it is tried again and again. A divergence
    ends learning, but not recording. After any other failure the run's state is in doubt, so only
    the journal is kept up, for the next start to recover from.
    """

    def __init__(self, run: "LiveTraining") -> None:
        self.learned = run.learned()
        self.is_broken = False
        self._run = run
        self._disk = self._failure = ""
        self._owes_a_save = False
        self._working, self._leaving = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="rl-service live", daemon=True)

    @property
    def trouble(self) -> str:
        """Why the policy must not act; or nothing."""
        return self._failure or self._disk

    def start(self) -> None:
        self.learned = self._run.learned()
        self._thread.start()

    def stop(self) -> None:
        self._leaving.set()
        self._run.journal.has_news.set()
        self._thread.join()
        self._leaving.clear()

    def catch_up(self) -> None:
        """In whichever thread calls it. Raises nothing."""
        with self._working:
            try:
                self._work_despite_divergence()
            except DISK_ERRORS as error:
                if not self._disk:
                    log.warning("The controller takes over, since %s.", disk_trouble(error))
                self._disk, self._owes_a_save = disk_trouble(error), not self.is_broken
            except Exception as error:
                self._failure, self.is_broken = f"learning has failed: {describe(error)}", True
                log.exception("The controller takes over until the next start: learning failed.")

    def _serve(self) -> None:
        has_news, pause = self._run.journal.has_news, _FIRST_RETRY_SECONDS
        while not self._leaving.is_set():
            has_news.clear()
            self.catch_up()
            if self._disk:
                self._leaving.wait(pause)
                pause = min(2 * pause, _LAST_RETRY_SECONDS)
            elif not self._leaving.is_set():
                pause = _FIRST_RETRY_SECONDS
                has_news.wait(_IDLE_SECONDS)

    def _work_despite_divergence(self) -> None:
        try:
            self._work()
        except Diverged as error:
            self._failure = f"learning has diverged: {str(error).rstrip('.')}"
            log.warning("The controller takes over until the next start, since %s.", self._failure)
            self._owes_a_save = True
            self._run.stop_learning()
            self.learned = self._run.learned()
            self._work()

    def _work(self) -> None:
        run = self._run
        if self.is_broken:
            run.journal.sync()
            while run.journal:
                run.journal.take(0)
            return
        if self._owes_a_save:
            run.save()
            if self._disk:
                log.warning("The run is saved again, with every step.")
            self._disk, self._owes_a_save = "", False
        run.safe_point()
        while run.has_work and not self._leaving.is_set():
            with run.learning():
                run.tell()
            run.fire_triggers()
            self.learned = run.learned()
            run.safe_point()
