"""One pass that rules out most columns of sparse data, at every alpha of a fold's path.

With many columns, a pass has room for few gradients. But along a path the rows' derivatives d stay
near those at its last alpha. By the triangle inequality, at each alpha k

    |column @ d_k| / alpha_k <= |column @ d_last| / alpha_last
                                + |column| @ max_k(|d_k - d_last| / alpha_k).

The right side takes two vectors. Its last term is small unless the column has many entries.
"""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import Array
from dprox.solvers.path import tuning
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal, Starts, by_fold, in_batches
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Departures, Gradients
from dprox.solvers.problem.screening import spares_anchors


def bound_saves_passes(
    design: Design, problem: Problem, goals: Sequence[Goal], columns: Array | None
) -> bool:
    """Beside the gradients of these goals on these columns; None stands for all."""
    limits, share = design.limits, 1.0 if columns is None else len(columns) / problem.n_columns
    if limits.cheap_passes or limits.density > tuning.BOUND_DENSITY or not problem.loss.rowwise:
        return False
    passes = len(goals) * share / limits.points
    return passes > len(by_fold(goals)) + 1 and min(goal.alpha for goal in goals) > 0


def columns_in_doubt(design: Design, problem: Problem, estimates: Starts) -> Array:
    """A mask of the columns that may be near their thresholds, for any of these estimates."""
    in_doubt = np.zeros(problem.n_columns, bool)
    # Unless the estimates are level, their certificates mix in the anchors' gradients.
    level = all(spares_anchors(problem, *pair) for pair in estimates.items())
    for fold, path in by_fold(list(estimates)).items():
        for anchor in () if level else problem.folds[fold].anchors:
            in_doubt |= ~(problem.scores(path[-1].alpha, anchor.gradient) < 1)
        for goals in in_batches(path, estimates, design.limits):
            in_doubt |= ~(_largest_scores(design, problem, goals, estimates) < tuning.NEAR)
    return in_doubt


def _largest_scores(
    design: Design, problem: Problem, goals: Sequence[Goal], estimates: Starts
) -> Array:
    standard, alphas = problem.folds[goals[0].fold].standardization, np.array(goals)[:, 1]
    points = problem.points(goals, [estimates[goal] for goal in goals])
    departures = Departures(problem.loss, points, alphas[-1] / alphas)
    (sums,), (bounds, centring) = design.sweep(Gradients(problem.loss, points[-1:]), departures)
    bounds += np.abs(standard.mean)[:, None] * centring
    bounds *= ((standard.variance > 0) / standard.scale)[:, None]
    bounds += np.abs(standard.gradient(sums)[:-1])
    return problem.largest_scores(alphas[-1], bounds.max(axis=1))
