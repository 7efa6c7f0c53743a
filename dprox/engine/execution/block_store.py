"""Blocks that a process cannot read from a store: handed to it, or computed from a Dask graph."""

import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import library
from dprox.data.matrices.tiling import as_tile
from dprox.data.scratch import no_room
from dprox.data.source import Dataset, Source
from dprox.engine.execution.cache import BlockCache
from dprox.engine.execution.memory import format_size
from dprox.tiles.base import Tile

if TYPE_CHECKING:
    from dprox.data.dask.block_graphs import BlockGraph

MATRIX = "X"
_LAYOUT = ("shape", "dtype", "bounds", "nbytes", "transposed", "sparse", "growth")


class StateLost(Exception):
    """This process lacks something that it was given."""


def dask_parts(dataset: Dataset) -> dict[str, Any]:
    """The Dask arrays that blocks are cut from. Blocks of columns have no vectors."""
    source = dataset.matrix
    parts = ({} if source.transposed else dataset.vectors) | {
        MATRIX: getattr(source, "lines", None)
    }
    return {name: part for name, part in parts.items() if library(part) == "dask"}


class BlockStore:
    """Holds such blocks in up to half of a cache, and the rest in scratch."""

    cache: BlockCache  # given by the process that uses the block store

    def __init__(self, source: Source, read_room: int = 0) -> None:
        """`read_room` is the most that a thread may set aside for blocks that are on their way."""
        self.matrix = BlockStoreSource(self, source, read_room)
        self._block_graphs: dict[int, BlockGraph] = {}
        self._borrowed: dict[int, weakref.ref[Any]] = {}

    def substituted(self, dataset: Dataset, names: Collection[str]) -> Dataset:
        """The dataset with the parts of these names read from the block store."""
        vectors = {
            name: BlockStoreVector(self, name, vector.shape) if name in names else vector
            for name, vector in dataset.vectors.items()
        }
        return Dataset(self.matrix if MATRIX in names else dataset.matrix, vectors)

    def put(self, index: int, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if not self._keep(index, name, self._as_held(name, value)):
                raise no_room(f"X ({format_size(self.matrix.nbytes)})", self.cache.scratch)

    def add_graph(self, index: int, block_graph: "BlockGraph") -> None:
        self._block_graphs[index] = block_graph

    def compute(self, index: int, inputs: Sequence[Any] = (), borrow: bool = False) -> None:
        """Compute and store a block. To `borrow` is to use a persisted chunk where it lies."""
        if index not in self._block_graphs:
            raise StateLost
        values = self._block_graphs.pop(index).compute(inputs)
        if borrow and any(values.get(MATRIX) is chunk for chunk in inputs):
            self._borrowed[index] = weakref.ref(values.pop(MATRIX))  # Dask may still spill it
        self.put(index, values)

    def fetch(self, index: int, name: str) -> Any:
        if (value := self.cache.get(index, _key(name))) is not None:
            return value
        if index in self._block_graphs:
            return self._compute_on_demand(index, name)
        chunk = self._borrowed[index]() if name == MATRIX and index in self._borrowed else None
        if chunk is None:
            raise StateLost
        return as_tile(chunk, self.matrix)

    def forget(self, indices: Collection[int]) -> None:
        for index in indices:
            self._block_graphs.pop(index, None)
            self._borrowed.pop(index, None)

    def clear(self) -> None:
        self.forget(range(len(self.matrix.bounds)))

    def _compute_on_demand(self, index: int, wanted: str) -> Any:
        """What cannot be kept is computed again when it is next read."""
        block_graph = self._block_graphs[index]
        if in_memory := block_graph.without_computing(wanted):
            return self._as_held(wanted, in_memory.compute()[wanted])
        values = {name: self._as_held(name, value) for name, value in block_graph.compute().items()}
        for name, value in values.items():
            if not block_graph.without_computing(name):
                self._keep(index, name, value)
        return values[wanted]

    def _as_held(self, name: str, value: Any) -> Any:
        return as_tile(value, self.matrix) if name == MATRIX else np.ascontiguousarray(value)

    def _keep(self, index: int, name: str, value: Any) -> bool:
        put = partial(self.cache.put, index, _key(name), value, value.nbytes)
        return put(spare=self.cache.capacity // 2) or put()


class BlockStoreSource(Source):
    """Has the layout of another source, and none of its data."""

    resident = True

    def __init__(self, store: BlockStore, original: Source, read_room: int) -> None:
        self._store = store
        self._tile_type = original.tile_type
        vars(self).update({name: getattr(original, name) for name in _LAYOUT})
        # A block comes back from scratch while the last is in use, and the allocator keeps a third.
        self.read_bytes = max(original.read_bytes, min(3 * original.read_bytes, read_room))

    @property
    def tile_type(self) -> type[Tile]:
        return self._tile_type

    def block_of(self, line: int) -> int:
        return int(np.searchsorted(self.bounds, line, side="right")) - 1

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Tile]:
        for index in range(self.block_of(start), self.block_of(stop - 1) + 1):
            first, last = self.bounds[index : index + 2].tolist()
            block = self._store.fetch(index, MATRIX)
            yield from block.split(size, max(start, first) - first, min(stop, last) - first)

    def take(self, lines: Array) -> Tile:
        if len(lines) == 0:
            nothing = np.empty((0, self.shape[0 if self.transposed else 1]), self.dtype)
            return as_tile(nothing, self)
        blocks = np.searchsorted(self.bounds, lines, side="right") - 1
        return Tile.stack(
            [
                self._store.fetch(index, MATRIX).take(lines[blocks == index] - self.bounds[index])
                for index in np.unique(blocks).tolist()
            ]
        )

    def describe(self) -> dict[str, Any]:
        return {"format": "blocks held by this process"}

    def fingerprint(self) -> str:
        raise NotImplementedError("only the original source knows its data")


@dataclass(frozen=True)
class BlockStoreVector:
    """A vector that is read a whole block at a time."""

    store: BlockStore
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> Any:
        return self.store.fetch(self.store.matrix.block_of(rows.start), self.name)


def _key(name: str) -> str:
    return f"blocks/{name}"
