"""Where a fit failed to converge: at which alpha, in which fold, and in which columns."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Status
from dprox.solvers.path.solution import Solution
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate

# A column that moves the margins by this many times their typical size either separates the
# classes, or is cancelled by another column.
_OUTSIZED = 10


class Failure(NamedTuple):
    alpha: float
    fold: int  # 0 is the fit on all rows
    columns: Array  # the likely cause, if any stand out


def first_failure(solution: Solution) -> Failure | None:
    """The largest alpha that did not converge, in the first fold that has one."""
    for number, path in enumerate(solution.estimates):
        for alpha, estimate in zip(solution.alphas.tolist(), path, strict=True):
            if estimate.status not in (None, Status.CONVERGED):
                fold, blamed = solution.problem.folds[number], solution.doubtful
                return Failure(alpha, number, blamed if len(blamed) else _outsized(fold, estimate))
    return None


def _outsized(fold: Fold, estimate: Estimate) -> Array:
    deviations = np.sqrt(fold.standardization.variance[estimate.columns])
    effects = np.abs(estimate.x[:-1]).max(axis=1) * deviations
    order = np.argsort(-effects)
    return estimate.columns[order[effects[order] > _OUTSIZED * fold.margin_scale]]
