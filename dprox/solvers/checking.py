"""The pass that certifies working-set solutions on all columns."""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import Array
from dprox.solvers.design import Design
from dprox.solvers.outcome import Certificate
from dprox.solvers.problem import Estimate, Goal, Problem
from dprox.solvers.smooth import Evaluation

_ROUGH_ERROR = 2e-4  # about the most that float32 products add to a correlation
_ROUGH_RANGE = 1e9  # of magnitudes, within which those products neither overflow nor vanish


def check(
    design: Design, problem: Problem, goals: Sequence[Goal], estimates: Sequence[Estimate]
) -> tuple[list[Certificate], Array]:
    """Each goal's certificate, and each column's rank.

    An estimate brings its exact value, and its exact gradient on its own set. For the other
    columns, a gradient that is overstated by its rounding error keeps the gap an upper bound.
    """
    rough = len(goals) * problem.width > 1 and _rough_will_do(problem, goals)
    passing = design.evaluate(problem.loss, problem.points(goals, estimates), rough)
    certificates, ranking = [], np.zeros(problem.n_columns)
    for goal, estimate, sums in zip(goals, estimates, passing, strict=True):
        gradient = problem.folds[goal.fold].frame.gradient(sums)
        gradient[np.append(estimate.columns, -1)] = estimate.gradient
        point = Evaluation(estimate.padded(problem.n_columns), estimate.value, gradient)
        certificates.append(problem.certify(goal, problem.penalty_at(goal.alpha), point))
        np.maximum(ranking, problem.pulls(goal.alpha, gradient), out=ranking)
    return certificates, np.where(np.isnan(ranking), np.inf, ranking)


def _rough_will_do(problem: Problem, goals: Sequence[Goal]) -> bool:
    """Whether float32 can hold the products, and errs by much less than any threshold."""
    fold = problem.folds[0]
    sizes = np.append(fold.frame.magnitude * fold.frame.scale, fold.spread)
    if sizes.max() > _ROUGH_RANGE or sizes[sizes > 0].min(initial=1) < 1 / _ROUGH_RANGE:
        return False
    errors = np.append(_ROUGH_ERROR * fold.spread * fold.frame.magnitude, 0.0)
    alpha = min(goal.alpha for goal in goals)
    pulls = problem.pulls(alpha, -np.repeat(errors[:, None], problem.width, axis=1))
    return bool((pulls[np.isfinite(pulls)] < 0.1).all())
