"""Whether a path has ended too soon, in a way that its validation errors do not show.

After columns of a large scale are fitted, the error can stay level over many decades of alpha
before those of a small scale enter. The same goes for the difference of correlated columns, such as
x and its square. A score test on the last solution sees them coming. It lacks power on few rows, so
where most columns are of a small scale, the path goes on until they have begun to enter.
"""

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses.base import Loss
from dprox.solvers.certificate import gradient_mapping
from dprox.solvers.inner.curvature import Curvature
from dprox.solvers.metric import Metric
from dprox.solvers.path.collinear import collinear_columns
from dprox.solvers.path.route import ALL_COLUMNS
from dprox.solvers.path.solution import Solution
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.ending import WORTHWHILE
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients

_CHANCE = 12  # with 2 log(columns), the squared z-score that noise seldom reaches
_EXACT = 1e-10  # of the null objective: a model this good leaves nothing to gain
_MOST_COEFFICIENTS = 1024  # that are tested together, by a Hessian
_SMALL = 1 / 30  # of the largest deviation; at 1 / 10, many an indicator of a level would count
_FLAT = 1e-10  # an eigenvalue of its correlations that may be rounding error
_SHORT_STEP = 1e-6  # of a usual step: it reaches no bound that x is not on
# The widths to which a kink is rounded, as shares of a typical residual. A narrow one bends at too
# few rows to show the curvature around it.
_GRADIENT_WIDTH, _HESSIAN_WIDTH = 0.01, 0.3


def signal_at(design: Design, solution: Solution) -> float:
    """An alpha at which some column will clearly lower the last solution's loss; else infinity.

    It takes a pass, unless the penalty's own slopes show that no column could.
    """
    problem, alpha, fold = solution.problem, solution.alphas[-1], solution.problem.folds[0]
    last, (n_rows, n_columns) = [path[-1] for path in solution.estimates], design.shape
    held_out = design.shares[1:] == 0
    losses = np.where(held_out, np.array([own.part_losses for own in last[1:]]), 0.0).sum()
    weight = (held_out * design.targets.part_weights).sum()
    loss = losses / weight if weight else last[0].value
    if not loss > _EXACT * fold.null_objective + fold.gap_floor:
        return np.inf
    enough = loss * max(WORTHWHILE, (2 * np.log(n_columns) + _CHANCE) / n_rows)
    x, joint = last[0].padded(n_columns), _tested_together(design, solution)
    together, small = len(joint) > 0, _small_majority(problem)
    form = problem.penalty_at(alpha).coordinate_form(len(x))
    if form and not (together or len(small)):
        # Under a strong ridge term, a gradient may be well off its optimum within the gap.
        inexact = np.sqrt(2 * form.l2 * problem.allowed_gap(fold))
        slopes = (form.l1 + form.l2 * np.abs(x).max(axis=1) + inexact) * (form.lower < form.upper)
        if _gains(fold, slopes[:, None]).max() <= enough:
            return np.inf
    curvature = Curvature(design, problem, 0)
    hessian = curvature.request(x, joint)
    hessian = hessian._replace(loss=_rounded(problem, _HESSIAN_WIDTH), double=True)
    point = problem.points([Goal(0, alpha)], last[:1])
    gradients = Gradients(_rounded(problem, _GRADIENT_WIDTH), point)
    (sums,), answers = design.evaluate_with(gradients, [hessian] * together)
    gradient = measured = fold.standardization.gradient(sums)
    if together:
        curvature.install(hessian, *answers)
    if not problem.loss.smooth:
        gradient = _at_optimum(problem, alpha, x, measured, curvature)
    # Constraints would hold some of the gradient back at any alpha.
    slopes = _unbalanced(problem, 1e-30 * alpha, x, gradient)
    promising = _gains(fold, slopes) > enough
    promising[small] |= _yet_to_enter(fold, x, slopes, small, WORTHWHILE * loss)
    if promising.any():
        return alpha * min(problem.scores(alpha, gradient)[promising].max(), 1.0) / 4
    if not together:
        return np.inf
    assert curvature.factor
    bound = None if problem.loss.smooth else measured[curvature.rows].ravel()
    gains = _joint_gains(curvature.factor.hessian, slopes[curvature.rows].ravel(), bound)
    if gains.sum() <= WORTHWHILE * loss:
        return np.inf
    squares, count = gains * n_rows / _noise(problem.loss, loss, sums, *answers), len(gains)
    one, many = 2 * np.log(count) + _CHANCE, count + 3 * np.sqrt(2 * count)
    return alpha / 4 if squares.max() > one or squares.sum() > many else np.inf


def _small_majority(problem: Problem) -> Array:
    """The penalised columns that are far smaller than the largest, if they are most of them.

    Among very many columns, small ones are rare words or levels, rather than in other units.
    """
    if problem.n_columns > _MOST_COEFFICIENTS:
        return NO_COLUMNS
    deviations = np.sqrt(problem.folds[0].standardization.variance)
    deviations[problem.penalty.free(problem.n_columns)] = 0.0
    small = np.flatnonzero((deviations > 0) & (deviations < _SMALL * deviations.max()))
    return small if 2 * len(small) > np.count_nonzero(deviations) else NO_COLUMNS


