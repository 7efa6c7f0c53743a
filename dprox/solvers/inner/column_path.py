"""Certifying one alpha after another on cached columns, each from the solutions before it."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.inner.column_newton import ColumnNewton, StallWatch
from dprox.solvers.inner.continuation import moved_within_signs, with_recession
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.problem.standardization import WithIntercept
from dprox.solvers.smooth import Evaluation

REPORTED_SCORE = 0.9  # Columns above this KKT score are returned with their gradient.
# Columns whose forecast score is above this take part in the Newton steps. On genotypes, text and
# dense columns, times differ by under 15% from 0.7 to 0.93.
_ACTIVE_SCORE = 0.85
# While a column outside the support scores this high, the set at most triples in a round, and each
# round takes the violation down by only so much: its solution will not last.
_FAR_SCORE, _FAR_FORCING, _FIRST_COLUMNS = 2.0, 0.03, 256
_MANY_STEPS = 50  # for one goal: three or four are usual, and a dozen from a cold start
_GAP_SHARE = 0.9  # of the allowed gap to aim for; nine alphas in ten then need a single round


class _Solved(NamedTuple):
    alpha: float
    x: Array
    rows: RowLosses
    gradient: Array


class ColumnPath:
    """Solves goals of one fold, in order. Points are transposed, as `ColumnLoss` takes them."""

    def __init__(self, problem: Problem, fold: int, loss: ColumnLoss) -> None:
        self._problem, self._fold, self._loss = problem, problem.folds[fold], loss
        self._solved: list[_Solved] = []  # the last two

    def solve(self, goal: Goal, start: Estimate | None) -> tuple[Estimate, Array]:
        """The solution, and the loss of each row there."""
        problem, penalty = self._problem, self._problem.penalty_at(goal.alpha, goal.fold)
        form = np.array(penalty.coordinate_form(problem.n_columns + 1))
        given = start and np.ascontiguousarray(start.padded(problem.n_columns).T)
        first, rows, expected = self._start(goal.alpha, penalty, form, given)
        newton = ColumnNewton(self._loss, self._fold, form, first, rows)
        spent = start.iterations if start else 0
        limit = max(problem.max_iter - spent, 1)
        point, scores, certificate, status = self._certify(goal, penalty, newton, expected, limit)
        x, gradient = point.x, point.gradient
        whole = Estimate(NO_COLUMNS, x, certificate=certificate, status=status)
        whole = with_recession(problem, goal, self._loss, whole, first.T)
        self._solved = [*self._solved[-1:], _Solved(goal.alpha, x.T, newton.rows, gradient.T)]
        kept = np.flatnonzero((scores > REPORTED_SCORE) | x[:-1].any(axis=1))
        places, steps = np.append(kept, -1), spent + max(newton.steps, 1)
        found = Estimate(
            kept,
            x[places],
            point.value,
            gradient[places],
            None,
            whole.certificate,
            whole.status,
            steps,
        )
        return found, newton.rows.losses

    def _certify(
        self, goal: Goal, penalty: WithIntercept, newton: ColumnNewton, expected: Array, limit: int
    ) -> tuple[Evaluation, Array, Certificate, Status]:
        """Solve on the columns that are likely to matter, look at all, and repeat if need be."""
        problem, scores = self._problem, self._scores(penalty, expected)
        wanted, progress = np.inf, StallWatch()
        while True:
            columns, far = _choose_columns(newton.point(), scores, penalty)
            newton.work_on(columns)
            wanted = min(wanted, self._enough_violation(newton))
            aim = max(wanted, _FAR_FORCING * newton.violation) if far else wanted
            newton.run(aim, min(limit, newton.steps + _MANY_STEPS))
            gradient = self._whole_gradient(newton, penalty)
            point = Evaluation(newton.point().T, newton.rows.value, gradient.T)
            proof, scores = problem.certify(goal, penalty, point), self._scores(penalty, gradient)
            error, allowed = proof.gap, problem.allowed_gap(self._fold, proof.objective)
            if error is None:
                error, allowed = proof.stationarity or 0.0, problem.tol
            if proof.converged:
                return point, scores, proof, Status.CONVERGED
            if proof.imprecise:
                return point, scores, proof, Status.IMPRECISE
            if not np.isfinite(proof.objective):
                return point, scores, proof, Status.NON_FINITE
            if newton.steps >= limit:
                return point, scores, proof, Status.MAX_ITER
            if newton.steps > _MANY_STEPS:
                problem.suspect_rounding(self._fold, penalty)
            if progress.has_stalled(error, proof.objective) or not error > 0:
                return point, scores, proof, Status.STALLED
            if not far and np.delete(scores, columns).max(initial=0) <= 1:
                wanted = min(wanted, newton.violation) * np.clip(0.5 * allowed / error, 0.01, 0.5)

    def _start(
        self, alpha: float, penalty: WithIntercept, form: Array, given: Array | None
    ) -> tuple[Array, RowLosses, Array]:
        """The best of a few guesses, its loss, and a forecast of the solution's gradient."""
        loss, guesses, expected = self._loss, [], None

        def guess(x: Array, near: Array | float = 0.0, margins: Array | float = 0.0) -> None:
            """Only the columns in which x differs from a point with known margins are read."""
            x = np.clip(x, *form[2:])
            guesses.append((x, loss.at(margins + loss.margins(loss.whole, x - near))))

        if self._solved:
            earlier, last = self._solved[0], self._solved[-1]
            guesses.append((last.x, last.rows))
            stride, last_stride = last.alpha - alpha, earlier.alpha - last.alpha
            expected = last.gradient
            if 0 < stride <= 1.5 * last_stride:  # A Lasso's path is straight between breakpoints.
                ratio = stride / last_stride
                move = ratio * (last.x - earlier.x)
                margins = last.rows.margins + ratio * (last.rows.margins - earlier.rows.margins)
                guess(moved_within_signs(last.x.T, move.T).T, last.x + move, margins)
                expected = last.gradient + ratio * (last.gradient - earlier.gradient)
        if given is not None:
            guess(given)
        if not guesses or not np.isfinite(guesses[0][1].value):
            guess(self._fold.origin.T)
        objectives = [rows.value + penalty.value(x.T) for x, rows in guesses]
        x, rows = guesses[np.nan_to_num(objectives, nan=np.inf).argmin()]
        return (
            np.ascontiguousarray(x),
            rows,
            loss.gradient(loss.whole, rows) if expected is None else expected,
        )

    def _whole_gradient(self, newton: ColumnNewton, penalty: WithIntercept) -> Array:
        """Exact, but where a bound on it is quicker and has a KKT score that is not reported."""
        loss, unknown = self._loss, np.ones(self._problem.n_columns, bool)
        gradient = np.zeros((self._problem.width, len(unknown) + 1))
        unknown[newton.columns] = False
        rest = loss.subset(np.flatnonzero(unknown))
        if (rough := loss.rough_gradient(rest, newton.rows)) is not None:
            gradient[:, rest.lines] = rough[:, :-1]
            rest = loss.subset(
                np.flatnonzero(unknown & ~(self._scores(penalty, gradient) <= REPORTED_SCORE))
            )
        gradient[:, rest.lines] = loss.gradient(rest, newton.rows)[:, :-1]
        gradient[:, np.append(newton.columns, -1)] = newton.gradient
        return gradient

    def _scores(self, penalty: WithIntercept, gradient: Array) -> Array:
        scores = penalty.entry_strength(-gradient.T)
        return np.full(self._problem.n_columns, np.inf) if scores is None else scores

    def _enough_violation(self, newton: ColumnNewton) -> float:
        """A guess. Shrinking the dual point by 1 - v adds v times the objective to the gap.

        The tighter bound for least squares leaves only the penalty's share of that.
        """
        objective = newton.objective()
        cost = max(
            objective - self._loss.quadratic * newton.rows.value, 1e-3 * self._fold.null_objective
        )
        allowed = _GAP_SHARE * self._problem.allowed_gap(self._fold, objective)
        return min(allowed / cost, 0.01) if cost > 0 else 0.01


def _choose_columns(x: Array, scores: Array, penalty: WithIntercept) -> tuple[Array, bool]:
    """The support and the columns likely to join it, and whether x is far from the solution."""
    used = np.flatnonzero(x[:, :-1].any(axis=0) | (scores == np.inf))
    far = count_outside(scores, _FAR_SCORE, used) > 0
    most = 2 * len(used) + _FIRST_COLUMNS if far else len(scores)
    return grow(used, scores, _ACTIVE_SCORE, 0, most, penalty), far
