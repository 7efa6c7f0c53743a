"""About where a path will end early, as far as a sample of the rows can tell.

It sizes the first stage and changes no answer. Once the columns that matter are all in use, the
loss exceeds its least by a multiple of alpha squared, which two fits of the sample give.
"""

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.continuation import feasible
from dprox.solvers.inner.sample_loss import SampleLoss
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import WORTHWHILE, Ending
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem

SIGNIFICANT = 2.0  # standard errors; at a smaller alpha the sample would mostly fit its own noise
_OVERFITS = 0.45  # of the alpha that keeps all noise out: where paths end (`benchmarks/tall.py`)
_SPARE = 1.5  # a further stage costs three passes, and a few more alphas cost none
_ROUGH_TOL = 1e-4


def expected_end(losses: dict[float, float], selected: int, n_columns: int, error: float) -> float:
    """From the sample's losses by alpha; 0 if they do not tell. It mirrors `problem.ending`.

    `error` is the standard error of a KKT score at alpha 1, over all rows.
    """
    if len(losses) < 2:
        return 0.0
    lower, upper = sorted(losses)[:2]
    rise = (losses[upper] - losses[lower]) / (upper**2 - lower**2)
    negligible = WORTHWHILE * losses[lower]
    if not (rise > 0 and negligible > 0 and selected):
        return 0.0
    in_use = min(selected / n_columns, 1.0)
    noise = error * np.sqrt(-2 * np.log(in_use))  # the alpha that keeps most idle columns out
    level = np.sqrt(negligible / (3 * rise))
    nothing_hidden = np.sqrt(negligible * in_use / rise) + noise
    return float(max(min(level, nothing_hidden), _OVERFITS * noise))


def end_by_sample(
    sample: Design, problem: Problem, alphas: Array, n_rows: int, ending: Ending
) -> float:
    """For a sample of all columns: from one fit, and Newton steps from it that need no data."""
    if not (alpha := alphas[-1]) > 0:
        return 0.0
    fold, loss = problem.folds[0], SampleLoss(sample, problem, 0)
    start = feasible(problem, Goal(0, alpha), problem.penalty_at(alpha), fold.origin)
    (end,) = loss.smooth([loss.fit(alpha, start, _ROUGH_TOL * fold.null_objective)])
    rms = loss.smooth.sums(end.x).residual_rms
    higher = max(4 * alpha, SIGNIFICANT * rms * score_error(problem, sample.shape[0]))

    def solution(at: float) -> Array:
        return loss.step(alpha, problem.penalty_at(at), end.x, end.gradient).x

    if ending.max_features is not None:
        for trial in alphas[alphas > higher]:
            if _selected(solution(trial)) > ending.max_features:
                return float(trial / _SPARE)
    if ending.held_out is None:
        return 0.0
    x = solution(higher)
    losses = {higher: loss.smooth([x])[0].value, alpha: end.value}
    counts = _selected(x), problem.n_columns
    return expected_end(losses, *counts, rms * score_error(problem, n_rows)) / _SPARE


def _selected(x: Array) -> int:
    return int(x[:-1].any(axis=1).sum())


def standard_errors(problem: Problem, n_rows: int) -> Array:
    """Of each column's KKT score at alpha 1, over so many rows with derivatives of size 1."""
    return problem.largest_scores(1.0, np.sqrt(problem.folds[0].standardization.variance / n_rows))


def score_error(problem: Problem, n_rows: int) -> float:
    """The alpha at which a gradient of one standard error would move a large column."""
    scores = standard_errors(problem, n_rows)
    scores = scores[np.isfinite(scores)]
    rank = -min(len(scores) // 8 + 1, 256)
    return float(np.partition(scores, rank)[rank]) if len(scores) else 0.0
