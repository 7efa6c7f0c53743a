"""The fit of a few columns without a penalty, and the anchors around it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.penalties.base import Penalty
from dprox.solvers.inner.column_unpenalised import ZERO_EIGENVALUE
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.precise import Cancellation, PreciseColumns
from dprox.solvers.outcome import Status
from dprox.solvers.path.cancellation import correlations
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import nearly_singular
from dprox.solvers.problem.task import Task, has_precise_solver

TOL = 1e-10
# Enough to show that a minimum exists. Without one, each step adds about 1 to some margins.
_PRECISE_TOL, _PRECISE_STEPS = 1e-6, 25
_RUNAWAY = 3.0  # how far those steps must move a margin, for no gain, to show that there is none
_ANCHOR_DISTANCE = 0.1  # of a fold's margin scale: near enough for gradients to be almost linear


class FreeFit(NamedTuple):
    points: Points  # one for each fold
    needs_precision: bool  # only the precise solver can fit these columns
    unbounded: tuple[int, ...]  # the folds in which no minimum exists
    separating: Array  # the columns whose coefficients then grow without end


class FreeColumns:
    """All the columns of a design, which is usually a view of a few."""

    def __init__(self, design: Design, task: Task, folds: list[Fold]) -> None:
        self._design, self._task, self._folds = design, task, folds
        self._few = design.shape[1] <= design.limits.gram_columns() // task.width
        self._varying = np.flatnonzero(folds[0].standardization.variance > 0)
        self._correlations = None
        if self._few and len(self._varying) > 1:
            self._correlations = correlations(design, folds[0], self._varying)

    def fit(self, constraint: Penalty) -> FreeFit:
        design, columns = self._design, np.arange(self._design.shape[1])
        problem = Problem(self._task.loss, constraint, self._folds, TOL, max_iter=200)
        goals = [Goal(index, 0.0) for index in range(len(self._folds))]
        found = KeptColumns(design).solve(problem, goals, {})
        unbounded = [goal for goal in goals if found[goal].status is Status.UNBOUNDED]
        precise, cancellation = PreciseColumns(design), Cancellation.BY_DESIGN
        examinable = self._few and has_precise_solver(problem)
        if examinable and self._correlations is not None and nearly_singular(self._correlations):
            cancellation = precise.cancellation(problem)
        # The loss only seems to be level along the difference of columns that nearly cancel, and
        # along a column whose spread is mostly a code in a few rows.
        doubted = unbounded if cancellation is Cancellation.BY_DESIGN else goals
        needs_precision, separating = False, NO_COLUMNS
        if examinable and doubted and len(columns):
            brief = replace(problem, tol=_PRECISE_TOL, max_iter=_PRECISE_STEPS)
            for goal, closer in precise.solve(brief, doubted, found).items():
                fold = self._folds[goal.fold]
                gained = closer.value < found[goal].value - _PRECISE_TOL * fold.null_objective
                running = NO_COLUMNS if gained else self._running(fold, found[goal], closer)
                better = gained or cancellation is Cancellation.NEAR
                if goal in unbounded and len(running):
                    separating = np.union1d(separating, running)
                elif goal in unbounded or (better and closer.iterations < _PRECISE_STEPS):
                    found[goal], needs_precision = closer._replace(status=None), True
        folds = tuple(goal.fold for goal in unbounded if found[goal].status is Status.UNBOUNDED)
        points = problem.points(goals, [found[goal] for goal in goals]).on(columns)
        return FreeFit(points, needs_precision, folds, separating)

    def anchors(self, centres: Points, skipped: tuple[int, ...] = ()) -> Points:
        """A small step to each side of each fold's optimum, along uncorrelated directions.

        A coupled loss needs one side only, since a step in all classes at once changes nothing.
        """
        task, directions, groups = self._task, self._directions(), [centres[:0]]
        for index, fold in enumerate(self._folds):
            if index in skipped:
                continue
            standard = fold.standardization
            lengths = np.append(standard.variance, float(standard.intercept_varies))
            live = lengths > 0
            # Every anchor's gradient bends the same way, so many of them must be nearer.
            distance = _ANCHOR_DISTANCE * fold.margin_scale
            lengths[live] = distance / np.sqrt(lengths[live] * np.count_nonzero(live))
            steps = np.kron((directions * lengths)[live], np.eye(task.width))
            steps = steps.reshape(-1, len(lengths), task.width)
            steps = steps if task.loss.coupled else np.concatenate([steps, -steps])
            groups.append(standard.decode(standard.encode(centres, index) + steps, index))
        return Points.joined(*groups)

    def _directions(self) -> Array:
        """The inverse root of the correlations: of all whitenings, the nearest to the axes."""
        directions = np.eye(self._design.shape[1] + 1)
        if self._correlations is not None:
            sizes, axes = np.linalg.eigh(self._correlations)
            roots = np.sqrt(np.where(sizes > ZERO_EIGENVALUE * sizes[-1], sizes, 1.0))
            directions[np.ix_(self._varying, self._varying)] = axes / roots @ axes.T
        return directions

    def _running(self, fold: Fold, before: Estimate, after: Estimate) -> Array:
        """The columns whose coefficients moved on. No margin moves by more than `moves`."""
        deviations = np.sqrt(fold.standardization.variance * self._design.shape[0])
        moves = np.abs(after.x - before.x)[:-1].max(axis=1) * deviations
        return np.flatnonzero(moves > max(_RUNAWAY, moves.max() / 100))
