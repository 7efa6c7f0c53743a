"""Losses with a kink: solve ever sharper smoothed problems, and certify against the true one.

The smoothed loss's derivative u at a row is a slope of the true loss nearby. The line with that
slope lies `width * u^2 / 2` above the smoothed loss, and meets the true one at every row that is
not in the rounded part. So the gap falls faster than the width.
"""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers.baseline import Task
from dprox.solvers.continuation import data_solver
from dprox.solvers.design import Design, Points
from dprox.solvers.fista import fista
from dprox.solvers.loop import Outcome, State, run
from dprox.solvers.newton import Newton
from dprox.solvers.outcome import Record, Status
from dprox.solvers.problem import DataSmooth, Estimate, Goal, Problem
from dprox.solvers.smooth import Evaluation

_NO_COLUMNS = np.empty(0, np.intp)
_BASELINE_WIDTH = 0.01  # of a typical residual, as are the next two
_FIRST_WIDTH = 0.3
_LAST_WIDTH = 1e-13
_SHRINK = 0.2


def smoothed(loss: Loss, width: float) -> Loss:
    """The loss's smoothed form or, if it has none, the loss itself."""
    return loss.smoothed(width) or loss


def softened(design: Design, task: Task) -> Task:
    """The task with its kink just rounded: good enough for starts, scales and the alpha grid."""
    if task.loss.smooth:
        return task
    level = np.zeros(task.width)
    if task.fit_intercept and not task.loss.classifies:
        level += design.target_shift
    guess = Points(_NO_COLUMNS, np.empty((1, 0, task.width)), level[None], np.zeros(1, np.intp))
    (sums,) = design.restrict(_NO_COLUMNS)().evaluate(task.loss, guess)
    residual = sums.value / sums.spread**2 if sums.value > 0 and sums.spread > 0 else 1.0
    return replace(task, loss=smoothed(task.loss, _BASELINE_WIDTH * residual))


class Smoothing:
    """The `Solver` of one fold. Its history has a record for each width."""

    def __init__(
        self, design: Design, problem: Problem, fold: int, report: Callable[[Record], None]
    ) -> None:
        self._design = design
        self._problem = problem
        self._fold = problem.folds[fold]
        self._exact = DataSmooth(design, problem, fold)
        self._report = report
        self._spent = 0

    def __call__(self, goal: Goal, x: Array, max_iter: int) -> Estimate:
        self._spent = 0
        stages = partial(self._stages, goal, max_iter)
        solve = data_solver(self._problem, self._exact, stages, self._report)
        return replace(solve(goal, x, max_iter), iterations=self._spent)

    def _stages(
        self, goal: Goal, max_iter: int, penalty: Penalty, x: Array
    ) -> Generator[State, None, Status]:
        problem, fold = self._problem, self._fold
        scale = fold.reach / (fold.spread or 1.0)
        width, tol, guesses, wider = _FIRST_WIDTH * scale, 1e-2, [x], None
        while width > _LAST_WIDTH * scale:
            tol = max(tol, problem.tol / 2)
            stage = replace(problem, loss=smoothed(problem.loss, width), tol=tol)
            smooth = DataSmooth(self._design, stage, goal.fold)
            start = min(smooth(guesses), key=lambda p: p.value + penalty.value(p.x)).x
            outcome = self._solve(stage, goal, smooth, penalty, start, max_iter - self._spent)
            self._spent += max(outcome.n_iter, 1)
            if wider is not None and outcome.status is Status.MAX_ITER:
                return Status.MAX_ITER  # a stage that was cut short proves less than the last
            yield (state := self._unsmoothed(smooth, outcome.state.point, width))
            if self._spent >= max_iter:
                return Status.MAX_ITER
            x, share = outcome.x, state.slack / (fold.null_objective or 1.0)
            guesses = [x]
            # The wider problem is the easier one: leave it only once its smoothing is the error.
            if tol <= max(share, problem.tol / 2) or outcome.status is not Status.CONVERGED:
                if wider is not None:  # with the rows at the kink settled, x is linear in the width
                    guesses.append(x + _SHRINK * (x - wider))
                wider, width, share = x, _SHRINK * width, _SHRINK * share
            tol = min(tol, _SHRINK * share)
        return Status.STALLED

    def _unsmoothed(self, smooth: DataSmooth, point: Evaluation, width: float) -> State:
        """The true loss at this point, with the plane that the smoothed one puts below it."""
        plane = point.value + width * smooth.sums(point.x).spread ** 2 / 2
        value = self._exact([point.x])[0].value
        return State(point._replace(value=value), slack=max(value - plane, 0.0))

    def _solve(
        self, stage: Problem, goal: Goal, smooth: DataSmooth, penalty: Penalty, x: Array, most: int
    ) -> Outcome[State]:
        too_wide = x.size > self._design.limits.gram and penalty.entry_strength(x) is None
        if penalty.convex and not too_wide:
            states = Newton(self._design, stage, goal.fold, smooth)(penalty, x)
        else:
            states = fista(smooth, penalty, x, scaling=_levelled(self._fold.scaling))
        return run(states, lambda state: stage.certify(goal, penalty, state.point), max_iter=most)


def _levelled(scaling: Array) -> Array:
    """Equal steps for columns of like spread. They keep x in the span of the rows of wide data;
    outside it only the penalty curves the objective, and progress is slow."""
    typical = np.median(scaling)
    return typical * 16.0 ** np.round(np.log2(scaling / typical) / 4)
