"""The worker plugin, which holds the state of fits between their tasks.

Each thing that it holds has a lease: the task that made it. When the driver releases that task's
future, or dies, Dask forgets the task, and the plugin frees the thing.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import process_time
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import WorkerPlugin, get_worker

from dprox.engine.execution.allocator import (
    restore_allocator,
    return_freed_memory,
    reuse_freed_memory,
)
from dprox.engine.execution.block_store import BlockStore, StateLost
from dprox.engine.execution.calls import Stopped
from dprox.engine.execution.cluster.internals import add_plugin
from dprox.engine.execution.memory import SMALLEST_BUDGET, resident_bytes
from dprox.engine.execution.threads import ThreadExecutor

SAFE_SHARE = 0.7  # of a worker's limit; Dask pauses it at 0.8
COMPILER_BYTES = 100 * 2**20  # what loading the kernels adds to a worker
_INSTALLING = threading.Lock()

Evictions = dict[int, str | list[int]]  # by serial number: a name to drop, or blocks


class FitRef(NamedTuple):
    """Names a fit on one worker, and what it must evict before it touches any block."""

    lease: str
    evictions: Evictions


@dataclass
class WorkerFit:
    """One fit's state on one worker."""

    executor: ThreadExecutor
    store: BlockStore
    closed: bool = False
    yielded: dict[Key, list[Any]] = field(default_factory=dict)  # so far, by each running call
    _cpu_reported: float = field(default_factory=process_time)
    _last_eviction: int = 0

    def evict(self, evictions: Evictions) -> None:
        for serial, what in evictions.items():
            if serial <= self._last_eviction:  # the driver repeats them until a pass succeeds
                continue
            if isinstance(what, str):
                self.executor.drop(what)
            else:
                self.executor.cache.forget(what)
                self.store.forget(what)
            self._last_eviction = serial

    def cpu_seconds(self) -> float:
        """What this process has used since it was last asked."""
        before, self._cpu_reported = self._cpu_reported, process_time()
        return self._cpu_reported - before

    def close(self) -> None:
        self.closed = True
        self.executor.close()
        self.store.clear()
        restore_allocator()


class FitsPlugin(WorkerPlugin):
    name = "dprox"

    def __init__(self) -> None:
        self.fits: dict[Key, WorkerFit] = {}  # by lease
        self.on_release: dict[Key, Callable[[], None]] = {}  # by lease
        self.cancelled: set[Key] = set()  # tasks that still run
        self._exclusive = threading.Lock()
        self._least_bytes = 0  # the worker's size before it loaded any kernel

    def setup(self, worker: Any) -> None:
        logging.getLogger("distributed.worker").addFilter(_is_not_our_failure)

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if (start, finish) == ("executing", "released"):
            self.cancelled.add(key)
        elif start == "cancelled":
            self.cancelled.discard(key)
        if finish in ("released", "forgotten") and key in self.on_release:
            self.on_release.pop(key)()

    def safe_budget(self, limit: int) -> int:
        """For a new fit, on a worker with this memory limit."""
        return_freed_memory()
        now = resident_bytes() - self._cached_bytes()
        self._least_bytes = min(self._least_bytes or now, now)
        at_rest = max(now, self._least_bytes + COMPILER_BYTES)
        return max(int(SAFE_SHARE * limit) - at_rest, limit // 20, SMALLEST_BUDGET)

    def add_fit(self, lease: Key, fit: WorkerFit) -> None:
        self.fits[lease] = fit
        self.on_release[lease] = lambda: self.fits.pop(lease).close()

    @contextmanager
    def using(self, lease: str) -> Iterator[WorkerFit]:
        fit = self.fits.get(lease)
        if fit is None:
            raise StateLost(lease)
        reuse_freed_memory(fit.executor.memory // (16 * fit.executor.threads))
        try:
            yield fit
        except (StateLost, Stopped):
            raise StateLost(lease) from None
        finally:
            if fit.closed:  # it may have been given more since
                fit.close()

    @contextmanager
    def exclusive(self, ref: FitRef) -> Iterator[WorkerFit]:
        """For a task that uses all the worker's threads, or its cache. One runs at a time."""
        with self._exclusive, self.using(ref.lease) as fit:
            fit.evict(ref.evictions)
            fit.executor.cache.used_by_others = self._cached_bytes(besides=fit)
            yield fit

    def _cached_bytes(self, besides: WorkerFit | None = None) -> int:
        fits = self.fits.copy().values()  # other threads add and remove fits
        return sum(fit.executor.cache.used for fit in fits if fit is not besides)


def plugin_of(worker: Any = None) -> FitsPlugin:
    """That of this worker, or of the one that runs the current task. Empty before the first fit."""
    plugin = (worker or get_worker()).plugins.get(FitsPlugin.name)
    return plugin if isinstance(plugin, FitsPlugin) else FitsPlugin()


def install_plugin() -> FitsPlugin:
    with _INSTALLING:
        if FitsPlugin.name not in get_worker().plugins:
            add_plugin(get_worker(), FitsPlugin())
    return plugin_of()


def _is_not_our_failure(record: logging.LogRecord) -> bool:
    """The driver reports a failed task in one line; Dask would add a page of its arguments."""
    failed = str(record.msg).startswith("Compute Failed")
    return not (failed and isinstance(record.args, tuple) and "dprox-" in str(record.args[0]))
