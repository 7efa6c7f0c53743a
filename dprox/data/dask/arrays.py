"""Dask arrays as sources. Executors compute each block once, from `block_graphs`, and keep it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np

from dprox.arrays import Array
from dprox.data.dask.chunks import chunk_digest
from dprox.data.foreign import library
from dprox.data.layout import BLOCK_BYTES, block_count, checked_shape, digest, tile_dtype
from dprox.data.matrices.tiling import as_tile
from dprox.data.source import Matrix, Source
from dprox.tiles.base import Tile

_LARGE_BAND_BYTES = 4 * BLOCK_BYTES


def open_dask(array: Any) -> Source:
    """The array is one that `keep_together` returned."""
    if (stored := _plain_zarr(array)) is not None:
        from dprox.data.zarr.arrays import open_zarr

        return open_zarr(stored)
    return DaskSource(array)


def open_dask_vector(array: Any) -> Any:
    if (stored := _plain_zarr(array)) is not None and array.ndim == 1:
        from dprox.data.zarr.stored import StoredArray

        return StoredArray(stored)
    return array


class _ChunkKind(NamedTuple):
    sparse: bool
    dtype: np.dtype[Any]
    cell_bytes: float  # on average, zeros included


class DaskSource(Source):
    """`lines` is the array with a row per line. Reading it directly computes the rows anew."""

    def __init__(self, array: Any) -> None:
        self.shape = checked_shape(array.shape)
        self.sparse, self.dtype, cell_bytes = _chunk_kind(array)
        self.nbytes = int(np.ceil(array.size * cell_bytes))
        by_rows, by_columns = (self._band_bytes(array, axis) for axis in (0, 1))
        self.transposed = by_rows > max(_LARGE_BAND_BYTES, 4 * by_columns)
        self.lines = self._with_small_bands(array.T if self.transposed else array)
        self.bounds = _grouped(self.lines.chunks[0], 4 * block_count(self.nbytes))
        self.read_bytes = self.nbytes * int(np.diff(self.bounds).max()) // len(self.lines)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        inner = self.bounds[(start < self.bounds) & (self.bounds < stop)]
        for first, last in pairwise([start, *inner, stop]):
            for tile in self._computed(self.lines[first:last]).split(size):
                yield tile.as_matrix()

    def take(self, lines: Array) -> Matrix:
        return self._computed(self.lines[lines]).as_matrix()

    def with_blocks_for(self, memory: int) -> Source:
        """Its blocks are whole chunks."""
        return self

    def describe(self) -> dict[str, Any]:
        return {
            "format": "Dask array",
            "stored_dtype": str(self.lines.dtype),
            "chunk_count": self.lines.npartitions,
        }

    def fingerprint(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return digest(self.transposed, dask_digest(self.lines))

    def _computed(self, rows: Any) -> Tile:
        chunks = dask.compute(*rows.rechunk({1: -1}).to_delayed().ravel())
        return Tile.stack([as_tile(chunk, self) for chunk in chunks])

    def _band_bytes(self, array: Any, axis: int) -> int:
        """The size of the largest band of chunks: for axis 0, of chunks that share their rows."""
        return int(self.nbytes * max(array.chunks[axis]) // array.shape[axis])

    def _with_small_bands(self, lines: Any) -> Any:
        """Where many large chunks lie side by side, split them so that a band is like one chunk."""
        if self._band_bytes(lines, 0) <= _LARGE_BAND_BYTES or lines.numblocks[1] == 1:
            return lines
        return lines.rechunk({0: -(-max(lines.chunks[0]) // lines.numblocks[1])})


def dask_digest(array: Any) -> str:
    """A hash of all the values, taken where the chunks are: a graph's name does not follow them."""
    chunks = array.to_delayed().ravel()
    return digest(array.shape, *dask.compute(*map(dask.delayed(chunk_digest), chunks)))


def _plain_zarr(array: Any) -> Any | None:
    """The Zarr array behind `dask.array.from_zarr`, if nothing else was done to it."""
    layers = array.__dask_graph__().layers
    original = f"original-{array.name}"
    if set(layers) != {original, array.name} or not array.name.startswith("from-zarr-"):
        return None
    stored = layers[original][original]
    return stored if library(stored) == "zarr" else None


def _chunk_kind(array: Any) -> _ChunkKind:
    """What its first chunk really is: arrays built from delayed calls often declare otherwise.

    Workers have not been checked for dprox yet, so they are asked with built-in functions.
    """
    first = array.blocks[tuple(int(np.flatnonzero(sizes)[0]) for sizes in array.chunks)]
    chunk, ask = first.to_delayed().item(), dask.delayed(getattr)
    entries, dtype = dask.compute(ask(chunk, "nnz", None), ask(chunk, "dtype", array.dtype))
    dtype = tile_dtype(np.result_type(array.dtype, dtype))
    if entries is None:
        return _ChunkKind(False, dtype, dtype.itemsize)
    return _ChunkKind(True, dtype, (entries * (dtype.itemsize + 4) + 4 * len(first)) / first.size)


def _grouped(heights: tuple[int, ...], count: int) -> Array:
    """The bounds of at most `count` blocks of whole chunks, none of them empty."""
    edges = np.cumsum([0, *heights])
    return np.unique(edges[np.searchsorted(edges, np.arange(count + 1) * edges[-1] // count)])
