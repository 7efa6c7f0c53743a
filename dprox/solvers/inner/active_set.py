"""The minimiser of a quadratic model that is given by a factor, never by its Gram matrix.

The method keeps a QR decomposition of the moving columns. It takes the Newton step on them, stops
at the first coefficient that reaches zero or a bound, and otherwise lets the worst violator in.
Errors then grow with the factor's condition number, and not with its square.
"""

import numpy as np
from scipy.linalg import qr, qr_delete, qr_insert, solve_triangular

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.problem.rounding import EPSILON

DEPENDENT = 1e-13  # a column that others leave this share of is their combination, to rounding
DAMPING = 1e-14  # of a column's norm: keeps the decomposition regular when such a column enters
_CHANGES_PER_COLUMN = 10


def minimise(
    factor: Array, centre: Array, gradient: Array, noise: Array, form: CoordinateForm, start: Array
) -> tuple[Array, Array]:
    """Of `gradient @ d + |factor @ d|^2 / 2 + penalty(centre + d)`, from the point `start`.

    Returns the step d, which may be too small to add to `centre` without loss, and the model's
    gradient after it. `noise` is the error in `gradient`: violations within it are taken as none.
    """
    norms = np.maximum(np.linalg.norm(factor, axis=0), noise)
    matrix = np.vstack([factor, np.diag(np.sqrt(form.l2 + (DAMPING * norms) ** 2))])
    gradient, step = gradient + form.l2 * centre, start - centre
    x, residual = start.copy(), matrix @ step
    signs = np.sign(x)
    moving, q, r = _independent(matrix, norms, (x != 0) & (form.lower < x) & (x < form.upper))
    for _ in range(_CHANGES_PER_COLUMN * len(x)):
        if moving:
            slope = gradient[moving] + form.l1[moving] * signs[moving]
            rotated = -solve_triangular(r, slope, trans="T", check_finite=False) - residual @ q
            direction = solve_triangular(r, rotated, check_finite=False)
            limits = _limits(form, moving, signs[moving], direction)
            lengths = np.where(direction != 0, (limits - x[moving]) / direction, np.inf)
            first = int(lengths.argmin())
            length = float(np.clip(lengths[first], 0.0, 1.0))
            x[moving] += length * direction
            step[moving] += length * direction
            residual += q @ (length * rotated)
            if length < 1:
                j = moving.pop(first)
                x[j], step[j] = limits[first], limits[first] - centre[j]
                q, r = qr_delete(q, r, first, which="col", check_finite=False)
                continue
        errors = noise + 4 * EPSILON * norms * np.linalg.norm(residual)
        slopes = gradient + residual @ matrix
        excess = slopes - _balanced(form, x, slopes)
        excess[moving] = 0.0
        worst = np.where(np.abs(excess) > errors, np.abs(excess) / (norms + np.sqrt(form.l2)), 0.0)
        if not worst.any():
            slopes -= excess
            slopes[moving] = -form.l1[moving] * signs[moving]
            return step, slopes - form.l2 * x
        j = int(worst.argmax())
        signs[j] = np.sign(x[j]) or -np.sign(excess[j])
        q, r = _with_column(q, r, matrix[:, j])
        moving.append(j)
    return step, gradient + residual @ matrix - form.l2 * x


def _independent(matrix: Array, norms: Array, wanted: Array) -> tuple[list[int], Array, Array]:
    """The wanted columns that are no combination of those before them, and their decomposition."""
    columns = np.flatnonzero(wanted)
    q, r = qr(matrix[:, columns], mode="economic", check_finite=False)
    if (dependent := np.abs(np.diagonal(r)) <= DEPENDENT * norms[columns]).any():
        columns = columns[~dependent]
        q, r = qr(matrix[:, columns], mode="economic", check_finite=False)
    return columns.tolist(), q, r


def _with_column(q: Array, r: Array, column: Array) -> tuple[Array, Array]:
    if not r.size:
        return qr(column[:, None], mode="economic", check_finite=False)
    return qr_insert(q, r, column, len(r), "col", rcond=1e-30, check_finite=False)


def _limits(form: CoordinateForm, moving: list[int], signs: Array, direction: Array) -> Array:
    """Where each coefficient must stop: at a bound, or at the kink of its penalty."""
    bounds = np.where(direction > 0, form.upper[moving], form.lower[moving])
    passes_zero = (form.l1[moving] > 0) & (signs * direction < 0) & (signs * bounds <= 0)
    return np.where(passes_zero, 0.0, bounds)


def _balanced(form: CoordinateForm, x: Array, slopes: Array) -> Array:
    """The nearest slopes at which x would be optimal."""
    most = np.where(x <= form.lower, np.inf, np.where(x > 0, -form.l1, form.l1))
    least = np.where(x >= form.upper, -np.inf, np.where(x < 0, form.l1, -form.l1))
    return np.clip(slopes, least, most)
