"""Loops over rows or coordinates that a Newton step would otherwise take in many NumPy calls.

Arrays have a row for each margin. None of these loops depends on the columns' layout.
"""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.tiles.intrinsics import kernel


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


@kernel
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


@njit(cache=True, nogil=True)  # reordered, the differences would cancel
def penalty_rise(form: Array, old: Array, new: Array) -> float:
    total = 0.0
    for k in range(len(old)):
        for j in range(old.shape[1]):
            before, after = old[k, j], new[k, j]
            total += form[0, j] * (abs(after) - abs(before))
            total += form[1, j] / 2 * (after - before) * (after + before)
    return total


@kernel
def climb(before: Array, after: Array, start: Array, end: Array) -> float:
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
