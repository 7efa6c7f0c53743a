"""The tasks that run on a worker, and what it holds for a fit between them.

A fit's state is tied to a lease: the task that opened it. When the driver lets go of that task, or
dies, the scheduler forgets it, and the worker frees the state.
"""

import logging
import pickle
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

import dprox
from dprox.data.layout import digest
from dprox.data.source import Dataset
from dprox.engine.execution.blocks import Stopped
from dprox.engine.execution.cache import Cache
from dprox.engine.execution.jobs import Usage
from dprox.engine.execution.memory import (
    SMALLEST_BUDGET,
    budget,
    resident_bytes,
    return_freed_memory,
)
from dprox.engine.execution.shelf import Lost, Shelf, ShelvedSource, ShelvedVector
from dprox.engine.execution.threads import ThreadExecutor, add_usage, usable_threads
from dprox.errors import ClusterError

SAFE_SHARE = 0.7  # of a worker's limit; Dask pauses it at 0.8
COMPILER_BYTES = 100 * 2**20  # what loading the kernels adds to a worker
LEASE_CHECK_SECONDS = 0.5


class Ticket(NamedTuple):
    """Names a fit on one worker, and lists what it must forget before it does anything else."""

    lease: str
    chores: dict[int, str | list[int]]  # by serial number: a name to drop, or blocks


class Offer(NamedTuple):
    threads: int
    memory: int


@dataclass(frozen=True)
class Report:
    """The total of some workers' shares of a pass."""

    total: Any
    usage: Usage
    efforts: list[tuple[str, int, float]]  # a lease, the lines of its share, and their seconds


class _Fit:
    def __init__(self, executor: ThreadExecutor, shelf: Shelf) -> None:
        self.executor, self.shelf = executor, shelf
        self.closed = False
        self._chores_done = 0

    def do_chores(self, chores: dict[int, str | list[int]]) -> None:
        for serial, chore in chores.items():
            if serial <= self._chores_done:
                continue
            if isinstance(chore, str):
                self.executor.drop(chore)
            else:
                self.executor.cache.forget(chore)
                self.shelf.forget(chore)
            self._chores_done = serial

    def close(self) -> None:
        self.closed = True
        self.executor.close()
        self.shelf.forget(range(len(self.shelf.matrix.bounds)))
        return_freed_memory()


class _Host:
    """What the fits on one worker share. They take turns, since each uses all of its threads."""

    def __init__(self) -> None:
        self.fits: dict[str, _Fit] = {}
        self.caches: weakref.WeakSet[Cache] = weakref.WeakSet()
        self.turn = threading.Lock()
        self.least_bytes = 0  # the worker's size before it loaded any kernel


_HOSTS: dict[str, _Host] = {}  # by worker, as several may live in one process


def open_fit(version: str, setup: bytes, memory: int | None, neighbours: int) -> Offer:
    """Check that this worker can run the fit, and make room for it."""
    worker = get_worker()
    logging.getLogger("distributed.worker").addFilter(_is_not_our_failure)
    if version != dprox.__version__:
        raise ClusterError(f"has dprox {dprox.__version__}, but the driver has {version}")
    dataset, shelf = _visible_dataset(setup)
    host = _HOSTS.setdefault(worker.id, _Host())
    nbytes = _worker_budget(worker, host, memory, neighbours)
    threads = usable_threads(dataset.matrix, nbytes, worker.state.nthreads)
    executor = ThreadExecutor(dataset, nbytes, threads, worker.local_directory)
    executor.cache.share_room(host.caches)
    shelf.cache = executor.cache
    lease = str(worker.get_current_task())
    host.fits[lease] = _Fit(executor, shelf)
    worker.loop.add_callback(_watch_lease, worker, lease)
    return Offer(threads, nbytes)


def close_fit(lease: str, worker: Any = None) -> None:
    if fit := _HOSTS[(worker or get_worker()).id].fits.pop(lease, None):
        fit.close()


def receive(ticket: Ticket, parcel: bytes) -> None:
    """Shelve blocks, or the recipes for them."""
    with _turn(ticket) as fit:
        for index, values, recipe in pickle.loads(parcel):
            fit.shelf.store(index, values)
            if recipe is not None:
                fit.shelf.add_recipe(index, recipe)
                if recipe.data_bytes and not recipe.inputs:  # the data must count against memory
                    fit.shelf.cook(index)


