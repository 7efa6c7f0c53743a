"""Objectives and their minima in long double. Nothing here comes from dprox.

A point holds a coefficient for each column, and then the intercept.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

LONG = np.longdouble
EPS = np.finfo(LONG).eps
MAX_STEPS = 300
MAX_ENTERING = 20  # columns that join the active set in one step


# Each loss gives every row's value, slope and curvature.
def squared(y, margin):
    return (margin - y) ** 2 / 2, margin - y, np.ones_like(margin)


def huber(y, margin):
    size = np.abs(margin - y)
    value = np.where(size <= 1, size**2 / 2, size - 0.5)
    # A little curvature on the straight pieces keeps Newton steps finite.
    return value, np.clip(margin - y, -1, 1), np.where(size <= 1, 1, 1e-6 / np.maximum(size, 1))


def logistic(y, margin):
    sign = 1 - 2 * y
    value = np.logaddexp(0, sign * margin)
    right, wrong = np.exp(-value), -np.expm1(-value)
    return value, sign * wrong, right * wrong


def poisson(y, margin):
    with np.errstate(over="ignore"):
        mean = np.exp(margin)
    return mean - y + y * (np.log(np.where(y > 0, y, 1)) - margin), mean - y, mean


LOSSES = {loss.__name__: loss for loss in (squared, huber, logistic, poisson)}


class Rows:
    """The weighted mean of a loss over some rows."""

    def __init__(self, X, y, weights, loss):
        self.columns = np.vstack([X.T, np.ones(len(X))]).astype(LONG, order="C")
        self.y, self.loss = y.astype(LONG), LOSSES[loss]
        self.shares = weights.astype(LONG) / weights.astype(LONG).sum()

    def terms(self, point):
        used = np.flatnonzero(point)
        margins = point[used] @ self.columns[used]
        return [self.shares * term for term in self.loss(self.y, margins)]

    def value(self, point):
        return self.terms(point)[0].sum()

    def rounding(self, point, eps=EPS):
        """How far `value` can be off if margins are summed with this precision."""
        used = np.flatnonzero(point)
        values, slopes, curvatures = self.terms(point)
        errors = 2 * eps * (np.abs(point[used]) @ np.abs(self.columns[used]))
        return np.abs(slopes) @ errors + curvatures @ errors**2 + 16 * eps * values.sum()

    def deviations(self):
        centred = self.columns - (self.columns @ self.shares)[:, None]
        return np.sqrt(centred**2 @ self.shares)


class Objective(NamedTuple):
    """The mean loss plus `l1 @ |point| + l2 @ point^2 / 2`."""

    rows: Rows
    l1: np.ndarray
    l2: np.ndarray

    def __call__(self, point):
        return self.rows.value(point) + self.l1 @ np.abs(point) + self.l2 @ point**2 / 2

    def rounding(self, point):
        return self.rows.rounding(point) + 16 * EPS * self(point)


def minimize(objective, start):
    """An active-set Newton method: solve with the signs fixed, then admit KKT violators."""
    point, free = start.astype(LONG), objective.l1 == 0
    for _ in range(MAX_STEPS):
        noise, signs = objective.rounding(point), np.sign(point)
        step, decrease, slopes = _newton_step(objective, point, signs, free)
        if decrease <= noise:
            gradient = objective.rows.columns @ slopes
            step, decrease = _wider_step(objective, point, gradient, free)
        moved = _line_search(objective, point, step, decrease, noise) if decrease > noise else None
        if moved is None:
            break
        point = moved
    return point


def _newton_step(objective, point, signs, free):
    """The step, the decrease that it promises, and the rows' slopes after it.

    The gradient is in long double. The Hessian is never formed, which would square the condition
    number: its factor comes from a QR decomposition of the columns.
    """
    active = np.flatnonzero((signs != 0) | free)
    columns, l1, l2 = objective.rows.columns[active], objective.l1[active], objective.l2[active]
    _, slopes, curvatures = objective.rows.terms(point)
    gradient = columns @ slopes + l1 * signs[active] + l2 * point[active]
    weighted = (columns * np.sqrt(curvatures)).astype(float)
    # The second term only matters where the columns are dependent.
    ridge = np.sqrt(l2.astype(float)) + 1e-15 * np.linalg.norm(weighted, axis=1) + 1e-100
    factor = np.linalg.qr(np.vstack([weighted.T, np.diag(ridge)]), mode="r")
    half = solve_triangular(factor, gradient.astype(float), trans="T")
    step = np.zeros_like(point)
    step[active] = -solve_triangular(factor, half)
    return step, half @ half / 2, slopes + curvatures * (step[active] @ columns)


def _wider_step(objective, point, gradient, free):
    """A Newton step with the worst KKT violators, less those that would take the wrong sign."""
    scores = np.where(free | (point != 0), 0, np.abs(gradient) / np.where(free, 1, objective.l1))
    entering = np.argsort(-scores)[: min(MAX_ENTERING, np.count_nonzero(scores > 1))]
    while len(entering):
        signs = np.sign(point)
        signs[entering] = -np.sign(gradient[entering])
        step, decrease, _ = _newton_step(objective, point, signs, free)
        agree = np.sign(step[entering]) == signs[entering]
        if agree.all():
            return step, decrease
        entering = entering[agree]
    return None, 0.0


def _line_search(objective, point, step, decrease, noise):
    """Backtracks from the first change of sign. None means that no step lowers the objective."""
    shrinking = np.flatnonzero((point * step < 0) & (objective.l1 > 0))
    crossings = -point[shrinking] / step[shrinking]
    length, value = crossings.min(initial=1), objective(point)
    for _ in range(100):
        trial = point + length * step
        trial[shrinking[crossings <= length]] = 0
        if objective(trial) <= value - length * decrease / 2 + noise:
            return trial
        length /= 2
    return None
