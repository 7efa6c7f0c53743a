"""Submitting tasks to chosen workers."""

import operator
import pickle
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from dprox.arrays import Array

_COPIED_BYTES = 2**16  # a smaller array is quicker to copy than to send apart

# A pickle and its large arrays, which are not copied into it. The scheduler passes it on unopened.
Pickled = tuple[bytes, list[Array]]


def pickled(value: Any) -> Pickled:
    arrays: list[Array] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if large := len(buffer.raw()) > _COPIED_BYTES:
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return not large

    return cloudpickle.dumps(value, protocol=5, buffer_callback=is_in_band), arrays


def unpickled(sent: Pickled) -> Any:
    """The arrays arrive as unaligned views of one message, so they are copied."""
    return pickle.loads(sent[0], buffers=[array.copy() for array in sent[1]])


class TaskBatch:
    """Calls of the functions in `worker`, each on one worker, sent as one message.

    Functions go by name, so a worker without dprox fails a task instead of a connection.
    """

    def __init__(self, client: Client, upstream: Mapping[Key, Any] | None = None) -> None:
        self._client = client
        self._upstream = upstream or {}
        self._tasks: dict[Key, Task] = {}
        self._places: dict[Key, list[str]] = {}
        self._inputs: list[Any] = []  # their futures must last until the tasks are submitted

    def add(self, address: str, function: str, *arguments: Any) -> TaskRef:
        key = f"dprox-{function}-{uuid4().hex}"
        found = Task(None, resolve_name, f"dprox.engine.execution.cluster.worker:{function}")
        self._tasks[key] = Task(key, operator.call, found, *map(_node, arguments))
        self._places[key] = [address]
        self._inputs += arguments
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


def release(futures: list[Future]) -> None:
    """Empty the list. Dask cancels and forgets these tasks, whoever still refers to them."""
    while futures:
        futures.pop().release()


def _node(argument: Any) -> Any:
    is_result = isinstance(argument, Future | TaskRef)
    return TaskRef(argument.key) if is_result else DataNode(None, argument)
