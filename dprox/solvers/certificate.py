"""Proof of how far a point is from the optimum.

The smooth term F is convex and never negative, so its tangent at any point, shrunk towards zero by
a factor s in [0, 1], lies below it. Minimising that plane plus the penalty bounds the optimum:

    optimum >= s * (F - <v, x>) - g*(-s * v),    v the gradient, g* the penalty's conjugate.
"""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.penalties.base import Penalty
from dprox.solvers.anchors import Anchors
from dprox.solvers.smooth import Evaluation


def duality_gap(
    point: Evaluation,
    penalty: Penalty,
    *,
    chi_square: float | None = None,
    anchors: Sequence[Evaluation] = (),
    dominant: Array = NO_COLUMNS,
) -> float | None:
    """An upper bound on `objective(point) - optimum`, or None if the penalty gives none.

    It is taken as if the point were exact: the caller adds an allowance for rounding.
    `chi_square` gives a tighter bound. Shrinking the rows' derivatives by s costs the exact dual
    only the divergence between two sets of fitted means, at most `(1 - s)^2 * chi_square`. For
    least squares that is F itself, and for the log losses the mean Pearson statistic.
    Unpenalised coordinates need `anchors`: points whose gradients on them surround zero. If they do
    so on the `dominant` columns too, those columns' gradients need not be exact to the last digit.
    """
    if not penalty.convex:
        return None
    x, value, slope = point
    penalty = penalty.relaxed(x)
    height = value - float(np.vdot(slope, x))
    free = penalty.free(len(x))
    if len(dominant) or (len(free) and slope[free].any()):
        if not anchors:
            return None
        height, slope = _level_plane(point, penalty, Anchors.of(anchors), free, dominant)
        chi_square = None
    shrink = penalty.dual_scale(-slope)
    conjugate = penalty.conjugate(-shrink * slope)
    if conjugate is None:
        return None
    bound = shrink * height - conjugate
    if chi_square is not None and shrink < 1:  # it is infinite if a row's chance rounds to zero
        bound += max((1 - shrink) * (value - (1 - shrink) * chi_square), 0.0)
    return float(value + penalty.value(x) - bound)


def gradient_mapping(x: Array, gradient: Array, penalty: Penalty, steps: Array | float) -> Array:
    """The slope that a proximal gradient step follows: the gradient, less what the prox undoes."""
    return (x - penalty.prox(x - steps * gradient, steps)) / steps


def stationarity(
    point: Evaluation, penalty: Penalty, steps: Array | float, natural: Array | float | None = None
) -> float:
    """The length of a proximal gradient step, in the metric of `steps`: zero at a solution.

    Where the penalty allows only steps far below the `natural` ones, any move is short; it is then
    stretched to those.
    """
    slope = gradient_mapping(point.x, point.gradient, penalty, steps)
    return float(np.sqrt(np.vdot(slope, slope * (steps if natural is None else natural))))


def _level_plane(
    point: Evaluation, penalty: Penalty, anchors: Anchors, free: Array, dominant: Array
) -> tuple[float, Array]:
    """The height at zero and the slope of a plane below F that is level along the free coordinates.

    Along the dominant ones, its slope is one that the penalty balances.
    """
    held, rows = _held_at_bound(point, penalty, free), np.append(free, dominant)
    allowed = _balanced(point, penalty, dominant)
    tilt = np.concatenate(
        [np.where(held, 0.0, point.gradient[free]), point.gradient[dominant] - allowed]
    )
    height, slope, share = anchors.average(point, rows, tilt)
    height += np.vdot(slope[free] * held, point.x[free])
    slope[free], slope[dominant] = 0.0, share * allowed
    return height, slope


def _balanced(point: Evaluation, penalty: Penalty, columns: Array) -> Array:
    """The gradient that the penalty balances at x, on these columns; at zero, the nearest one."""
    x, gradient = point.x[columns], point.gradient[columns]
    if not len(columns):
        return gradient
    scores = penalty.entry_strength(-point.gradient)
    at_zero = 0.0 if scores is None else gradient / np.maximum(scores[columns, None], 1.0)
    if form := penalty.coordinate_form(len(point.x)):
        slopes = form.l1[columns, None] * np.sign(x) + form.l2[columns, None] * x
        return np.where(x != 0, -slopes, at_zero)
    if (blocks := penalty.block_form(len(point.x))) and blocks.groups is not None:
        squares = np.bincount(blocks.groups, np.square(point.x).sum(axis=1))
        norms = np.sqrt(squares[blocks.groups[columns], None])
        slopes = blocks.slopes[columns, None] * x / np.where(norms > 0, norms, 1.0)
        return np.where(norms > 0, -slopes, at_zero)
    return at_zero + np.zeros_like(x)


def _held_at_bound(point: Evaluation, penalty: Penalty, free: Array) -> Array:
    """Which free coordinates a bound holds back: their slope need not vanish."""
    held = point.gradient[free] != 0
    if held[:-1].any():  # the last is the intercept
        pushed = point.x - np.copysign(1 + np.abs(point.x), point.gradient)
        return held & (penalty.prox(pushed, 1.0)[free] == point.x[free])
    return np.zeros_like(held)
