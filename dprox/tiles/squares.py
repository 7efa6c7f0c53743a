"""The squares of a sparse tile's entries, from which a Hessian's diagonal is summed."""

import numpy as np
from scipy.sparse import csr_array

from dprox.tiles.base import Tile
from dprox.tiles.coded import CodedTile
from dprox.tiles.sparse import SparseTile, csr_tile


def squared(tile: Tile) -> Tile:
    """Indicators are their own squares, and take no copy."""
    if isinstance(tile, CodedTile):
        return CodedTile(np.square(tile.numbers, dtype=np.float64), tile.codes, tile.starts)
    matrix = tile.as_matrix() if tile.sparse else csr_array(tile.as_matrix())
    if (matrix.data == 1).all():
        return SparseTile(matrix)
    squares = np.square(matrix.data, dtype=np.float64)
    return SparseTile(csr_tile(squares, matrix.indices, matrix.indptr, tile.shape[1]))
