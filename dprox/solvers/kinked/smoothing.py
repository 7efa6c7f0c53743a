"""Losses with a kink: solve ever sharper smoothed problems, and certify against the true one.

The smoothed loss's derivative u at a row is a slope of the true loss nearby. The line with that
slope lies `width * u^2 / 2` above the smoothed loss, and meets the true one at every row that is
not in the rounded part. So the gap falls faster than the width. Once few rows are rounded,
`NearRows` finishes exactly, if the penalty and the memory allow.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses.base import Loss
from dprox.losses.clipped import ClippedTargets
from dprox.penalties.base import Penalty
from dprox.solvers.fista import fista
from dprox.solvers.inner import newton
from dprox.solvers.inner.continuation import data_solver, feasible, with_recession
from dprox.solvers.inner.lockstep import together
from dprox.solvers.kinked.near_rows import Finishing, Iterations, NearRows, Question, error, reply
from dprox.solvers.loop import State, above, run
from dprox.solvers.outcome import Record, Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.task import Task
from dprox.solvers.smooth import Evaluation

_BASELINE_WIDTH = 0.01  # of a typical residual, as are the next two
_FIRST_WIDTH = 0.3
_LAST_WIDTH = 1e-13
_TOO_SHARP = 1e4  # for the Huber loss: a typical deviation of the targets, over delta
_FIRST_TOL = 1e-2
_PATIENCE = 50
_SHRINK = 0.35
_MOST_FAILURES = 3  # stages that are lost in rounding


def smoothed(loss: Loss, width: float) -> Loss:
    """The loss's smoothed form or, if it has none, the loss itself."""
    return loss.smoothed(width) or loss


def softened(design: Design, task: Task) -> Task:
    """The task with its kink just rounded: good enough for starts, scales and the alpha grid."""
    if task.loss.smooth:
        return task
    return replace(task, loss=smoothed(task.loss, _BASELINE_WIDTH * _null_width(design, task)))


def nearly_kinked(design: Design, task: Task) -> bool:
    """Whether a smooth loss bends within so few rows that Newton steps cannot find them."""
    return task.loss.smoothed(1.0) is not None and _null_width(design, task) > _TOO_SHARP


def _null_width(design: Design, task: Task) -> float:
    """The width at which a typical row of the empty model is rounded."""
    level = np.zeros(task.width)
    if task.fit_intercept and not (task.loss.classifies or isinstance(task.loss, ClippedTargets)):
        level += design.target_shift
    guess = Points(NO_COLUMNS, np.empty((1, 0, task.width)), level[None], np.zeros(1, np.intp))
    (sums,) = design.without_columns().evaluate(task.loss, guess)
    return sums.value / sums.residual_rms**2 if sums.value > 0 and sums.residual_rms > 0 else 1.0


