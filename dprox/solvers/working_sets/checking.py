"""The pass that certifies working-set solutions on all columns."""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Estimate, Goal, Problem
from dprox.solvers.outcome import Certificate
from dprox.solvers.smooth import Evaluation

_TAIL_ALLOWANCE = 1.2  # over the derivatives of the model without any penalised column
_ROUGH_ERROR = 2e-4  # about the most that float32 products add to a correlation
_ROUGH_RANGE = 1e9  # of magnitudes, within which those products neither overflow nor vanish


def check(
    design: Design, problem: Problem, goals: Sequence[Goal], estimates: Sequence[Estimate]
) -> tuple[list[Certificate], Array]:
    """Each goal's certificate, and each column's rank.

    An estimate brings its exact value, and its exact gradient on its own set. For the other
    columns, a gradient that is overstated by its rounding error keeps the gap an upper bound.
    """
    columns = _suspects(problem, goals, estimates)
    if columns is not None:
        positions = np.zeros(problem.n_columns, np.intp)
        positions[columns] = np.arange(len(columns))
        within = [estimate.renumbered(positions) for estimate in estimates]
        certificates, ranks, bounded = _check(
            design, problem.restrict(columns), goals, within, columns
        )
        if bounded:
            ranking = np.zeros(problem.n_columns)
            ranking[columns] = ranks
            return certificates, ranking
    return _check(design, problem, goals, estimates, None)[:2]


def _check(
    design: Design,
    problem: Problem,
    goals: Sequence[Goal],
    estimates: Sequence[Estimate],
    columns: Array | None,
) -> tuple[list[Certificate], Array, bool]:
    """Also whether the rows' derivatives stayed as small as `_suspects` takes them to be."""
    rough = _rough_will_do(problem, goals)
    passing = design.evaluate(problem.loss, problem.points(goals, estimates), rough, columns)
    certificates, ranking, bounded = [], np.zeros(problem.n_columns), True
    for goal, estimate, sums in zip(goals, estimates, passing, strict=True):
        fold = problem.folds[goal.fold]
        gradient = fold.frame.gradient(sums)
        gradient[np.append(estimate.columns, -1)] = estimate.gradient
        point = Evaluation(estimate.padded(problem.n_columns), estimate.value, gradient)
        certificates.append(problem.certify(goal, problem.penalty_at(goal.alpha), point))
        np.maximum(ranking, problem.pulls(goal.alpha, gradient), out=ranking)
        centring = np.abs(sums.intercept_gradient).max()  # a column's mean is below its bulk
        bounded &= bool(sums.tail + centring <= _TAIL_ALLOWANCE * fold.tail)
    return certificates, np.where(np.isnan(ranking), np.inf, ranking), bounded


def _suspects(
    problem: Problem, goals: Sequence[Goal], estimates: Sequence[Estimate]
) -> Array | None:
    """The columns of sparse data that are not too rare to violate optimality; None for all."""
    suspect = np.zeros(problem.n_columns, bool)
    for number, alpha in dict(goals).items():  # each fold's last alpha, which is its smallest
        fold = problem.folds[number]
        if fold.frame.bulk is None or not 1 / _ROUGH_RANGE < fold.tail < _ROUGH_RANGE:
            return None
        suspect |= problem.largest_pulls(alpha, _TAIL_ALLOWANCE * fold.tail * fold.frame.bulk) >= 1
    for estimate in estimates:
        suspect[estimate.columns] = True
    columns = problem.penalty.closure(np.flatnonzero(suspect))
    return columns if len(columns) < problem.n_columns / 2 else None


def _rough_will_do(problem: Problem, goals: Sequence[Goal]) -> bool:
    """Whether float32 can hold the products, and errs by much less than any threshold."""
    fold = problem.folds[0]
    sizes = np.append(fold.frame.magnitude * fold.frame.scale, fold.spread)
    if sizes.max() > _ROUGH_RANGE or sizes[sizes > 0].min(initial=1) < 1 / _ROUGH_RANGE:
        return False
    errors = _ROUGH_ERROR * fold.spread * fold.frame.magnitude
    pulls = problem.largest_pulls(min(goal.alpha for goal in goals), errors)
    return bool((pulls[np.isfinite(pulls)] < 0.1).all())
