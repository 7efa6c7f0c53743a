"""Solving one fold's goals on a quadratic that the driver holds."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.fista import fista
from dprox.solvers.inner import homotopy
from dprox.solvers.inner.blocks import descend_blocks
from dprox.solvers.inner.continuation import along_paths, feasible
from dprox.solvers.inner.coordinate import Accuracy, descend
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.loop import State, run
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem.goals import Estimate, Goal, Starts
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import Imprecise, nearly_singular
from dprox.solvers.smooth import Evaluation

_FEW_GOALS = 8
_EPOCHS_BETWEEN_GAPS = 500
_FAR_START = 1e4  # the largest KKT score, from which a start needs alphas in between
_STAGE_ITERATIONS, _STAGE_VIOLATION = 200, 0.05  # for each of those
_CROWDED = 0.7  # of the rows: a support from which descents slow down
_CHEAP_PIVOTS = 1200  # columns, up to which a long path's breakpoints cost less than its descents
_Descent = Callable[[Evaluation, Accuracy, int], tuple[Evaluation, int]]


class LeastSquares:
    def __init__(
        self, model: Quadratic, problem: Problem, path: Sequence[Goal], n_rows: int
    ) -> None:
        self._n_rows = n_rows
        self._model = model
        self._problem = problem
        self._path = path
        self._columns = np.arange(problem.n_columns)
        self._unit = problem.penalty_at(1.0, path[0].fold).coordinate_form(problem.n_columns + 1)
        self._epochs = 0
        self._last_alpha = np.inf

    def solve(self, starts: Starts, n_rows: float, threads: int) -> Starts:
        self._require_independent_free_columns()
        followed = self._followed(starts, threads) if self._suits_homotopy(starts, n_rows) else {}
        rest = [goal for goal in self._path if goal not in followed or not followed[goal].status]
        descended = along_paths(self._problem, rest, starts | followed, lambda fold: self._descend)
        return followed | dict(descended)

    def _require_independent_free_columns(self) -> None:
        """No penalty limits what the matrix may have lost of the differences between them.

        Those that are free at every alpha were examined with the null model.
        """
        problem, hessian = self._problem, self._model.hessian
        if self._path[-1].alpha and getattr(problem.penalty, "strength", 1):
            return
        free = problem.penalty_at(self._path[-1].alpha).free(len(hessian))
        free = free[np.diagonal(hessian)[free] > 0]
        few = 1 < len(free) < self._n_rows / 2
        if problem.escalates and few and nearly_singular(hessian[np.ix_(free, free)]):
            raise Imprecise

    def _certify(self, goal: Goal, penalty: Penalty, point: Evaluation) -> Certificate:
        rounding = self._problem.gram_rounding(goal, point, self._n_rows)
        return self._problem.certify(goal, penalty, point, rounding=rounding)

    def _suits_homotopy(self, starts: Starts, n_rows: float) -> bool:
        size, last = self._problem.n_columns, starts.get(self._path[-1])
        if size <= _CHEAP_PIVOTS:
            return size > n_rows or len(self._path) > _FEW_GOALS
        return size > n_rows and (last is None or len(last.support) > _CROWDED * n_rows)

    def _followed(self, starts: Starts, threads: int) -> Starts:
        """Solutions from the homotopy. Those that are not certified have no status."""
        problem, unit, model = self._problem, self._unit, self._model
        if not (
            unit and problem.width == 1 and self._path[-1].alpha > 0 and homotopy.has_kinks(unit)
        ):
            return {}
        xs = homotopy.follow(model, unit, np.array([goal.alpha for goal in self._path]), threads)
        followed = {}
        for goal, point in zip(self._path, model.at_each(xs), strict=False):
            proof = self._certify(goal, problem.penalty_at(goal.alpha, goal.fold), point)
            if proof.objective <= model.centre.value or proof.converged:
                status = Status.CONVERGED if proof.converged else None
                spent = starts[goal].iterations if goal in starts else 0
                followed[goal] = Estimate(self._columns, *point, None, proof, status, spent + 1)
        return followed

    def _descend(self, goal: Goal, x: Array, max_iter: int) -> Estimate:
        problem, self._epochs = self._problem, 0
        penalty = problem.penalty_at(goal.alpha, goal.fold)
        x = feasible(problem, goal, penalty, x)
        if self._unit is None and self._last_alpha > 10 * goal.alpha:
            x = self._approached(goal, x, max_iter)
        self._last_alpha = goal.alpha
        states: Iterator[State]
        if descent := self._descent(penalty):
            states = self._descents(goal, penalty, self._model([x])[0], descent, max_iter)
        else:
            states = fista(self._model, penalty, x, scaling=problem.folds[goal.fold].scaling)
        outcome = run(
            states,
            lambda state: self._certify(goal, penalty, state.point),
            max_iter=max_iter,
            check_every=1 if descent else 5,
        )
        verdict = outcome.certificate, outcome.status, self._epochs or outcome.n_iter
        return Estimate(self._columns, *outcome.state.point, None, *verdict)

    def _descent(self, penalty: Penalty) -> _Descent | None:
        """Descent by coordinates or by blocks, if the penalty has a form for it."""
        size, polish = (
            self._problem.n_columns + 1,
            self._problem.folds[self._path[0].fold].may_cancel,
        )
        if form := penalty.coordinate_form(size):
            return partial(descend, self._model, form, polish=len(self._path) <= _FEW_GOALS)
        blocks = penalty.block_form(size)
        return blocks and partial(descend_blocks, self._model, blocks, polish=polish)

    def _approached(self, goal: Goal, x: Array, max_iter: int) -> Array:
        """From a start for a far larger alpha, solve roughly for some alphas in between.

        A descent would first fit the data with every column, and then drop them at a rate of
        alpha. Under MCP or SCAD it would keep many, and end on a worse stationary point.
        """
        problem, fold = self._problem, self._problem.folds[goal.fold]
        ratios = problem.scores(goal.alpha, self._model.gradient(x))
        farthest = ratios[np.isfinite(ratios)].max(initial=0.0)
        ratio, most = 10.0 if problem.penalty.convex else 2.0, min(_STAGE_ITERATIONS, max_iter)
        if farthest < (_FAR_START if problem.penalty.convex else ratio):
            return x
        rough = Accuracy(fold.null_objective + fold.gap_floor, _STAGE_VIOLATION)
        for power in range(int(math.log(farthest, ratio)) - 1, 0, -1):
            penalty = problem.penalty_at(goal.alpha * ratio**power, goal.fold)
            if descent := self._descent(penalty):
                x = descent(self._model([x])[0], rough, most)[0].x
            else:
                states = fista(self._model, penalty, x, scaling=fold.scaling)
                x = deque(islice(states, most), 1)[0].point.x
        return x

    def _descents(
        self, goal: Goal, penalty: Penalty, point: Evaluation, descent: _Descent, most: int
    ) -> Generator[State, None, Status]:
        """Ever closer points. A Lasso's gap is about its violation times twice its penalty."""
        fold, threshold = self._problem.folds[goal.fold], np.inf
        null = fold.null_objective + fold.gap_floor
        while threshold > 1e-17 and self._epochs < most:
            held = penalty.value(point.x)
            allowed = self._problem.allowed_gap(fold, point.value + held)
            spare = null if fold.anchors or not goal.alpha else np.sqrt(allowed * null)
            threshold = min(threshold / 10, 0.5 * allowed / (2 * held + spare))
            epochs = min(most - self._epochs, _EPOCHS_BETWEEN_GAPS)
            point, taken = descent(point, Accuracy(null, threshold), epochs)
            self._epochs += taken
            threshold *= 10 if taken == epochs else 1  # it was not reached, so it holds again
            yield State(point)
        return Status.MAX_ITER if self._epochs >= most else Status.STALLED
