"""Coordinate descent on a `Model`, straight on the lines of a tile of any layout."""

from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.tiles import extrapolation
from dprox.tiles.extrapolation import History
from dprox.tiles.intrinsics import aligned_zeros, kernel, ordered_inner_kernel
from dprox.tiles.lines import accumulate, accumulate_then_dot, dot
from dprox.tiles.neighbours import Neighbours, sweep_blocks
from dprox.tiles.quadratic_model import (
    Model,
    RowCurvature,
    apply_curvature,
    best_value,
    moved_gradient,
    total_of,
    violation_of,
)

# The moves that an extrapolation combines. On paths over genotypes, text and dense columns, 2 take
# up to 20% more epochs, and 10 save next to none.
_MOVES = 5
# The order is shuffled after an epoch whose squared steps fell by less than this. With factors
# common to all columns, a fixed order took 4,400 epochs against 1,770. Elsewhere it is the better
# one: on genotypes, shuffling every epoch took 460 against 385.
_SLOW = 0.5


def descend(
    tile: Any,
    model: Model,
    curvature: RowCurvature,
    x: Array,
    threshold: float,
    max_epochs: int,
    blocks: Neighbours | None = None,
) -> int:
    """Improve x in place until an epoch has no violation above the threshold; count the epochs."""
    margins = np.zeros_like(curvature.weight)
    # Packed lines are swept a tenth sooner if these two are aligned.
    weighted = aligned_zeros((len(x) + 1, margins.shape[1]), margins.dtype)
    weight = aligned_zeros(margins.shape, margins.dtype)
    weight[:], curvature = curvature.weight, curvature._replace(weight=weight)
    coordinates = np.zeros_like(x), np.zeros_like(x), np.arange(len(model.lines))
    history = History.empty(_MOVES, x, margins)
    state = x, margins, weighted, *coordinates, history
    epochs: int = _descend(tile, model, curvature, *state, threshold, max_epochs, blocks)
    return epochs


@kernel
def _descend(
    tile: Any,
    model: Model,
    curvature: RowCurvature,
    x: Array,
    margins: Array,
    weighted: Array,
    subgradient: Array,
    due: Array,
    order: Array,
    history: History,
    threshold: float,
    max_epochs: int,
    blocks: Neighbours | None,
) -> int:
    """`margins` is `Z d` for the whole move d so far, and `weighted` is `H Z d` when needed."""
    clock, last_squares = _schedule(model, x, due), np.inf
    for epoch in range(max_epochs):
        slot, worst, longest, squares, smooth_rise = epoch % _MOVES, 0.0, 0.0, 0.0, 0.0
        apply_curvature(curvature, margins, weighted)
        for k in range(len(x)):
            if k and len(curvature.coupling):
                _follow_coupling(curvature, k, history.margins[slot, k - 1], margins[k], weighted)
            weight, change = curvature.weight[k], history.margins[slot, k]
            move, own = history.moves[slot, k], weighted[k]
            for i in range(len(change)):
                change[i] = own[i]
            level, level_rise = _move_intercept(model, k, x[k], own, move)
            if blocks is None:
                violation, length, own_squares, own_rise, constant = _sweep(
                    tile, model, k, weight, x[k], own, move, subgradient[k], due[k], clock, order
                )
            else:
                length = own_squares = 0.0
                violation, own_rise, constant = sweep_blocks(
                    tile, model, blocks, epoch, weight, x[k], own, move, subgradient[k], threshold
                )
            _to_margins(weight, own, level + constant, change, margins[k])
            squares += level * level * model.diagonal[k, -1]
            worst, longest = max(worst, violation), max(longest, length)
            squares, smooth_rise = squares + own_squares, smooth_rise + level_rise + own_rise
        if not worst > threshold:
            return epoch + 1
        if squares > _SLOW * last_squares:
            _shuffle(order, epoch)
        last_squares = squares
        clock += longest
        count = min(epoch + 1, _MOVES)
        extrapolation.record_sweep(curvature, history, count, slot, smooth_rise, weighted)
        extrapolation.propose(history, count, model.form[1], subgradient)
        rise = extrapolation.clip(tile, model, curvature, history, count, x, margins, weighted)
        extrapolation.accept(model, history, count, slot, rise, x, margins)
    return max_epochs


@ordered_inner_kernel
def _follow_coupling(
    curvature: RowCurvature, k: int, change: Array, margin: Array, weighted: Array
) -> None:
    """Bring row k of `H Z d` up to date after margin k - 1 changed, as `apply_curvature` would."""
    weight, coupling, earlier = (
        curvature.weight[k],
        curvature.coupling[k],
        curvature.coupling[k - 1],
    )
    own, mixed = weighted[k], weighted[-1]
    for i in range(len(mixed)):
        mixed[i] += earlier[i] * change[i]
        own[i] = weight[i] * margin[i] - coupling[i] * (mixed[i] - coupling[i] * margin[i])


