"""One task graph for several Dask collections, in which the work that they share occurs once.

Dask optimises each frame, and each array made from one, on its own: it selects columns before a
shuffle and fuses chains of tasks. X and y then no longer have a task in common.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import numpy as np
from dask.core import flatten
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key

from dprox.data.dask.internals import DaskArray, as_task_objects, fused_steps, joint_query, meta_of

Graph: TypeAlias = dict[Key, Any]

_REPEATABLE = ("dask", "numpy", "scipy", "zarr", "builtins", "_operator", "toolz", "cytoolz")


class ChunkGrid(NamedTuple):
    """X or a vector, as a grid of chunks in a graph."""

    keys: list[Key]  # in row-major order
    chunks: tuple[tuple[float, ...], ...]  # NaN where a size is unknown
    meta: Any  # an empty chunk

    def array(self, graph: Graph, readers: list[Any] | None = None) -> DaskArray:
        """Its chunks are the values of its keys, or what each of these functions makes of one."""
        name = f"dprox-part-{uuid4().hex}"
        places = [(name, *place) for place in np.ndindex(*map(len, self.chunks))]
        tasks = {
            place: Task(place, readers[at], TaskRef(key)) if readers else Alias(place, key)
            for at, (place, key) in enumerate(zip(places, self.keys, strict=True))
        }
        return DaskArray(graph | tasks, name, self.chunks, meta=self.meta)


@dataclass(frozen=True)
class JointGraph:
    graph: Graph
    parts: dict[str, ChunkGrid]

    def tasks_of(self, name: str) -> set[Key]:
        """The keys that this part is computed from, its own included."""
        found, waiting = set(), list(self.parts[name].keys)
        while waiting:
            if (key := waiting.pop()) not in found and key in self.graph:
                found.add(key)
                waiting += getattr(self.graph[key], "dependencies", ())
        return found

    def arrays(self) -> dict[str, DaskArray]:
        return {name: part.array(self.graph) for name, part in self.parts.items()}

    def shares_users_code(self) -> bool:
        """Whether two parts come from one call of a function that may never give the same twice."""
        seen: set[Key] = set()
        layers: Graph = {}
        for name in self.parts:
            tasks = self.tasks_of(name)
            layers |= {layer_of(key): self.graph[key] for key in tasks & seen}
            seen |= tasks
        return not all(map(_is_repeatable, _functions(list(layers.values()))))


def join(collections: Mapping[str, Any], optimise: bool = True) -> JointGraph:
    frames = {name: value for name, value in collections.items() if is_frame(value)}
    graph: Graph = {}
    parts = {}
    if frames:
        plan = joint_query(list(frames.values()), optimise)
        graph.update(plan.__dask_graph__())
        for (name, frame), keys in zip(frames.items(), plan.__dask_keys__(), strict=True):
            parts[name] = _frame_part(frame, keys, graph)
    for name, array in collections.items():
        if name not in frames:
            graph.update(array.__dask_graph__())
            parts[name] = ChunkGrid(
                list(flatten(array.__dask_keys__())), array.chunks, meta_of(array)
            )
    # The conversion drops the futures of persisted chunks, which the arrays must keep alive.
    return JointGraph(_unfused(graph | as_task_objects(graph)), parts)


def is_frame(collection: Any) -> bool:
    """True for a Series and an Index too."""
    return hasattr(type(collection), "to_dask_array")


def layer_of(key: Key) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _frame_part(frame: Any, partitions: list[Key], graph: Graph) -> ChunkGrid:
    """Adds the tasks that turn its partitions into arrays."""
    name = f"dprox-values-{uuid4().hex}"
    keys: list[Key] = [(name, index) for index in range(len(partitions))]
    for key, partition in zip(keys, partitions, strict=True):
        graph[key] = Task(key, methodcaller("to_numpy"), TaskRef(partition))
    meta = meta_of(frame).to_numpy()
    return ChunkGrid(keys, ((np.nan,) * len(keys), *((size,) for size in meta.shape[1:])), meta)


def _unfused(graph: Graph) -> Graph:
    """Fused chains taken apart again, so that the steps that two of them share are one task."""
    waiting = list(graph.items())
    while waiting:
        key, task = waiting.pop()
        if fused := fused_steps(task):
            steps, last = fused
            # The steps of an array's blockwise layer have the same keys for every chunk.
            if all(isinstance(step, tuple) for step in steps):
                graph[key] = Alias(key, last)
                graph.update(steps)
                waiting += steps.items()
    return graph


def _functions(node: Any) -> Iterator[Any]:
    """All that a task calls, or passes on to be called."""
    if isinstance(node, Task | partial):
        node = [node.func, node.args, node.kwargs if isinstance(node, Task) else node.keywords]
    if isinstance(node, DataNode):
        yield from [node.value] * callable(node.value)
    elif isinstance(node, dict | list | tuple):
        for member in node.values() if isinstance(node, dict) else node:
            yield from _functions(member)
    elif callable(node) and not isinstance(node, type | Alias):
        yield node


def _is_repeatable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or type(function).__module__
    return module.partition(".")[0] in _REPEATABLE and not module.startswith("numpy.random")
