"""Coordinate descent on a small quadratic, with Newton steps on the support when it crawls."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg.lapack import dposv

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.quadratic import Quadratic, add_product
from dprox.solvers.smooth import Evaluation

# Costs are counted in the multiply-adds of coordinate descent.
_NEWTON_OVERHEAD = 3e5
_CHOLESKY_SPEEDUP = 20


class Accuracy(NamedTuple):
    """When to stop: once the worst violation is below `absolute`, or `relative` times the first.

    A violation is measured against the coordinate's L1 weight or, if that is zero or larger, the
    gradient that would lower the objective by about `objective`.
    """

    objective: float
    absolute: float
    relative: float = 0.0


def descend(
    model: Quadratic,
    form: CoordinateForm,
    start: Evaluation,
    accuracy: Accuracy,
    max_epochs: int,
    polish: bool = False,
) -> tuple[Evaluation, int]:
    """The point reached, and the epochs taken. `polish` ends on a Newton step if one is cheap."""
    xs, gradients = model.as_vectors(start.x), model.as_vectors(start.gradient)
    if xs.shape[1] > len(form.l1):
        form = CoordinateForm(*(np.repeat(values, start.x.shape[1]) for values in form))
    epochs = max(
        _descend_vector(model.hessian, x, gradient, form, accuracy, max_epochs, polish)
        for x, gradient in zip(xs, gradients, strict=True)
    )
    return model.at(model.from_vectors(xs), model.from_vectors(gradients)), epochs


def _descend_vector(
    hessian: Array,
    x: Array,
    gradient: Array,
    form: CoordinateForm,
    accuracy: Accuracy,
    max_epochs: int,
    polish: bool,
) -> int:
    epochs, (objective, threshold, relative) = 0, accuracy
    while True:
        taken, threshold, done = _epochs(
            hessian, x, gradient, *form, objective, threshold, relative, max_epochs - epochs
        )
        epochs, relative = epochs + taken, 0.0
        if done and polish and np.count_nonzero(x) <= 512:
            _newton_step(hessian, x, gradient, form)
        if done or epochs >= max_epochs:
            return epochs
        for _ in range(1 + 2000 // len(x)):
            if _newton_step(hessian, x, gradient, form):
                break


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _epochs(
    hessian: Array,
    x: Array,
    gradient: Array,
    l1: Array,
    l2: Array,
    lower: Array,
    upper: Array,
    objective: float,
    threshold: float,
    relative: float,
    max_epochs: int,
) -> tuple[int, float, bool]:
    """Sweep until done, or until the sweeps have cost as much as a Newton step would."""
    size = len(x)
    diagonal, units = np.empty(size), np.empty(size)
    for j in range(size):
        diagonal[j] = hessian[j, j]
        natural = np.sqrt((diagonal[j] + l2[j]) * objective)
        units[j] = min(l1[j], natural) if l1[j] > 0 else natural
    epoch, work = 0, 0.0
    while True:
        worst, active = 0.0, 0
        for j in range(size):
            best = _best(x[j], gradient[j], diagonal[j], l1[j], l2[j], lower[j], upper[j])
            if best != x[j]:
                worst = max(worst, abs(best - x[j]) * (diagonal[j] + l2[j]) / units[j])
            active += x[j] != 0
        if epoch == 0:
            threshold = max(threshold, relative * worst)
        newton = _NEWTON_OVERHEAD + active**2 * (20 + active / 3 / _CHOLESKY_SPEEDUP)
        if worst <= threshold or epoch >= max_epochs or work > newton or epoch == 50 + size:
            return epoch, threshold, worst <= threshold
        for j in range(size):
            best = _best(x[j], gradient[j], diagonal[j], l1[j], l2[j], lower[j], upper[j])
            if best != x[j]:
                row, change = hessian[j], best - x[j]
                for i in range(size):
                    gradient[i] += change * row[i]
                x[j] = best
                work += size
        epoch, work = epoch + 1, work + 20 * size


@njit(cache=True, nogil=True, error_model="numpy")
def _best(
    x: float, gradient: float, curvature: float, l1: float, l2: float, lower: float, upper: float
) -> float:
    """The minimiser along one coordinate."""
    if curvature + l2 <= 0:
        return min(max(0.0 if l1 > 0 else x, lower), upper)
    pull = curvature * x - gradient
    return min(
        max(np.copysign(max(abs(pull) - l1, 0.0), pull) / (curvature + l2) + 0.0, lower), upper
    )


def _newton_step(hessian: Array, x: Array, gradient: Array, form: CoordinateForm) -> bool:
    """Minimise over the support, keeping its signs. False if a coordinate met zero or a bound."""
    inside = ((x != 0) | (form.l1 == 0)) & (form.lower < x) & (x < form.upper)
    support = np.flatnonzero(inside & (hessian.diagonal() > 0))
    if not len(support):
        return True
    now = x[support]
    l1, l2, lower, upper = (values[support] for values in form)
    slope = gradient[support] + l1 * np.sign(now) + l2 * now
    direction = _solve(hessian, support, l2, -slope)
    lower = np.where((l1 > 0) & (now > 0), np.maximum(lower, 0), lower)
    upper = np.where((l1 > 0) & (now < 0), np.minimum(upper, 0), upper)
    with np.errstate(divide="ignore"):
        first_stop = np.abs((np.where(direction > 0, upper, lower) - now) / direction).min()
    longer = [length for length in (1.0, 0.3, 0.1) if length > first_stop]
    for length in [*longer, min(first_stop * (1 + 1e-12), 1.0)]:
        reached = np.clip(now + length * direction, lower, upper)
        move, change = np.zeros(len(x)), np.zeros(len(x))
        move[support] = step = reached - now
        add_product(hessian, move, change)
        if step @ (slope + (change[support] + l2 * step) / 2) <= 0:
            x[support] = reached
            gradient += change
            return first_stop >= 1
    return True


def _solve(hessian: Array, support: Array, l2: Array, right: Array) -> Array:
    """A little damping makes a singular system, as of duplicated columns, solvable."""
    for damping in (1e-13, 1e-7):
        system = _submatrix(hessian, support, l2, damping)
        _, solution, failed = dposv(system.T, right, lower=True, overwrite_a=True)
        if not failed:
            return solution
    return np.zeros_like(right)


@njit(cache=True, nogil=True)
def _submatrix(hessian: Array, support: Array, l2: Array, damping: float) -> Array:
    """The upper triangle only."""
    system = np.empty((len(support), len(support)))
    for a in range(len(support)):
        row = hessian[support[a]]
        for b in range(a, len(support)):
            system[a, b] = row[support[b]]
        system[a, a] += l2[a] + damping * system[a, a]
    return system