def cook(ticket: Ticket, index: int, borrow: bool, *inputs: Any) -> None:
    with _turn(ticket) as fit:
        fit.shelf.cook(index, inputs, borrow)


def sweep(ticket: Ticket, job: bytes, blocks: Any, cache_blocks: bool) -> Report:
    """This worker's share of a pass."""
    cancelled = _cancellation()
    with _turn(ticket) as fit:
        began, executor = perf_counter(), fit.executor
        executor.usage, executor.cache_blocks = Usage(), cache_blocks
        total = executor.run(pickle.loads(job), blocks, lambda: fit.closed or cancelled())
        lines = int(np.diff(executor.dataset.matrix.bounds)[blocks].sum())
        effort = (ticket.lease, lines, perf_counter() - began)
        return Report(total, replace(executor.usage, tasks=1), [effort])


def merge(job: bytes, *reports: Report) -> Report:
    return merge_reports(pickle.loads(job), list(reports), tasks=1)


def merge_reports(job: Any, reports: list[Report], tasks: int = 0) -> Report:
    usage = Usage(tasks=tasks)
    for report in reports:
        add_usage(usage, report.usage)
    total = reduce(job.merge, [report.total for report in reports])
    return Report(total, usage, [effort for report in reports for effort in report.efforts])


def sighting(dataset: Dataset) -> str:
    """A digest of the stored parts as this process sees them. Listing remote files costs money."""
    source = dataset.matrix
    vectors = [v for v in dataset.vectors.values() if not isinstance(v, ShelvedVector)]
    marks = [np.asarray(vector[:64]).tolist() for vector in vectors]
    if isinstance(source, ShelvedSource):
        return digest(marks)
    return digest(marks, source.take(np.arange(1)).sum() if source.remote else source.fingerprint())


def _visible_dataset(setup: bytes) -> tuple[Dataset, Shelf]:
    advice = "keep the data at a path or URL that is the same on every machine"
    try:
        dataset, shelf, expected = pickle.loads(setup)
        seen = sighting(dataset)
    except Exception as error:
        raise ClusterError(f"cannot read the data ({error}): {advice}") from error
    if seen != expected:
        place = dataset.matrix.describe().get("location", "the data")
        raise ClusterError(f"does not see the same files as the driver at {place}: {advice}")
    return dataset, shelf


def _worker_budget(worker: Any, host: _Host, memory: int | None, neighbours: int) -> int:
    limit = worker.memory_manager.memory_limit
    if not limit:
        return memory or budget(None) // neighbours
    return_freed_memory()
    now = resident_bytes() - sum(cache.used for cache in list(host.caches))
    host.least_bytes = min(host.least_bytes or now, now)
    at_rest = max(now, host.least_bytes + COMPILER_BYTES)
    safe = max(int(SAFE_SHARE * limit) - at_rest, limit // 20, SMALLEST_BUDGET)
    return int(min(memory or safe, safe))


@contextmanager
def _turn(ticket: Ticket) -> Iterator[_Fit]:
    host = _HOSTS.setdefault(get_worker().id, _Host())
    with host.turn:
        fit = host.fits.get(ticket.lease)
        try:
            if fit is None:
                raise Lost
            fit.do_chores(ticket.chores)
            yield fit
        except (Lost, Stopped):
            raise Lost(ticket.lease) from None
        finally:
            if fit is not None and fit.closed:  # it may have been given more since
                fit.close()


def _cancellation() -> Callable[[], bool]:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: bool(task.state == "cancelled")


def _watch_lease(worker: Any, lease: str) -> None:
    task = worker.state.tasks.get(lease)
    if task is not None and task.state in ("executing", "memory"):
        worker.loop.call_later(LEASE_CHECK_SECONDS, _watch_lease, worker, lease)
    else:
        close_fit(lease, worker)


def _is_not_our_failure(record: logging.LogRecord) -> bool:
    """The driver reports a failed task in one line; Dask would add a page of its arguments."""
    failed = str(record.msg).startswith("Compute Failed")
    return not (failed and isinstance(record.args, tuple) and "dprox-" in str(record.args[0]))
