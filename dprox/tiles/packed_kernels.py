"""Compiled loops over lines of 2-bit calls. Vectors must be contiguous.

The loops work in the type of their vector, float32 or float64, and on each line less a shift. They
take `WIDTH` calls at a time, and the last few one by one.
"""

from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inner_kernel, kernel
from dprox.tiles.simd import WIDTH, add, decode, load_wide, multiply, repeat_wide, store, total

STRIP = 2048  # calls whose sum has the type of the vector; those sums add up in float64


class PackedArrays(NamedTuple):
    codes: Array  # lines x bytes, with a line's first call in the lowest two bits
    fill: Array
    # A `MixedTile` has dense lines too. Only the loops of `lines.py` compute with them.
    dense: Array = np.empty((0, 0), np.float32)
    dense_row: Array = np.empty(0, np.int32)  # for each line, its row in `dense` or else -1


@inner_kernel
def _line(tile: PackedArrays, line: int, shift: Any) -> tuple[Any, ...]:
    """For `decode`: its first byte, its codes' values (both A1, missing, one, none), the shift."""
    table = np.float32(2), np.float32(tile.fill[line]), np.float32(1), np.float32(0)
    return line * tile.codes.shape[1], table, shift


@inner_kernel
def _whole(length: int) -> int:
    """How many calls can be taken in vectors, since `decode` reads the bytes of sixteen."""
    return max(length - 16 + WIDTH, 0) // WIDTH * WIDTH


@inner_kernel
def entry(tile: PackedArrays, line: int, place: int) -> Any:
    return _line(tile, line, 0.0)[1][tile.codes[line, place >> 2] >> 2 * (place & 3) & 3]


@inner_kernel
def dense_row(tile: PackedArrays, line: int) -> int:
    """Where a mixed tile holds this line among its dense ones; negative if it is packed."""
    return tile.dense_row[line] if len(tile.dense) else -1


@inner_kernel
def dot(tile: PackedArrays, line: int, shift: float, vector: Array) -> float:
    real, whole = vector.dtype.type, _whole(len(vector)) // (2 * WIDTH) * (2 * WIDTH)
    own, less = _line(tile, line, real(shift)), real(shift)
    a = b = repeat_wide(real(0))  # Two sums hide some of the latency of an addition.
    for at in range(0, whole, 2 * WIDTH):
        a = add(a, multiply(decode(tile.codes, own, at), load_wide(vector, at)))
        b = add(b, multiply(decode(tile.codes, own, at + WIDTH), load_wide(vector, at + WIDTH)))
    result: float = total(add(a, b))
    for i in range(whole, len(vector)):
        result += (entry(tile, line, i) - less) * vector[i]
    return result


@inner_kernel
def accumulate(
    tile: PackedArrays, line: int, shift: float, factor: float, weight: Array | None, out: Array
) -> None:
    """`out += factor * weight * (line - shift)`."""
    real, whole = out.dtype.type, _whole(len(out))
    own, less, factors = _line(tile, line, real(shift)), real(shift), repeat_wide(real(factor))
    for at in range(0, whole, WIDTH):
        values = decode(tile.codes, own, at)
        if weight is not None:
            values = multiply(values, load_wide(weight, at))
        store(out, at, add(load_wide(out, at), multiply(factors, values)))
    for i in range(whole, len(out)):
        out[i] += factor * (entry(tile, line, i) - less) * (1 if weight is None else weight[i])


@inner_kernel
def moments(tile: PackedArrays, line: int, shift: float, weight: Array) -> tuple[float, float]:
    """The weighted sums of `line - shift` and of its square."""
    real, whole = weight.dtype.type, _whole(len(weight)) // (2 * WIDTH) * (2 * WIDTH)
    own, less = _line(tile, line, real(shift)), real(shift)
    a = b = c = d = repeat_wide(real(0))
    for at in range(0, whole, 2 * WIDTH):
        low, high = decode(tile.codes, own, at), decode(tile.codes, own, at + WIDTH)
        left = multiply(low, load_wide(weight, at))
        right = multiply(high, load_wide(weight, at + WIDTH))
        a, b = add(a, left), add(b, right)
        c, d = add(c, multiply(left, low)), add(d, multiply(right, high))
    first, second = total(add(a, b)), total(add(c, d))
    for i in range(whole, len(weight)):
        value = entry(tile, line, i) - less
        first, second = first + weight[i] * value, second + weight[i] * value * value
    return first, second


@inner_kernel
def dot_each(tile: PackedArrays, lines: Array, shift: Array, vector: Array, out: Array) -> None:
    """`out = (tile[lines] - shift) @ vector`, reading the vector once for four lines."""
    real, whole, last = vector.dtype.type, _whole(len(vector)), len(lines) - 1
    for first in range(0, len(lines), 4):
        i, j, k, m = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        w, x = _line(tile, lines[i], real(shift[i])), _line(tile, lines[j], real(shift[j]))
        y, z = _line(tile, lines[k], real(shift[k])), _line(tile, lines[m], real(shift[m]))
        p = q = r = s = 0.0
        for start in range(0, whole, STRIP):
            a = b = c = d = repeat_wide(real(0))
            for at in range(start, min(start + STRIP, whole), WIDTH):
                v = load_wide(vector, at)
                a, b = (
                    add(a, multiply(decode(tile.codes, w, at), v)),
                    add(b, multiply(decode(tile.codes, x, at), v)),
                )
                c, d = (
                    add(c, multiply(decode(tile.codes, y, at), v)),
                    add(d, multiply(decode(tile.codes, z, at), v)),
                )
            p, q, r, s = p + total(a), q + total(b), r + total(c), s + total(d)
        out[i], out[j], out[k], out[m] = p, q, r, s
    for at in range(len(lines)):
        for place in range(whole, len(vector)):
            out[at] += (entry(tile, lines[at], place) - shift[at]) * vector[place]


