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
from dprox.tiles.quadratic_model import Model, RowCurvature, apply_curvature, total_of

_RIDGE = 1e-5  # Products of moves carry float32 rounding.


class History(NamedTuple):
    """The last few moves D, which overwrite each other in turn, and then the step being tried."""

    moves: Array
    margins: Array  # Z D
    products: Array  # <Z D, H Z D>
    # The slope of the smooth part along each move, at the present point. It is updated from the
    # products: taken from the float32 margins of the whole move, it would cancel at 1e-4 of that.
    slopes: Array
    system: Array  # scratch, with its right-hand side as the last column

    @classmethod
    def empty(cls, count: int, x: Array, margins: Array) -> "History":
        moves, moved = (np.zeros((count + 1, *like.shape), like.dtype) for like in (x, margins))
        square = np.zeros((count + 1, count + 1))
        return cls(moves, moved, square, np.zeros(count + 1), np.zeros((count, count + 1)))


@ordered_inner_kernel
def record_sweep(
    curvature: RowCurvature, history: History, slot: int, climb: float, scratch: Array
) -> None:
    """Account for the move in this slot, which changed the smooth part by `climb`."""
    _take_products(curvature, history, slot, scratch)
    if len(curvature.risks.period):  # A sweep sees only the diagonal, which bounds H from above.
        moved = history.margins[slot]
        seen = _weighted_inner(moved, curvature.weight[0], moved)
        climb -= (seen - history.products[slot, slot]) / 2
    for old in range(len(history.system)):
        history.slopes[old] += history.products[old, slot]
    history.slopes[slot] = climb + history.products[slot, slot] / 2


@ordered_inner_kernel
def propose(history: History, l2: Array, subgradient: Array) -> None:
    """Make the last move the combination of the others that minimises the quadratic."""
    moves, margins, products, slopes, system = history
    count, ridged = len(system), total_of(l2) > 0
    for i in range(count):
        for other in range(i + 1):
            ridge = _weighted_inner(moves[i], l2, moves[other]) if ridged else 0.0
            system[i, other] = system[other, i] = products[i, other] + ridge
        system[i, i] = system[i, i] * (1 + _RIDGE) if system[i, i] > 0 else np.inf
        system[i, count] = -slopes[i] - _inner(moves[i], subgradient)
    for i in range(count):  # Gauss-Jordan elimination needs no pivoting on a definite system.
        for other in range(count):
            ratio = system[other, i] / system[i, i] if other != i else 0.0
            for j in range(i + 1, count + 1):
                system[other, j] -= ratio * system[i, j]
    slopes[count] = 0.0
    for i in range(count):
        step = system[i, count] / system[i, i]
        _add(step, moves[i], i > 0, moves[count])
        _add(step, margins[i], i > 0, margins[count])
        slopes[count] += step * slopes[i]


@ordered_inner_kernel
def clip(tile: Any, model: Model, x: Array, pushed: Array, history: History) -> float:
    """Stop the proposed move at zeros and bounds, and return what it adds to the penalty.

    `pushed` is `H Z d` at x.
    """
    move, change, form, rise = history.moves[-1], history.margins[-1], model.form, 0.0
    for k in range(len(x)):
        constant, total = 0.0, total_of(pushed[k])
        for j in range(x.shape[1]):
            old, l1, lower, upper = x[k, j], form[0, j], form[2, j], form[3, j]
            if move[k, j] == 0:
                continue
            new = wanted = old + move[k, j]
            if not lower < old < upper:
                new = old
            elif l1 > 0 and not (min(new, old) > 0 or max(new, old) < 0):
                new = 0.0
            new = min(max(new, lower), upper)
            if new != wanted and model.diagonal[k, j] > 0:
                line, shift, centre = model.lines[j], model.shift[j], model.centre[k, j]
                back, centred = (
                    (new - wanted) * model.factor[j],
                    dot(tile, line, shift, pushed[k]) - centre * total,
                )
                history.slopes[-1] += (new - wanted) * model.gradient[k, j] + back * centred
                accumulate(tile, line, shift, back, None, change[k])
                constant -= back * centre
            if new != wanted:  # Otherwise the difference would add the rounding error of x.
                move[k, j] = new - old
            rise += move[k, j] * (np.copysign(l1, old) + form[1, j] * (new + old) / 2)
        for i in range(change.shape[1] if constant else 0):
            change[k, i] += change.dtype.type(constant)
    return rise


@ordered_inner_kernel
def accept(
    curvature: RowCurvature,
    history: History,
    slot: int,
    rise: float,
    x: Array,
    whole: Array,
    scratch: Array,
) -> None:
    """If the proposal lowers the objective, add it to x, to the `whole` margins and to the slot."""
    moves, margins, products, slopes, _ = history
    last, keep = len(moves) - 1, np.bool_(True)  # A literal would compile `_add` once more.
    _take_products(curvature, history, last, scratch)
    if not rise + slopes[last] + products[last, last] / 2 < 0:
        return
    _add(1.0, moves[last], keep, x)
    _add(1.0, moves[last], keep, moves[slot])
    _add(1.0, margins[last], keep, whole)
    _add(1.0, margins[last], keep, margins[slot])
    for i in range(last + 1):
        slopes[i] += products[i, last]
        products[i, slot] += products[i, last]
    slopes[slot] += slopes[last]
    for i in range(last):
        products[slot, i] += products[last, i]


@ordered_inner_kernel
def _take_products(curvature: RowCurvature, history: History, new: int, scratch: Array) -> None:
    apply_curvature(curvature, history.margins[new], scratch)
    for old in range(max(len(history.system), new + 1)):
        product = _inner(history.margins[old], scratch)
        history.products[new, old] = history.products[old, new] = product


@inner_kernel
def _inner(left: Array, right: Array) -> float:
    result = left.dtype.type(0)
    for k in range(len(left)):
        for i in range(left.shape[1]):
            result += left[k, i] * right[k, i]
    return np.float64(result)


@inner_kernel
def _weighted_inner(left: Array, weight: Array, right: Array) -> float:
    result = 0.0
    for k in range(len(left)):
        for i in range(left.shape[1]):
            result += left[k, i] * weight[i] * right[k, i]
    return result


@inner_kernel
def _add(factor: float, values: Array, keep: bool, out: Array) -> None:
    """Add a multiple of the values to `out` or, unless `keep`, to zero."""
    times, zero = out.dtype.type(factor), out.dtype.type(0)
    for k in range(len(out)):
        for i in range(out.shape[1]):
            out[k, i] = times * values[k, i] + (out[k, i] if keep else zero)
