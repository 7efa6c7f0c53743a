"""Runs jobs on this process's threads: alone, or as one worker's share of a cluster."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import partial, reduce
from itertools import repeat
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np

from dprox.data.source import Dataset, Source
from dprox.engine.execution.allocator import limit_freed_memory
from dprox.engine.execution.blas import limit_this_thread, single_threaded_blas
from dprox.engine.execution.blocks import CachedBlock, ReadState, expected_bytes
from dprox.engine.execution.cache import BlockCache
from dprox.engine.execution.calls import Shared, Stopped, results_of
from dprox.engine.execution.jobs import Job, Total, Usage
from dprox.engine.execution.memory import format_size
from dprox.errors import InputError

THREAD_BYTES = 2**23  # the least working memory that makes one more thread useful
# A plan leaves room for the totals of at most so many threads, so that more cores do not mean
# smaller matrices or more passes. Further threads join the passes that have room for their totals.
PLANNED_TOTALS = 4
_MOST_AHEAD = 6  # remote blocks that a thread has under way; see benchmarks/object_store.py
_AMPLE_BYTES = 1 << 31  # a budget beside which the threads' freed memory is small (wide-store)
_POLL_SECONDS = 0.1
GRACE_SECONDS = 1.0  # after an error, for earlier blocks to find one that comes before it


class ThreadExecutor:
    """Gives each thread one contiguous run of blocks and one total."""

    processes = 1

    def __init__(
        self, dataset: Dataset, memory: int, threads: int, scratch: str | None = None
    ) -> None:
        self.usage = Usage()
        self.memory = memory
        self.threads = self.slots = threads
        self.cache_blocks = False
        self.dataset = dataset
        self.shared: dict[str, Any] = {}  # prepared values, by name
        self._readers: list[ReadState] = []  # of the running job
        source = dataset.matrix
        self._depth = _read_ahead_depth(source, memory // 4 // threads)
        ahead = (1 + self._depth) * threads * _largest_block(source) if source.remote else 0
        reads_ahead = 0 < ahead <= memory // 2
        # Reading may use a quarter of the memory; what it needs beyond that, the cache gives up.
        reading = threads * source.read_bytes + ahead * reads_ahead
        self.cache = BlockCache(memory // 2 - max(0, reading - memory // 4), scratch)
        fetchers = 2 * self._depth * threads  # for blocks, and for their vectors
        self._fetcher = ThreadPoolExecutor(fetchers, "dprox-read") if reads_ahead else None
        self._pool = ThreadPoolExecutor(threads, "dprox", limit_this_thread)

    def run(
        self,
        job: Job[Total],
        blocks: Sequence[int] | None = None,
        stopped: Callable[[], bool] = lambda: False,
    ) -> Total:
        source = self.dataset.matrix
        order = range(len(source.bounds) - 1) if blocks is None else sorted(map(int, blocks))
        if self.threads > 1 and len(order) > 1:
            runs = split_evenly(source, order, self._threads_for(job))
            if self.memory >= _AMPLE_BYTES:
                return self._run_together(job, runs, stopped)
            # A pass reuses its temporary arrays. What it leaves must go back once it is freed.
            limit_freed_memory(None)
            total = self._run_together(job, runs, stopped)
            limit_freed_memory(self.memory // 64)
            return total
        self._readers = [reader := self._reader(stopped)]
        try:
            return _add_blocks(job, reader, order)
        finally:
            self._readers = []
            self.usage.add(reader.usage)

    def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        shared: Sequence[Shared] = (),
        at_once: int | None = None,
    ) -> Generator[tuple[int, Any], None, None]:
        for one in shared:
            if one.name not in self.shared:
                self.shared[one.name] = one.prepared()
                one.on_close.add(self.drop)
        call = partial(function, *(self.shared[one.name] for one in shared))
        return map_on_threads(call, list(items), min(at_once or self.slots, self.slots))

    def lines_under_way(self) -> int:
        return sum(reader.usage.lines_read for reader in self._readers)

    def drop(self, name: str) -> None:
        self.cache.drop(name)
        self.shared.pop(name, None)

    def close(self) -> None:
        for pool in filter(None, (self._pool, self._fetcher)):
            pool.shutdown(wait=False, cancel_futures=True)
        self.cache.clear()
        self.shared.clear()
        if self.memory < _AMPLE_BYTES:
            limit_freed_memory(None)

    def _threads_for(self, job: Job[Any]) -> int:
        """As many as have room for their totals and the merged one."""
        if self.threads <= PLANNED_TOTALS:
            return self.threads
        affordable = self.memory // 4 // max(_array_bytes(job.start()), 1) - 1
        return min(max(affordable, PLANNED_TOTALS), self.threads)

    def _reader(self, stopped: Callable[[], bool]) -> ReadState:
        source = self.dataset.matrix
        fills_cache = self.cache_blocks and (source.reoriented or not source.resident)
        return ReadState(self.dataset, self.cache, fills_cache, stopped, self._fetcher, self._depth)

    def _run_together(
        self, job: Job[Total], runs: list[list[int]], stopped: Callable[[], bool]
    ) -> Total:
        abandoned = threading.Event()
        readers = [self._reader(lambda: abandoned.is_set() or stopped()) for _ in runs]
        self._readers = readers
        with single_threaded_blas():
            try:
                futures = [
                    self._pool.submit(_add_blocks, job, reader, run)
                    for reader, run in zip(readers, runs, strict=True)
                ]
                _raise_earliest_error(futures)
            finally:
                abandoned.set()
                self._readers = []
                for reader in readers:
                    self.usage.add(reader.usage)
        return reduce(getattr(job, "absorb", job.merge), [future.result() for future in futures])


def map_on_threads(
    function: Callable[[Any], Any], items: Sequence[Any], threads: int
) -> Generator[tuple[int, Any], None, None]:
    """See `Executor.map`."""
    cancelled = threading.Event()
    if min(threads, len(items)) <= 1:
        for position, item in enumerate(items):
            yield from zip(repeat(position), results_of(function(item), cancelled.is_set))
        return
    events: SimpleQueue[tuple[int, Any] | Future[None]] = SimpleQueue()  # results, and ended calls

    def call(position: int) -> None:
        for result in results_of(function(items[position]), cancelled.is_set):
            events.put((position, result))

    pool, unfinished = ThreadPoolExecutor(threads, "dprox-map", limit_this_thread), len(items)
    with single_threaded_blas():
        try:
            for position in range(len(items)):
                pool.submit(call, position).add_done_callback(events.put)
            while unfinished:
                try:
                    event = events.get(timeout=_POLL_SECONDS)
                except Empty:
                    continue
                if isinstance(event, Future):
                    event.result()
                    unfinished -= 1
                else:
                    yield event
        finally:
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)


def usable_threads(source: Source, memory: int, cores: int) -> int:
    """As many threads as have a core, a block, and room to read outside the cache."""
    if source.read_bytes > memory:
        raise InputError(
            f"reading a band of X's chunks needs {format_size(source.read_bytes)} but memory is "
            f"{format_size(memory)}: allow more memory, or store X in smaller chunks"
        )
    affordable = memory // 2 // (THREAD_BYTES + source.read_bytes)
    return max(1, min(cores, len(source.bounds) - 1, affordable))


def split_evenly(source: Source, blocks: Sequence[int], count: int) -> list[list[int]]:
    """At most `count` contiguous runs of these blocks, with about as many lines in each."""
    indices = np.asarray(blocks)
    lines = source.bounds[indices + 1] - source.bounds[indices]
    middles = np.cumsum(lines) - lines / 2
    cuts = np.searchsorted(middles, np.arange(1, count) * lines.sum() / count)
    return [run.tolist() for run in np.split(indices, cuts) if len(run)]


def _read_ahead_depth(source: Source, memory: int) -> int:
    """Only many requests at once hide a network's latency. `memory` is one thread's."""
    block = _largest_block(source)  # which is also held as it arrives, and as it is assembled
    affordable = memory // max(block + max(source.read_bytes, 2 * block), 1) - 1
    return min(max(affordable, 1), _MOST_AHEAD) if source.remote else 1


def _array_bytes(total: Any) -> int:
    if isinstance(total, list | tuple):
        return sum(map(_array_bytes, total))
    return int(getattr(total, "nbytes", 0))


def _largest_block(source: Source) -> int:
    return expected_bytes(source, int(np.diff(source.bounds).max()))


def _add_blocks(job: Job[Total], reader: ReadState, blocks: Sequence[int]) -> Total:
    began = perf_counter()
    total = job.start()
    for position, index in enumerate(blocks):
        if reader.stopped():
            raise Stopped
        reader.upcoming = blocks[position + 1 : position + 1 + reader.depth]
        total = job.add(total, CachedBlock(reader, index))
    reader.usage.tasks += 1
    reader.usage.computing_seconds += perf_counter() - began - reader.usage.reading_seconds
    return total


def _raise_earliest_error(futures: list[Future[Any]]) -> None:
    def failures() -> list[Future[Any]]:
        return [future for future in futures if future.done() and future.exception()]

    # An endless wait can miss Ctrl-C: Polars, for one, makes interrupted system calls restart.
    while wait(futures, _POLL_SECONDS, FIRST_EXCEPTION).not_done and not failures():
        pass
    if failures():
        wait(futures[: futures.index(failures()[0])], timeout=GRACE_SECONDS)
        failures()[0].result()
