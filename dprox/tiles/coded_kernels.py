"""Compiled loops over tiles of numbers and level codes."""

from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles import simd
from dprox.tiles.intrinsics import LANES, add_lanes, inner_kernel, kernel, prefetch

_AHEAD = 4  # rows: about as long as a read from memory takes


class CodedArrays(NamedTuple):
    numbers: Array
    codes: Array
    starts: Array


@inner_kernel
def _entry(start: int, code: int) -> tuple[np.uintp, float]:
    """A column and its value. Code 0 gives a zero entry, as a branch could not be predicted."""
    is_set = np.uintp(code != 0)
    return np.uintp(start) + np.uintp(code) - is_set, np.float64(is_set)


@inner_kernel
def _plus_column(total: Any, x: Array, column: np.uintp, value: float) -> Any:
    return simd.add(
        total, simd.multiply(simd.repeat(value), simd.load(x, np.uintp(LANES) * column))
    )


@kernel
def multiply(tile: CodedArrays, xs: Array, out: Array) -> None:
    """`out = xs @ tile.T`, given `xs` as groups x columns x lanes."""
    numbers, codes, starts = tile
    sums = np.empty(LANES)
    for group in range(len(xs)):
        x, products = xs[group], out[LANES * group : LANES * (group + 1)]
        for i in range(len(codes)):
            total = simd.repeat(0.0)
            for k in range(numbers.shape[1]):
                total = _plus_column(total, x, np.uintp(k), np.float64(numbers[i, k]))
            later = min(i + _AHEAD, len(codes) - 1)
            for k in range(codes.shape[1]):
                prefetch(x, LANES * (starts[k] + codes[later, k] - 1))
                total = _plus_column(total, x, *_entry(starts[k], codes[i, k]))
            simd.store(sums, 0, total)
            for lane in range(len(products)):
                products[lane, i] = sums[lane]


@kernel
def multiply_vector(tile: CodedArrays, x: Array, out: Array) -> None:
    """`out = tile @ x`."""
    numbers, codes, starts = tile
    for i in range(len(codes)):
        total = 0.0
        for k in range(numbers.shape[1]):
            total += numbers[i, k] * x[k]
        for k in range(codes.shape[1]):
            j, value = _entry(starts[k], codes[i, k])
            total += value * x[j]
        out[i] = total


@kernel
def add_transposed(tile: CodedArrays, factors: Array, out: Array) -> None:
    """`out += factors @ tile`, given `out` as groups x columns x lanes."""
    numbers, codes, starts = tile
    own = np.zeros(LANES)
    for group in range(len(out)):
        sums, by_row = out[group], factors[LANES * group : LANES * (group + 1)]
        for i in range(len(codes)):
            for lane in range(len(by_row)):
                own[lane] = by_row[lane, i]
            lanes = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
            for k in range(numbers.shape[1]):
                add_lanes(sums, LANES * k, np.float64(numbers[i, k]), lanes)
            later = min(i + _AHEAD, len(codes) - 1)
            for k in range(codes.shape[1]):
                prefetch(sums, LANES * (starts[k] + codes[later, k] - 1))
                j, value = _entry(starts[k], codes[i, k])
                add_lanes(sums, np.uintp(LANES) * j, value, lanes)


@kernel
def add_transposed_vector(tile: CodedArrays, factors: Array, out: Array) -> None:
    """`out += tile.T @ factors` for one vector."""
    numbers, codes, starts = tile
    for i in range(len(codes)):
        factor = factors[i]
        for k in range(numbers.shape[1]):
            out[k] += numbers[i, k] * factor
        for k in range(codes.shape[1]):
            j, value = _entry(starts[k], codes[i, k])
            out[j] += value * factor


@kernel
def recode(codes: Array, kept: Array, firsts: Array, table: Array) -> Array:
    """The `kept` columns of codes, each through its part of the table, which begins at `firsts`."""
    out = np.empty((len(codes), len(kept)), table.dtype)
    for i in range(len(codes)):
        for k in range(len(kept)):
            out[i, k] = table[np.uintp(firsts[k]) + np.uintp(codes[i, np.uintp(kept[k])])]
    return out


@kernel
def nonzeros(tile: CodedArrays, data: Array, indices: Array, indptr: Array) -> None:
    """Fill the arrays of a CSR tile, which have room for every number and code."""
    numbers, codes, starts = tile
    count = indptr[0] = np.uintp(0)
    for i in range(len(codes)):
        for k in range(numbers.shape[1]):
            data[count], indices[count] = numbers[i, k], k
            count += np.uintp(numbers[i, k] != 0)
        for k in range(codes.shape[1]):
            data[count], indices[count] = 1, _entry(starts[k], codes[i, k])[0]
            count += np.uintp(codes[i, k] != 0)
        indptr[i + 1] = count


@kernel
def expand(tile: CodedArrays, out: Array) -> None:
    """Put the entries into a matrix of zeros."""
    numbers, codes, starts = tile
    for i in range(len(codes)):
        for k in range(numbers.shape[1]):
            out[i, k] = numbers[i, k]
        for k in range(codes.shape[1]):
            j, value = _entry(starts[k], codes[i, k])
            out[i, j] = value
