"""The compiled loops that weight the rows' losses and derivatives for each fold."""

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import kernel


@kernel
def weigh(values: Array, slopes: Array, weight: Array, part: Array, shares: Array) -> Array:
    """Weight each point's `slopes` (points x width x rows) in place for its fold, and sum.

    Returns, per point: the weighted `values` of each part, then the sums of the weighted slopes for
    each margin, then the weighted sums of their squares and of their 16th powers.
    """
    n_points, width, n_rows = slopes.shape
    n_parts = shares.shape[1]
    sums = np.zeros((n_points, n_parts + width + 2))
    share = np.empty(n_rows)
    for k in range(n_points):
        for label in range(n_parts):
            for task in range(values.shape[1]):  # indexed, since iterating would not vectorise
                value, total = values[k, task], 0.0
                for i in range(n_rows):  # a row without weight may hold an overflow
                    total += weight[i] * value[i] if (part[i] == label) & (weight[i] > 0) else 0.0
                sums[k, label] += total
        if k == 0 or (shares[k] != shares[k - 1]).any():
            for i in range(n_rows):
                share[i] = weight[i] * shares[k, part[i]]
        for margin in range(width):
            slope, plain, squared, high = slopes[k, margin], 0.0, 0.0, 0.0
            for i in range(n_rows):
                counted = slope[i] if share[i] > 0 else 0.0
                slope[i] = share[i] * counted
                plain += slope[i]
                squared += slope[i] * counted
                high += share[i] * (((counted * counted) ** 2) ** 2) ** 2
            sums[k, n_parts + margin] = plain
            sums[k, -2] += squared
            sums[k, -1] += high
    return sums


@kernel
def start_residuals(
    intercept: float, target: Array, weight: Array, part: Array, shares: Array
) -> tuple[Array, Array]:
    """The residuals of the intercept alone, and each row's weight in the one fold of `shares`."""
    residual, share = np.empty(len(target)), np.empty(len(target))
    for i in range(len(target)):
        residual[i], share[i] = intercept - target[i], weight[i] * shares[0, part[i]]
    return residual, share


@kernel
def weigh_residuals(residual: Array, weight: Array, part: Array, shares: Array) -> Array:
    """`weigh` for the squared loss at one point."""
    slopes = residual.reshape(1, 1, -1)
    return weigh(0.5 * slopes * slopes, slopes, weight, part, shares)
