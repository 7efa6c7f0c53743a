"""Copying into a tile from an array of any type, order and strides."""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit

_BAND = 512  # rows, whose cache lines stay at hand until all their columns have been written
_WORTH_COMPILING = 1 << 16  # entries


def copy_into(tile: Array, values: Array) -> Array:
    """Fill the C-contiguous tile with the values, and return it."""
    by_columns = abs(values.strides[0]) < abs(values.strides[1])
    if by_columns and values.dtype == tile.dtype and values.size >= _WORTH_COMPILING:
        bits = f"u{tile.itemsize}"  # one compilation for all types of a size
        _transpose(values.T.view(bits), tile.view(bits))
    else:
        np.copyto(tile, values, casting="unsafe")
    return tile


@njit(cache=True, nogil=True)
def _transpose(columns: Array, tile: Array) -> None:
    """Eight columns are read side by side: more would evict each other from the cache."""
    rows, width = tile.shape
    whole = width - width % 8
    for top in range(0, rows, _BAND):
        band = tile[top : top + _BAND]
        for left in range(0, whole, 8):
            strip = columns[left : left + 8, top : top + _BAND]
            for row in range(len(band)):
                eight = band[row, left : left + 8]
                for column in range(8):
                    eight[column] = strip[column, row]
        for column in range(whole, width):
            for row in range(len(band)):
                band[row, column] = columns[column, top + row]
