"""A second look at solutions that have no duality gap, and stopped on a small gradient.

Along the difference of two columns that nearly cancel, the gradient is tiny beside either column,
and yet a long step may gain much. A Newton step along such directions measures that gain.
"""

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.certificate import gradient_mapping
from dprox.solvers.inner.gram import Gram, part_groups
from dprox.solvers.metric import Metric
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients, GramMatrices

_WEAK = 1e-8  # an eigenvalue of the columns' correlations, below which they nearly cancel
_RESOLVED = 1e-13  # and below which it is rounding error
_GAIN = 100  # times `tol`: a gain that no solver should have left


def cancelling_columns(design: Design, problem: Problem, goal: Goal, found: Estimate) -> Array:
    """The columns along whose difference this solution of fold 0 is far from stationary.

    It takes a pass, if at least two columns are large beside their thresholds.
    """
    fold, penalty = problem.folds[0], problem.penalty_at(goal.alpha)
    columns, variance = problem.stiff_columns(fold, penalty), fold.standardization.variance
    columns = np.sort(columns[np.argsort(-variance[columns])[: design.limits.first_set]])
    if len(columns) < 2:
        return NO_COLUMNS
    groups, x = part_groups(design, [0]), found.padded(problem.n_columns)
    point = Gradients(problem.loss, problem.points([goal], [found]))
    (sums,), (matrices,) = design.evaluate_with(point, [GramMatrices(columns, 0, groups)])
    gram = Gram(design, columns, groups, matrices)
    products = gram.products(fold.standardization.restrict(columns), 0)
    deviations = np.sqrt(variance[columns])
    sizes, axes = np.linalg.eigh(products[:-1, :-1] / np.outer(deviations, deviations))
    steps = Metric(penalty, x, fold.scaling).scaling
    slopes = gradient_mapping(x, fold.standardization.gradient(sums), penalty, steps)
    along = np.square(axes.T @ (slopes[columns] / deviations[:, None])).sum(axis=1)
    gains = (sizes < _WEAK) * along / np.maximum(sizes, _RESOLVED) / (2 * fold.curvature)
    if not gains.sum() > _GAIN * max(problem.tol, _WEAK) * fold.null_objective + fold.gap_floor:
        return NO_COLUMNS
    weights = np.abs(axes[:, gains.argmax()])
    return columns[weights > weights.max() / 10]
