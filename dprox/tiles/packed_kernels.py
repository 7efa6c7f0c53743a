"""Compiled loops over lines of 2-bit calls. Vectors must be contiguous.

The loops over one line work in the type of their vector, float32 or float64, and on the line less
a shift. They take sixteen calls at a time, and the last few one by one.
"""

from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inner_kernel, kernel
from dprox.tiles.simd import add, decode, load, multiply, repeat, store, total


class PackedArrays(NamedTuple):
    codes: Array  # lines x bytes, with a line's first call in the lowest two bits
    fill: Array
    # A `MixedTile` has dense lines too. Only the loops of `lines.py` look at them.
    dense: Array = np.empty((0, 0), np.float32)
    dense_row: Array = np.empty(0, np.int32)  # for each line, its row in `dense` or else -1


@inner_kernel
def _table(tile: PackedArrays, line: int) -> tuple[Any, ...]:
    """The value of each of PLINK's codes: both alleles A1, missing, one A1, none."""
    return np.float32(2), np.float32(tile.fill[line]), np.float32(1), np.float32(0)


@inner_kernel
def entry(tile: PackedArrays, line: int, place: int) -> Any:
    return _table(tile, line)[tile.codes[line, place >> 2] >> 2 * (place & 3) & 3]


@inner_kernel
def dot(tile: PackedArrays, line: int, shift: float, vector: Array) -> float:
    real, codes, table = vector.dtype.type, tile.codes[line], _table(tile, line)
    less, whole = real(shift), len(vector) // 32
    a = b = c = d = repeat(real(0))  # Four sums hide the latency of an addition.
    for k in range(whole):
        a = add(a, multiply(decode(codes, 8 * k, 0, table, less), load(vector, 32 * k)))
        b = add(b, multiply(decode(codes, 8 * k, 1, table, less), load(vector, 32 * k + 8)))
        c = add(c, multiply(decode(codes, 8 * k + 4, 0, table, less), load(vector, 32 * k + 16)))
        d = add(d, multiply(decode(codes, 8 * k + 4, 1, table, less), load(vector, 32 * k + 24)))
    result: float = total(add(add(a, b), add(c, d)))
    for i in range(32 * whole, len(vector)):
        result += (entry(tile, line, i) - less) * vector[i]
    return result


@inner_kernel
def accumulate(
    tile: PackedArrays, line: int, shift: float, factor: float, weight: Array | None, out: Array
) -> None:
    """`out += factor * weight * (line - shift)`."""
    real, codes, table = out.dtype.type, tile.codes[line], _table(tile, line)
    less, factors, whole = real(shift), repeat(real(factor)), len(out) // 16
    for k in range(whole):
        for half in range(2):
            at, values = 16 * k + 8 * half, decode(codes, 4 * k, half, table, less)
            if weight is not None:
                values = multiply(values, load(weight, at))
            store(out, at, add(load(out, at), multiply(factors, values)))
    for i in range(16 * whole, len(out)):
        out[i] += factor * (entry(tile, line, i) - less) * (1 if weight is None else weight[i])


@inner_kernel
def accumulate_then_dot(
    tile: PackedArrays,
    added: tuple[int, float, float],
    line: int,
    shift: float,
    weight: Array,
    vector: Array,
) -> float:
    """`accumulate` the line, shift and factor of `added`, and then `dot`, in one loop."""
    real, (other, other_shift, factor) = vector.dtype.type, added
    codes, table, less = tile.codes[line], _table(tile, line), real(shift)
    others, whole = tile.codes[other], len(vector) // 16
    other_table, other_less, factors = _table(tile, other), real(other_shift), repeat(real(factor))
    a = b = repeat(real(0))
    for k in range(whole):
        for half in range(2):
            at, values = 16 * k + 8 * half, decode(others, 4 * k, half, other_table, other_less)
            values = add(load(vector, at), multiply(factors, multiply(values, load(weight, at))))
            store(vector, at, values)
            a, b = b, add(a, multiply(decode(codes, 4 * k, half, table, less), values))
    result: float = total(add(a, b))
    for i in range(16 * whole, len(vector)):
        vector[i] += factor * (entry(tile, other, i) - other_less) * weight[i]
        result += (entry(tile, line, i) - less) * vector[i]
    return result