@inner_kernel
def accumulate_each(
    tile: PackedArrays, lines: Array, shift: Array, factors: Array, out: Array
) -> None:
    """`out += factors @ (tile[lines] - shift)` without any dense line, four lines at a time."""
    real, whole, waiting = out.dtype.type, _whole(len(out)), 0
    i = j = k = m = 0
    for new in range(len(lines) + 3):  # the last three stand for lines with a factor of zero
        if new < len(lines) and (factors[new] == 0 or dense_row(tile, lines[new]) >= 0):
            continue
        i, j, k, m, waiting = j, k, m, new, waiting + 1
        if waiting < 4:
            continue
        given = tile, lines, shift, factors, out
        (w, a), (x, b) = _term(*given, i), _term(*given, j)
        (y, c), (z, d) = _term(*given, k), _term(*given, m)
        wide, waiting = (repeat_wide(a), repeat_wide(b), repeat_wide(c), repeat_wide(d)), 0
        for at in range(0, whole, WIDTH):
            value = add(load_wide(out, at), multiply(wide[0], decode(tile.codes, w, at)))
            value = add(value, multiply(wide[1], decode(tile.codes, x, at)))
            value = add(value, multiply(wide[2], decode(tile.codes, y, at)))
            store(out, at, add(value, multiply(wide[3], decode(tile.codes, z, at))))
    for at in range(len(lines)):
        if factors[at] != 0 and dense_row(tile, lines[at]) < 0:
            for place in range(whole, len(out)):
                out[place] += factors[at] * (entry(tile, lines[at], place) - real(shift[at]))


@inner_kernel
def _term(
    tile: PackedArrays, lines: Array, shift: Array, factors: Array, like: Array, at: int
) -> tuple[Any, Any]:
    real, own = like.dtype.type, min(at, len(lines) - 1)
    return _line(tile, lines[own], real(shift[own])), real(factors[at] if at == own else 0.0)


@kernel
def unpack(tile: PackedArrays, out: Array) -> None:
    zero, whole = out.dtype.type(0), _whole(out.shape[1])
    for line in range(len(out)):
        own, values = _line(tile, line, zero), out[line]
        for at in range(0, whole, WIDTH):
            store(values, at, decode(tile.codes, own, at))
        for i in range(whole, len(values)):
            values[i] = entry(tile, line, i)


@kernel
def gather(tile: PackedArrays, places: Array, out: Array) -> None:
    for line in range(len(out)):
        for k, place in enumerate(places):
            out[line, k] = entry(tile, line, place)


@kernel
def multiply_fours(tile: PackedArrays, vectors: Array, length: int, out: Array) -> None:
    """`out += vectors @ tile.T`, for two lines and four vectors at a time; some may be spare."""
    zero, whole, last = vectors.dtype.type(0), _whole(length), out.shape[1] - 1
    strip = 4 * STRIP // vectors.itemsize  # so that four vectors fit in the first level of cache
    for start in range(0, whole, strip):
        for k in range(0, len(out), 4):
            w, x, y, z = vectors[k], vectors[k + 1], vectors[k + 2], vectors[k + 3]
            for line in range(0, last + 1, 2):
                one, other = _line(tile, line, zero), _line(tile, min(line + 1, last), zero)
                a = b = c = d = e = f = g = h = repeat_wide(zero)
                for at in range(start, min(start + strip, whole), WIDTH):
                    upper, lower = decode(tile.codes, one, at), decode(tile.codes, other, at)
                    p, q, r, s = (
                        load_wide(w, at),
                        load_wide(x, at),
                        load_wide(y, at),
                        load_wide(z, at),
                    )
                    a, b = add(a, multiply(upper, p)), add(b, multiply(upper, q))
                    c, d = add(c, multiply(upper, r)), add(d, multiply(upper, s))
                    e, f = add(e, multiply(lower, p)), add(f, multiply(lower, q))
                    g, h = add(g, multiply(lower, r)), add(h, multiply(lower, s))
                _add_sums((total(a), total(b), total(c), total(d)), k, line, out)
                if line < last:
                    _add_sums((total(e), total(f), total(g), total(h)), k, line + 1, out)
    for line in range(last + 1):
        for place in range(whole, length):
            value = np.float64(entry(tile, line, place))
            for k in range(len(out)):
                out[k, line] += value * vectors[k, place]


@inner_kernel
def _add_sums(sums: tuple[float, ...], first: int, line: int, out: Array) -> None:
    for k in range(min(4, len(out) - first)):
        out[first + k, line] += sums[k]


@kernel
def multiply_vector(tile: PackedArrays, vector: Array, out: Array) -> None:
    dot_each(tile, np.arange(len(out)), np.zeros(len(out)), vector, out)


@kernel
def add_transposed_vector(tile: PackedArrays, factors: Array, out: Array) -> None:
    accumulate_each(tile, np.arange(len(factors)), np.zeros(len(factors)), factors, out)


@kernel
def line_moments(
    tile: PackedArrays, weight: Array, shift: Array, first: Array, second: Array
) -> None:
    for line in range(len(shift)):
        first[line], second[line] = moments(tile, line, shift[line], weight)
