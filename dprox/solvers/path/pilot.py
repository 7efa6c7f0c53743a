"""A rough fit on a sample of the rows, which chooses the first working set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.inner.subproblem import solve_on
from dprox.solvers.path.cache import Cache
from dprox.solvers.path.expected_end import (
    SIGNIFICANT,
    expected_end,
    score_error,
    standard_errors,
)
from dprox.solvers.path.first_pass import FirstPass, first_pass
from dprox.solvers.path.null_model import fit_null_model
from dprox.solvers.path.route import GRADIENT, Route
from dprox.solvers.path.select import Selector
from dprox.solvers.path.state import evenly_spaced
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.scores import count_outside
from dprox.solvers.problem.task import Grid, Task

_ROUNDS = 4
_PROBES = 6  # alphas of a path that are fitted: columns may enter high on it and leave again
_SHOWN = 3
_CLEAR_OF_NOISE, _CLEAR_OF_FORECAST = 2.5, 10  # standard errors (huge-store, default CV)


class Pilot(NamedTuple):
    sample: Design
    view: Design  # of the sample's `columns`: those that it holds enough of to tell
    columns: Array
    points: Points  # a few along the path, for the first pass to take the gradient at
    places: Array  # their positions among the alphas
    support: Array
    scores: Array
    reach: float  # see `FirstPass`
    error: float  # the standard error of a KKT score at alpha 1, over the sample's rows

    def is_too_noisy(self, n_rows: int, alpha: float) -> bool:
        """Whether a `Forecast` at alpha would name many columns, where few enter by chance.

        Its error is that of the sample, times the distance that the sample's noise moved the pilot.
        """
        sampled = self.sample.shape[0]
        of_forecast = self.error * np.sqrt(len(self.support) / sampled)
        of_data = self.error * np.sqrt(sampled / n_rows)
        return bool(_CLEAR_OF_NOISE * of_data < alpha < _CLEAR_OF_FORECAST * of_forecast)


def fit_pilot(design: Design, task: Task, alphas: Array | Grid) -> Pilot | None:
    sample, common = design.sample(design.limits.pilot_rows) or (None, NO_COLUMNS)
    if sample is None or not len(common):
        return None
    columns = task.penalty.closure(np.union1d(common, task.penalty.free(design.shape[1])))
    view, rough = sample.keep(columns), replace(task, tol=1e-3, max_iter=100)
    points, places, support, own, *outlook = _fit(
        view, rough.restrict(columns), alphas, design.shape
    )
    scores = np.zeros(design.shape[1])
    scores[columns] = own
    points = points.renumbered(columns[points.columns])
    return Pilot(sample, view, columns, points, places, columns[support], scores, *outlook)


class Forecast:
    """Predicts a check from the sample, whose error at the pilot's points the first pass showed.

    What remains is the sampling error of the small move from those points. Columns that the sample
    says nothing of keep the scores that they had there.
    """

    def __init__(self, pilot: Pilot, first: FirstPass, n_rows: int) -> None:
        self._pilot, self._n_rows = pilot, n_rows
        self._problem = problem = first.problem.restrict(pilot.columns)
        self._alphas = first.alphas[pilot.places]
        self._scores = reduce(np.maximum, map(first.problem.scores, self._alphas, first.gradients))
        self._positions = np.full(len(self._scores), -1)
        self._positions[pilot.columns] = np.arange(len(pilot.columns))
        points, rows = (
            pilot.points.renumbered(self._positions[pilot.points.columns]),
            np.append(pilot.columns, -1),
        )
        sampled = map(
            problem.folds[0].standardization.gradient, pilot.view.evaluate(problem.loss, points)
        )
        self._errors = [
            own - exact[rows] for own, exact in zip(sampled, first.gradients, strict=True)
        ]

    def close(self) -> None:
        self._pilot.sample.close()

    def __call__(self, goals: Sequence[Goal], estimates: Sequence[Estimate]) -> Array:
        """The columns' KKT scores, for goals of fold 0."""
        problem, own = self._problem, np.zeros(self._problem.n_columns)
        points = problem.points(goals, [estimate.within(self._positions) for estimate in estimates])
        for goal, sums in zip(goals, self._pilot.view.evaluate(problem.loss, points), strict=True):
            gradient = problem.folds[0].standardization.gradient(sums)
            gradient -= self._errors[np.abs(np.log(self._alphas / goal.alpha)).argmin()]
            np.maximum(own, problem.scores(goal.alpha, gradient), out=own)
        if len(problem.folds) > 1:  # leaving rows out moves a gradient by a known standard error
            moves = standard_errors(problem, self._n_rows * (len(problem.folds) - 2 or 1))
            own += SIGNIFICANT * sums.residual_rms * moves / goals[-1].alpha
        self._scores[self._pilot.columns] = np.nan_to_num(own)
        return self._scores


