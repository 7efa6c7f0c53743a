"""Columns that nearly cancel, which matter most to solutions that have no duality gap.

Along the difference of two columns that nearly cancel, the gradient is tiny beside either column,
and yet a long step may gain much. A fit gets one of two tests. If the precise solver can take it,
any cancellation sends it there. Otherwise a Newton step along such directions measures the gain.
"""

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.certificate import gradient_mapping
from dprox.solvers.inner.gram import part_groups
from dprox.solvers.inner.gram_parts import GramParts
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Status
from dprox.solvers.path.progress import Progress
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients, GramMatrices
from dprox.solvers.problem.rounding import Imprecise, nearly_singular

_WEAK = 1e-8  # an eigenvalue of the columns' correlations, below which they nearly cancel
_RESOLVED = 1e-13  # and below which it is rounding error
_GAIN = 100  # times `tol`: a gain that no solver should have left


def correlations(design: Design, fold: Fold, columns: Array) -> Array:
    """Of these columns, none of which is constant, in fold 0. Takes a pass."""
    request = _request(design, columns)
    return _correlations(design, fold, request, *design.sweep(request))


def require_independent_columns(design: Design, problem: Problem, progress: Progress) -> None:
    """Hand the fits at alpha 0 to the precise solver, if any columns cancel. May take a pass."""
    fold, closed = problem.folds[0], progress.closed
    goals = [goal for goal in closed if not goal.alpha and closed[goal].status is Status.CONVERGED]
    if not (goals and problem.width * problem.n_columns < design.shape[0] / 2):
        return
    varying = np.flatnonzero(fold.standardization.variance > 0)
    if len(varying) > 1 and nearly_singular(correlations(design, fold, varying)):
        progress.reopen(goals)
        raise Imprecise


def cancelling_columns(design: Design, problem: Problem, progress: Progress) -> Array:
    """The columns along whose difference the last solution is far from stationary.

    It takes a pass, if that solution has no gap and two columns are large beside their thresholds.
    """
    assert progress.alphas is not None
    found = progress.closed[goal := Goal(0, float(progress.alphas[-1]))]
    if not (
        found.status is Status.CONVERGED and found.certificate and found.certificate.gap is None
    ):
        return NO_COLUMNS
    fold, penalty = problem.folds[0], problem.penalty_at(goal.alpha)
    columns, variance = problem.stiff_columns(fold, penalty), fold.standardization.variance
    columns = np.sort(columns[np.argsort(-variance[columns])[: design.limits.first_set]])
    if len(columns) < 2:
        return NO_COLUMNS
    request, x = _request(design, columns), found.padded(problem.n_columns)
    point = Gradients(problem.loss, problem.points([goal], [found]))
    (sums,), (matrices,) = design.evaluate_with(point, [request])
    sizes, axes = np.linalg.eigh(_correlations(design, fold, request, matrices))
    deviations = np.sqrt(variance[columns])
    steps = Metric(penalty, x, fold.scaling).scaling
    slopes = gradient_mapping(x, fold.standardization.gradient(sums), penalty, steps)
    along = np.square(axes.T @ (slopes[columns] / deviations[:, None])).sum(axis=1)
    gains = (sizes < _WEAK) * along / np.maximum(sizes, _RESOLVED) / (2 * fold.curvature)
    if not gains.sum() > _GAIN * max(problem.tol, _WEAK) * fold.null_objective + fold.gap_floor:
        return NO_COLUMNS
    weights = np.abs(axes[:, gains.argmax()])
    return columns[weights > weights.max() / 10]


def _request(design: Design, columns: Array) -> GramMatrices:
    return GramMatrices(columns, 0, part_groups(design, [0]))


def _correlations(design: Design, fold: Fold, request: GramMatrices, matrices: Array) -> Array:
    standard = fold.standardization.restrict(request.columns)
    products = GramParts.of(design, request.columns, request.groups, matrices).products(standard, 0)
    deviations = np.sqrt(standard.variance)
    return products[:-1, :-1] / np.outer(deviations, deviations)
