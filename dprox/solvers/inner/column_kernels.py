"""Loops over rows or coordinates that a Newton step would otherwise take in many NumPy calls.

Arrays have a row for each margin. None of these loops depends on the columns' layout.
"""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.solvers.inner.quadratic import LEAST_UNIT
from dprox.tiles.intrinsics import kernel

# For loops over coordinates. They are over before another thread could take Python's lock, and
# reordered, their differences would cancel.
_short_kernel = njit(cache=True, error_model="numpy")


@kernel
def weigh(values: Array, slopes: Array, weight: Array) -> tuple[float, Array, Array]:
    """The mean loss, the weighted slopes and their totals. A row without weight may overflow."""
    mean, derivative, totals = 0.0, np.empty(slopes.shape), np.empty(len(slopes))
    for i in range(len(weight)):
        mean += weight[i] * values[i] if weight[i] > 0 else 0.0
    for k in range(len(slopes)):
        total, own, out = 0.0, slopes[k], derivative[k]
        for i in range(len(weight)):
            out[i] = weight[i] * own[i] if weight[i] > 0 else 0.0
            total += out[i]
        totals[k] = total
    return mean, derivative, totals


@kernel
def log_loss_curvature(
    slopes: Array, target: Array, weight: Array, floor: float, diagonal: Array, coupling: Array
) -> None:
    """Fill a `RowCurvature`. A slope is a chance, less one for the class that was observed."""
    for k in range(len(slopes)):
        own, out = slopes[k], diagonal[k]
        for i in range(len(weight)):
            out[i] = weight[i] * (abs(own[i]) * (1 - abs(own[i])) + floor) if weight[i] > 0 else 0.0
    for k in range(len(coupling)):
        own, out = slopes[k], coupling[k]
        for i in range(len(weight)):
            chance = own[i] + (1.0 if target[i] == k else 0.0)
            out[i] = np.sqrt(weight[i]) * chance if weight[i] > 0 and chance > 1e-12 else 0.0


@kernel
def log_loss_chi_square(slopes: Array, weight: Array) -> float:
    """The mean odds against the observed class, whose slope is the largest in size."""
    largest, total = np.zeros(len(weight)), 0.0
    for k in range(len(slopes)):
        for i in range(len(weight)):
            largest[i] = max(abs(slopes[k, i]), largest[i])
    for i in range(len(weight)):
        # The subtraction is off by at most this much, and a chance below that proves nothing.
        total += weight[i] * largest[i] / max(1 - largest[i] - 1e-15, 0.0) if weight[i] > 0 else 0.0
    return total


@_short_kernel
def centred_gradient(
    raw: Array, totals: Array, centre: Array, factor: Array, moving: Array, intercept: bool
) -> Array:
    """From products with shifted columns. Unless `moving` is empty, the others are zero."""
    out = np.zeros((len(raw), len(centre) + 1))
    for k in range(len(raw)):
        for j in range(len(centre)):
            if len(moving) == 0 or moving[k, j]:
                out[k, j] = (raw[k, j] - totals[k] * centre[j]) * factor[j]
        out[k, -1] = totals[k] if intercept else 0.0
    return out


@_short_kernel
def centred_model(
    moments: Array, mass: Array, centre: Array, factor: Array, moving: Array, epsilon: float
) -> tuple[Array, Array]:
    """Each column's weighted mean, and its weighted squares about that, from its two `moments`.

    `mass` is each margin's total weight. If it is empty, the columns keep their `centre`.
    """
    first, second = moments[0], moments[1]
    means, diagonal = np.empty(first.shape), np.zeros((len(first), len(centre) + 1))
    for k in range(len(first)):
        for j in range(len(centre)):
            still = len(mass) == 0 or (len(moving) > 0 and not moving[k, j])
            means[k, j] = centre[j] if still else first[k, j] / mass[k]
            # The floor is above the rounding error of the difference.
            squares = max(second[k, j] - means[k, j] * first[k, j], 100 * epsilon * second[k, j])
            diagonal[k, j] = squares * factor[j] ** 2
    return means, diagonal


@_short_kernel
def violation_units(form: Array, diagonal: Array, objective: float, levelled: bool) -> Array:
    """What each coordinate's KKT violation is measured against.

    That is its L1 weight or, if that is zero or larger, the gradient that would take away about the
    whole objective. Unpenalised columns that are `levelled` pass what is left of their gradient on
    to the others, so they are held to the strictest of those.
    """
    units, share = np.empty(len(diagonal)), 1.0
    for j in range(len(units)):
        units[j] = natural = np.sqrt((diagonal[j] + form[1, j]) * objective)
        if form[0, j] > 0:
            units[j] = min(max(form[0, j], LEAST_UNIT * natural), natural)
            share = min(share, units[j] / natural)
    for j in range(len(units) - 1 if levelled else 0):
        units[j] *= share if form[0, j] == 0 else 1.0
    return units


def penalty_value(form: Array, x: Array) -> float:
    """For a point within the bounds."""
    return float(penalty_rise(form, np.zeros(x.shape), x))


@_short_kernel
def penalty_rise(form: Array, old: Array, new: Array) -> float:
    total = 0.0
    for k in range(len(old)):
        for j in range(old.shape[1]):
            before, after = old[k, j], new[k, j]
            total += form[0, j] * (abs(after) - abs(before))
            total += form[1, j] / 2 * (after - before) * (after + before)
    return total


@kernel
def loss_rise(before: Array, after: Array, start: Array, end: Array) -> float:
    """The loss's change between two sets of margins, by the trapezoid rule on its derivatives."""
    total = 0.0
    for k in range(len(start)):
        for i in range(start.shape[1]):
            total += (before[k, i] + after[k, i]) * (end[k, i] - start[k, i])
    return total / 2


@kernel
def sum_by_part(losses: Array, weight: Array, part: Array, n_parts: int) -> Array:
    totals = np.zeros(n_parts)
    for i in range(len(weight)):
        totals[part[i]] += weight[i] * losses[i] if weight[i] > 0 else 0.0
    return totals


@_short_kernel
def extrapolated(last: Array, earlier: Array, ratio: float, form: Array) -> tuple[Array, Array]:
    """`last + ratio * (last - earlier)`, held at zeros and bounds; and what holding it changed."""
    x, held = np.empty_like(last), np.empty_like(last)
    for k in range(len(x)):
        for j in range(x.shape[1]):
            straight = last[k, j] + ratio * (last[k, j] - earlier[k, j])
            own = straight if straight * last[k, j] > 0 or j == x.shape[1] - 1 else 0.0
            x[k, j] = min(max(own, form[2, j]), form[3, j])
            held[k, j] = x[k, j] - straight
    return x, held


@_short_kernel
def moving_margins(x: Array, gradient: Array, l1: Array, columns: Array, score: float) -> Array:
    """For these columns and the intercept, the margins that use them or score at least so high."""
    moving = np.ones((len(x), len(columns) + 1), np.bool_)
    for k in range(len(x)):
        for at, j in enumerate(columns):
            moving[k, at] = x[k, j] != 0 or abs(gradient[k, j]) >= score * l1[j]
    return moving
