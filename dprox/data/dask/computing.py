"""Has Dask's scheduler compute a graph once, and makes arrays of the chunks that it leaves."""

from dataclasses import dataclass
from operator import attrgetter, call, methodcaller
from pkgutil import resolve_name
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from dprox.data.dask.client import active_client
from dprox.data.dask.graphs import ChunkGrid, Graph, JointGraph
from dprox.data.dask.kept import ChunkSummary, KeepSettings
from dprox.data.dask.local import compute_on_threads
from dprox.data.dask.shuffles import in_fixed_order
from dprox.errors import InputError

_WORKER_BYTES = 2**24  # the most that a worker keeps in memory: its budget is not yet known
_KEEP = "dprox.data.dask.kept:KeptChunk"  # by name, since a scheduler need not have dprox


@dataclass(frozen=True)
class Computed:
    """One part's chunks. They are freed with the last array that is made of them."""

    part: ChunkGrid  # with its true sizes and type
    chunks: Graph  # kept chunks, or their futures
    summaries: list[ChunkSummary]

    @property
    def is_kept(self) -> bool:
        return all(summary.kept for summary in self.summaries)

    def array(self) -> Any:
        readers = [methodcaller("load", summary.digest) for summary in self.summaries]
        return self.part._replace(keys=list(self.chunks)).array(self.chunks, readers)


def compute_once(
    joint: JointGraph, memory: int, digests: bool = False, backwards: bool = False
) -> dict[str, Computed]:
    """At most an eighth of `memory` stays in use. See `in_fixed_order` for `backwards`."""
    client, graph = active_client(), in_fixed_order(joint.graph, backwards)
    room = memory // 8 if client is None else min(memory // 8, _WORKER_BYTES)
    # A cluster computes a lost chunk again, and the digest shows whether it is still the same.
    settings = KeepSettings(uuid4().hex, room, digests or client is not None)
    keep = Task(None, resolve_name, _KEEP)
    keys: dict[str, list[Key]] = {name: [] for name in joint.parts}
    for name, part in joint.parts.items():
        for index, chunk in enumerate(part.keys):
            keys[name].append(key := (f"dprox-keep-{name}-{settings.token}", index))
            graph[key] = Task(key, call, keep, TaskRef(chunk), name, *settings)
    wanted = [key for own in keys.values() for key in own]
    found = _on_cluster(client, graph, wanted) if client else _on_threads(graph, wanted, memory)
    results = {}
    for name, own in keys.items():
        summaries = [found[key][1] for key in own]
        part = _measured(joint.parts[name], summaries, name)
        results[name] = Computed(part, {key: found[key][0] for key in own}, summaries)
    return results


def _on_threads(graph: Graph, keys: list[Key], memory: int) -> dict[Key, tuple[Any, ChunkSummary]]:
    chunks = dict(zip(keys, compute_on_threads(graph, keys, memory), strict=True))
    for chunk in chunks.values():
        chunk.leave_memory()
    return {key: (DataNode(key, chunk), chunk.summary) for key, chunk in chunks.items()}


def _on_cluster(client: Any, graph: Graph, keys: list[Key]) -> dict[Key, tuple[Any, ChunkSummary]]:
    name = f"dprox-summary-{uuid4().hex}"
    questions: Graph = {
        (name, at): Task((name, at), attrgetter("summary"), TaskRef(key))
        for at, key in enumerate(keys)
    }
    futures = client.get(graph | questions, [*keys, *questions], sync=False)
    try:
        summaries = client.gather(futures[len(keys) :])
    except BaseException:
        for future in futures:  # a traceback would keep them, and the work, alive
            future.release()
        raise
    return dict(zip(keys, zip(futures, summaries, strict=False), strict=True))


def _measured(part: ChunkGrid, summaries: list[ChunkSummary], name: str) -> ChunkGrid:
    grid = tuple(map(len, part.chunks))
    shapes = [summary.shape for summary in summaries]
    if any(len(shape) != len(grid) for shape in shapes):
        raise InputError(f"the chunks of {name} do not have the {len(grid)} axes that it declares")
    sizes = np.reshape(shapes, (*grid, len(grid)))
    chunks = []
    for axis, count in enumerate(grid):
        along = np.moveaxis(sizes[..., axis], axis, 0).reshape(count, -1)
        if (along != along[:, :1]).any():
            raise InputError(f"the chunks of {name} differ in size along axis {axis}")
        chunks.append(tuple(along[:, 0].tolist()))
    types = {summary.dtype for summary in summaries if all(summary.shape)} or {part.meta.dtype}
    return ChunkGrid(part.keys, tuple(chunks), np.empty((0,) * len(grid), np.result_type(*types)))
