"""A run is asked what to do and told what happened. It needs spaces, and no simulator."""

import abc
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rl_service.collection.collector import Collector
from rl_service.collection.journal_records import can_feed, is_same_simulator
from rl_service.collection.requests import Answer, Request
from rl_service.collection.running_episode import RunningEpisode
from rl_service.collection.simulators import Simulators
from rl_service.errors import RlServiceError, RunError, Stopped
from rl_service.learning.errors import Diverged
from rl_service.policies.base import Policy
from rl_service.signals import StopRequest
from rl_service.storage.journal import Journal
from rl_service.storage.journal_format import Backlog
from rl_service.storage.run_folder import FolderLost, RunFolder
from rl_service.storage.state import State
from rl_service.training.saving import SaveFailed, Saver, writing

log = logging.getLogger(__name__)


def drive(run: "Run", simulators: Simulators | None) -> None:
    """Takes a run to its end on simulators. An offline one asks for nothing, and needs none."""
    if simulators:
        simulators.serve_a_run(run.stop.raise_if_requested, run.journal.is_writing)
        run.update_snapshots = simulators.take_snapshots
    with run.running():
        while not run.finished:
            run.safe_point()
            with run.learning():
                run.tell(simulators.answer(run.ask()) if simulators else ())
            run.fire_triggers()


class Run(abc.ABC):
    """What training and `populate` share: the journal, recovery, and one way to commit.

    Constructing one writes nothing. A kind of run makes its `collector` and its `saver`.
    """

    collector: Collector
    saver: Saver
    _journal_kind: type[Journal] = Journal

    def __init__(self, folder: RunFolder, stop: StopRequest, resources: contextlib.ExitStack):
        self.folder, self.stop, self.journal = folder, stop, self._journal_kind()
        # For a driver whose answers come without snapshots, to bring them up to date for a save.
        self.update_snapshots: Callable[[Mapping[int, RunningEpisode]], None] = lambda _: None
        self._resources = resources

    @property
    @abc.abstractmethod
    def finished(self) -> bool: ...

    @property
    @abc.abstractmethod
    def policy(self) -> Policy:
        """What chooses the next steps."""

    @abc.abstractmethod
    def summary(self) -> State:
        """What a reader may know of a commit without opening it."""

    @abc.abstractmethod
    def ask(self) -> dict[int, Request]:
        """By worker. Nothing, while the journal has the answers or no step is due."""

    def tell(self, answers: Iterable[tuple[int, Answer]]) -> None:
        """(worker, answer) for what was last asked. Each is in the journal as soon as it comes."""
        self.collector.tell(self.policy, answers)

    def learning(self) -> contextlib.AbstractContextManager[None]:
        """Around each turn of `ask` and `tell`."""
        return contextlib.nullcontext()

    def fire_triggers(self) -> None:  # noqa: B027
        """After each turn."""

    def safe_point(self) -> None:
        """May save, or raise to stop. The run can carry on from any call of this."""
        self.stop.raise_if_due()
        if not self.journal.has_just_written:  # which it does only in place
            self.folder.require_in_place()
        self.journal.has_just_written = False
        if self.saver.is_overdue():
            self.save()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around a driver's loop. Whatever ends that, what is good is saved first."""
        self.stop.defer()
        try:
            self._before_the_loop()
            yield
            self._after_the_loop()
        except Stopped:
            self._end("stopped")
            raise
        except (Diverged, SaveFailed, FolderLost):
            raise
        except RlServiceError as error:
            self._end("failed" if self.stop.signal_number is None else "stopped")
            raise RunError(f"{error} {self._saved()}: run the same command to resume.") from error
        self._end("finished")

    def save(self, status: str = "running") -> None:
        self.saver.save(
            self.summary() | {"status": status, "journal": self.journal.mark()}, self.parts
        )

    def parts(self) -> dict[str, State]:
        """All state but replay."""
        self.update_snapshots(self.collector.episodes)
        return {"collector": self.collector.state_dict()}

    def _open(self, backlog: Backlog, writes_journal: bool) -> None:
        """The first write, for the holder of the folder's lock. Nothing is refused after this."""
        self._resources.enter_context(writing(self.folder, self.saver.replay.folder, self.stop))
        self._resources.callback(self.journal.close)
        self.journal.open(self.folder, backlog, writes_journal)
        self.collector.is_recalling = bool(self.journal)

    def _recover(
        self, backlog: Backlog, before: Mapping[str, Any], now: Mapping[str, Any], asks: bool = True
    ) -> None:
        """Leaves in the journal what the run will ask for again, with the options of `now`."""
        if not (asks and can_feed(backlog, before, now)):
            self._keep_journal_as_data()
        elif backlog.steps:
            log.info("Recovering %s simulator steps from the journal.", f"{backlog.steps:,}")
        self.collector.close_episodes(now["num_envs"] if is_same_simulator(before, now) else 0)
        self.collector.is_recalling = bool(self.journal)

    def _keep_journal_as_data(self) -> None:
        self.collector.keep_journal_as_data(self.policy)

    def _before_the_loop(self) -> None:  # noqa: B027
        pass

    def _after_the_loop(self) -> None:
        self._keep_journal_as_data()

    def _saved(self) -> str:
        return "The run is saved"

    def _end(self, status: str) -> None:
        self.save(status)
        self.folder.mark_active(False)
