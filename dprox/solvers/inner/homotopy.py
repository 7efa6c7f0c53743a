"""The Lasso's path on a Gram matrix, followed from kink to kink.

Its cost does not depend on the conditioning, which defeats coordinate descent as the support nears
the number of rows. A kink is one pivot of the sweep operator. Pivots are applied to the whole
tableau in batches, as matrix products. What is found here is only a start, for the gap to judge.

Osborne, Presnell and Turlach (2000), "A new approach to variable selection in least squares
problems".
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner.quadratic import Quadratic

_BATCH = 128  # pivots
_PANEL = 256  # rows of the tableau that are updated at once
_KINKS_PER_COLUMN = 8  # more mean that ties have made the pivots cycle
_ROUNDING = 1e-12
_DEPENDENT = 1e-9  # the share of a column's variance that the support must leave, for it to enter


class _Walk(NamedTuple):
    """Coordinates are scaled to unit curvature. Rates are per unit by which alpha falls."""

    x: Array
    gradient: Array
    x_rate: Array
    gradient_rate: Array
    weight: Array
    may_rise: Array
    may_fall: Array
    inside: Array


def has_kinks(unit: CoordinateForm) -> bool:
    """Whether the penalty is a weighted L1 norm, perhaps with signs that are ruled out."""
    bounds = np.abs([unit.lower, unit.upper])
    signed = (bounds == 0) & (unit.l1 > 0)
    return not unit.l2.any() and bool((signed | (bounds == np.inf)).all())


def follow(model: Quadratic, unit: CoordinateForm, alphas: Array, threads: int = 1) -> Array:
    """Solutions at the first of these decreasing alphas: all, unless the pivots fail.

    The model's centre is the solution for a large alpha.
    """
    size, live = len(model.hessian), np.diagonal(model.hessian) > 0
    scale = np.sqrt(np.where(live, np.diagonal(model.hessian), 1.0))
    tableau = model.hessian / scale
    tableau /= scale[:, None]
    walk = _Walk(
        model.centre.x.ravel() * scale,
        model.centre.gradient.ravel() / scale,
        np.zeros(size),
        np.zeros(size),
        unit.l1 / scale,
        live & (unit.upper > 0),
        live & (unit.lower < 0),
        np.zeros(size, bool),
    )
    held = walk.weight > 0
    alpha = float(np.max(np.abs(walk.gradient[held]) / walk.weight[held], initial=alphas[0]))
    batch = min(_BATCH, size)
    pivots, inverses = np.empty((batch, size)), np.empty(batch)
    xs, done = np.empty((len(alphas), size)), 0
    for _ in range(_KINKS_PER_COLUMN * size // batch + 1):
        alpha, found = _advance(walk, tableau, pivots, inverses, alpha, alphas[done:], xs[done:])
        done += found
        if done == len(alphas):
            break
        _apply(tableau, pivots, inverses, threads)
    return np.clip(xs[:done] / scale, unit.lower, unit.upper)


def _apply(tableau: Array, pivots: Array, inverses: Array, threads: int) -> None:
    """Only the lower triangle is kept up."""

    def update(first: int) -> None:
        last = first + _PANEL
        tableau[first:last, :last] -= (pivots[:, first:last].T * inverses) @ pivots[:, :last]

    with ThreadPoolExecutor(threads) as pool:
        apply = pool.map if len(tableau) > 4 * _PANEL else map
        list(apply(update, range(0, len(tableau), _PANEL)[::-1]))


@njit(cache=True, nogil=True, error_model="numpy")
def _advance(
    walk: _Walk,
    tableau: Array,
    pivots: Array,
    inverses: Array,
    alpha: float,
    alphas: Array,
    xs: Array,
) -> tuple[float, int]:
    """Walk until the batch of pivots is full. Gives the alpha reached, and the solutions found."""
    count = found = 0
    while count < len(pivots) and found < len(alphas):
        length, j, sign = _next_kink(walk, alpha)
        arrives = not length < alpha * (1 - _ROUNDING) - alphas[found]
        length = alpha - alphas[found] if arrives else length
        for i in range(len(walk.x)):
            walk.x[i] += length * walk.x_rate[i]
            walk.gradient[i] += length * walk.gradient_rate[i]
        alpha -= length
        if arrives:
            for i in range(len(walk.x)):
                xs[found, i] = walk.x[i]
            found += 1
            continue
        column = pivots[count]
        _take_column(tableau, pivots[:count], inverses, j, column)
        if not walk.inside[j] and column[j] < _DEPENDENT:
            walk.may_rise[j] = walk.may_fall[j] = False
            continue
        _turn(walk, column, j, sign)
        # With these two changes, the sweep is the subtraction of an outer product.
        way = 1.0 if walk.inside[j] else -1.0
        inverses[count] = 1 / column[j]
        column[j] -= way
        tableau[j, j] -= 2 * way
        count += 1
    return alpha, found


@njit(cache=True, nogil=True, error_model="numpy")
def _next_kink(walk: _Walk, alpha: float) -> tuple[float, int, float]:
    """How far alpha can fall, the coordinate that then enters or leaves, and its sign."""
    length, first, first_sign = np.inf, 0, 0.0
    for j in range(len(walk.x)):
        weight = walk.weight[j]
        if walk.inside[j]:
            side = walk.gradient_rate[j]  # has the coefficient's sign
            if side * walk.x_rate[j] < 0 and -walk.x[j] / walk.x_rate[j] < length:
                length, first = -walk.x[j] / walk.x_rate[j], j
            continue
        for sign, allowed in ((1.0, walk.may_rise[j]), (-1.0, walk.may_fall[j])):
            if allowed and weight == 0:
                return 0.0, j, 0.0
            room = alpha * weight + sign * walk.gradient[j]
            closing = weight - sign * walk.gradient_rate[j]
            if allowed & (room < length * closing) & (closing > _DEPENDENT * weight):
                length, first, first_sign = room / closing, j, sign
    return max(length, 0.0), first, first_sign


@njit(cache=True, nogil=True, fastmath={"contract"})
def _take_column(tableau: Array, pivots: Array, inverses: Array, j: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = tableau[j, i] if i < j else tableau[i, j]
    for k in range(len(pivots)):
        pivot, factor = pivots[k], inverses[k] * pivots[k, j]
        for i in range(len(out)):
            out[i] -= factor * pivot[i]


@njit(cache=True, nogil=True, error_model="numpy")
def _turn(walk: _Walk, column: Array, j: int, sign: float) -> None:
    """The rates once coordinate j has entered or left."""
    leaves = walk.inside[j]
    change = (walk.x_rate[j] if leaves else sign * walk.weight[j] - walk.gradient_rate[j]) / column[
        j
    ]
    for i in range(len(column)):
        if walk.inside[i]:
            walk.x_rate[i] -= change * column[i]
        else:
            walk.gradient_rate[i] += change * column[i]
    if leaves:
        walk.x[j] = walk.x_rate[j] = 0.0
        walk.gradient_rate[j] += change
    else:
        walk.x_rate[j], walk.gradient_rate[j] = change, sign * walk.weight[j]
    walk.inside[j] = not leaves
