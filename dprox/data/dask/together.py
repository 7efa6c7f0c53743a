"""Keeps the rows of X and of its vectors together, whatever Dask does to produce them."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from dask.blockwise import Blockwise

from dprox.data.dask.computing import Computed, compute_once
from dprox.data.dask.graphs import JointGraph, is_frame, join, layer_of
from dprox.data.dask.internals import DaskArray
from dprox.data.dask.shuffles import has_disk_shuffle, has_shuffle, in_fixed_order, shuffles
from dprox.data.foreign import as_numpy, library
from dprox.data.scratch import no_room
from dprox.errors import InputError

_REMEDY = "take both from one frame as Dask columns, or call persist() on the frame first"


def keep_together(
    collections: Mapping[str, Any], others: Mapping[str, Any], memory: int, read_apart: bool
) -> dict[str, Any]:
    """The collections as Dask arrays of known sizes, whose rows match however they are read.

    `others` holds the parts that are no Dask collections. `read_apart` says that the vectors will
    be read without X. Plain arrays are returned as they are: an executor computes each block of
    them, for all the parts together, where it is needed.
    """
    layers = {layer for value in collections.values() for layer in _layers(value)}
    shuffled = has_shuffle(layers)
    unknown = any(is_frame(value) or np.isnan(value.shape).any() for value in collections.values())
    read_apart = read_apart and len(collections) > 1
    rebuilt = _has_fused(layers) or not all(isinstance(v, DaskArray) for v in collections.values())
    if not (shuffled or unknown or read_apart or rebuilt):
        return dict(collections)
    joint = _join_sharing_shuffles(collections)
    if unknown or shuffled or (read_apart and joint.shares_users_code()):
        return _computed(joint, others, memory)
    return joint.arrays() if rebuilt else dict(collections)


def share_graph(collections: Mapping[str, Any]) -> dict[str, Any]:
    """The collections as lazy arrays, whose rows match if they are computed in one call."""
    layers = {layer for value in collections.values() for layer in _layers(value)}
    if not (has_shuffle(layers) or _has_fused(layers) or any(map(is_frame, collections.values()))):
        return dict(collections)
    joint = _join_sharing_shuffles(collections)
    return JointGraph(in_fixed_order(joint.graph), joint.parts).arrays()


def _layers(collection: Any) -> set[str]:
    """The names in an array's graph. Blockwise layers are not expanded to find them."""
    if is_frame(collection):
        return set()
    graph = collection.__dask_graph__()
    if not hasattr(graph, "layers"):  # with query planning
        return set(map(layer_of, graph))
    expanded = [layer for layer in graph.layers.values() if not isinstance(layer, Blockwise)]
    return {layer_of(key) for layer in expanded for key in layer}


def _has_fused(layers: set[str]) -> bool:
    """Whether the optimiser for frames has joined steps, which two arrays may have in common."""
    return any("-fused-" in layer or "-values-" in layer for layer in layers)


def _join_sharing_shuffles(collections: Mapping[str, Any]) -> JointGraph:
    """Optimised, unless that gives the parts shuffles of their own."""
    joint = join(collections)
    if len(collections) == 1:
        return joint
    found = {name: shuffles(joint.tasks_of(name)) for name in collections}
    if len({frozenset(found[name]) for name in found if is_frame(collections[name])}) > 1:
        joint = join(collections, optimise=False)
        found = {name: shuffles(joint.tasks_of(name)) for name in collections}
    # Sorted partitions have one order, however they came about.
    unsorted = [name for name in found if not getattr(collections[name], "known_divisions", False)]
    for first, second in combinations(unsorted, 2):
        one, other = _plan(found[first]), _plan(found[second])
        if not (one <= other or other <= one):
            raise InputError(
                f"Dask shuffles the rows of {first} and of {second} in different ways, "
                f"so they do not match: {_REMEDY}"
            )
    return joint


def _plan(found: Counter[str]) -> set[tuple[str, int]]:
    """The methods and partition counts, which decide where a row ends up."""
    return {(layer.partition("-")[0], count) for layer, count in found.items()}


def _computed(joint: JointGraph, others: Mapping[str, Any], memory: int) -> dict[str, Any]:
    unordered = [name for name in joint.parts if has_disk_shuffle(joint.tasks_of(name))]
    rest = {**others, **{name: None for name in joint.parts if name not in unordered}}
    rest.pop("cv", None)  # fold labels from elsewhere go by position, as splits do
    results = compute_once(joint, memory, digests=bool(unordered and rest))
    if not all(result.is_kept for result in results.values()):
        if has_shuffle(map(layer_of, joint.graph)) or joint.shares_users_code():
            raise no_room("the result of a Dask graph")
        # With no room in scratch, blocks are computed again whenever they are read.
        return {name: result.part.array(joint.graph) for name, result in results.items()}
    arrays = {name: result.array() for name, result in results.items()}
    partners = [
        name for name in rest if unordered and _has_order(arrays.get(name, rest[name]), name)
    ]
    if partners and not _is_sorted(joint, unordered[0], results[unordered[0]], memory):
        raise InputError(
            f"the rows of {unordered[0]} come out of a Dask shuffle in no fixed order, so they "
            f"cannot be matched with those of {partners[0]}, which is not part of it: {_REMEDY}"
        )
    return arrays


def _has_order(values: Any, name: str) -> bool:
    """False for a vector with one value for all the rows, such as equal weights."""
    if name == "X" or library(values) == "zarr":
        return True
    array = as_numpy(values, name)
    return array.ndim > 0 and (array.dtype.hasobject or bool((array != array[:1]).any()))


def _is_sorted(joint: JointGraph, name: str, first: Computed, memory: int) -> bool:
    """Whether the part stays the same if its disk shuffles write in the opposite order."""
    alone = JointGraph(joint.graph, {name: joint.parts[name]})
    second = compute_once(alone, memory, digests=True, backwards=True)[name]
    return [one.digest for one in first.summaries] == [one.digest for one in second.summaries]
