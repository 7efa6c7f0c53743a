"""Copying into a tile from an array of any type, order and strides."""

import numpy as np
from numba import njit

from dprox.arrays import Array

_SIDE = 32  # a square of this side stays in the first-level cache
_WORTH_COMPILING = 1 << 16  # entries


def copy_into(tile: Array, values: Array) -> Array:
    """Fill the C-contiguous tile with the values, and return it."""
    by_columns = abs(values.strides[0]) < abs(values.strides[1])
    if by_columns and values.dtype == tile.dtype and values.size >= _WORTH_COMPILING:
        bits = f"u{tile.itemsize}"  # one compilation for all types of a size
        _copy_by_squares(tile.view(bits), values.view(bits))
    else:
        np.copyto(tile, values, casting="unsafe")
    return tile


@njit(cache=True, nogil=True)
def _copy_by_squares(tile: Array, values: Array) -> None:
    rows, columns = tile.shape
    for left in range(0, columns, _SIDE):
        for top in range(0, rows, _SIDE):
            target = tile[top : top + _SIDE, left : left + _SIDE]
            square = values[top : top + _SIDE, left : left + _SIDE]
            for row in range(square.shape[0]):
                for column in range(square.shape[1]):
                    target[row, column] = square[row, column]
