"""Certifying a point on the few columns that count, where the intercept allows that.

A column at zero whose KKT score is below 1 adds nothing to the duality gap. That changes once the
anchors are mixed in, with their own gradients, but a point needs none if it is level along the
intercept and any unpenalised columns.
"""

from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Certificate
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.standardization import WithIntercept
from dprox.solvers.smooth import Evaluation

# Of a typical derivative. It is what `duality_gap` lets remain of a gradient that must vanish:
# 1e-10 of the anchors', which are a tenth of a margin's scale away.
_LEVEL = 1e-11
_MANY_ENTRIES = 20_000  # from which restricting the problem is quicker than certifying all


def is_level(fold: Fold, intercept_gradient: Array) -> bool:
    return bool(np.abs(intercept_gradient).max() <= _LEVEL * fold.residual_rms)


def spares_anchors(problem: Problem, goal: Goal, estimate: Estimate) -> bool:
    fold = problem.folds[goal.fold]
    assert estimate.gradient is not None
    simple = problem.penalty.convex and not fold.excess and fold.dominant is None
    if not (simple and is_level(fold, estimate.gradient[-1])):
        return False
    if not len(free := problem.penalty.free(problem.n_columns)):
        return True
    # A solver that has levelled the unpenalised columns reports their gradient as zero.
    own = estimate.gradient[:-1][np.isin(estimate.columns, free)]
    return len(own) == len(free) and not own.any()


def certify_screened(
    problem: Problem,
    goal: Goal,
    penalty: WithIntercept,
    estimate: Estimate,
    gradient: Array,
    scores: Array,
) -> Certificate:
    """The certificate, given the gradient and the scores of all the columns."""
    fold, rounding = (
        problem.folds[goal.fold],
        estimate.certificate and estimate.certificate.rounding,
    )
    if spares_anchors(problem, goal, estimate):
        gradient[-1] = 0.0
        if gradient.size > _MANY_ENTRIES and goal.alpha > 0:
            counts = ~(scores < 1)
            counts[estimate.columns] = True
            columns = penalty.closure(np.flatnonzero(counts))
            own = replace(fold, anchors=()).restrict(columns)
            problem, goal = replace(problem, folds=[own]), goal._replace(fold=0)
            penalty, gradient = penalty.restrict(columns), gradient[np.append(columns, -1)]
            estimate = estimate._replace(columns=columns.searchsorted(estimate.columns))
    point = Evaluation(estimate.padded(len(gradient) - 1), estimate.value, gradient)
    return problem.certify(goal, penalty, point, rounding=rounding, chi_square=estimate.chi_square)
