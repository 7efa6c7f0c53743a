"""Compiled loops over CSR tiles, each given as its three arrays."""

from typing import TypeAlias

import numpy as np

from dprox.arrays import Array
from dprox.engine.kernels import kernel

Csr: TypeAlias = tuple[Array, Array, Array]  # data, indices, indptr


@kernel
def multiply(tile: Csr, positions: Array, xs: Array, out: Array) -> None:
    """`out = (tile @ xs).T`, where `positions` gives each column's row of `xs`, or -1."""
    data, indices, indptr = tile
    sums = np.empty(len(out))
    for i in range(len(indptr) - 1):
        sums[:] = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            position = positions[np.uintp(indices[entry])]
            if position >= 0:
                value = np.float64(data[entry])
                for k in range(len(sums)):
                    sums[k] += value * xs[np.uintp(position), k]
        for k in range(len(sums)):
            out[k, i] = sums[k]


@kernel
def multiply_vector(tile: Csr, x: Array, out: Array) -> None:
    """`out = tile @ x`."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        total = 0.0
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            total += data[entry] * x[np.uintp(indices[entry])]
        out[i] = total


@kernel
def add_transposed(tile: Csr, factors: Array, out: Array) -> None:
    """`out += tile.T @ factors.T`."""
    data, indices, indptr = tile
    factor = np.empty(len(factors))
    for i in range(len(indptr) - 1):
        for k in range(len(factor)):
            factor[k] = factors[k, i]
        for entry in range(indptr[i], indptr[i + 1]):
            value, j = np.float64(data[entry]), np.uintp(indices[entry])
            for k in range(len(factor)):
                out[j, k] += value * factor[k]


@kernel
def add_transposed_vector(tile: Csr, factors: Array, out: Array) -> None:
    """`out += tile.T @ factors` for one vector."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        factor = factors[i]
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            out[np.uintp(indices[entry])] += data[entry] * factor


@kernel
def gather(tile: Csr, positions: Array) -> Csr:
    """The columns whose position is not -1, under those numbers."""
    data, indices, indptr = tile
    values = np.empty(indptr[-1] - indptr[0] + 1, data.dtype)
    columns = np.empty(len(values), np.int32)
    ends = np.zeros(len(indptr), np.int32)
    count = np.uintp(0)
    for i in range(len(indptr) - 1):
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            position = positions[np.uintp(indices[entry])]
            values[count], columns[count] = data[entry], position
            count += np.uintp(position >= 0)  # no branch: it could not be predicted
        ends[i + 1] = count
    return values[:count].copy(), columns[:count].copy(), ends


@kernel
def add_moments(tile: Csr, weight: Array, part: Array, sums: Array) -> None:
    """Add the weighted entries, their squares and their sizes to `sums`: parts x columns x 3."""
    data, indices, indptr = tile
    for i in range(len(indptr) - 1):
        of_part = sums[part[i]]
        for entry in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            j, weighted = np.uintp(indices[entry]), weight[i] * data[entry]
            of_part[j, 0] += weighted
            of_part[j, 1] += weighted * data[entry]
            of_part[j, 2] += abs(weighted)


@kernel
def line_moments(tile: Csr, weight: Array, part: Array, shift: Array, sums: Array) -> None:
    """The same sums along each line of a transposed tile. Only full lines may have a shift."""
    data, indices, indptr = tile
    for j in range(len(indptr) - 1):
        for entry in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
            i, value = np.uintp(indices[entry]), data[entry] - shift[j]
            sums[0, part[i], j] += weight[i] * value
            sums[1, part[i], j] += weight[i] * value * value
            sums[2, part[i], j] += weight[i] * abs(value)


@kernel
def add_half_scatter(
    tile: Csr, rows: Array, weight: Array, lead: Array, known: int, out: Array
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
