"""Cuts the graphs of Dask arrays into one graph for each block.

A block's graph holds every task that only this block needs, so it can run in one piece wherever
the block is wanted. What several blocks need stays with a Dask scheduler.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from dask.core import get, toposort
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key

from dprox.arrays import Array
from dprox.data.dask.chunks import chunk_bytes, is_sparse
from dprox.data.dask.internals import as_task_objects
from dprox.data.foreign import as_numpy
from dprox.errors import InputError

_SHARED = -1


@dataclass(frozen=True)
class BlockGraph:
    """How to compute one block's rows of each array."""

    tasks: dict[Key, GraphNode]
    outputs: dict[str, Key]
    inputs: list[Key]  # shared with other blocks, or persisted on a cluster

    def compute(self, inputs: Sequence[Any] = ()) -> dict[str, Any]:
        given = {key: DataNode(key, value) for key, value in zip(self.inputs, inputs, strict=True)}
        values = get(self.tasks | given, list(self.outputs.values()))
        return dict(zip(self.outputs, values, strict=True))

    def main_inputs(self, name: str) -> list[Key]:
        """The inputs, those that are chunks of this array first."""
        chunks = self.tasks[self.outputs[name]].dependencies if name in self.outputs else ()
        return sorted(self.inputs, key=lambda key: key not in chunks)

    def without_computing(self, name: str) -> "BlockGraph | None":
        """A graph for this array alone, if its chunks are plain data with nothing to compute."""
        output = self.tasks[self.outputs[name]]
        if not all(isinstance(self.tasks.get(key), DataNode) for key in output.dependencies):
            return None
        chunks = {key: self.tasks[key] for key in output.dependencies}
        return BlockGraph(chunks | {output.key: output}, {name: output.key}, [])

    @property
    def data_bytes(self) -> int:
        """The size of the arrays that are part of the graph itself."""
        values = [task.value for task in self.tasks.values() if isinstance(task, DataNode)]
        return sum(chunk_bytes(value) for value in values if _is_chunk(value))


@dataclass(frozen=True)
class SplitGraph:
    block_graphs: list[BlockGraph]
    shared: dict[Key, GraphNode]  # computes the blocks' inputs, unless they are persisted


def cut_graphs(arrays: Mapping[str, Any], bounds: Array) -> SplitGraph:
    """Graphs for the rows `bounds[i]:bounds[i + 1]` of these arrays, however they are chunked."""
    merged: dict[Key, Any] = {}
    for array in arrays.values():
        merged.update(array.__dask_graph__())
    graph = as_task_objects(merged)
    outputs: list[dict[str, Key]] = [{} for _ in bounds[1:]]
    for name, array in arrays.items():
        for index, task in enumerate(_assembly_tasks(name, array, bounds)):
            graph[task.key], outputs[index][name] = task, task.key
    owners = _owners(graph, outputs)
    private: list[dict[Key, GraphNode]] = [{} for _ in outputs]
    shared: dict[Key, GraphNode] = {}
    for key, owner in owners.items():
        (shared if owner == _SHARED else private[owner])[key] = graph[key]
    return SplitGraph(
        [_block_graph(*pair, graph) for pair in zip(private, outputs, strict=True)], shared
    )


def _is_chunk(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_sparse(value)


def _assembly_tasks(name: str, array: Any, bounds: Array) -> list[Task]:
    edges = np.cumsum([0, *array.chunks[0]])
    keys = [row if array.ndim == 2 else [row] for row in array.__dask_keys__()]
    firsts = np.searchsorted(edges, bounds[:-1], side="right") - 1
    tasks = []
    for index, (first, last) in enumerate(zip(firsts, edges.searchsorted(bounds[1:]), strict=True)):
        bands = [band for band in range(first, last) if edges[band + 1] > edges[band]]
        chunks = List(*[List(*map(TaskRef, keys[band])) for band in bands])
        shape = (int(edges[last] - edges[first]), *array.shape[1:])
        rows = slice(*(bounds[index : index + 2] - edges[first]).tolist())
        tasks.append(Task((f"dprox-{name}", index), _assemble, name, chunks, shape, rows))
    return tasks


def _assemble(name: str, bands: list[list[Any]], shape: tuple[int, ...], rows: slice) -> Any:
    """These rows of a grid of chunks. A chunk that is wanted whole is returned as it is."""
    whole = _joined([_joined(band, name, axis=1) for band in bands], name, axis=0)
    if whole.shape != shape:
        raise InputError(
            f"the Dask array for {name} declares chunks of shape {shape} but computes {whole.shape}"
        )
    return whole if rows == slice(0, shape[0]) else whole[rows].copy()


def _joined(chunks: list[Any], name: str, axis: int) -> Any:
    if not any(map(is_sparse, chunks)):
        arrays = [as_numpy(chunk, name) for chunk in chunks]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)
    parts = [part.tocsr() if is_sparse(part) else scipy.sparse.csr_array(part) for part in chunks]
    stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
    return parts[0] if len(parts) == 1 else stack(parts, format="csr")


def _owners(graph: dict[Key, GraphNode], outputs: list[dict[str, Key]]) -> dict[Key, int]:
    """For each task that is needed: the one block that needs it, or `_SHARED`."""
    owners = {key: index for index, keys in enumerate(outputs) for key in keys.values()}
    needs = {key: {k for k in task.dependencies if k in graph} for key, task in graph.items()}
    for key in reversed(toposort(graph, needs)):
        for needed in needs[key] if key in owners else ():
            if owners.setdefault(needed, owners[key]) != owners[key]:
                owners[needed] = _SHARED
    return owners


def _block_graph(
    tasks: dict[Key, GraphNode], outputs: dict[str, Key], graph: dict[Key, GraphNode]
) -> BlockGraph:
    outside = {key for task in tasks.values() for key in task.dependencies if key not in tasks}
    # Constants, such as the handle of a file that all chunks read, go into every block's graph.
    constants = {key: graph[key] for key in outside if isinstance(graph.get(key), DataNode)}
    return BlockGraph(tasks | constants, outputs, sorted(outside - constants.keys(), key=str))
