"""Workers called side by side, and replaced when they are lost."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rl_service.collection.placement import start_worker
from rl_service.collection.worker import Placement, Worker, WorkerLost
from rl_service.envs.factory import EnvSpec
from rl_service.envs.host import EnvTraits
from rl_service.errors import RunError, UsageError

log = logging.getLogger(__name__)

MOST_RETRIES = 3  # in a row, for one worker

Answers = dict[int, Any]  # by worker: a result, or a RunError


class WorkerPool:
    """Calls go to all workers first and are then read in order, so timing decides nothing."""

    def __init__(self, spec: EnvSpec, placement: Placement) -> None:
        self.is_remote = not placement.is_inline(spec)
        self._workers: list[Worker] = []
        self._losses = [0] * placement.num_envs
        self._has_started = False
        try:
            for _ in range(placement.num_envs):
                self._workers.append(start_worker(spec, placement))
            answers = self.despite_losses(self._greet(range(len(self))), self._greet)
            for index, answer in answers.items():
                if isinstance(answer, RunError):
                    raise RunError(f"Worker {index} could not start: {answer}.")
        except BaseException:
            self.close()
            raise
        self.traits: EnvTraits = answers[0]
        self._has_started = True

    def __len__(self) -> int:
        return len(self._workers)

    def call(
        self,
        method: str,
        arguments: Mapping[int, tuple[Any, ...]],
        on_answer: Callable[[int, Any], None] = lambda *_: None,
    ) -> Answers:
        for index, each in arguments.items():
            self._workers[index].submit(method, *each)
        answers = {}
        for index in arguments:
            try:
                answers[index] = self._workers[index].result()
            except RunError as error:
                answers[index] = error
            except UsageError as error:
                if not self._has_started or method == "load_policy":
                    raise
                # It was built before, so this is no mistake of the user's: a licence, perhaps.
                answers[index] = WorkerLost(str(error).rstrip("."))
            on_answer(index, answers[index])
        return answers

    def despite_losses(self, answers: Answers, again: Callable[[list[int]], Answers]) -> Answers:
        """Replaces the workers that were lost and asks those `again`, within the bound."""
        while lost := [i for i, answer in answers.items() if isinstance(answer, WorkerLost)]:
            replaced = []
            for index in lost:
                if self._losses[index] < MOST_RETRIES:
                    self._losses[index] += 1
                    log.warning("Replacing worker %d: %s.", index, answers[index])
                    self._workers[index].restart()
                    replaced.append(index)
                else:
                    reason = f"{answers[index]} (after {MOST_RETRIES} replacements in a row)"
                    answers[index] = RunError(reason)
            answers |= self._greet(replaced)
            answers |= again([i for i in replaced if not isinstance(answers[i], RunError)])
        return answers

    def renew(self, indices: list[int]) -> Answers:
        """Makes those workers' environments anew. An answer is a RunError where that failed."""
        for index in indices:
            self.forgive(index)
            self._workers[index].restart()
        return self._greet(indices)

    def forgive(self, index: int) -> None:
        """Lets that worker be replaced `MOST_RETRIES` times again."""
        self._losses[index] = 0

    def close(self) -> None:
        workers, self._workers = self._workers, []
        if not self.is_remote:
            for worker in workers:
                worker.close()
            return
        closings = [threading.Thread(target=worker.close) for worker in workers]
        for closing in closings:
            closing.start()
        for closing in closings:
            closing.join()

    def _greet(self, indices: Iterable[int]) -> Answers:
        """Waits until those workers have built their environments."""
        return self.call("traits", dict.fromkeys(indices, ()))
