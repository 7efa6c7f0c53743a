"""What a worker holds for its fits between their tasks.

A fit's state is tied to a lease: the task that opened it. When the driver lets go of that task, or
dies, the scheduler forgets it, and the worker frees the state.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import process_time
from typing import Any, NamedTuple

from distributed import get_worker

from dprox.engine.execution.allocator import (
    restore_allocator,
    return_freed_memory,
    reuse_freed_memory,
)
from dprox.engine.execution.block_store import BlockStore, Lost
from dprox.engine.execution.calls import Stopped
from dprox.engine.execution.memory import SMALLEST_BUDGET, budget, resident_bytes
from dprox.engine.execution.threads import ThreadExecutor

SAFE_SHARE = 0.7  # of a worker's limit; Dask pauses it at 0.8
COMPILER_BYTES = 100 * 2**20  # what loading the kernels adds to a worker
LEASE_CHECK_SECONDS = 0.5

Chores = dict[int, str | list[int]]  # by serial number: a name to drop, or blocks


class Ticket(NamedTuple):
    """Names a fit on one worker, and lists what it must forget before it does anything else."""

    lease: str
    chores: Chores


@dataclass
class WorkerFit:
    """One fit's state on one worker."""

    executor: ThreadExecutor
    store: BlockStore
    closed: bool = False
    cpu_seen: float = field(default_factory=process_time)
    _chores_done: int = 0

    def do_chores(self, chores: Chores) -> None:
        for serial, chore in chores.items():
            if serial <= self._chores_done:
                continue
            if isinstance(chore, str):
                self.executor.drop(chore)
            else:
                self.executor.cache.forget(chore)
                self.store.forget(chore)
            self._chores_done = serial

    def cpu_seconds(self) -> float:
        """What this process has used since it was last asked."""
        before, self.cpu_seen = self.cpu_seen, process_time()
        return self.cpu_seen - before

    def close(self) -> None:
        self.closed = True
        self.executor.close()
        self.store.clear()
        restore_allocator()


class Host:
    """The fits on one worker. They take turns, since each uses all of its threads."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.fits: dict[str, WorkerFit] = {}  # by lease
        self._turn = threading.Lock()
        self._least_bytes = 0  # the worker's size before it loaded any kernel

    def budget(self, memory: int | None, neighbours: int) -> int:
        """For a new fit, if so many workers share this machine."""
        limit = self.worker.memory_manager.memory_limit
        if not limit:
            return memory or budget(None) // neighbours
        return_freed_memory()
        now = resident_bytes() - self._cached_bytes()
        self._least_bytes = min(self._least_bytes or now, now)
        at_rest = max(now, self._least_bytes + COMPILER_BYTES)
        safe = max(int(SAFE_SHARE * limit) - at_rest, limit // 20, SMALLEST_BUDGET)
        return int(min(memory or safe, safe))

    def admit(self, fit: WorkerFit) -> None:
        """The running task becomes its lease."""
        lease = str(self.worker.get_current_task())
        self.fits[lease] = fit
        self.worker.loop.add_callback(self._watch_lease, lease)

    def dismiss(self, lease: str) -> None:
        if fit := self.fits.pop(lease, None):
            fit.close()

    @contextmanager
    def turn(self, ticket: Ticket) -> Iterator[WorkerFit]:
        with self._turn:
            fit = self.fits.get(ticket.lease)
            if fit is None:
                raise Lost(ticket.lease)
            try:
                self._prepare(fit, ticket.chores)
                yield fit
            except (Lost, Stopped):
                raise Lost(ticket.lease) from None
            finally:
                if fit.closed:  # it may have been given more since
                    fit.close()

    def _prepare(self, fit: WorkerFit, chores: Chores) -> None:
        fit.do_chores(chores)
        executor = fit.executor
        executor.cache.used_by_others = self._cached_bytes(besides=fit)  # can only fall meanwhile
        reuse_freed_memory(executor.memory // (16 * executor.threads))

    def _cached_bytes(self, besides: WorkerFit | None = None) -> int:
        fits = self.fits.copy().values()  # other threads admit and dismiss
        return sum(fit.executor.cache.used for fit in fits if fit is not besides)

    def _watch_lease(self, lease: str) -> None:
        task = self.worker.state.tasks.get(lease)
        if task is not None and task.state in ("executing", "memory"):
            self.worker.loop.call_later(LEASE_CHECK_SECONDS, self._watch_lease, lease)
        else:
            self.dismiss(lease)


def host_of(worker: Any = None) -> Host:
    """That of this worker, or of the one that runs the current task."""
    worker = worker or get_worker()
    host: Host = vars(worker).setdefault("dprox_host", Host(worker))
    return host
