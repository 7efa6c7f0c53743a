"""The steps of a Dask graph that move rows between partitions, known by the names of their keys."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy
from itertools import pairwise
from operator import getitem
from typing import Any

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from dprox.data.dask.graphs import Graph, layer_of

_DISK_FILE, _DISK_WRITE = "zpartd-", "shuffle-partition-"
# The output of a P2P transfer can be computed only by Dask's scheduler, under its own key.
_P2P_BARRIER = "shuffle-barrier-"
_OUTPUTS = (
    "diskshuffle-",
    "p2pshuffle-",
    "taskshuffle-",
    "simpleshuffle-",
    "hashjoinp2p-",
    "broadcastjoin-",
)


def has_shuffle(layers: Iterable[str]) -> bool:
    """A P2P rechunk counts, although it keeps the order of the rows."""
    return any(layer.startswith((_P2P_BARRIER, *_OUTPUTS)) for layer in layers)


def has_disk_shuffle(keys: Iterable[Key]) -> bool:
    return any(layer_of(key).startswith(_DISK_FILE) for key in keys)


def shuffles(keys: Iterable[Key]) -> Counter[str]:
    """The number of partitions that each shuffle or join among these keys puts out."""
    return Counter(layer for layer in map(layer_of, keys) if layer.startswith(_OUTPUTS))


def in_fixed_order(graph: Graph, backwards: bool = False) -> Graph:
    """The graph with each disk shuffle writing its input partitions in turn.

    Rows leave such a shuffle in the order in which they were written, which otherwise depends on
    the threads. Dask's other shuffles keep the order of the input partitions by themselves.
    """
    writes: defaultdict[str, list[Any]] = defaultdict(list)
    for key in graph:
        if layer_of(key).startswith(_DISK_WRITE):
            writes[layer_of(key)].append(key)
    graph = dict(graph)
    for keys in writes.values():
        keys.sort(reverse=backwards)
        for earlier, key in pairwise(keys):
            graph[key] = Task(key, getitem, List(TaskRef(earlier), graph[key]), 1)
    return graph


def writing_to(graph: Graph, folder: str) -> Graph:
    """The graph with its disk shuffles in this folder, and without their 2 GB of buffer each."""
    graph = dict(graph)
    for key, task in graph.items():
        if layer_of(key).startswith(_DISK_FILE):
            opener = copy(task.func)
            opener.buffer, opener.tempdir = False, folder
            graph[key] = Task(key, opener)
    return graph
