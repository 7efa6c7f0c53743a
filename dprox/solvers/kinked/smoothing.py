"""Losses with a kink: solve ever sharper smoothed problems, and certify against the true one.

The smoothed loss's derivative u at a row is a slope of the true loss nearby. The line with that
slope lies `width * u^2 / 2` above the smoothed loss, and meets the true one at every row that is
not in the rounded part. So the gap falls faster than the width. Once few rows are rounded,
`NearRows` finishes exactly, if the penalty and the memory allow.
"""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses.base import Loss
from dprox.losses.clipped import ClippedTargets
from dprox.solvers.fista import fista
from dprox.solvers.inner import newton
from dprox.solvers.inner.continuation import feasible, with_recession
from dprox.solvers.inner.lockstep import Answer
from dprox.solvers.kinked.near_rows import NearRows, Question
from dprox.solvers.kinked.search import Search
from dprox.solvers.loop import above, run
from dprox.solvers.outcome import Record, Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sums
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


def softened(design: Design, task: Task) -> Loss:
    """The loss with its kink just rounded: good enough for starts, scales and the alpha grid."""
    if task.loss.smooth:
        return task.loss
    return smoothed(task.loss, _BASELINE_WIDTH * _null_width(design, task))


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


class AtWidth(NamedTuple):
    """Questions about the loss smoothed to a width, which is zero for the true loss."""

    width: float
    loss: Loss
    questions: list[newton.Question]


Steps = Generator[AtWidth | Question, Any, Answer]


