"""Submitting tasks to chosen workers."""

import operator
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any
from uuid import uuid4

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future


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


def _node(argument: Any) -> Any:
    is_result = isinstance(argument, Future | TaskRef)
    return TaskRef(argument.key) if is_result else DataNode(None, argument)
