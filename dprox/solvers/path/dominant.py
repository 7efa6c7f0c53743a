"""Columns that dwarf the others, such as a raw timestamp, and so are all but unpenalised.

The plain gap needs such a column's gradient to within `tol` of its threshold, which can be far
below rounding. With anchors along it, the gap needs no more of it than of an unpenalised column.
"""

from dataclasses import replace

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.penalties import Zero
from dprox.solvers.path.free_fit import FreeColumns
from dprox.solvers.path.null_model import anchored
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import over_thresholds
from dprox.solvers.problem.task import Task, has_coordinate_form

# A column's largest gradient over its threshold must exceed both of these for anchors to be worth
# their two passes.
_OVER_THRESHOLD = 1e5
_OVER_OTHERS = 1e4  # times the lower quartile of all columns
_MOST_COLUMNS = 32
_MOST_STEPS = 200  # where the columns cancel: a solver that has not finished by then never will


def with_dominant_anchors(
    design: Design, task: Task, problem: Problem, alphas: Array
) -> tuple[Problem, bool]:
    """The problem with anchors along its dominant columns, and whether some of those cancel.

    If it has any, this takes a pass to keep them, and one for the anchors' gradients.
    """
    if not len(dominant := _dominant_columns(design, problem, alphas)):
        return problem, False
    columns = np.union1d(dominant, task.free(problem.n_columns))
    n_anchors = 2 * (len(columns) + 1) * problem.width * len(problem.folds)
    if n_anchors * problem.folds[0].origin.size > design.limits.matrix_entries:
        return problem, False
    view = design.keep(columns)
    folds = [replace(fold.restrict(columns), anchors=()) for fold in problem.folds]
    free = FreeColumns(view, task, folds)
    fit = free.fit(Zero())
    if view is not design:
        view.close()
    if fit.needs_precision:
        most = problem.max_iter if problem.loss.quadratic else min(problem.max_iter, _MOST_STEPS)
        problem = replace(problem, max_iter=most, cancelling=dominant)
    if fit.unbounded:
        return problem, fit.needs_precision
    places = free.anchors(fit.points).renumbered(columns)
    mask = np.isin(np.arange(problem.n_columns), dominant)
    folds = [replace(fold, anchors=(), dominant=mask) for fold in problem.folds]
    folds = anchored(folds, places, design.evaluate(problem.loss, places))
    return replace(problem, folds=folds), fit.needs_precision


def _dominant_columns(design: Design, problem: Problem, alphas: Array) -> Array:
    fold, positive = problem.folds[0], alphas[alphas > 0]
    # On a Gram matrix, the last digits of a gradient cost no pass.
    by_gram = problem.loss.quadratic and has_coordinate_form(problem) and design.limits.density == 1
    if by_gram or not (problem.penalty.convex and len(positive)) or fold.gap_floor or fold.excess:
        return NO_COLUMNS
    sizes = np.sqrt(fold.standardization.variance) * fold.residual_rms
    penalty = problem.penalty_at(positive[-1])
    ratios = over_thresholds(penalty, sizes, problem.width, fold.null_objective)
    ratios[np.isinf(ratios)] = 0.0
    if not ratios.max(initial=0.0) > _OVER_THRESHOLD:
        return NO_COLUMNS
    others = np.quantile(ratios[ratios > 0], 0.25, method="lower")
    columns = np.flatnonzero(ratios > max(_OVER_THRESHOLD, _OVER_OTHERS * others))
    return columns if len(columns) <= _MOST_COLUMNS else NO_COLUMNS