def _fit(
    sample: Design, task: Task, alphas: Array | Grid, whole: tuple[int, int]
) -> tuple[Points, Array, Array, Array, float, float]:
    """The last six fields of a `Pilot`, for data of the shape `whole`."""
    (problem, alphas, (gradient,), _), _ = first_pass(
        sample, task, fit_null_model(sample, task), alphas
    )
    places = evenly_spaced(len(alphas), _PROBES)
    noise, rms = SIGNIFICANT * score_error(problem, sample.shape[0]), problem.folds[0].residual_rms
    scores = problem.scores(max(alphas[-1], noise * rms), gradient)
    selector = Selector(sample, Route(GRADIENT, sample.shape[1]), problem, len(places))
    support, cache, found = NO_COLUMNS, Cache(NO_COLUMNS), list[Estimate]()

    def solved(goals: list[Goal], starts: Starts) -> list[Estimate]:
        assert cache.subproblem
        estimates = solve_on(cache.columns, cache.subproblem.solve, problem, goals, starts)
        return [estimates[goal] for goal in goals]

    for _ in range(_ROUNDS):
        goals = [Goal(0, max(alpha, noise * rms)) for alpha in alphas[places]]
        columns = selector.select(cache, support, scores)
        if not np.isin(columns, cache.columns).all():
            cache = selector.fill(columns, cache).run(sample)
        found = solved(goals, dict(zip(goals, found, strict=False)))
        scores, rms = _score(sample, problem, goals, found)
        support = np.unique(np.concatenate([estimate.support for estimate in found]))
        settled = goals[-1].alpha < 1.1 * max(alphas[-1], noise * rms)
        missing = count_outside(scores, 1, cache.columns)
        if (settled and missing <= len(support) / 8) or len(support) > sample.shape[0] / 16:
            break
    fits = {goal.alpha: own.value for goal, own in zip(goals, found, strict=True)}
    if goals[-1].alpha > alphas[-1] and len(support):  # undo the extra shrinkage on what was found
        columns = task.penalty.closure(np.union1d(support, task.penalty.free(problem.n_columns)))
        goal, cache = Goal(0, alphas[-1]), selector.fill(columns, cache).run(sample)
        found[-1:] = solved([goal], {goal: found[-1]})
        fits[goal.alpha] = found[-1].value
    reach = expected_end(fits, len(support), whole[1], rms * score_error(problem, whole[0]))
    cache.close()
    shown = evenly_spaced(len(goals), _SHOWN)
    error = rms * noise / SIGNIFICANT
    return problem.points(goals, found)[shown], places[shown], support, scores, reach, error


def _score(
    sample: Design, problem: Problem, goals: list[Goal], found: list[Estimate]
) -> tuple[Array, float]:
    """The columns' KKT scores, and the spread of the last goal's derivatives."""
    scores, standard = np.zeros(problem.n_columns), problem.folds[0].standardization
    evaluated = sample.evaluate(problem.loss, problem.points(goals, found))
    for goal, sums in zip(goals, evaluated, strict=True):
        np.maximum(scores, problem.scores(goal.alpha, standard.gradient(sums)), out=scores)
    return scores, sums.residual_rms
