"""Compiled loops over dense tiles. Whatever the tile's type, sums are in float64 unless stated.

They take four rows at a time, one from each quarter of the tile: the processor prefetches four long
streams twice as well as it does neighbouring short rows. Two vectors at a time share the
conversion of each entry.
"""

from typing import TypeAlias

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.tiles.intrinsics import kernel

Four: TypeAlias = tuple[Array, Array, Array, Array]


@kernel
def _four_rows(tile: Array, i: int, apart: int, first: int, last: int) -> Four:
    return (
        tile[i, first:last],
        tile[i + apart, first:last],
        tile[i + 2 * apart, first:last],
        tile[i + 3 * apart, first:last],
    )


@kernel
def _four_entries(values: Array, i: int, apart: int) -> tuple[float, float, float, float]:
    return values[i], values[i + apart], values[i + 2 * apart], values[i + 3 * apart]


@kernel
def _dot(row: Array, x: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        total += row[j] * x[j]
    return total


@kernel
def _dot4(rows: Four, x: Array) -> tuple[float, ...]:
    (a, b, c, d), real = rows, x.dtype.type
    ax = bx = cx = dx = real(0)
    for j in range(len(x)):
        ax, bx = ax + real(a[j]) * x[j], bx + real(b[j]) * x[j]
        cx, dx = cx + real(c[j]) * x[j], dx + real(d[j]) * x[j]
    return ax, bx, cx, dx


@kernel
def _dot4_twice(rows: Four, x: Array, y: Array) -> tuple[float, ...]:
    (a, b, c, d), real = rows, x.dtype.type
    ax = bx = cx = dx = ay = by = cy = dy = real(0)
    for j in range(len(x)):
        e, f, g, h = real(a[j]), real(b[j]), real(c[j]), real(d[j])
        ax, bx, cx, dx = ax + e * x[j], bx + f * x[j], cx + g * x[j], dx + h * x[j]
        ay, by, cy, dy = ay + e * y[j], by + f * y[j], cy + g * y[j], dy + h * y[j]
    return ax, bx, cx, dx, ay, by, cy, dy


@kernel
def _add(row: Array, factor: float, out: Array) -> None:
    for j in range(len(out)):
        out[j] += factor * row[j]


@kernel
def _add4(rows: Four, by: tuple[float, ...], x: Array) -> None:
    a, b, c, d = rows
    for j in range(len(x)):
        x[j] += by[0] * a[j] + by[1] * b[j] + by[2] * c[j] + by[3] * d[j]


@kernel
def _add4_twice(rows: Four, by: tuple[float, ...], x: Array, y: Array) -> None:
    a, b, c, d = rows
    for j in range(len(x)):
        e, f, g, h = np.float64(a[j]), np.float64(b[j]), np.float64(c[j]), np.float64(d[j])
        x[j] += by[0] * e + by[1] * f + by[2] * g + by[3] * h
        y[j] += by[4] * e + by[5] * f + by[6] * g + by[7] * h


@kernel
def multiply(tile: Array, xs: Array, strip: int, out: Array) -> None:
    """`out[k] += tile @ xs[k]`. The sums within a strip of columns have the type of `xs`."""
    apart = len(tile) // 4
    for first in range(0, tile.shape[1], strip):
        last = first + strip
        for i in range(apart):
            rows = _four_rows(tile, i, apart, first, last)
            for k in range(0, len(xs) - 1, 2):
                both = _dot4_twice(rows, xs[k, first:last], xs[k + 1, first:last])
                for place, product in enumerate(both):
                    out[k + place // 4, i + place % 4 * apart] += product
            if len(xs) % 2:
                for quarter, product in enumerate(_dot4(rows, xs[-1, first:last])):
                    out[-1, i + quarter * apart] += product
    for i in range(4 * apart, len(tile)):
        for k in range(len(xs)):
            out[k, i] += _dot(tile[i], xs[k])


@kernel
def add_transposed(tile: Array, factors: Array, strip: int, out: Array) -> None:
    """`out[k] += factors[k] @ tile`."""
    apart = len(tile) // 4
    for first in range(0, tile.shape[1], strip):
        last = first + strip
        for i in range(apart):
            rows = _four_rows(tile, i, apart, first, last)
            for k in range(0, len(out) - 1, 2):
                by = _four_entries(factors[k], i, apart) + _four_entries(factors[k + 1], i, apart)
                _add4_twice(rows, by, out[k, first:last], out[k + 1, first:last])
            if len(out) % 2:
                _add4(rows, _four_entries(factors[-1], i, apart), out[-1, first:last])
    for i in range(4 * apart, len(tile)):
        for k in range(len(out)):
            _add(tile[i], factors[k, i], out[k])


@kernel
def add_least_squares(tile: Array, x: Array, residual: Array, weight: Array, out: Array) -> None:
    """`residual += tile @ x` and `out += (weight * residual) @ tile`, reading each row once."""
    factors = weight.copy()
    apart = len(tile) // 4
    for i in range(apart):
        rows = _four_rows(tile, i, apart, 0, len(x))
        for quarter, product in enumerate(_dot4(rows, x)):
            row = i + quarter * apart
            residual[row] += product
            factors[row] *= residual[row]
        _add4(rows, _four_entries(factors, i, apart), out)
    for i in range(4 * apart, len(tile)):
        residual[i] += _dot(tile[i], x)
        _add(tile[i], factors[i] * residual[i], out)


@kernel
def all_finite(values: Array) -> bool:
    finite = True
    for i in range(len(values)):
        finite &= np.abs(values[i]) < np.inf
    return finite


@kernel
def gather(tile: Array, columns: Array, out: Array) -> None:
    """`out = tile[:, columns]`."""
    for i in range(len(tile)):
        row, picked = tile[i], out[i]
        for k in range(len(columns)):
            picked[k] = row[np.uintp(columns[k])]


@kernel
def gather_centred(
    tile: Array, rows: Array, weight: Array, lead: Array, columns: Array, shift: Array, out: Array
) -> None:
    """`out = sqrt(weight) * [lead, tile[:, columns] - shift]` on these rows."""
    for position, i in enumerate(rows):
        root, row, picked = np.sqrt(weight[i]), tile[i], out[position, lead.shape[1] :]
        for k in range(lead.shape[1]):
            out[position, k] = root * lead[i, k]
        for k in range(len(columns)):
            picked[k] = root * (row[np.uintp(columns[k])] - shift[k])


@kernel
def add_moments(
    tile: Array, rows: Array, weight: Array, shift: Array, first: Array, second: Array
) -> None:
    """Add the weighted sums of `tile - shift` and of its square over these rows."""
    apart = len(rows) // 4
    for i in range(apart):
        a, b, c, d = (
            tile[rows[i]],
            tile[rows[i + apart]],
            tile[rows[i + 2 * apart]],
            tile[rows[i + 3 * apart]],
        )
        of_a, of_b = weight[rows[i]], weight[rows[i + apart]]
        of_c, of_d = weight[rows[i + 2 * apart]], weight[rows[i + 3 * apart]]
        for j in range(len(shift)):
            e, f = _exact_difference(a[j], shift[j]), _exact_difference(b[j], shift[j])
            g, h = _exact_difference(c[j], shift[j]), _exact_difference(d[j], shift[j])
            first[j] += of_a * e + of_b * f + of_c * g + of_d * h
            second[j] += of_a * e * e + of_b * f * f + of_c * g * g + of_d * h * h
    for i in rows[4 * apart :]:
        for j in range(len(shift)):
            e = _exact_difference(tile[i, j], shift[j])
            first[j] += weight[i] * e
            second[j] += weight[i] * e * e


@kernel
def line_moments(tile: Array, weights: Array, shift: Array, first: Array, second: Array) -> None:
    """The same sums along each line of a transposed tile; `weights` has a row for each part."""
    for j in range(len(tile)):
        line = tile[j]
        for part in range(len(weights)):
            weight, plain, squared = weights[part], 0.0, 0.0
            for i in range(len(line)):
                e = _exact_difference(line[i], shift[j])
                plain += weight[i] * e
                squared += weight[i] * e * e
            first[part, j], second[part, j] = plain, squared


@njit(cache=True, nogil=True)
def _exact_difference(value: float, shift: float) -> float:
    """Compiled without reordering, which would bring back the cancellation that a shift avoids."""
    return value - shift
