"""Requests and their answers as the journal's records, and back."""

from collections.abc import Mapping
from typing import Any

from rl_service.collection.requests import Answer, Request, Reset, Step
from rl_service.collection.running_episode import RunningEpisode
from rl_service.envs.answers import Outcome
from rl_service.errors import RunError
from rl_service.simulator import codec
from rl_service.storage.journal import Journal
from rl_service.storage.journal_format import Backlog, Kind


def kind_of(request: Request, answer: Answer) -> Kind:
    if isinstance(request, Reset):
        return Kind.RESET
    if answer is None:
        return Kind.CLOSE
    return Kind.STEP if isinstance(answer, Outcome) else Kind.FAILED_STEP


def body_of(request: Request, answer: Answer) -> bytes:
    plain: Any = answer and str(answer) if not isinstance(answer, Outcome) else answer[:-1]
    return codec.encode((request[:2] if isinstance(request, Reset) else request.action, plain))


def write(journal: Journal, worker: int, request: Request, answer: Answer, at_once: bool) -> None:
    body, snapshot = b"", None
    if journal.is_writing:
        body = body_of(request, answer)
        snapshot = answer.snapshot if isinstance(answer, Outcome) else None
    journal.write(worker, kind_of(request, answer), body, snapshot, at_once)


def take(
    journal: Journal, worker: int, episodes: Mapping[int, RunningEpisode]
) -> tuple[int | None, Request, Answer]:
    """That worker's next record, and its kind. The recorded action is the one that was taken."""
    kind, (body, snapshot) = journal.next_kind(worker), journal.take(worker)
    question, plain = codec.decode(body)
    request = Reset(*question) if kind == Kind.RESET else Step(episodes[worker], question)
    if isinstance(plain, tuple):
        return kind, request, Outcome._make((*plain, snapshot))
    return kind, request, None if plain is None else RunError(plain)


def can_feed(backlog: Backlog, before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether a run with the options of `now` would ask for just the steps that are recorded."""
    rounds = dict.fromkeys(range(now["num_envs"]), 0)
    for record in backlog.records:
        if record.worker not in rounds:
            return False
        rounds[record.worker] += record.kind in (Kind.STEP, Kind.FAILED_STEP)
    is_even = max(rounds.values()) - min(rounds.values()) <= 1
    return is_even and before["num_envs"] == now["num_envs"] and is_same_simulator(before, now)


def is_same_simulator(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    return all(before.get(name) == now.get(name) for name in ("env", "env_kwargs", "controller"))