def _yet_to_enter(fold: Fold, x: Array, slopes: Array, columns: Array, worthwhile: float) -> bool:
    """Whether they could gain that much, and none has a third of its unpenalised coefficient."""
    remaining = np.abs(slopes[columns]) * fold.scaling[columns, None]
    entered = (np.abs(x[columns]) > remaining / 2).any()
    return bool(not entered and _gains(fold, slopes)[columns].sum() > worthwhile)


def _noise(loss: Loss, value: float, sums: Sums, hessian: Array) -> float:
    """What a useless coefficient gains by chance, summed over the rows."""
    # A log-likelihood's noise does not grow with its value.
    usual = 0.5 if loss.classifies or not loss.rowwise else value
    if loss.smooth:
        return usual
    # The slopes' variance over twice the mean curvature, unless overfitting has made that small.
    curvature = float(np.trace(hessian[:, :, 0, 0]))
    return max(sums.residual_rms**2 / (2 * curvature), usual) if curvature else np.inf


def _tested_together(design: Design, solution: Solution) -> Array:
    """All columns if their Hessian is small, and otherwise those that could hide a difference."""
    problem, limits, (n_rows, n_columns) = solution.problem, design.limits, design.shape
    if problem.loss.quadratic and solution.route.name == ALL_COLUMNS and limits.density == 1:
        return NO_COLUMNS  # the whole grid was solved at once
    most = min(_MOST_COEFFICIENTS, limits.gram_columns(), n_rows // 2) // problem.width - 1
    if n_columns <= most:
        return np.arange(n_columns)
    # On wide data, noise is fitted perfectly before a small difference enters.
    return NO_COLUMNS if limits.wide or most < 2 else np.sort(collinear_columns(design, most))


def _joint_gains(hessian: Array, slopes: Array, bound: Array | None) -> Array:
    """What a Newton step gains along each principal axis of the coordinates that may move.

    Slopes that were corrected column by column can point where the data is flat, as along the sum
    of a factor's levels. So no axis gains more than it would by the slopes `bound`.
    """
    moving = np.append(np.flatnonzero(slopes[:-1]), -1)
    hessian, slopes = hessian[np.ix_(moving, moving)], slopes[moving]
    if not (np.isfinite(hessian).all() and np.isfinite(slopes).all()):
        return np.zeros(1)
    roots = np.sqrt(np.diagonal(hessian))
    roots[roots == 0] = 1.0
    sizes, axes = np.linalg.eigh(hessian / np.outer(roots, roots))
    along = np.abs((slopes / roots) @ axes)
    if bound is not None:
        along = np.minimum(along, np.abs((bound[moving] / roots) @ axes))
    return along**2 / np.maximum(sizes, _FLAT) / 2


def _gains(fold: Fold, slopes: Array) -> Array:
    steps = fold.scaling[:-1] * (fold.standardization.variance > 0)
    return (slopes[:-1] ** 2 * steps[:, None]).max(axis=1) / 2


def _rounded(problem: Problem, share: float) -> Loss:
    loss = problem.loss
    return loss if loss.smooth else loss.smoothed(share / problem.folds[0].curvature) or loss


def _at_optimum(
    problem: Problem, alpha: float, x: Array, gradient: Array, curvature: Curvature
) -> Array:
    """A rounded kink's gradient, corrected to one that the penalty balances.

    A row on its kink may take any slope, and the rounded loss's is not the one that makes x
    optimal. No smaller alpha removes that error.
    """
    if curvature.factor:
        # Correlated columns share the error. A Newton step removes it and keeps their difference.
        rows, hessian, gradient = curvature.rows, curvature.factor.hessian, gradient.copy()
        error = _unbalanced(problem, alpha, x, gradient, _SHORT_STEP)[rows].ravel()
        roots = np.sqrt(np.diagonal(hessian))
        used = np.flatnonzero((x[rows].ravel() != 0) & (roots > 0))
        scaled = hessian[:, used] / roots[used]
        if len(used) and np.isfinite(scaled).all():
            inverse = np.linalg.pinv(scaled[used] / roots[used, None], _FLAT, hermitian=True)
            gradient[rows] -= (scaled @ (inverse @ (error[used] / roots[used]))).reshape(
                len(rows), -1
            )
    return gradient - _unbalanced(problem, alpha, x, gradient, _SHORT_STEP)


def _unbalanced(
    problem: Problem, alpha: float, x: Array, gradient: Array, length: float = 1.0
) -> Array:
    """The gradient, less what the penalty balances at this alpha within a step of this length."""
    penalty = problem.penalty_at(alpha)
    steps = length * Metric(penalty, x, problem.folds[0].scaling).scaling
    return gradient_mapping(x, gradient, penalty, steps)