class Smoothing:
    """The `GoalSolver` of one fold. Its history has a record for each width and each finish."""

    def __init__(
        self,
        design: Design,
        problem: Problem,
        fold: int,
        report: Callable[[Record], None],
        near_rows: NearRows | None,
    ) -> None:
        self._design = design
        self._problem = problem
        self._fold = problem.folds[fold]
        self._exact = DataSmooth(design, problem, fold)
        self._report = report
        self.near_rows = near_rows
        self._scale = self._fold.margin_scale / (self._fold.residual_rms or 1.0)
        self._first_stage = _FIRST_WIDTH * self._scale, _FIRST_TOL
        self._last_miss = np.inf  # how far the last goal's margins were from their start

    def __call__(self, goal: Goal, x: Array, max_iter: int) -> Estimate:
        return together([self.solve(goal, x, max_iter)], self.reply)[0]

    def reply(self, questions: list[Question]) -> list[Any]:
        assert self.near_rows
        return reply(self.near_rows.access, questions)

    def solve(self, goal: Goal, x: Array, max_iter: int) -> Generator[Question, Any, Estimate]:
        """For `lockstep`, with `reply`. The smoothed stages take their own passes."""
        problem, budget, began = self._problem, Iterations(max_iter), perf_counter()
        finish = yield from self._at_once(goal, x, budget)
        if finish and finish.proof.converged:
            (state, losses, proof), columns = finish, np.arange(problem.n_columns)
            self._report(Record(0, 0.0, perf_counter() - began, *proof[:3], None, False))
            found = Estimate(columns, *state.point, losses, proof, Status.CONVERGED)
            found = with_recession(problem, goal, self._exact, found, x)
        else:
            spent = [finish.state] if finish and budget.left <= 0 else []
            states = partial(self._improving, goal, budget, spent)
            found = data_solver(problem, self._exact, states, self._report)(goal, x, max_iter)
        variance = self._fold.standardization.variance
        self._last_miss = float(np.sqrt(np.append(variance, 1.0) @ np.square(found.x - x)).max())
        return found._replace(iterations=max_iter - budget.left)

    def _at_once(self, goal: Goal, x: Array, budget: Iterations) -> Finishing:
        """No smoothing is needed if all rows can be fetched, or all that a path's start misses."""
        near_rows, penalty = self.near_rows, self._problem.penalty_at(goal.alpha, goal.fold)
        if near_rows is None:
            return None
        x = feasible(self._problem, goal, penalty, x)
        if near_rows.solved:
            return (yield from near_rows.after_last(goal, penalty, x, self._last_miss, budget))
        if not near_rows.takes_all(penalty, x):
            return None
        width = _BASELINE_WIDTH * self._scale
        stage = replace(self._problem, loss=smoothed(self._problem.loss, width))
        plane = _plane(DataSmooth(self._design, stage, goal.fold), x, width)
        return (yield from near_rows.after_smoothing(goal, penalty, plane, width, budget))

    def _improving(
        self, goal: Goal, budget: Iterations, first: list[State], penalty: Penalty, x: Array
    ) -> Generator[State, None, Status]:
        """The states that prove more than those before them."""
        least = None
        for state in chain(first, self._stages(goal, budget, penalty, x)):
            proof = self._problem.certify(goal, penalty, state.point, state.slack)
            if least is None or proof.converged or error(proof) < least:
                least = error(proof)
                yield state
            if budget.left <= 0:
                return Status.MAX_ITER
        return Status.STALLED

    def _stages(
        self, goal: Goal, budget: Iterations, penalty: Penalty, x: Array
    ) -> Iterator[State]:
        problem, null = self._problem, self._fold.null_objective or 1.0
        (width, tol), guesses, wider, failures = self._first_stage, [x], None, 0
        while width > _LAST_WIDTH * self._scale and failures < _MOST_FAILURES:
            tol = max(tol, problem.tol / 2)
            stage = replace(problem, loss=smoothed(problem.loss, width), tol=tol)
            smooth = DataSmooth(self._design, stage, goal.fold)
            start = _lowest(smooth, penalty, guesses).x
            outcome = self._solve(stage, goal, smooth, penalty, start, budget.left)
            budget.left -= max(outcome.iterations, 1)
            # The anchors lie below the true loss, but may lie above a stage's. Its gap then falls
            # below zero near its solution, which is as good a sign to go on.
            x, failed = outcome.x, outcome.status not in (Status.CONVERGED, Status.IMPRECISE)
            plane = _plane(smooth, x, width)
            # Once the rows at the kink have settled, the solution is linear in the width.
            drift = 0.0 if wider is None else (x - wider) * (x != 0) * _SHRINK / (1 - _SHRINK)
            yield (state := above(plane, _lowest(self._exact, penalty, [x, x + drift])))
            if self.near_rows:
                finishing = self.near_rows.after_smoothing(goal, penalty, plane, width, budget)
                if finish := together([finishing], self.reply)[0]:
                    self._first_stage = width, tol  # the next alpha need not start any wider
                    yield finish.state
            guesses, share, failures = [x], state.slack / null, failures + failed
            # The wider problem is the easier one: leave it only once its smoothing is the error.
            if tol <= max(share, problem.tol / 2) or failed:
                guesses.append(x + (1 - _SHRINK) * drift)
                wider, width, share = x, _SHRINK * width, _SHRINK * share
            tol = min(tol, _SHRINK * share)

    def _solve(
        self, stage: Problem, goal: Goal, smooth: DataSmooth, penalty: Penalty, x: Array, most: int
    ) -> Estimate:
        limits, stage = self._design.limits, replace(stage, note=lambda goal, estimate: None)
        too_wide = x[:-1].size > limits.gram_columns() and penalty.entry_strength(x) is None
        if penalty.convex and not too_wide:
            steps = newton.Newton(stage, goal.fold, smooth).solve(goal, x, most, _PATIENCE)
            return together([steps], partial(newton.reply, self._design, stage.loss))[0]
        outcome = run(
            fista(smooth, penalty, x, scaling=_levelled(self._fold.scaling)),
            lambda state: stage.certify(goal, penalty, state.point),
            max_iter=most,
            patience=_PATIENCE,
        )
        return Estimate(NO_COLUMNS, outcome.x, status=outcome.status, iterations=outcome.n_iter)


def _plane(smooth: DataSmooth, x: Array, width: float) -> Evaluation:
    """The smoothed loss's tangent at x, raised until it touches the true loss's lines."""
    (point,) = smooth([x])
    return point._replace(value=point.value + width * smooth.sums(x).residual_rms ** 2 / 2)


def _lowest(smooth: DataSmooth, penalty: Penalty, points: list[Array]) -> Evaluation:
    return min(smooth(points), key=lambda point: point.value + penalty.value(point.x))


def _levelled(scaling: Array) -> Array:
    """Equal steps for columns of like spread. They keep x in the span of the rows of wide data;
    outside it only the penalty curves the objective, and progress is slow."""
    typical = np.median(scaling)
    return typical * 16.0 ** np.round(np.log2(scaling / typical) / 4)
