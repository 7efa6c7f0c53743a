"""Turning the arrays that sources read, and chunks in memory, into tiles."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.data.layout import tile_dtype
from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.sparse import SparseSource
from dprox.data.source import Lines, Matrix, Source
from dprox.errors import InputError
from dprox.tiles.base import Tile
from dprox.tiles.coded import CodedTile
from dprox.tiles.dense import DenseTile
from dprox.tiles.mixed import MixedTile
from dprox.tiles.sparse import SparseTile, csr_tile


def wrap(lines: Matrix | CodedMatrix | Tile) -> Tile:
    """What a source has read, as a tile."""
    if isinstance(lines, Tile):
        return lines
    if isinstance(lines, CodedMatrix):
        numbers = np.ascontiguousarray(lines.numbers, tile_dtype(lines.dtype))
        return CodedTile(numbers, np.ascontiguousarray(lines.codes), lines.starts)
    return DenseTile(lines) if isinstance(lines, np.ndarray) else SparseTile(lines)


def unwrap(tile: Tile) -> Lines:
    """The tile as a source of its layout hands it out."""
    return tile.as_matrix() if isinstance(tile, DenseTile | SparseTile) else tile


def as_tile(chunk: Any, source: Source) -> Tile:
    """The chunk as a tile of this source, sharing its memory where that is legal."""
    if isinstance(chunk, Tile):
        return chunk
    if isinstance(chunk, CodedMatrix):
        return wrap(chunk) if source.sparse else wrap(chunk).dense()
    if not (np.can_cast(chunk.dtype, source.dtype) or source.dtype == np.float64):
        raise InputError(f"X is declared to hold {source.dtype}, but a chunk holds {chunk.dtype}")
    dense = isinstance(chunk, np.ndarray)
    if not source.sparse:
        try:
            return wrap(np.ascontiguousarray(chunk if dense else chunk.toarray(), source.dtype))
        except ValueError as error:
            raise InputError(f"X must hold numbers: {error}") from None
    height, width = chunk.shape
    rows = next(SparseSource(csr_array(chunk) if dense else chunk.tocsr()).tiles(0, height, height))
    return wrap(csr_tile(np.asarray(rows.data, source.dtype), rows.indices, rows.indptr, width))


def in_layout(tile: Tile, source: Source) -> Tile:
    """The tile's entries in the layout and type of this source's tiles."""
    kind = source.tile_type
    if kind.packed:
        return MixedTile.of(tile) if kind is MixedTile else tile
    if not kind.sparse:
        return DenseTile(np.ascontiguousarray(tile.dense().values, source.dtype))
    lines = tile.as_matrix()
    lines = csr_array(lines) if isinstance(lines, np.ndarray) else lines
    data = np.asarray(lines.data, source.dtype)
    return SparseTile(csr_tile(data, lines.indices, lines.indptr, lines.shape[1]))


def is_finite(matrix: Matrix) -> bool:
    return bool(np.isfinite(matrix.data if isinstance(matrix, csr_array) else matrix).all())
