"""The penalised quadratic of one block of coordinates, minimised inside a kernel.

Sweeps of coordinate descent let coordinates enter. Newton steps then solve for the free ones,
however strongly they correlate, with a Cholesky factor that follows them from call to call.
"""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inner_kernel, ordered_inner_kernel
from dprox.tiles.quadratic_model import best_value

RIDGE = 1e-4  # on the diagonal of the correlations, above the rounding of a float32 factor
_ROUNDS, _FORCING = 8, 0.03  # The other blocks' steps would undo a more exact solution.


class BlockQuadratic(NamedTuple):
    """Its Hessian, with any ridge penalty, is `scale[i] * correlation[i, j] * scale[j]`."""

    correlation: Array
    scale: Array
    upper: Array  # the Cholesky factor of the members' correlations
    members: Array  # their number is the last entry
    x: Array
    gradient: Array  # of the smooth part and the ridge penalty
    scratch: Array  # 3 x coordinates, in float32
    first: int  # the number of its first coordinate, in the penalty's form


@ordered_inner_kernel
def minimise_block(block: BlockQuadratic, form: Array, unit: Array, threshold: float) -> None:
    """Improve `x` and follow it with `gradient`."""
    for turn in range(_ROUNDS):
        worst = _sweep(block, form, unit)
        threshold = threshold if turn else max(threshold, _FORCING * worst)
        if turn and not worst > threshold:
            return
        _factor_free(block, form)
        _newton_steps(block, form)


@ordered_inner_kernel
def _sweep(block: BlockQuadratic, form: Array, unit: Array) -> float:
    """Returns the worst violation."""
    x, scale, worst = block.x, block.scale, 0.0
    for j in range(len(x)):
        if scale[j] > 0:
            curvature, l2 = block.correlation[j, j] * scale[j] ** 2, form[1, block.first + j]
            smooth = block.gradient[j] - l2 * x[j]
            best = best_value(x[j], smooth, curvature - l2, form, block.first + j)
            if best != x[j]:
                worst = max(worst, abs(best - x[j]) * curvature / unit[block.first + j])
                _move(block, j, best)
    return worst


@inner_kernel
def _move(block: BlockQuadratic, j: int, value: float) -> None:
    row, scale, gradient = block.correlation[j], block.scale, block.gradient
    step, block.x[j] = (value - block.x[j]) * scale[j], value
    for i in range(len(gradient)):
        gradient[i] += step * scale[i] * row[i]


@ordered_inner_kernel
def _piece(x: float, form: Array, j: int) -> tuple[float, float, float]:
    """The interval around x on which the L1 term is linear, and its slope there."""
    l1, lower, upper = form[0, j], form[2, j], form[3, j]
    if l1 > 0:
        lower, upper = max(lower, 0.0) if x >= 0 else lower, min(upper, 0.0) if x <= 0 else upper
    return lower, upper, np.copysign(l1, x)


@ordered_inner_kernel
def _factor_free(block: BlockQuadratic, form: Array) -> None:
    """Make the members those that are at neither zero nor a bound."""
    members, wanted = block.members, block.scratch[2]
    for j in range(len(block.x)):
        lower, upper, _ = _piece(block.x[j], form, block.first + j)
        wanted[j] = lower < block.x[j] < upper and block.scale[j] > 0
    for k in range(members[-1] - 1, -1, -1):
        j = members[k]
        if not wanted[j]:
            _remove(block, k)
        wanted[j] = 0
    for j in range(len(block.x)):
        if wanted[j]:
            _append(block, j)


@ordered_inner_kernel
def _newton_steps(block: BlockQuadratic, form: Array) -> None:
    """Each goes as far as the first zero or bound, where that coordinate leaves the factor."""
    members, step, right = block.members, block.scratch[0], block.scratch[1]
    for k in range(members[-1]):
        j = members[k]
        right[j] = -(block.gradient[j] + _piece(block.x[j], form, block.first + j)[2])
    moved = block.scratch[2]
    for j in range(len(block.x)):
        moved[j] = 0
    left = 1.0  # A part of a Newton step takes that part from every member's slope.
    while members[-1]:
        count, length, leaving, end = members[-1], 1.0, -1, 0.0
        for k in range(count):
            step[k] = left * right[members[k]] / block.scale[members[k]]
        _solve_transposed(block.upper, step, count)
        _solve(block.upper, step, count)
        for k in range(count):
            j = members[k]
            x, change = block.x[j] + moved[j], step[k] / block.scale[j]
            lower, upper, _ = _piece(block.x[j], form, block.first + j)
            limit = upper if change > 0 else lower
            if change != 0 and (limit - x) / change < length:
                length, leaving, end = max((limit - x) / change, 0.0), k, limit
        for k in range(count):
            moved[members[k]] += length * step[k] / block.scale[members[k]]
        if leaving < 0:
            break
        _move(block, members[leaving], end)
        _remove(block, leaving)
        left *= 1 - length
    for k in range(members[-1]):
        j = members[k]
        lower, upper, _ = _piece(block.x[j], form, block.first + j)
        _move(block, j, min(max(block.x[j] + moved[j], lower), upper))


@inner_kernel
def _solve_transposed(upper: Array, vector: Array, count: int) -> None:
    for k in range(count):
        vector[k] = value = vector[k] / upper[k, k]
        row, rest = upper[k, k + 1 : count], vector[k + 1 : count]
        for i in range(len(row)):
            rest[i] -= value * row[i]


@inner_kernel
def _solve(upper: Array, vector: Array, count: int) -> None:
    for k in range(count - 1, -1, -1):
        row, rest, value = upper[k, k + 1 : count], vector[k + 1 : count], vector[k]
        for i in range(len(row)):
            value -= row[i] * rest[i]
        vector[k] = value / upper[k, k]


@inner_kernel
def _append(block: BlockQuadratic, j: int) -> None:
    members, count, column = block.members, block.members[-1], block.scratch[0]
    for k in range(count):
        column[k] = block.correlation[j, members[k]]
    _solve_transposed(block.upper, column, count)
    pivot = np.float64(block.correlation[j, j])
    for k in range(count):
        block.upper[k, count], pivot = column[k], pivot - np.float64(column[k]) ** 2
    block.upper[count, count] = np.sqrt(max(pivot, RIDGE))  # only rounding takes it below that
    members[count], members[-1] = j, count + 1


@inner_kernel
def _remove(block: BlockQuadratic, place: int) -> None:
    """Take out a column of the factor, and make it triangular again by Givens rotations."""
    upper, members, count = block.upper, block.members, block.members[-1] - 1
    for k in range(count + 1):
        row = upper[k, max(place, k - 1) : count + 1]
        for i in range(len(row) - 1):
            row[i] = row[i + 1]
    for k in range(place, count):
        members[k], above, below = members[k + 1], upper[k, k:count], upper[k + 1, k:count]
        norm = np.sqrt(above[0] * above[0] + below[0] * below[0])
        cosine, sine = above[0] / norm, below[0] / norm
        for i in range(len(above)):
            a, b = above[i], below[i]
            above[i], below[i] = cosine * a + sine * b, cosine * b - sine * a
    members[-1] = count
