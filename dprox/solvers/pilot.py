"""A rough fit on a sample of the rows, which chooses the first working set."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers import selection
from dprox.solvers.baseline import Task, fit_baseline
from dprox.solvers.design import Design, Points
from dprox.solvers.problem import Goal, Problem
from dprox.solvers.survey import Grid, survey
from dprox.solvers.workspaces import gather, solve_on

_ROUNDS = 4
_SIGNIFICANT = 2.0  # standard errors; at a smaller alpha the sample would mostly fit its own noise


class Pilot(NamedTuple):
    point: Points
    ranking: Array


def fit_pilot(design: Design, task: Task, alphas: Array | Grid) -> Pilot | None:
    sample = design.sample(design.limits.pilot_rows) if design.limits.pilot_rows else None
    if sample is None:
        return None
    with closing(sample):
        return _fit(sample, replace(task, tol=1e-3, max_iter=100), alphas)


def _fit(sample: Design, task: Task, alphas: Array | Grid) -> Pilot:
    problem, alphas, gradient = survey(sample, task, fit_baseline(sample, task), alphas)
    fold, limits, noise = problem.folds[0], sample.limits, _noise(problem, sample.shape[0])
    spread, support, space, estimate = fold.spread, np.empty(0, np.intp), None, None
    for _ in range(_ROUNDS):
        goal = Goal(0, max(alphas[-1], _SIGNIFICANT * noise * spread))
        ranking = problem.pulls(goal.alpha, gradient)
        held = space.columns if space else support
        if space and len(support) > sample.shape[0] / 16:
            break
        room = max(limits.first_set // 2, len(support))
        columns = selection.grown(held, support, ranking, room, task.penalty, limits)
        if not (space and np.isin(columns, held).all()):
            space = gather(sample, task.loss, columns, 1, space)()
        estimate = solve_on(space, problem, [goal], {goal: estimate} if estimate else {})[goal]
        (sums,) = sample.evaluate(task.loss, problem.points([goal], [estimate]))
        gradient, spread, support = fold.frame.gradient(sums), sums.spread, estimate.support
        ranking = problem.pulls(goal.alpha, gradient)
        if not selection.count_outside(ranking, 1, space.columns) and goal.alpha == alphas[-1]:
            break
    assert estimate is not None
    if goal.alpha > alphas[-1] and len(support):  # undo the extra shrinkage on what was found
        columns = selection.completed(support, problem.n_columns, task.penalty, limits)
        goal, space = Goal(0, alphas[-1]), gather(sample, task.loss, columns, 1, space)()
        estimate = solve_on(space, problem, [goal], {goal: estimate})[goal]
    return Pilot(problem.points([goal], [estimate]), ranking)


def _noise(problem: Problem, n_rows: int) -> float:
    """The alpha at which a gradient of one standard error would move a large column."""
    errors = np.sqrt(np.append(problem.folds[0].frame.variance, 0.0) / n_rows)
    pulls = problem.pulls(1.0, -np.repeat(errors[:, None], problem.width, axis=1))
    pulls = np.sort(pulls[np.isfinite(pulls)])
    return float(pulls[-min(len(pulls) // 8 + 1, 256)]) if len(pulls) else 0.0
