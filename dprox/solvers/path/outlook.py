"""Whether a path has ended too soon, in a way that its validation errors do not show.

After columns of a large scale are fitted, the error can stay level over many decades of alpha
before those of a small scale enter. A score test on the last solution sees them coming.
"""

import numpy as np

from dprox.arrays import Array
from dprox.solvers.certificate import gradient_mapping
from dprox.solvers.metric import Metric
from dprox.solvers.path.solution import Solution
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import WORTHWHILE
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem

_CHANCE = 12  # with 2 log(columns), the squared z-score that noise seldom reaches
_EXACT = 1e-10  # of the null objective: a model this good leaves nothing to gain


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
    x = last[0].padded(n_columns)
    if form := problem.penalty_at(alpha).coordinate_form(len(x)):
        # Under a strong ridge term, a gradient may be well off its optimum within the gap.
        inexact = np.sqrt(2 * form.l2 * problem.allowed_gap(fold))
        slopes = (form.l1 + form.l2 * np.abs(x).max(axis=1) + inexact) * (form.lower < form.upper)
        if _gains(fold, slopes[:, None]).max() <= enough:
            return np.inf
    (sums,) = design.evaluate(problem.loss, problem.points([Goal(0, alpha)], last[:1]))
    gradient = fold.standardization.gradient(sums)
    promising = _gains(fold, _unblocked(problem, alpha, x, gradient)) > enough
    if not promising.any():
        return np.inf
    return alpha * min(problem.scores(alpha, gradient)[promising].max(), 1.0) / 4


def _gains(fold: Fold, slopes: Array) -> Array:
    steps = fold.scaling[:-1] * (fold.standardization.variance > 0)
    return (slopes[:-1] ** 2 * steps[:, None]).max(axis=1) / 2


def _unblocked(problem: Problem, alpha: float, x: Array, gradient: Array) -> Array:
    """The gradient, less what constraints would hold back at any alpha."""
    penalty = problem.penalty_at(1e-30 * alpha)
    steps = Metric(penalty, x, problem.folds[0].scaling).scaling
    return gradient_mapping(x, gradient, penalty, steps)
