"""Products with single lines of a tile of any layout, for kernels that are written once.

Numba picks each layout's loop by the class of the tile's `arrays`. A shift is subtracted from the
entries that are stored, so a sparse line may have one only if it stores all its entries. The loops
work in the type of their vector, float32 or float64, which must be contiguous.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.extending import overload

from dprox.arrays import Array
from dprox.tiles import packed_kernels
from dprox.tiles.dense import DenseArrays
from dprox.tiles.intrinsics import (
    aligned_zeros,
    inlined_kernel,
    inner_kernel,
    kernel,
    ordered_inner_kernel,
)
from dprox.tiles.packed_kernels import PackedArrays, dense_row
from dprox.tiles.sparse_kernels import SparseArrays

ALL = np.empty((0, 0), bool)
Addition = tuple[int, float, float]  # a line, its shift and a factor


@ordered_inner_kernel
def _less(value: Any, shift: Any) -> Any:
    """A subtraction that the compiler may not move out of a sum, where it would cancel."""
    return value - shift


@inner_kernel
def _dense_dot(tile: DenseArrays, line: int, shift: float, vector: Array) -> float:
    real, values = vector.dtype.type, tile.values[line]
    less, result = real(shift), real(0)
    for i in range(len(vector)):
        result += _less(real(values[i]), less) * vector[i]
    return np.float64(result)


@inner_kernel
def _dense_accumulate(
    tile: DenseArrays, line: int, shift: float, factor: float, weight: Array | None, out: Array
) -> None:
    real, values = out.dtype.type, tile.values[line]
    less, times = real(shift), real(factor)
    for i in range(len(out)):
        value = times * _less(real(values[i]), less)
        out[i] += value if weight is None else value * weight[i]


@inner_kernel
def _dense_accumulate_then_dot(
    tile: DenseArrays, added: Addition, line: int, shift: float, weight: Array, vector: Array
) -> float:
    real, others, values = vector.dtype.type, tile.values[added[0]], tile.values[line]
    other_less, times, less, result = real(added[1]), real(added[2]), real(shift), real(0)
    for i in range(len(vector)):
        vector[i] = new = vector[i] + times * _less(real(others[i]), other_less) * weight[i]
        result += _less(real(values[i]), less) * new
    return np.float64(result)


@inner_kernel
def _dense_moments(
    tile: DenseArrays, line: int, shift: float, weight: Array
) -> tuple[float, float]:
    real, values = weight.dtype.type, tile.values[line]
    less, first, second = real(shift), real(0), real(0)
    for i in range(len(weight)):
        value = _less(real(values[i]), less)
        first, second = first + weight[i] * value, second + weight[i] * value * value
    return np.float64(first), np.float64(second)


@inlined_kernel
def _sparse_term(tile: SparseArrays, k: int, less: Any, vector: Array) -> Any:
    return (vector.dtype.type(tile.data[k]) - less) * vector[np.uintp(tile.indices[k])]


@inlined_kernel
def _sparse_dot(tile: SparseArrays, line: int, shift: float, vector: Array) -> float:
    """In four sums, written out. Vectorised, the loop would use gathers, which are slower."""
    less = vector.dtype.type(shift)
    a = b = c = d = vector.dtype.type(0)
    k, end = np.uintp(tile.indptr[line]), np.uintp(tile.indptr[line + 1])
    while k + np.uintp(4) <= end:
        a += _sparse_term(tile, k, less, vector)
        b += _sparse_term(tile, k + np.uintp(1), less, vector)
        c += _sparse_term(tile, k + np.uintp(2), less, vector)
        d += _sparse_term(tile, k + np.uintp(3), less, vector)
        k += np.uintp(4)
    for last in range(k, end):
        a += _sparse_term(tile, last, less, vector)
    return np.float64((a + b) + (c + d))


@inlined_kernel
def _sparse_accumulate(
    tile: SparseArrays, line: int, shift: float, factor: float, weight: Array | None, out: Array
) -> None:
    real, (data, indices, indptr) = out.dtype.type, tile
    less, times = real(shift), real(factor)
    for k in range(np.uintp(indptr[line]), np.uintp(indptr[line + 1])):
        i, value = np.uintp(indices[k]), times * _less(real(data[k]), less)
        out[i] += value if weight is None else value * weight[i]


@inner_kernel
def _sparse_moments(
    tile: SparseArrays, line: int, shift: float, weight: Array
) -> tuple[float, float]:
    real, (data, indices, indptr) = weight.dtype.type, tile
    less, first, second = real(shift), real(0), real(0)
    for k in range(np.uintp(indptr[line]), np.uintp(indptr[line + 1])):
        value = _less(real(data[k]), less)
        weighted = value * weight[np.uintp(indices[k])]
        first, second = first + weighted, second + weighted * value
    return np.float64(first), np.float64(second)


@inner_kernel
def _mixed_dot(tile: PackedArrays, line: int, shift: float, vector: Array) -> float:
    result: float = 0.0
    row = dense_row(tile, line)
    if row < 0:
        result = packed_kernels.dot(tile, line, shift, vector)
        return result
    values = tile.dense[row]
    for i in range(len(vector)):  # in float64, so that the tile's `single_rounding` holds
        result += _less(np.float64(values[i]), shift) * vector[i]
    return result


@inner_kernel
def _mixed_accumulate(
    tile: PackedArrays, line: int, shift: float, factor: float, weight: Array | None, out: Array
) -> None:
    row = dense_row(tile, line)
    if row < 0:
        packed_kernels.accumulate(tile, line, shift, factor, weight, out)
    else:
        _dense_accumulate(DenseArrays(tile.dense), row, shift, factor, weight, out)


@inner_kernel
def dot_each(tile: PackedArrays, lines: Array, shift: Array, vector: Array, out: Array) -> None:
    """`dot` for many lines of a packed tile, which is quicker than one by one."""
    packed_kernels.dot_each(tile, lines, shift, vector, out)
    for at, line in enumerate(lines):
        if dense_row(tile, line) >= 0:
            out[at] = _mixed_dot(tile, line, shift[at], vector)


@inner_kernel
def accumulate_each(
    tile: PackedArrays, lines: Array, shift: Array, factors: Array, out: Array
) -> None:
    """The same for `accumulate`."""
    packed_kernels.accumulate_each(tile, lines, shift, factors, out)
    for at, line in enumerate(lines):
        if dense_row(tile, line) >= 0 and factors[at] != 0:
            _mixed_accumulate(tile, line, shift[at], factors[at], None, out)


@inner_kernel
def _mixed_moments(
    tile: PackedArrays, line: int, shift: float, weight: Array
) -> tuple[float, float]:
    row = dense_row(tile, line)
    if row < 0:
        first, second = packed_kernels.moments(tile, line, shift, weight)
    else:
        first, second = _dense_moments(DenseArrays(tile.dense), row, shift, weight)
    return np.float64(first), np.float64(second)


@inlined_kernel
def _in_two_loops(
    tile: Any, added: Addition, line: int, shift: float, weight: Array, vector: Array
) -> float:
    accumulate(tile, added[0], added[1], added[2], weight, vector)
    result: float = dot(tile, line, shift, vector)
    return result


def _by_layout(dense: Any, sparse: Any, packed: Any) -> Callable[..., Any]:
    """One function that calls the loop for the layout of its first argument."""
    loops = {DenseArrays: dense, SparseArrays: sparse, PackedArrays: packed}

    def call(tile: Any, *arguments: Any) -> Any:
        raise TypeError("only compiled code can call this")

    @overload(call, strict=False, jit_options=cast(Any, {"_nrt": False, "forceinline": True}))
    def compile_call(tile, *arguments):  # type: ignore[no-untyped-def]
        loop = loops[tile.instance_class]
        return lambda tile, *arguments: loop(tile, *arguments)

    return call


# `(line - shift) @ vector`
dot = _by_layout(_dense_dot, _sparse_dot, _mixed_dot)
# `out += factor * weight * (line - shift)`, where the weight may be None
accumulate = _by_layout(_dense_accumulate, _sparse_accumulate, _mixed_accumulate)
# Both of those. For dense lines one loop reads the vector once, which saves a sixth of the time.
accumulate_then_dot = _by_layout(_dense_accumulate_then_dot, _in_two_loops, _in_two_loops)
# The weighted sums of `line - shift` and of its square
moments = _by_layout(_dense_moments, _sparse_moments, _mixed_moments)


def products(tile: Any, lines: Array, shift: Array, vectors: Array, wanted: Array) -> Array:
    """`vectors @ (tile[lines] - shift).T` where it is `wanted`, or with `ALL` everywhere."""
    loop = _packed_products if isinstance(tile, PackedArrays) else _products
    return loop(tile, lines, shift, vectors, wanted)


@kernel
def _products(tile: Any, lines: Array, shift: Array, vectors: Array, wanted: Array) -> Array:
    out = np.zeros((len(vectors), len(lines)))
    for at, line in enumerate(lines):
        for k in range(len(vectors)):
            if len(wanted) == 0 or wanted[k, at]:
                out[k, at] = dot(tile, line, shift[at], vectors[k])
    return out


def _packed_products(tile: Any, lines: Array, shift: Array, vectors: Array, wanted: Array) -> Array:
    out = np.zeros((len(vectors), len(lines)))
    for k, vector in enumerate(vectors):
        own = np.flatnonzero(wanted[k, : len(lines)]) if len(wanted) else np.arange(len(lines))
        aligned = aligned_zeros(vector.shape, vector.dtype)
        aligned[:] = vector
        out[k, own] = _dot_each(tile, lines[own], shift[own], aligned)
    return out


@kernel
def _dot_each(tile: PackedArrays, lines: Array, shift: Array, vector: Array) -> Array:
    out = np.empty(len(lines))
    dot_each(tile, lines, shift, vector, out)
    return out


def add_combinations(tile: Any, lines: Array, shift: Array, factors: Array, out: Array) -> None:
    """`out += factors @ (tile[lines] - shift)`."""
    loop = _add_packed_combinations if isinstance(tile, PackedArrays) else _add_combinations
    loop(tile, lines, shift, factors, out)


@kernel
def _add_combinations(tile: Any, lines: Array, shift: Array, factors: Array, out: Array) -> None:
    for at, line in enumerate(lines):
        for k in range(len(out)):
            if factors[k, at] != 0:
                accumulate(tile, line, shift[at], factors[k, at], None, out[k])


@kernel
def _add_packed_combinations(
    tile: PackedArrays, lines: Array, shift: Array, factors: Array, out: Array
) -> None:
    for k in range(len(out)):
        accumulate_each(tile, lines, shift, factors[k], out[k])


@kernel
def weighted_moments(tile: Any, lines: Array, shift: Array, weights: Array, wanted: Array) -> Array:
    """The two `moments`, as 2 x weights x lines, where they are `wanted`."""
    out = np.zeros((2, len(weights), len(lines)))
    for at, line in enumerate(lines):
        for k in range(len(weights)):
            if len(wanted) == 0 or wanted[k, at]:
                out[0, k, at], out[1, k, at] = moments(tile, line, shift[at], weights[k])
    return out


@kernel
def write_out(
    tile: Any, lines: Array, shift: Array, centre: Array, factor: Array, out: Array
) -> None:
    """`out = (tile[lines] - shift - centre) * factor`, line by line."""
    for at, line in enumerate(lines):
        own, constant = out[at], -centre[at] * factor[at]
        for i in range(len(own)):
            own[i] = constant
        accumulate(tile, line, shift[at], factor[at], None, own)
