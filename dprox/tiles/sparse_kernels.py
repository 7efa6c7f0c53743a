"""Compiled loops over CSR tiles, each given as its three arrays."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import LANES, add_lanes, kernel, prefetch
from dprox.tiles.simd import add, load, repeat, store
from dprox.tiles.simd import multiply as times

_AHEAD = 40  # entries: about as long as a read from memory takes


class SparseArrays(NamedTuple):
    data: Array
    indices: Array
    indptr: Array


@kernel
def _later(indices: Array, entry: int) -> np.uintp:
    return np.uintp(indices[min(np.uintp(entry) + np.uintp(_AHEAD), np.uintp(len(indices) - 1))])


@kernel
def _is_set(bits: Array, j: np.uintp) -> np.uintp:
    return (bits[j >> np.uintp(3)] >> (j & np.uintp(7))) & np.uintp(1)


@kernel
def multiply(tile: SparseArrays, xs: Array, out: Array) -> None:
    """`out = xs @ tile.T`, given `xs` as groups x columns x lanes."""
    data, indices, indptr = tile
    sums = np.empty(LANES)
    for group in range(len(xs)):
        x, products = xs[group], out[LANES * group : LANES * (group + 1)]
        for i in range(len(indptr) - 1):
            total = repeat(0.0)
            for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
                lanes = load(x, np.uintp(LANES) * np.uintp(indices[entry]))
                total = add(total, times(repeat(np.float64(data[entry])), lanes))
            store(sums, 0, total)
            for lane in range(len(products)):
                products[lane, i] = sums[lane]


@kernel
def multiply_vector(tile: SparseArrays, x: Array, out: Array) -> None:
    """`out = tile @ x`."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        total = 0.0
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            total += data[entry] * x[np.uintp(indices[entry])]
        out[i] = total


@kernel
def add_transposed(tile: SparseArrays, factors: Array, out: Array) -> None:
    """`out += factors @ tile`, given `out` as groups x columns x lanes."""
    data, indices, indptr = tile
    own = np.zeros(LANES)
    for group in range(len(out)):
        sums, by_row = out[group], factors[LANES * group : LANES * (group + 1)]
        for i in range(len(indptr) - 1):
            for lane in range(len(by_row)):
                own[lane] = by_row[lane, i]
            lanes = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
            for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
                prefetch(sums, np.uintp(LANES) * _later(indices, entry))
                add_lanes(sums, np.uintp(LANES) * np.uintp(indices[entry]), data[entry], lanes)


@kernel
def add_transposed_vector(tile: SparseArrays, factors: Array, out: Array) -> None:
    """`out += tile.T @ factors` for one vector."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        factor = factors[i]
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            prefetch(out, _later(indices, entry))
            out[np.uintp(indices[entry])] += data[entry] * factor


@kernel
def gather(tile: SparseArrays, bits: Array, positions: Array) -> tuple[Array, Array, Array]:
    """The columns whose bit is set, numbered by their positions. The arrays have spare room."""
    data, indices, indptr = tile
    values = np.empty(indptr[-1] - indptr[0] + 1, data.dtype)
    columns = np.empty(len(values), np.int32)
    ends = np.zeros(len(indptr), np.int32)
    count = np.uintp(0)
    for i in range(len(indptr) - 1):
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            j = np.uintp(indices[entry])
            values[count], columns[count] = data[entry], j
            count += _is_set(bits, j)  # no branch: it could not be predicted
        ends[i + 1] = count
    for entry in range(count):
        columns[entry] = positions[np.uintp(columns[entry])]
    return values[:count], columns[:count], ends


@kernel
def add_moments(tile: SparseArrays, weight: Array, part: Array, sums: Array) -> None:
    """Add the weighted entries, their squares and their sizes to `sums`: parts x columns x 3."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        of_part, own = sums[part[i]], weight[i]
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            prefetch(of_part, np.uintp(3) * _later(indices, entry) + np.uintp(1))
            j, value = np.uintp(indices[entry]), np.float64(data[entry])
            of_part[j, 0] += own * value
            of_part[j, 1] += own * value * value
            of_part[j, 2] += own * abs(value)


@kernel
def line_moments(tile: SparseArrays, weight: Array, part: Array, shift: Array, sums: Array) -> None:
    """The same sums along each line of a transposed tile. Only full lines may have a shift."""
    data, indices, indptr = tile
    for j in range(len(indptr) - 1):
        for entry in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
            i, value = np.uintp(indices[entry]), data[entry] - shift[j]
            sums[0, part[i], j] += weight[i] * value
            sums[1, part[i], j] += weight[i] * value * value
            sums[2, part[i], j] += weight[i] * abs(value)


@kernel
def add_half_gram(
    tile: SparseArrays, rows: Array, weight: Array, lead: Array, known: int, out: Array
) -> None:
    """Add the weighted products of `z = [lead, tile]` to `out`, whose rows are `z[known:]`.

    A pair of new entries goes to one side of the diagonal only, whichever is at hand.
    """
    data, indices, indptr = tile
    n_lead = lead.shape[1]
    places, values = np.empty(out.shape[1], np.uintp), np.empty(out.shape[1])
    for i in rows:
        count = n_known = 0
        for entry in range(indptr[i] - n_lead, indptr[i + 1]):
            if entry < indptr[i]:
                place, value = count, lead[i, count]
            else:
                place, value = n_lead + indices[entry], np.float64(data[entry])
            places[count], values[count] = place, value
            if place < known:  # the known entries go first
                places[count], values[count] = places[n_known], values[n_known]
                places[n_known], values[n_known] = place, value
                n_known += 1
            count += 1
        for a in range(n_known, count):
            sums, weighted = out[places[a] - np.uintp(known)], weight[i] * values[a]
            for b in range(a + 1):
                sums[places[b]] += weighted * values[b]
