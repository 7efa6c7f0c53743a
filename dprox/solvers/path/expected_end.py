"""About where cross-validation will end a path, as far as a sample of the rows can tell.

It sizes the first stage and changes no answer. Once the columns that matter are all in use, the
loss exceeds its least by a multiple of alpha squared, which two fits of the sample give.
"""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.continuation import feasible
from dprox.solvers.inner.sample_loss import SampleLoss
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import WORTHWHILE
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem

SIGNIFICANT = 2.0  # standard errors; at a smaller alpha the sample would mostly fit its own noise
_OVERFITS = 0.45  # of the alpha that keeps all noise out: where paths end (`benchmarks/tall.py`)
_SPARE = 1.5  # a further stage costs three passes, and a few more alphas cost none
_ROUGH_TOL = 1e-4


class Fitted(NamedTuple):
    """A solution on the sample."""

    alpha: float
    loss: float


def expected_end(
    upper: Fitted, lower: Fitted, selected: int, n_columns: int, error: float
) -> float:
    """`error` is the standard error of a KKT score at alpha 1, over all rows. 0 if unknown."""
    rise = (upper.loss - lower.loss) / ((upper.alpha**2 - lower.alpha**2) or np.inf)
    negligible = WORTHWHILE * lower.loss
    if not (rise > 0 and negligible > 0 and selected):
        return 0.0
    in_use = min(selected / n_columns, 1.0)
    level = np.sqrt(negligible * in_use / (3 * rise))
    return float(max(level, _OVERFITS * error * np.sqrt(-2 * np.log(in_use))))


def end_by_sample(sample: Design, problem: Problem, alphas: Array, n_rows: int) -> float:
    """For a sample of all columns: from one fit, and Newton steps from it that need no data."""
    if not (alpha := alphas[-1]) > 0:
        return 0.0
    fold, loss = problem.folds[0], SampleLoss(sample, problem, 0)
    start = feasible(problem, Goal(0, alpha), problem.penalty_at(alpha), fold.origin)
    (end,) = loss.smooth([loss.fit(alpha, start, _ROUGH_TOL * fold.null_objective)])
    rms = loss.smooth.sums(end.x).residual_rms
    higher = max(4 * alpha, SIGNIFICANT * rms * score_error(problem, sample.shape[0]))
    x = loss.step(alpha, problem.penalty_at(higher), end.x, end.gradient).x
    fits = Fitted(higher, loss.smooth([x])[0].value), Fitted(alpha, end.value)
    counts = int(x[:-1].any(axis=1).sum()), problem.n_columns
    return expected_end(*fits, *counts, rms * score_error(problem, n_rows)) / _SPARE


def standard_errors(problem: Problem, n_rows: int) -> Array:
    """Of each column's KKT score at alpha 1, over so many rows with derivatives of size 1."""
    return problem.largest_scores(1.0, np.sqrt(problem.folds[0].standardization.variance / n_rows))


def score_error(problem: Problem, n_rows: int) -> float:
    """The alpha at which a gradient of one standard error would move a large column."""
    scores = standard_errors(problem, n_rows)
    scores = scores[np.isfinite(scores)]
    rank = -min(len(scores) // 8 + 1, 256)
    return float(np.partition(scores, rank)[rank]) if len(scores) else 0.0
