"""Speeding up coordinate descent by minimising over the span of its last few moves.

While no coordinate crosses zero or a bound, the objective is a quadratic, and its minimum over that
span solves a small linear system. The moves' margins are kept, so this reads no column. With one
earlier move and a symmetric sweep, it would be the preconditioned conjugate gradient method.
"""

from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inner_kernel, ordered_inner_kernel
from dprox.tiles.lines import accumulate, dot
from dprox.tiles.quadratic_model import (
    Model,
    RowCurvature,
    apply_curvature,
    moved_gradient,
    total_of,
)

_RIDGE = 1e-5  # Products of moves carry float32 rounding.


class History(NamedTuple):
    """The last few moves D, which overwrite each other in turn, and then the step being tried.

    The functions below take the `count` of the moves that have been made so far.
    """

    moves: Array
    margins: Array  # Z D
    products: Array  # <Z D, H Z D>
    # The slope of the smooth part along each move, at the present point. It is updated from the
    # products: taken from the float32 margins of the whole move, it would cancel at 1e-4 of that.
    slopes: Array
    system: Array  # scratch, with its right-hand side and then its solution as the last column

    @classmethod
    def empty(cls, count: int, x: Array, margins: Array) -> "History":
        moves, moved = (np.empty((count + 1, *like.shape), like.dtype) for like in (x, margins))
        square = np.zeros((count + 1, count + 1))
        return cls(moves, moved, square, np.zeros(count + 1), np.zeros((count, count + 1)))


@ordered_inner_kernel
def record_sweep(
    curvature: RowCurvature, history: History, count: int, slot: int, change: float, scratch: Array
) -> None:
    """Account for the move in this slot, which changed the smooth part by `change`."""
    _take_products(curvature, history, count, slot, scratch)
    if len(curvature.risks.period):  # A sweep sees only the diagonal, which bounds H from above.
        moved = history.margins[slot]
        seen = _weighted_inner(moved, curvature.weight[0], moved)
        change -= (seen - history.products[slot, slot]) / 2
    for old in range(count):
        history.slopes[old] += history.products[old, slot]
    history.slopes[slot] = change + history.products[slot, slot] / 2


@ordered_inner_kernel
def propose(history: History, count: int, l2: Array, subgradient: Array) -> None:
    """Make the last move the combination of the others that minimises the quadratic."""
    moves, margins, products, slopes, system = history
    ridged, factors = total_of(l2) > 0, system[:count, -1]
    for i in range(count):
        for other in range(i + 1):
            ridge = _weighted_inner(moves[i], l2, moves[other]) if ridged else 0.0
            system[i, other] = system[other, i] = products[i, other] + ridge
        system[i, i] = system[i, i] * (1 + _RIDGE) if system[i, i] > 0 else np.inf
        factors[i] = -slopes[i]
        for k in range(len(subgradient)):
            factors[i] -= _inner(moves[i, k], subgradient[k])
    for i in range(count):  # Gauss-Jordan elimination needs no pivoting on a definite system.
        for other in range(count):
            ratio = system[other, i] / system[i, i] if other != i else 0.0
            factors[other] -= ratio * factors[i]
            for j in range(i + 1, count):
                system[other, j] -= ratio * system[i, j]
    for i in range(count):
        factors[i] /= system[i, i]
    _combine(factors, moves)
    _combine(factors, margins)
    slopes[-1] = products[-1, -1] = 0.0
    for i in range(count):
        product = 0.0
        for other in range(count):
            product += products[i, other] * factors[other]
        products[i, -1] = products[-1, i] = product
        products[-1, -1] += factors[i] * product
        slopes[-1] += factors[i] * slopes[i]


