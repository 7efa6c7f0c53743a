"""When a working-set fit turns to the precise solver, and how it goes on there."""

from dataclasses import replace

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.path.cancellation import cancelling_columns, require_independent_columns
from dprox.solvers.path.loop import solve_path
from dprox.solvers.path.null_model import NullModel
from dprox.solvers.path.precautions import Precautions
from dprox.solvers.path.route import (
    ALL_COLUMNS,
    DESCENDING,
    Solver,
    choose_route,
    largest_precise_set,
)
from dprox.solvers.path.select import Selector
from dprox.solvers.path.state import PathState
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import Imprecise
from dprox.solvers.problem.scores import grow
from dprox.solvers.problem.task import has_precise_solver, selects

_WITHOUT_GRAM = Solver.NEWTON, *DESCENDING


class Precision:
    """`prepare`, `examine` and the solvers raise `Imprecise` if the fit must go on by `solve`."""

    def __init__(self, precautions: Precautions, null_model: NullModel) -> None:
        self._design, self._progress = precautions.design, precautions.progress
        self._precautions, self._null_model = precautions, null_model
        self._available = has_precise_solver(precautions.task) and not null_model.unbounded
        self._in_use = False
        self._update()

    def prepare(self) -> Problem:
        """The problem for the next stage."""
        self._update()
        if self._available and (self._precautions.cancelling or self._null_model.needs_precision):
            raise Imprecise
        return self.problem

    def examine(self, selector: Selector) -> Array:
        """Once all goals are closed: the columns that cancel, and that no solver can resolve."""
        design, problem = self._design, self.problem
        fits = problem.n_columns * problem.width <= largest_precise_set(design.limits)
        if not (fits and (problem.escalates or problem.precise)):
            return cancelling_columns(design, problem, self._progress)
        # The other solvers have examined their own matrices.
        if problem.escalates and selector.solver(np.arange(problem.n_columns)) in _WITHOUT_GRAM:
            require_independent_columns(design, problem, self._progress)
        return NO_COLUMNS

    def solve(self, goals: list[Goal], scores: Array) -> None:
        """Start again, on a set that holds every column whose rounding errors could matter."""
        design, progress, self._in_use = self._design, self._progress, True
        design.drop_views()
        self._update()
        problem, limits, scores = self.problem, design.limits, np.nan_to_num(scores)
        alpha, columns = goals[-1].alpha, np.arange(problem.n_columns)
        sparse = selects(problem, np.array([alpha]), len(columns))
        route = choose_route(design.shape, limits, problem, 1, sparse)
        if route.name != ALL_COLUMNS and len(columns) > 2 * limits.first_set:
            stiff = problem.stiff_columns(problem.folds[0], problem.penalty_at(alpha))
            stiff = np.union1d(stiff, problem.penalty.free(len(columns)))
            columns = grow(stiff, scores, 1, limits.first_set, limits.first_set, problem.penalty)
        selector = Selector(design, route, problem, len(goals))
        state = PathState(design, problem, goals, progress.reopened, scores, progress)
        solve_path(selector, state, selector.fill(columns).run(design), trusted=False).close()

    def _update(self) -> None:
        self._precautions.update()
        problem = self._precautions.problem
        escalates = self._available and not self._in_use
        self.problem: Problem = replace(problem, escalates=escalates, precise=self._in_use)
