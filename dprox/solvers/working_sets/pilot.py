"""A rough fit on a sample of the rows, which chooses the first working set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.baseline import Task, fit_baseline
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.problem import Estimate, Goal, Problem
from dprox.solvers.fitting.survey import Grid, Survey, survey
from dprox.solvers.working_sets import selection
from dprox.solvers.working_sets.workspaces import gather, solve_on

_ROUNDS = 4
_PROBES = 6  # alphas of a path that are fitted: columns may enter high on it and leave again
_SHOWN = 3
_SIGNIFICANT = 2.0  # standard errors; at a smaller alpha the sample would mostly fit its own noise


class Pilot(NamedTuple):
    sample: Design
    view: Design  # of the sample's `columns`: those that it holds enough of to tell
    columns: Array
    points: Points  # a few along the path, for the first pass to take the gradient at
    places: Array  # their positions among the alphas
    support: Array
    ranking: Array


def fit_pilot(design: Design, task: Task, alphas: Array | Grid) -> Pilot | None:
    sample = design.sample(design.limits.pilot_rows) if design.limits.pilot_rows else None
    if sample is None or not len(common := sample.common_columns()):
        return None
    columns = task.penalty.closure(np.union1d(common, task.penalty.free(design.shape[1])))
    view, rough = sample.restrict(columns)(), replace(task, tol=1e-3, max_iter=100)
    points, places, support, ranks = _fit(view, rough.restrict(columns), alphas)
    ranking = np.zeros(design.shape[1])
    ranking[columns] = ranks
    points = points.renumbered(columns[points.columns])
    return Pilot(sample, view, columns, points, places, columns[support], ranking)


class Forecast:
    """Predicts a check from the sample, whose error at the pilot's points the first pass showed.

    What remains is the sampling error of the small move from those points. Columns that the sample
    says nothing of keep the ranks that they had there.
    """

    def __init__(self, pilot: Pilot, surveyed: Survey, n_rows: int) -> None:
        self._pilot, self._n_rows = pilot, n_rows
        self._problem = problem = surveyed.problem.restrict(pilot.columns)
        self._alphas = surveyed.alphas[pilot.places]
        self._ranking = reduce(
            np.maximum, map(surveyed.problem.pulls, self._alphas, surveyed.gradients)
        )
        self._positions = np.full(len(self._ranking), -1)
        self._positions[pilot.columns] = np.arange(len(pilot.columns))
        points, rows = (
            pilot.points.renumbered(self._positions[pilot.points.columns]),
            np.append(pilot.columns, -1),
        )
        sampled = map(problem.folds[0].frame.gradient, pilot.view.evaluate(problem.loss, points))
        self._errors = [
            own - exact[rows] for own, exact in zip(sampled, surveyed.gradients, strict=True)
        ]

    def close(self) -> None:
        self._pilot.sample.close()

    def __call__(self, goals: Sequence[Goal], estimates: Sequence[Estimate]) -> Array:
        """The columns' ranks, for goals of fold 0."""
        problem, ranks = self._problem, np.zeros(self._problem.n_columns)
        points = problem.points(goals, [estimate.within(self._positions) for estimate in estimates])
        for goal, sums in zip(goals, self._pilot.view.evaluate(problem.loss, points), strict=True):
            gradient = problem.folds[0].frame.gradient(sums)
            gradient -= self._errors[np.abs(np.log(self._alphas / goal.alpha)).argmin()]
            np.maximum(ranks, problem.pulls(goal.alpha, gradient), out=ranks)
        if len(problem.folds) > 1:  # leaving rows out moves a gradient by a known standard error
            moves = _standard_errors(problem, self._n_rows * (len(problem.folds) - 2 or 1))
            ranks += _SIGNIFICANT * sums.spread * moves / goals[-1].alpha
        self._ranking[self._pilot.columns] = np.nan_to_num(ranks)
        return self._ranking


def _fit(sample: Design, task: Task, alphas: Array | Grid) -> tuple[Points, Array, Array, Array]:
    """The last four fields of a `Pilot`."""
    problem, alphas, (gradient,) = survey(sample, task, fit_baseline(sample, task), alphas)
    places = selection.spread(len(alphas), _PROBES)
    noise, spread = _SIGNIFICANT * _noise(problem, sample.shape[0]), problem.folds[0].spread
    ranking, limits = problem.pulls(max(alphas[-1], noise * spread), gradient), sample.limits
    support, space, found = np.empty(0, np.intp), None, list[Estimate]()
    for _ in range(_ROUNDS):
        goals = [Goal(0, max(alpha, noise * spread)) for alpha in alphas[places]]
        held, room = space.columns if space else support, max(limits.first_set // 2, len(support))
        columns = selection.grown(held, support, ranking, room, task.penalty, limits)
        if not (space and np.isin(columns, held).all()):
            space = gather(sample, task, columns, len(goals), space)()
        solved = solve_on(space, problem, goals, dict(zip(goals, found, strict=False)))
        found = [solved[goal] for goal in goals]
        ranking, spread = _rank(sample, problem, goals, found)
        support = np.unique(np.concatenate([estimate.support for estimate in found]))
        settled = goals[-1].alpha < 1.1 * max(alphas[-1], noise * spread)
        missing = selection.count_outside(ranking, 1, space.columns)
        if (settled and missing <= len(support) / 8) or len(support) > sample.shape[0] / 16:
            break
    if goals[-1].alpha > alphas[-1] and len(support):  # undo the extra shrinkage on what was found
        columns = selection.completed(support, problem.n_columns, task.penalty, limits)
        goal, space = Goal(0, alphas[-1]), gather(sample, task, columns, 1, space)()
        found[-1] = solve_on(space, problem, [goal], {goal: found[-1]})[goal]
    shown = selection.spread(len(goals), _SHOWN)
    return problem.points(goals, found)[shown], places[shown], support, ranking


def _rank(
    sample: Design, problem: Problem, goals: list[Goal], found: list[Estimate]
) -> tuple[Array, float]:
    """The columns' ranks, and the spread of the last goal's derivatives."""
    ranking, frame = np.zeros(problem.n_columns), problem.folds[0].frame
    evaluated = sample.evaluate(problem.loss, problem.points(goals, found))
    for goal, sums in zip(goals, evaluated, strict=True):
        np.maximum(ranking, problem.pulls(goal.alpha, frame.gradient(sums)), out=ranking)
    return ranking, sums.spread


def _standard_errors(problem: Problem, n_rows: int) -> Array:
    """Of each column's pull at alpha 1, over so many rows whose derivatives have unit spread."""
    return problem.largest_pulls(1.0, np.sqrt(problem.folds[0].frame.variance / n_rows))


def _noise(problem: Problem, n_rows: int) -> float:
    """The alpha at which a gradient of one standard error would move a large column."""
    pulls = _standard_errors(problem, n_rows)
    pulls = pulls[np.isfinite(pulls)]
    rank = -min(len(pulls) // 8 + 1, 256)
    return float(np.partition(pulls, rank)[rank]) if len(pulls) else 0.0
