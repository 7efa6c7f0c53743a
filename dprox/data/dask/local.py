"""Runs a graph on Dask's threaded scheduler within a memory budget."""

import threading
from collections import UserDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import dask.config
import dask.threaded
from dask.sizeof import sizeof
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from dask.typing import Key

from dprox.data.dask.graphs import Graph
from dprox.data.dask.shuffles import writing_to
from dprox.data.scratch import Parked, ScratchFile, writing_scratch

_COPIES = 6  # of a partition, which a shuffle was measured to hold while it splits one
_SMALL_BYTES = 2**12  # this covers handles of files, which do not survive pickling


def compute_on_threads(
    graph: Graph, keys: list[Key], memory: int, threads: int | None = None
) -> list[Any]:
    """Half of `memory` is for running tasks, and an eighth for results that wait to be used."""
    threads = threads or dask.config.get("num_workers", None) or CPU_COUNT
    parent = dask.config.get("temporary_directory", None)
    with writing_scratch(parent):
        temporary = TemporaryDirectory(prefix="dprox-", dir=parent)
    with temporary as folder, closing(_Pool(threads, memory // 2)) as pool:
        waiting = _Results(graph, memory // 8, pool.task_done)
        graph = writing_to(graph, folder)
        return list(dask.threaded.get(graph, keys, cache=waiting, pool=pool, chunksize=1))


class _Results(UserDict[Key, Any]):
    """Those that do not fit go to scratch. `report` is told the size of each task's result."""

    def __init__(self, graph: Graph, room: int, report: Callable[[int], None]) -> None:
        super().__init__()
        self._graph, self._room, self._report = graph, room, report
        self._file = ScratchFile()
        self._held: dict[Key, int] = {}

    def __setitem__(self, key: Key, value: Any) -> None:
        if isinstance(self._graph.get(key), DataNode):  # the graph holds it anyway
            self.data[key] = value
            return
        size = sizeof(value)
        if size > max(self._room, _SMALL_BYTES):
            with suppress(OSError):  # the graph cannot go on without the result
                value = self._file.park(value)
        self.data[key], self._held[key] = value, 0 if isinstance(value, Parked) else size
        self._room -= self._held[key]
        self._report(size)

    def __getitem__(self, key: Key) -> Any:
        value = self.data[key]
        return value.load() if isinstance(value, Parked) else value

    def __delitem__(self, key: Key) -> None:
        del self.data[key]
        self._room += self._held.pop(key, 0)


class _Pool(ThreadPoolExecutor):
    """Runs only as many tasks at once as have room, judging by the largest result so far."""

    def __init__(self, threads: int, room: int) -> None:
        super().__init__(threads, "dprox-dask")
        self._room, self._closed = room, False
        self._running = self._done = self._largest = 0
        self._changed = threading.Condition()

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._run, partial(function, *arguments, **keywords))

    def task_done(self, nbytes: int) -> None:
        """A task keeps its room until its result has been put away."""
        with self._changed:
            self._running, self._done = self._running - 1, self._done + 1
            self._largest = max(self._largest, nbytes)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self.shutdown(cancel_futures=True)

    def _run(self, task: Callable[[], Any]) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._has_room())
            if self._closed:
                raise CancelledError
            self._running += 1
        return task()

    def _has_room(self) -> bool:
        """Threads are added one by one, since the first results may say little about sizes."""
        needed = (self._running + 1) * _COPIES * self._largest
        return self._running <= 0 or (self._running <= self._done and needed <= self._room)