@inner_kernel
def moments(tile: PackedArrays, line: int, shift: float, weight: Array) -> tuple[float, float]:
    """The weighted sums of `line - shift` and of its square."""
    real, codes, table = weight.dtype.type, tile.codes[line], _table(tile, line)
    less, whole = real(shift), len(weight) // 16
    a = b = c = d = repeat(real(0))
    for k in range(whole):
        low, high = decode(codes, 4 * k, 0, table, less), decode(codes, 4 * k, 1, table, less)
        left, right = multiply(low, load(weight, 16 * k)), multiply(high, load(weight, 16 * k + 8))
        a, b = add(a, left), add(b, right)
        c, d = add(c, multiply(left, low)), add(d, multiply(right, high))
    first, second = total(add(a, b)), total(add(c, d))
    for i in range(16 * whole, len(weight)):
        value = entry(tile, line, i) - less
        first, second = first + weight[i] * value, second + weight[i] * value * value
    return first, second


@kernel
def unpack(tile: PackedArrays, first_line: int, first_word: int, out: Array) -> None:
    """Fill `out` with the calls from this line and from place `16 * first_word` on."""
    zero, whole = out.dtype.type(0), out.shape[1] // 16
    for row in range(len(out)):
        line, values = first_line + row, out[row]
        codes, table = tile.codes[line], _table(tile, line)
        for k in range(whole):
            for half in range(2):
                store(
                    values,
                    16 * k + 8 * half,
                    decode(codes, 4 * (first_word + k), half, table, zero),
                )
        for i in range(16 * whole, len(values)):
            values[i] = entry(tile, line, 16 * first_word + i)


@kernel
def gather(tile: PackedArrays, places: Array, out: Array) -> None:
    for line in range(len(out)):
        for k, place in enumerate(places):
            out[line, k] = entry(tile, line, place)


@kernel
def multiply_four(tile: PackedArrays, vectors: Array, strip: int, out: Array) -> None:
    """`out += vectors @ tile.T` for four vectors, or fewer with spare ones, decoding a call once.

    The sums within a strip, whose length is a multiple of 16, have the type of the vectors.
    """
    zero, length = vectors.dtype.type(0), vectors.shape[1]
    w, x, y, z = vectors[0], vectors[1], vectors[2], vectors[3]
    for first in range(0, length // 16, strip // 16):
        for line in range(out.shape[1]):
            codes, table = tile.codes[line], _table(tile, line)
            a = b = c = d = e = f = g = h = repeat(zero)
            for k in range(first, min(first + strip // 16, length // 16)):
                low, at = decode(codes, 4 * k, 0, table, zero), 16 * k
                a, b = add(a, multiply(low, load(w, at))), add(b, multiply(low, load(x, at)))
                c, d = add(c, multiply(low, load(y, at))), add(d, multiply(low, load(z, at)))
                high, at = decode(codes, 4 * k, 1, table, zero), at + 8
                e, f = add(e, multiply(high, load(w, at))), add(f, multiply(high, load(x, at)))
                g, h = add(g, multiply(high, load(y, at))), add(h, multiply(high, load(z, at)))
            sums = total(add(a, e)), total(add(b, f)), total(add(c, g)), total(add(d, h))
            for k in range(len(out)):
                out[k, line] += sums[k]
    for line in range(out.shape[1]):
        for place in range(length // 16 * 16, length):
            value = np.float64(entry(tile, line, place))
            for k in range(len(out)):
                out[k, line] += value * vectors[k, place]


@kernel
def multiply_vector(tile: PackedArrays, vector: Array, out: Array) -> None:
    for line in range(len(out)):
        out[line] = dot(tile, line, 0.0, vector)


@kernel
def add_transposed_vector(tile: PackedArrays, factors: Array, out: Array) -> None:
    for line, factor in enumerate(factors):
        if factor != 0:
            accumulate(tile, line, 0.0, factor, None, out)


@kernel
def line_moments(
    tile: PackedArrays, weight: Array, shift: Array, first: Array, second: Array
) -> None:
    for line in range(len(shift)):
        first[line], second[line] = moments(tile, line, shift[line], weight)
