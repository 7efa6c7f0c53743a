"""Products of sparse lines with many vectors at once, whose sums stay in registers."""

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import LANES, aligned_zeros, kernel
from dprox.tiles.simd import add, load, multiply, repeat, store
from dprox.tiles.sparse_kernels import SparseArrays

_AT_ONCE = 2 * LANES
_CACHED_PLACES = 2048  # whose values in that many vectors stay in cache


def add_line_products(
    tile: SparseArrays, lines: Array, shift: Array, vectors: Array, out: Array
) -> None:
    """`out += vectors @ (tile[lines] - shift).T`, given `out` as groups x lines x lanes."""
    table = aligned_zeros((vectors.shape[1], _AT_ONCE))
    for first in range(0, len(vectors), _AT_ONCE):
        some = vectors[first : first + _AT_ONCE]
        table[:, : len(some)], table[:, len(some) :] = some.T, 0.0
        _add_products(tile, lines, shift, table, out[first // LANES :][:2])


def line_products(tile: SparseArrays, lines: Array, shift: Array, vectors: Array) -> Array:
    """The same, as vectors x lines."""
    out = np.zeros((-(-len(vectors) // LANES), len(lines), LANES))
    add_line_products(tile, lines, shift, vectors, out)
    return out.transpose(0, 2, 1).reshape(LANES * len(out), len(lines))[: len(vectors)]


@kernel
def _add_products(tile: SparseArrays, lines: Array, shift: Array, table: Array, out: Array) -> None:
    """Long lines are taken a piece at a time: their n-th pieces need the same part of the table."""
    data, indices, indptr = tile
    pieces, one, upper = len(table) // _CACHED_PLACES + 1, np.uintp(1), np.uintp(LANES)
    for piece in range(pieces):
        for at, line in enumerate(lines):
            start, length = indptr[line], np.int64(indptr[line + 1] - indptr[line])
            entry = np.uintp(start + length * piece // pieces)
            end = np.uintp(start + length * (piece + 1) // pieces)
            if entry == end:
                continue
            less = shift[at]
            a = b = c = d = repeat(0.0)
            while entry < end:  # two entries at a time, so that no sum waits for the last
                other = min(entry + one, end - one)
                u = repeat(data[entry] - less)
                v = repeat(data[other] - less if other > entry else 0.0)
                i = np.uintp(_AT_ONCE) * np.uintp(indices[entry])
                j = np.uintp(_AT_ONCE) * np.uintp(indices[other])
                a = add(a, multiply(u, load(table, i)))
                b = add(b, multiply(u, load(table, i + upper)))
                c = add(c, multiply(v, load(table, j)))
                d = add(d, multiply(v, load(table, j + upper)))
                entry += one + one
            place = at * LANES
            store(out, place, add(load(out, place), add(a, c)))
            if len(out) > 1:
                place += len(lines) * LANES
                store(out, place, add(load(out, place), add(b, d)))
