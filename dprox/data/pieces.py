"""Turning a chunk in memory into a tile, and cutting and joining tiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dprox.data.layout import spans
from dprox.data.source import Source, Tile
from dprox.data.sparse import SparseSource
from dprox.errors import InputError
from dprox.tiles.sparse import csr_tile, line_range


def as_tile(chunk: Any, source: Source) -> Tile:
    """The chunk as a tile of this source, sharing its memory where that is legal."""
    if not (np.can_cast(chunk.dtype, source.dtype) or source.dtype == np.float64):
        raise InputError(f"X is declared to hold {source.dtype}, but a chunk holds {chunk.dtype}")
    dense = isinstance(chunk, np.ndarray)
    if not source.sparse:
        try:
            return np.ascontiguousarray(chunk if dense else chunk.toarray(), source.dtype)
        except ValueError as error:
            raise InputError(f"X must hold numbers: {error}") from None
    height, width = chunk.shape
    rows = next(SparseSource(csr_array(chunk) if dense else chunk.tocsr()).tiles(0, height, height))
    return csr_tile(np.asarray(rows.data, source.dtype), rows.indices, rows.indptr, width)


def split_tile(tile: Tile, size: int, start: int = 0, stop: int | None = None) -> Iterator[Tile]:
    """Views of its rows `start:stop`, at most `size` at a time."""
    for first, last in spans(start, tile.shape[0] if stop is None else stop, size):
        yield line_range(tile, first, last) if isinstance(tile, csr_array) else tile[first:last]


def stack_tiles(tiles: list[Tile]) -> Tile:
    if len(tiles) == 1:
        return tiles[0]
    return vstack(tiles, format="csr") if isinstance(tiles[0], csr_array) else np.concatenate(tiles)


def tile_bytes(tile: Tile) -> int:
    if isinstance(tile, csr_array):
        return int(tile.data.nbytes + tile.indices.nbytes + tile.indptr.nbytes)
    return int(tile.nbytes)


def is_finite(tile: Tile) -> bool:
    return bool(np.isfinite(tile.data if isinstance(tile, csr_array) else tile).all())