class Smoothing:
    """Solves the goals of one fold. Its history has a record for each width and each finish."""

    def __init__(
        self,
        design: Design,
        problem: Problem,
        fold: int,
        report: Callable[[Record], None],
        near_rows: NearRows | None,
    ) -> None:
        self._near_rows = near_rows
        self._design = design
        self._problem = problem
        self._fold, self._number = problem.folds[fold], fold
        self._report = report
        first = problem.folds[0]  # folds at the same width share their products
        self._scale = first.margin_scale / (first.residual_rms or 1.0)
        self._first_stage = _FIRST_WIDTH * self._scale, _FIRST_TOL
        self._last_miss = np.inf  # how far the last goal's margins were from their start

    def solve(self, goal: Goal, x: Array, max_iter: int) -> Steps[Estimate]:
        """A generator for `lockstep`."""
        problem, search = self._problem, Search(self._problem, goal, max_iter, self._report)
        x = feasible(problem, goal, search.penalty, x)
        # No smoothing is needed if all rows can be fetched, or all that a path's start misses.
        if self._near_rows and self._near_rows.has_plane:
            tried = yield from self._near_rows.after_last(search, x, self._last_miss)
            # The margins have then far to go, and Newton steps would crawl at a narrow width.
            if tried and not search.status:
                self._first_stage = _FIRST_WIDTH * self._scale, _FIRST_TOL
        elif self._near_rows and self._near_rows.takes_all(search.penalty, x):
            width = _BASELINE_WIDTH * self._scale
            plane = _plane(*(yield from self._lowest(width, search, [x])), width)
            yield from self._near_rows.after_smoothing(search, plane, width)
        if not search.status:
            yield from self._stages(search, x)
        found, variance = search.result(), self._fold.standardization.variance
        self._last_miss = float(np.sqrt(np.append(variance, 1.0) @ np.square(found.x - x)).max())
        exact = DataSmooth(self._design, problem, goal.fold)
        return with_recession(problem, goal, exact, found, [x, *(e.x for e in search.best[1:])][-1])

    def _stages(self, search: Search, x: Array) -> Steps[None]:
        problem, null = self._problem, self._fold.null_objective or 1.0
        (width, tol), guesses, wider, failures = self._first_stage, [x], None, 0
        while width > _LAST_WIDTH * self._scale and failures < _MOST_FAILURES:
            tol = max(tol, problem.tol / 2)
            outcome, plane = yield from self._stage(search, width, tol, guesses)
            search.iterations_left -= max(outcome.iterations, 1)
            # The anchors lie below the true loss, but may lie above a stage's. Its gap then falls
            # below zero near its solution, which is as good a sign to go on.
            x, failed = outcome.x, outcome.status not in (Status.CONVERGED, Status.IMPRECISE)
            # Once the rows at the kink have settled, the solution is linear in the width.
            drift = 0.0 if wider is None else (x - wider) * (x != 0) * _SHRINK / (1 - _SHRINK)
            point, sums = yield from self._lowest(0.0, search, [x, x + drift])
            search.offer(state := above(plane, point), sums.part_losses)
            if self._near_rows and search.status is Status.CONVERGED:
                self._near_rows.keep(plane, width)
            may_finish = None if search.status else self._near_rows
            if may_finish and (yield from may_finish.after_smoothing(search, plane, width)):
                self._first_stage = width, tol  # the next alpha need not start any wider
            if search.status:
                return
            guesses, share, failures = [x], state.slack / null, failures + failed
            # The wider problem is the easier one: leave it only once its smoothing is the error.
            if tol <= max(share, problem.tol / 2) or failed:
                guesses.append(x + (1 - _SHRINK) * drift)
                wider, width, share = x, _SHRINK * width, _SHRINK * share
            tol = min(tol, _SHRINK * share)

    def _stage(
        self, search: Search, width: float, tol: float, guesses: list[Array]
    ) -> Steps[tuple[Estimate, Evaluation]]:
        """The solution of the smoothed problem, and its plane."""
        goal, penalty, most = search.goal, search.penalty, search.iterations_left
        stage = replace(self._smoothed(width), tol=tol, note=lambda goal, estimate: None)
        smooth, limits = DataSmooth(self._design, stage, goal.fold), self._design.limits
        (x, *_), sums = yield from self._lowest(width, search, guesses)
        smooth.record([x], [sums])
        too_wide = x[:-1].size > limits.gram_columns() and penalty.entry_strength(x) is None
        if penalty.convex and not too_wide:
            steps = newton.Newton(stage, goal.fold, smooth).solve(goal, x, most, _PATIENCE)
            found = yield from _at_width(steps, width, stage.loss)
        else:  # with passes of its own
            outcome = run(
                fista(smooth, penalty, x, scaling=_levelled(self._fold.scaling)),
                lambda state: stage.certify(goal, penalty, state.point),
                max_iter=most,
                patience=_PATIENCE,
            )
            found = Estimate(
                NO_COLUMNS, outcome.x, status=outcome.status, iterations=outcome.n_iter
            )
        return found, _plane(smooth([found.x])[0], smooth.sums(found.x), width)

    def _smoothed(self, width: float) -> Problem:
        loss = self._problem.loss
        return replace(self._problem, loss=smoothed(loss, width) if width else loss)

    def _lowest(
        self, width: float, search: Search, points: list[Array]
    ) -> Steps[tuple[Evaluation, Sums]]:
        stage = self._smoothed(width)
        smooth = DataSmooth(self._design, stage, self._number)
        questions = [newton.Question(smooth.models([x]), None) for x in points]
        sums = [own for own, _ in (yield AtWidth(width, stage.loss, questions))]
        pairs = zip(smooth.record(points, sums), sums, strict=True)
        return min(pairs, key=lambda pair: pair[0].value + search.penalty.value(pair[0].x))


def _at_width(steps: newton.Steps[Estimate], width: float, loss: Loss) -> Steps[Estimate]:
    answer: Any = None
    try:
        while True:
            (answer,) = yield AtWidth(width, loss, [steps.send(answer)])
    except StopIteration as end:
        found: Estimate = end.value
        return found


def _plane(point: Evaluation, sums: Sums, width: float) -> Evaluation:
    """The smoothed loss's tangent, raised until it touches the true loss's lines."""
    return point._replace(value=point.value + width * sums.residual_rms**2 / 2)


def _levelled(scaling: Array) -> Array:
    """Equal steps for columns of like spread. They keep x in the span of the rows of wide data;
    outside it only the penalty curves the objective, and progress is slow."""
    typical = np.median(scaling)
    return typical * 16.0 ** np.round(np.log2(scaling / typical) / 4)
