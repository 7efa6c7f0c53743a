"""Proof of how far a point is from the optimum.

The smooth term F is convex and never negative, so its tangent at any point, shrunk towards zero by
a factor s in [0, 1], lies below it. Minimising that plane plus the penalty bounds the optimum:

    optimum >= s * (F - <v, x>) - g*(-s * v),    v the gradient, g* the penalty's conjugate.
"""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.smooth import Evaluation

_ROUNDING = 1e-10  # what may remain of a gradient that must vanish, relative to the anchors'


def duality_gap(
    point: Evaluation,
    penalty: Penalty,
    *,
    least_squares: bool = False,
    anchors: Sequence[Evaluation] = (),
) -> float | None:
    """An upper bound on `objective(point) - optimum`, or None if the penalty gives none.

    It is taken as if the point were exact: the caller adds an allowance for rounding.
    `least_squares` says that F is half a sum of squared residuals, which has a tighter bound.
    Unpenalised coordinates need `anchors`: points whose gradients on them surround zero.
    """
    if not penalty.convex:
        return None
    x, value, slope = point
    penalty = penalty.relaxed(x)
    height = value - float(np.vdot(slope, x))
    free = penalty.free(len(x))
    if len(free) and slope[free].any():
        if not anchors:
            return None
        height, slope = _level_plane(point, anchors, free, _held_at_bound(point, penalty, free))
        least_squares = False
    shrink = penalty.dual_scale(-slope)
    conjugate = penalty.conjugate(-shrink * slope)
    if conjugate is None:
        return None
    bound = shrink * height - conjugate
    if least_squares:
        bound += shrink * (1 - shrink) * value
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
    point: Evaluation, anchors: Sequence[Evaluation], free: Array, held: Array
) -> tuple[float, Array]:
    """The height at zero and the slope of a plane below F that is level along the free coordinates.

    Any average of tangents lies below F. Near the optimum the anchors get next to no weight.
    """
    tilts = np.stack([anchor.gradient[free].ravel() for anchor in anchors], axis=1)
    weights = _cancelling_weights(tilts, np.where(held, 0.0, point.gradient[free]).ravel())
    if weights is None:
        return 0.0, np.zeros_like(point.gradient)
    height, slope = 0.0, np.zeros_like(point.gradient)
    for weight, (x, value, gradient) in zip([1.0, *weights], [point, *anchors], strict=True):
        if weight:
            share = weight / (1 + weights.sum())
            height += share * (value - np.vdot(gradient, x))
            slope += share * gradient
    height += np.vdot(slope[free] * held, point.x[free])
    slope[free] = 0.0
    return height, slope


def _cancelling_weights(tilts: Array, tilt: Array) -> Array | None:
    """Non-negative weights with `tilts @ weights + tilt == 0`, if there are any."""
    from scipy.optimize import nnls

    units = np.abs(tilts).max(axis=1)
    units[units == 0] = 1.0
    if not (np.isfinite(units).all() and np.isfinite(tilt).all()):
        return None
    # Without the ridge, anchors that cancel each other get large weights to fit rounding errors.
    ridge = 100 * _ROUNDING * np.eye(tilts.shape[1])
    wanted = np.append(-tilt / units, np.zeros(len(ridge)))
    weights = nnls(np.vstack([tilts / units[:, None], ridge]), wanted)[0]
    left = np.abs(tilts @ weights + tilt).max()
    return weights if left <= _ROUNDING * np.abs(tilts).max() else None


def _held_at_bound(point: Evaluation, penalty: Penalty, free: Array) -> Array:
    """Which free coordinates a bound holds back: their slope need not vanish."""
    held = point.gradient[free] != 0
    if held[:-1].any():  # the last is the intercept
        pushed = point.x - np.copysign(1 + np.abs(point.x), point.gradient)
        return held & (penalty.prox(pushed, 1.0)[free] == point.x[free])
    return np.zeros_like(held)