@ordered_inner_kernel
def _schedule(model: Model, x: Array, due: Array) -> float:
    """Set when each coordinate is due, on a clock that adds up each epoch's longest step.

    A step changes another coordinate's gradient by at most the product of their lengths in H. So a
    coordinate at zero is left alone until the clock has used up its slack. That is a guess, since
    many steps may add up, and the caller's exact gradient has the last word. Returns the longest
    step that a coordinate would take now.
    """
    longest = 0.0
    for k in range(len(x)):
        for j in range(x.shape[1] - 1):
            gradient, diagonal = model.gradient[k, j], model.diagonal[k, j]
            step = best_value(x[k, j], gradient, diagonal, model.form, j) - x[k, j]
            longest = max(longest, abs(step) * np.sqrt(diagonal))
            if x[k, j] == 0 and step == 0:
                due[k, j] = _slack(gradient, model.form, j) / np.sqrt(diagonal)
    return longest


@ordered_inner_kernel
def _shuffle(order: Array, seed: int) -> None:
    """Fisher and Yates's shuffle, from the high bits of a linear congruential generator."""
    state = np.uint64(seed)
    for i in range(1, len(order)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        order[i], order[other] = order[other], order[i]


@ordered_inner_kernel
def _slack(gradient: float, form: Array, j: int) -> float:
    """How far the gradient of a coordinate at zero must change before it moves."""
    up = form[0, j] + gradient if form[3, j] > 0 else np.inf
    return min(up, form[0, j] - gradient if form[2, j] < 0 else np.inf)


@ordered_inner_kernel
def _move_intercept(
    model: Model, k: int, x: Array, weighted: Array, move: Array
) -> tuple[float, float]:
    """Returns its step, and the change of the smooth part."""
    gradient, diagonal = model.gradient[k, -1] + total_of(weighted), model.diagonal[k, -1]
    step = move[-1] = -gradient / diagonal if diagonal else 0.0
    x[-1] += step
    return step, step * gradient / 2


@ordered_inner_kernel
def _sweep(
    tile: Any,
    model: Model,
    k: int,
    weight: Array,
    x: Array,
    weighted: Array,
    move: Array,
    subgradient: Array,
    due: Array,
    clock: float,
    order: Array,
) -> tuple[float, float, float, float, float]:
    """One epoch over margin k. It adds the margins' change, times the weights, to `weighted`.

    That leaves out a constant, which no centred column can see, and so sparse columns stay sparse.
    `subgradient` gets the penalty's at the new x. Returns the worst violation, the longest step
    and the sum of the squared steps (both measured in H), the change of the smooth part, and that
    constant.
    """
    lines, shift, factor, form = model.lines, model.shift, model.factor, model.form
    centre, diagonals = model.centre[k], model.diagonal[k]
    total, mass = total_of(weighted), total_of(weight)
    worst = longest = squares = smooth_rise = constant = 0.0
    pending = 0, 0.0, 0.0  # The last step is added in the loop of the next product.
    for j in order:
        move[j] = 0.0
        if due[j] > clock:
            continue
        product, diagonal = 0.0, diagonals[j]
        if diagonal > 0:
            if pending[2]:
                product = accumulate_then_dot(tile, pending, lines[j], shift[j], weight, weighted)
            else:
                product = dot(tile, lines[j], shift[j], weighted)
            pending = 0, 0.0, 0.0
        gradient = moved_gradient(model, k, j, product, total)
        best = best_value(x[j], gradient, diagonal, form, j)
        step = best - x[j]
        subgradient[j] = -gradient - diagonal * step
        if step != 0:
            x[j], move[j], square = best, step, step * step * diagonal
            smooth_rise += step * gradient + square / 2
            worst = max(worst, violation_of(step, diagonal, form, model.unit, j))
            longest, squares = max(longest, square), squares + square
            if diagonal > 0:
                pending = lines[j], shift[j], step * factor[j]
                total += step * factor[j] * centre[j] * mass
                constant -= step * factor[j] * centre[j]
        elif best == 0:
            due[j] = clock + _slack(gradient, form, j) / np.sqrt(diagonal)
    if pending[2]:
        accumulate(tile, pending[0], pending[1], pending[2], weight, weighted)
    return worst, np.sqrt(longest), squares, smooth_rise, constant


@ordered_inner_kernel
def _to_margins(weight: Array, after: Array, constant: float, change: Array, total: Array) -> None:
    """`change` brings `H Z d` before a sweep, and gets the margins' change. `total` adds it."""
    real = change.dtype.type
    for i in range(len(change)):
        change[i] = real(constant) + ((after[i] - change[i]) / weight[i] if weight[i] else real(0))
        total[i] += change[i]
