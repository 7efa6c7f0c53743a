"""Submitting tasks to chosen workers, and waiting for them without ever blocking for long."""

import asyncio
import operator
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, wait
from pkgutil import resolve_name
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker

from dprox.engine.execution.shelf import Lost

POLL_SECONDS = 0.2
INLINE_BYTES = 2**18  # larger arguments are sent once, not once for each task


class Disrupted(Exception):
    """The workers changed, so what was under way has to be planned again."""


DISRUPTIONS = (Disrupted, Lost, KilledWorker, CancelledError, asyncio.CancelledError)


class Batch:
    """Calls of the functions in `worker`, each on one worker, sent as one message.

    Functions go by name, so a worker without dprox fails a task instead of a connection.
    """

    def __init__(self, client: Client, upstream: Mapping[Key, Any] | None = None) -> None:
        self._client = client
        self._upstream = upstream or {}
        self._tasks: dict[Key, Task] = {}
        self._places: dict[Key, list[str]] = {}

    def add(self, address: str, function: str, *arguments: Any) -> TaskRef:
        key = f"dprox-{function}-{uuid4().hex}"
        found = Task(None, resolve_name, f"dprox.engine.execution.cluster.worker:{function}")
        self._tasks[key] = Task(key, operator.call, found, *map(_node, arguments))
        self._places[key] = [address]
        return TaskRef(key)

    def submit(self, wanted: list[TaskRef]) -> list[Future]:
        if not wanted:
            return []
        layers = {
            "upstream": MaterializedLayer(dict(self._upstream)),
            "dprox": MaterializedLayer(self._tasks, annotations={"workers": self._places.get}),
        }
        graph = HighLevelGraph(layers, {"upstream": set(), "dprox": {"upstream"}})
        return list(self._client.get(graph, [task.key for task in wanted], sync=False))


class Line:
    """The driver's connection to the cluster.

    While it waits it calls `watch`, which raises `Disrupted` if the wait may never end.
    """

    def __init__(self, client: Client, watch: Callable[[], None]) -> None:
        self._client, self._watch = client, watch

    def gather(self, futures: list[Future]) -> list[Any]:
        # An abandoned gather ends quietly once its keys are released, so it must not hold them.
        copies: list[Future] = [Future(future.key, self._client) for future in futures]
        try:
            return list(self._wait_for(self._client.gather, copies))
        finally:
            for copy in copies:
                copy.release()

    def send(self, payload: bytes, address: str) -> bytes | Future:
        """The payload as an argument for tasks: itself if small, else its copy on this worker."""
        if len(payload) <= INLINE_BYTES:
            return payload
        try:
            sent = self._wait_for(self._client.scatter, [payload], workers=[address], hash=False)
        except (OSError, KeyError) as error:  # the worker left before the copy arrived
            raise Lost from error
        return sent[0]

    def _wait_for(self, method: Any, *arguments: Any, **options: Any) -> Any:
        async def call() -> Any:
            return await method(*arguments, **options, asynchronous=True)

        loop: Any = self._client.loop
        outcome = asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)
        while not (outcome.cancelled() or wait([outcome], POLL_SECONDS).done):
            self._watch()
        return outcome.result()


def linger(futures: list[Future], seconds: float) -> None:
    """Wait until all of these have ended, in whatever way, or the time is up."""
    deadline = monotonic() + seconds
    while not all(future.done() for future in futures) and monotonic() < deadline:
        sleep(0.002)


def _node(argument: Any) -> Any:
    is_result = isinstance(argument, Future | TaskRef)
    return TaskRef(argument.key) if is_result else DataNode(None, argument)
