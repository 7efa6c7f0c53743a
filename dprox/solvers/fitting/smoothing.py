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
from dprox.solvers.fista import fista
from dprox.solvers.fitting.baseline import Task
from dprox.solvers.fitting.continuation import data_solver
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.problem import DataSmooth, Estimate, Goal, Problem
from dprox.solvers.loop import Outcome, State, run
from dprox.solvers.outcome import Record, Status
from dprox.solvers.restricted.newton import Newton
from dprox.solvers.smooth import Evaluation

_NO_COLUMNS = np.empty(0, np.intp)
_BASELINE_WIDTH = 0.01  # of a typical residual, as are the next two
_FIRST_WIDTH = 0.3
_LAST_WIDTH = 1e-13
_SHRINK = 0.35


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
        return solve(goal, x, max_iter)._replace(iterations=self._spent)

    def _stages(
        self, goal: Goal, max_iter: int, penalty: Penalty, x: Array
    ) -> Generator[State, None, Status]:
        problem, fold = self._problem, self._fold
        scale = fold.reach / (fold.spread or 1.0)
        width, tol, guesses = _FIRST_WIDTH * scale, 1e-2, [x]
        wider, error = None, np.inf
        while width > _LAST_WIDTH * scale:
            tol = max(tol, problem.tol / 2)
            stage = replace(problem, loss=smoothed(problem.loss, width), tol=tol)
            smooth = DataSmooth(self._design, stage, goal.fold)
            start = _lowest(smooth, penalty, guesses).x
            outcome = self._solve(stage, goal, smooth, penalty, start, max_iter - self._spent)
            self._spent += max(outcome.n_iter, 1)
            x = outcome.x
            # Once the rows at the kink have settled, the solution is linear in the width.
            drift = 0.0 if wider is None else (x - wider) * (x != 0) * _SHRINK / (1 - _SHRINK)
            state = self._unsmoothed(smooth, penalty, outcome.state.point, width, x + drift)
            proof = problem.certify(goal, penalty, state.point, state.slack)
            before, error = error, proof.gap or proof.stationarity or 0.0
            if outcome.status is not Status.CONVERGED and error >= before:
                return outcome.status  # cut short, or lost in rounding: the last stage stands
            yield state
            if self._spent >= max_iter:
                return Status.MAX_ITER
            guesses, share = [x], state.slack / (fold.null_objective or 1.0)
            # The wider problem is the easier one: leave it only once its smoothing is the error.
            if tol <= max(share, problem.tol / 2) or outcome.status is not Status.CONVERGED:
                guesses.append(x + (1 - _SHRINK) * drift)
                wider, width, share = x, _SHRINK * width, _SHRINK * share
            tol = min(tol, _SHRINK * share)
        return Status.STALLED

    def _unsmoothed(
        self, smooth: DataSmooth, penalty: Penalty, point: Evaluation, width: float, sharp: Array
    ) -> State:
        """The better of this point and a guess at width zero, over the plane from this point."""
        height = point.value + width * smooth.sums(point.x).spread ** 2 / 2
        best = _lowest(self._exact, penalty, [point.x, sharp])
        slack = best.value - height - float(np.vdot(point.gradient, best.x - point.x))
        return State(best._replace(gradient=point.gradient), slack=max(slack, 0.0))

    def _solve(
        self, stage: Problem, goal: Goal, smooth: DataSmooth, penalty: Penalty, x: Array, most: int
    ) -> Outcome[State]:
        too_wide = x[:-1].size > self._design.limits.hessian and penalty.entry_strength(x) is None
        if penalty.convex and not too_wide:
            states = Newton(self._design, stage, goal.fold, smooth)(penalty, x)
        else:
            states = fista(smooth, penalty, x, scaling=_levelled(self._fold.scaling))
        return run(
            states,
            lambda state: stage.certify(goal, penalty, state.point),
            max_iter=most,
            patience=50,
        )


def _lowest(smooth: DataSmooth, penalty: Penalty, points: list[Array]) -> Evaluation:
    return min(smooth(points), key=lambda point: point.value + penalty.value(point.x))


def _levelled(scaling: Array) -> Array:
    """Equal steps for columns of like spread. They keep x in the span of the rows of wide data;
    outside it only the penalty curves the objective, and progress is slow."""
    typical = np.median(scaling)
    return typical * 16.0 ** np.round(np.log2(scaling / typical) / 4)
