"""The partitions of a Dask frame that is not all numbers, computed once and read in order."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from dask.base import get_scheduler
from dask.optimization import cull

from dprox.data.dask.opening import as_arrays


def open_partitions(
    frame: Any, vectors: Mapping[str, Any], memory: int
) -> tuple[Callable[[], Iterator[Any]], dict[str, Any]]:
    """A function that yields the pandas frames, and the vectors with rows that match theirs.

    A partition travels as an array of its bytes, so that it is kept and checked as numbers are.
    """
    packed = frame.map_partitions(_pack, meta=(None, "uint8"), enforce_metadata=False)
    chunks, vectors = as_arrays(packed, vectors, memory, read_apart=True)
    graph, compute = dict(chunks.__dask_graph__()), get_scheduler(collections=[chunks])

    def partitions() -> Iterator[Any]:
        for key in chunks.__dask_keys__():
            yield pickle.loads(compute(cull(graph, [key])[0], key))  # type: ignore[misc]

    return partitions, dict(vectors)


def _pack(partition: Any) -> Any:
    import pandas

    content = pickle.dumps(partition.reset_index(drop=True), protocol=5)
    return pandas.Series(np.frombuffer(content, np.uint8), copy=False)