@ordered_inner_kernel
def clip(
    tile: Any,
    model: Model,
    curvature: RowCurvature,
    history: History,
    count: int,
    x: Array,
    whole: Array,
    scratch: Array,
) -> float:
    """Stop the proposed move at zeros and bounds, and return what it adds to the penalty.

    `whole` is `Z d` at x. Descent in float32 can overflow, and then the move is refused.
    """
    move, change, form = history.moves[-1], history.margins[-1], model.form
    rise, clipped = 0.0, False
    for k in range(len(x)):
        constant, total = 0.0, np.nan
        for j in range(x.shape[1]):
            old, l1, lower, upper = x[k, j], form[0, j], form[2, j], form[3, j]
            if move[k, j] == 0:
                continue
            new = wanted = old + move[k, j]
            if not np.isfinite(wanted):  # NaN would count as clipped, even in the intercept.
                return np.inf
            if not lower < old < upper:
                new = old
            elif l1 > 0 and not (old != 0 and np.copysign(1.0, old) * new > 0):
                new = 0.0
            new = min(max(new, lower), upper)
            if new != wanted and model.diagonal[k, j] > 0:
                if not clipped:
                    apply_curvature(curvature, whole, scratch)
                clipped, total = True, total_of(scratch[k]) if np.isnan(total) else total
                line, shift, back = model.lines[j], model.shift[j], (new - wanted) * model.factor[j]
                gradient = moved_gradient(model, k, j, dot(tile, line, shift, scratch[k]), total)
                history.slopes[-1] += (new - wanted) * gradient
                accumulate(tile, line, shift, back, None, change[k])
                constant -= back * model.centre[k, j]
            if new != wanted:  # Otherwise the difference would add the rounding error of x.
                move[k, j] = new - old
            rise += move[k, j] * (np.copysign(l1, old) + form[1, j] * (new + old) / 2)
        for i in range(change.shape[1] if constant else 0):
            change[k, i] += change.dtype.type(constant)
    if clipped:
        _take_products(curvature, history, count, len(history.system), scratch)
    return rise


@ordered_inner_kernel
def accept(
    model: Model, history: History, count: int, slot: int, rise: float, x: Array, whole: Array
) -> None:
    """If the proposal lowers the objective, add it to x, to the `whole` margins and to the slot."""
    moves, margins, products, slopes, _ = history
    if not rise + slopes[-1] + products[-1, -1] / 2 < 0:
        return
    _add_last(moves, slot, x)
    _add_last(margins, slot, whole)
    for k in range(len(x)):  # A move to a bound may round to beyond it.
        for j in range(x.shape[1]):
            x[k, j] = min(max(x[k, j], model.form[2, j]), model.form[3, j])
    for i in range(count):
        slopes[i] += products[i, -1]
        products[slot, i] = products[i, slot] = products[i, slot] + products[i, -1]
    slopes[slot] += slopes[-1] + products[-1, -1]
    products[slot, slot] += products[slot, -1] + products[-1, -1]


@ordered_inner_kernel
def _take_products(
    curvature: RowCurvature, history: History, count: int, new: int, scratch: Array
) -> None:
    """Of a move with the others and with itself. Margin by margin, `scratch` stays in cache."""
    margins, products = history.margins, history.products
    apply_curvature(curvature, margins[new], scratch)
    for k in range(margins.shape[1]):
        for i in range(count + (new >= count)):
            old = i if i < count else new
            product = _inner(margins[old, k], scratch[k]) + (products[new, old] if k else 0.0)
            products[new, old] = products[old, new] = product


@inner_kernel
def _inner(left: Array, right: Array) -> float:
    result = left.dtype.type(0)
    for i in range(len(left)):
        result += left[i] * right[i]
    return np.float64(result)


@inner_kernel
def _weighted_inner(left: Array, weight: Array, right: Array) -> float:
    result = 0.0
    for k in range(len(left)):
        for i in range(left.shape[1]):
            result += left[k, i] * weight[i] * right[k, i]
    return result


@inner_kernel
def _combine(factors: Array, values: Array) -> None:
    """Make the last of the values this combination of the first ones."""
    for k in range(values.shape[1]):
        out = values[-1, k]
        for old in range(len(factors)):
            times, own = out.dtype.type(factors[old]), values[old, k]
            for i in range(len(out)):
                out[i] = times * own[i] + (out[i] if old else out.dtype.type(0))


@inner_kernel
def _add_last(values: Array, slot: int, total: Array) -> None:
    """Add the last of the values to those in the slot, and to the total."""
    for k in range(len(total)):
        last, own, out = values[-1, k], values[slot, k], total[k]
        for i in range(len(last)):
            own[i] += last[i]
            out[i] += last[i]
