"""Coordinate descent on a small quadratic, with Newton steps on the support when it crawls.

These are the covariance updates of Friedman, Hastie and Tibshirani (2010), "Regularization paths
for generalized linear models via coordinate descent".
"""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner.quadratic import LEAST_UNIT, Quadratic, add_product
from dprox.solvers.smooth import Evaluation
from dprox.tiles.quadratic_model import best_value

# Costs are counted in the multiply-adds of coordinate descent.
_NEWTON_OVERHEAD = 3e5
_CHOLESKY_SPEEDUP = 8
_POLISHED = 512  # coefficients, up to which a last Newton step costs next to nothing
_FEW_EPOCHS = 20  # on a small model, whose sweeps may never cost as much as a Newton step
_MOST_SOLVES = 12
_EASY_SOLVES = 2
_DAMPED_FROM = 100  # coordinates; with fewer, dropping one at a time is cheap
_SINGULAR = 1e4  # a step this much larger than the point runs along a flat direction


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
    epochs = 0
    for k in range(len(xs)):
        taken = _descend_vector(model, xs[k], gradients[k], form, accuracy, max_epochs, polish)
        epochs = max(epochs, taken)
    return model.at(model.from_vectors(xs), model.from_vectors(gradients)), epochs


def _descend_vector(
    model: Quadratic,
    x: Array,
    gradient: Array,
    form: CoordinateForm,
    accuracy: Accuracy,
    max_epochs: int,
    polish: bool,
) -> int:
    factor, fields, epochs = model.factor, np.array(form), 0
    while True:
        economy = len(factor.members), factor.credit
        taken, threshold, done, factor.credit = _epochs(
            model.hessian, x, gradient, fields, *accuracy, max_epochs - epochs, *economy
        )
        epochs, accuracy = epochs + taken, Accuracy(accuracy.objective, threshold)
        if done and polish and 0 < np.count_nonzero(x) <= _POLISHED:
            _newton_step(model, x, gradient, form)
        if done or epochs >= max_epochs:
            return epochs
        factor.credit = 0.0
        for _ in range(1 + 2000 // len(x)):
            if _newton_step(model, x, gradient, form):
                break


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _epochs(
    hessian: Array,
    x: Array,
    gradient: Array,
    form: Array,
    objective: float,
    threshold: float,
    relative: float,
    max_epochs: int,
    factored: int,
    credit: float,
) -> tuple[int, float, bool, float]:
    """Sweep until done, or until the sweeps have cost as much as a Newton step would.

    Returns the epochs, the threshold, whether it was met, and the credit: the work, here and
    before, that a factor of more than the present `factored` coordinates would have saved.
    """
    size, l1, l2 = len(x), form[0], form[1]
    diagonal, units = np.empty(size), np.empty(size)
    share = 1.0
    for j in range(size):
        diagonal[j] = hessian[j, j]
        natural = np.sqrt((diagonal[j] + l2[j]) * objective)
        units[j] = min(max(l1[j], LEAST_UNIT * natural), natural) if l1[j] > 0 else natural
        share = min(share, units[j] / natural) if natural > 0 else share
    # What is left of an unpenalised coordinate's gradient comes back in all that correlate with it.
    for j in range(size):
        units[j] *= share if l1[j] == 0 else 1.0
    epoch, work = 0, 0.0
    while True:
        worst, active = 0.0, 0
        for j in range(size):
            best = best_value(x[j], gradient[j], diagonal[j], form, j)
            if best != x[j]:
                worst = max(worst, abs(best - x[j]) * (diagonal[j] + l2[j]) / units[j])
            active += x[j] != 0
        if epoch == 0:
            threshold = max(threshold, relative * worst)
        step = _NEWTON_OVERHEAD + active * (2.0 * active + size)
        factoring = max(active**3 - factored**3, 0) / (6 * _CHOLESKY_SPEEDUP)
        dear = epoch > 0 and work > step / 2 and work + credit > step + factoring
        factor_ready = epoch > 0 and factoring < step and step > 4 * _NEWTON_OVERHEAD
        crawls = epoch == (_FEW_EPOCHS if factoring < step else 50 + size)
        if worst <= threshold or epoch >= max_epochs or dear or factor_ready or crawls:
            return epoch, threshold, worst <= threshold, credit + max(work - 4 * step, 0.0)
        for j in range(size):
            best = best_value(x[j], gradient[j], diagonal[j], form, j)
            worth_it = abs(best - x[j]) * (diagonal[j] + l2[j]) > 0.1 * threshold * units[j]
            if worth_it or (best == 0 and x[j] != 0):
                row, change = hessian[j], best - x[j]
                for i in range(size):
                    gradient[i] += change * row[i]
                x[j] = best
                work += size
        epoch, work = epoch + 1, work + 20 * size


def _newton_step(model: Quadratic, x: Array, gradient: Array, form: CoordinateForm) -> bool:
    """Minimise over the support, keeping its signs. False if the step ended at the first zero.

    Coordinates that would pass zero or a bound are held there, and the others solved for again.
    """
    hessian, factor = model.hessian, model.factor
    slope, least, most, free = _moves(hessian, x, gradient, *form)
    if not (free.any() and factor.cover(free, form.l2)):
        return True
    members = factor.members
    slope, least, most, held = slope[members], least[members], most[members], ~free[members]
    forward, targets = factor.forward(-slope), np.zeros(len(members))

    def take(step: Array) -> bool:
        move, change = np.zeros(len(x)), np.zeros(len(x))
        move[members] = step
        add_product(hessian, move, change)
        if not step @ (slope + (change[members] + form.l2[members] * step) / 2) <= 0:
            return False
        np.clip(x + move, form.lower, form.upper, out=x)
        gradient[:] += change
        return True

    first = step = factor.minimiser(forward, np.flatnonzero(held), targets[held])
    singular = np.abs(first).max() > _SINGULAR * np.abs(x).max() > 0
    for solves in range(0 if singular else _MOST_SOLVES):
        passing = (step < least) | (step > most)
        if not passing.any():
            if take(step):
                if solves < _EASY_SOLVES:
                    factor.relax()
                return True
            break
        held |= passing
        targets[passing] = np.clip(step, least, most)[passing]
        step = factor.minimiser(forward, np.flatnonzero(held), targets[held])
    if len(members) > _DAMPED_FROM:
        factor.stiffen()
    with np.errstate(divide="ignore", invalid="ignore"):
        length = np.fmin.reduce(
            np.where(first > 0, most, least) / first, where=first != 0, initial=1
        )
    if take(np.clip(length * (1 + 1e-12) * first, least, most)):
        return length == 1
    factor.reset()
    return True


@njit(cache=True, nogil=True)
def _moves(
    hessian: Array, x: Array, gradient: Array, l1: Array, l2: Array, lower: Array, upper: Array
) -> tuple[Array, Array, Array, Array]:
    """The slope of each free coordinate, how far down and up it may move, and which are free."""
    slope, least, most = np.zeros(len(x)), np.zeros(len(x)), np.zeros(len(x))
    free = np.zeros(len(x), np.bool_)
    for j in range(len(x)):
        free[j] = (x[j] != 0 or l1[j] == 0) and lower[j] < x[j] < upper[j] and hessian[j, j] > 0
        if free[j]:
            slope[j] = gradient[j] + l1[j] * np.sign(x[j]) + l2[j] * x[j]
            least[j] = (max(lower[j], 0.0) if l1[j] > 0 and x[j] > 0 else lower[j]) - x[j]
            most[j] = (min(upper[j], 0.0) if l1[j] > 0 and x[j] < 0 else upper[j]) - x[j]
    return slope, least, most, free
