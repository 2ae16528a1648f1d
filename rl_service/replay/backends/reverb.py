"""Replay in a Reverb server inside this process, which therefore cannot outlive it."""

import contextlib
import functools
import math
import queue
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import reverb
import tensorflow as tf

from rl_service.compatibility import free_attributes
from rl_service.errors import RunError, describe
from rl_service.noise import lines_dropped
from rl_service.replay.backends.loopback import bypass_proxy, confine_to_loopback
from rl_service.replay.backends.reverb_priorities import ReverbPriorities

_HOST = "127.0.0.1"
_UNIFORM, _PRIORITIZED = "replay", "prioritized"
_MOST_UNCONFIRMED = 48  # Reverb logs warnings from 50
_ITEMS_A_JOB = 2000
_STALE_SHARE = 0.01
_POLL_SECONDS = 0.1
_GREETING_SECONDS = 10
_STOP = object()
CHATTER = r"^\[reverb/"


class ReverbBackend:
    """Reverb's calls can block for ever and ignore signals, so a thread of ours makes them all.

    That thread also inserts, and draws the next batch, while the caller is busy with its update.
    A batch drawn ahead is thrown away if more than 1% of the table has changed since.
    """

    exact = False  # Reverb's sampler takes no seed
    overhead_bytes = 1800
    timeout_seconds = 30.0

    def __init__(self, item_spec: tf.TensorSpec, capacity: int) -> None:
        self._spec, self._capacity = item_spec, capacity
        self._size = self._added_since_sample = 0
        self._ahead: tuple[tuple[str, int], queue.SimpleQueue] | None = None
        self._failure: Exception | None = None
        self._closed = False
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        bypass_proxy(_HOST)
        threading.Thread(target=self._work, name="reverb", daemon=True).start()
        try:
            with lines_dropped(CHATTER):
                self._wait(self._submit(self._start))
        except BaseException:  # after Ctrl-C or a timeout, the server may yet come up
            self._jobs.put((self._abandon, (), queue.SimpleQueue()))
            self._jobs.put(_STOP)
            raise

    @property
    def port(self) -> int:
        return self.server.port

    def add(self, items: np.ndarray) -> None:
        items = items[-self._capacity :]
        self._send(_UNIFORM, items, np.ones(len(items)))

    def sample(self, batch_size: int, seed: int) -> np.ndarray:
        return self._next_batch(_UNIFORM, self._spec, batch_size).data.numpy()

    def add_with_priorities(
        self, items: np.ndarray, keys: np.ndarray, priorities: np.ndarray
    ) -> None:
        self._ledger.add(items, keys, priorities)

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._ledger.set_priorities(keys, priorities)

    def sample_by_priority(
        self, batch_size: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ledger = self._ledger
        self._send(_PRIORITIZED, *ledger.take_items())
        if changes := ledger.take_changes():
            self._submit(self._client.mutate_priorities, _PRIORITIZED, changes)
        info, lines = self._next_batch(
            _PRIORITIZED, tf.TensorSpec([ledger.width], tf.uint8), batch_size
        )
        items, keys = ledger.read(lines.numpy(), info.key.numpy(), info.priority.numpy())
        return items, keys, info.probability.numpy()

    def clear(self) -> None:
        self._wait(self._submit(self._reset))
        self._size, self._ahead = 0, None
        vars(self).pop("_ledger", None)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with lines_dropped(CHATTER):
            if not self._failure:
                with contextlib.suppress(RunError):
                    self._wait(self._submit(self._disconnect))
            self._jobs.put(_STOP)
            stopper = threading.Thread(target=self.server.stop, daemon=True)
            stopper.start()
            stopper.join(self.timeout_seconds)

    @functools.cached_property
    def _ledger(self) -> ReverbPriorities:
        return ReverbPriorities(self._spec, self._capacity)

    def _send(self, table: str, items: np.ndarray, priorities: np.ndarray) -> None:
        for start in range(0, len(items), _ITEMS_A_JOB):
            piece = slice(start, start + _ITEMS_A_JOB)
            count = len(items[piece])
            done = self._submit(self._insert, table, items[piece], priorities[piece].tolist())
            self._size = min(self._size + count, self._capacity)
            self._added_since_sample += count
            if self._jobs.qsize() > 100 or count > 100:
                self._wait(done)

    def _next_batch(self, table: str, spec: tf.TensorSpec, size: int) -> reverb.ReplaySample:
        is_stale = self._added_since_sample > _STALE_SHARE * self._size
        ahead, self._ahead = self._ahead, None  # taken first, in case Ctrl-C lands below
        if ahead and ahead[0] == (table, size) and not is_stale:
            batch = self._wait(ahead[1])
        else:
            with lines_dropped(CHATTER):
                batch = self._wait(self._submit(self._draw_afresh, table, spec, size))
        self._added_since_sample = 0
        self._ahead = (table, size), self._submit(self._draw)
        return batch

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> queue.SimpleQueue:
        self._raise_any_failure()
        result: queue.SimpleQueue = queue.SimpleQueue()
        self._jobs.put((job, arguments, result))
        return result

    def _wait(self, result: queue.SimpleQueue) -> Any:
        # Polls are counted, not the clock, which runs on while Ctrl-Z has the server suspended too.
        for _ in range(math.ceil(self.timeout_seconds / _POLL_SECONDS)):
            with contextlib.suppress(queue.Empty):
                value = result.get(timeout=_POLL_SECONDS)
                self._raise_any_failure()
                return value
            self._raise_any_failure()
        self._failure = TimeoutError(f"no answer in {self.timeout_seconds:g} seconds")
        self._raise_any_failure()

    def _raise_any_failure(self) -> None:
        if self._failure:
            raise RunError(
                f"The Reverb server failed ({describe(self._failure)}). "
                "Run again to resume, perhaps with --replay_backend=tf_uniform."
            ) from self._failure

    # What follows runs on the thread.

    def _work(self) -> None:
        while (entry := self._jobs.get()) is not _STOP:
            job, arguments, result = entry
            try:
                result.put(job(*arguments))
            except Exception as error:
                self._failure = error
                result.put(None)

    def _start(self) -> None:
        selectors = {
            _UNIFORM: reverb.selectors.Uniform(),
            _PRIORITIZED: reverb.selectors.Prioritized(priority_exponent=1.0),
        }
        tables = [
            reverb.Table(
                name,
                sampler=selector,
                remover=reverb.selectors.Fifo(),
                max_size=self._capacity,
                rate_limiter=reverb.rate_limiters.MinSize(1),
            )
            for name, selector in selectors.items()
        ]
        # Reverb's own checkpoints are never used, but it insists on a folder to look in.
        with tempfile.TemporaryDirectory() as unused:
            checkpointer = reverb.checkpointers.DefaultCheckpointer(unused)
            self.server = reverb.Server(tables, checkpointer=checkpointer)
        try:
            confine_to_loopback(self.port)
            self._connect()
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        if server := vars(self).pop("server", None):
            server.stop()

    def _connect(self) -> None:
        self._client = reverb.Client(f"{_HOST}:{self.port}")
        self._client.server_info(timeout=_GREETING_SECONDS)  # a client connects only when called
        self._writer = self._client.trajectory_writer(num_keep_alive_refs=1, validate_items=False)
        self._batches: Any = None

    def _insert(self, table: str, items: np.ndarray, priorities: list[float]) -> None:
        for item, priority in zip(items, priorities, strict=True):
            self._writer.append([item])
            self._writer.create_item(table, priority, self._writer.history[0][-1])
            self._writer.flush(block_until_num_items=_MOST_UNCONFIRMED)

    def _draw_afresh(self, table: str, spec: tf.TensorSpec, size: int) -> reverb.ReplaySample:
        self._writer.flush()
        samples = reverb.TrajectoryDataset(
            f"{_HOST}:{self.port}",
            table,
            dtypes=spec.dtype,
            shapes=spec.shape,
            max_in_flight_samples_per_worker=size,
        )
        self._batches = iter(samples.batch(size))
        return self._draw()

    def _draw(self) -> reverb.ReplaySample:
        batch = next(self._batches)
        free_attributes([*batch.info, batch.data])
        return batch

    def _reset(self) -> None:
        self._batches = None
        self._writer.flush()
        for table in (_UNIFORM, _PRIORITIZED):
            self._client.reset(table)

    def _disconnect(self) -> None:
        self._batches = None
        self._writer.close()
