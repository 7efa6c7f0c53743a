"""Certifying one alpha after another on cached columns, each from the solutions before it."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_kernels import extrapolated, moving_margins, penalty_value
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.inner.column_model import KernelOffer, ModelSolver
from dprox.solvers.inner.column_newton import LOOSEST_VIOLATION, ColumnNewton, StallWatch
from dprox.solvers.inner.column_unpenalised import Unpenalised
from dprox.solvers.inner.continuation import with_recession
from dprox.solvers.inner.newton import is_hopeless
from dprox.solvers.inner.turns import Turns
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem.goals import Estimate, Goal, Starts
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.problem.screening import certify_screened
from dprox.solvers.problem.standardization import WithIntercept

REPORTED_SCORE = 0.9  # Columns above this KKT score are returned with their gradient.
# Columns whose forecast score is above this take part in the Newton steps. In default CV it costs a
# second round for a tenth of the alphas on mice and a hundredth on text, and saves more than that.
_ACTIVE_SCORE = 0.99
# While a column outside the support scores this high, the set at most triples in a round, and each
# round takes the violation down by only so much: its solution will not last.
_FAR_SCORE, _FAR_FORCING, _FIRST_COLUMNS = 2.0, 0.03, 256
_MANY_STEPS = 50  # for one goal: three or four are usual, and a dozen from a cold start
# A lone fit of so few coordinates goes on to this gap, since that takes a step or two.
_POLISHED, _POLISHED_GAP = 400, 1e-10
_MOST_SEARCHING = 150  # steps that may go to finding the support, and do not count as many
_GAP_SHARE = 0.9  # of the allowed gap to aim for; nine alphas in ten then need a single round


class _Solved(NamedTuple):
    alpha: float
    x: Array
    rows: RowLosses
    gradient: Array | None


class ColumnPath:
    """Solves goals of one fold, in order. Points are transposed, as `ColumnLoss` takes them."""

    def __init__(
        self,
        problem: Problem,
        fold: int,
        loss: ColumnLoss,
        room: int,
        polishes: bool,
        turns: Turns,
        offer: KernelOffer | None,
    ) -> None:
        self._problem, self._fold, self._loss = problem, problem.folds[fold], loss
        self._polishes, self._room, self._turns = polishes, room, turns
        self._models = ModelSolver(loss, room, self._fold.null_objective, turns, offer)
        self._solved: list[_Solved] = []  # the last two
        self._unpenalised: Unpenalised | None = None

    def resume(self, earlier: Starts) -> None:
        """Carry on from solutions that were found on other columns, or by another solver."""
        for goal, estimate in earlier.items():
            x = np.ascontiguousarray(estimate.padded(self._problem.n_columns).T)
            rows = self._loss.at(self._loss.margins(self._loss.whole, x))
            self._solved.append(_Solved(goal.alpha, x, rows, None))

    def solve(self, goal: Goal, start: Estimate | None) -> tuple[Estimate, Array]:
        """The solution, and the loss of each row there."""
        problem, penalty = self._problem, self._problem.penalty_at(goal.alpha, goal.fold)
        form = np.array(penalty.coordinate_form(problem.n_columns + 1))
        given = start and np.ascontiguousarray(start.padded(problem.n_columns).T)
        first, rows, expected = self._start(goal.alpha, form, given)
        if not goal.alpha:  # which leaves every column unpenalised, and has no gap to tighten
            self._unpenalised = Unpenalised(self._loss, self._fold)
        elif self._unpenalised is None:
            self._unpenalised = Unpenalised.of(self._loss, self._fold, form, self._room)
        parts = self._loss, self._models, self._unpenalised
        newton = ColumnNewton(*parts, self._fold, form, first, rows)
        self._models.begin_goal(problem.width)
        spent = start.iterations if start else 0
        limit = max(problem.max_iter - spent, 1)
        found, gradient = self._solve_in_rounds(goal, penalty, form, newton, expected, limit)
        if not goal.alpha:
            whole = found._replace(x=newton.point().T)
            found = with_recession(problem, goal, self._loss, whole, first.T)._replace(x=found.x)
        self._solved = [
            *self._solved[-1:],
            _Solved(goal.alpha, newton.point(), newton.rows, gradient),
        ]
        return found._replace(iterations=spent + max(newton.steps, 1)), newton.rows.losses

    def _solve_in_rounds(
        self,
        goal: Goal,
        penalty: WithIntercept,
        form: Array,
        newton: ColumnNewton,
        gradient: Array,
        limit: int,
    ) -> tuple[Estimate, Array]:
        """Solve on the columns that are likely to matter, look at all, and repeat if need be."""
        problem, scores = self._problem, self._scores(penalty, gradient)
        wanted, progress, searching = np.inf, StallWatch(), 0
        while True:
            columns, far = active_columns(newton.point(), scores, _ACTIVE_SCORE, penalty)
            newton.work_on(columns, _moving(newton.point(), gradient, form, columns))
            wanted = min(wanted, self._enough_violation(newton))
            aim = max(wanted, _FAR_FORCING * newton.violation) if far else wanted
            before = newton.steps
            newton.run(aim, min(limit, before + _MANY_STEPS))
            gradient = self._whole_gradient(newton, penalty)
            scores = self._scores(penalty, gradient)
            found = self._estimate(newton, gradient, scores)
            proof = certify_screened(problem, goal, penalty, found, gradient.T, scores)
            error, allowed = proof.gap, problem.allowed_gap(self._fold, proof.objective)
            if error is None:
                error, allowed = proof.stationarity or 0.0, problem.tol
            status = _verdict(proof, exhausted=newton.steps >= limit)
            growing = not status and (far or _left_out(newton, gradient, form, scores))
            # Steps that find the support from a far start say nothing of rounding.
            searching += min(newton.steps - before, _MANY_STEPS // 2) * growing
            if not status and newton.steps - min(searching, _MOST_SEARCHING) > _MANY_STEPS:
                problem.suspect_rounding(self._fold, penalty)
            if not status and is_hopeless(problem, self._fold, penalty, newton.steps):
                status = Status.IMPRECISE
            if not status and (progress.has_stalled(error, proof.objective) or not error > 0):
                status = Status.STALLED
            if status:
                return found._replace(certificate=proof, status=status), gradient
            if not growing:
                wanted = min(wanted, newton.violation) * min(max(0.5 * allowed / error, 0.01), 0.5)

    def _estimate(self, newton: ColumnNewton, gradient: Array, scores: Array) -> Estimate:
        x, rows = newton.point(), newton.rows
        kept = np.flatnonzero((scores > REPORTED_SCORE) | x[:, :-1].any(axis=0))
        places = np.concatenate((kept, [-1]))
        chi_square = self._loss.chi_square(rows)
        return Estimate(kept, x.T[places], rows.value, gradient.T[places], chi_square=chi_square)

    def _start(
        self, alpha: float, form: Array, given: Array | None
    ) -> tuple[Array, RowLosses, Array]:
        """The best of a few guesses, its loss, and a forecast of the solution's gradient."""
        loss, guesses, expected = self._loss, [], None

        def guess(x: Array) -> None:
            x = np.ascontiguousarray(np.minimum(np.maximum(x, form[2]), form[3]))
            guesses.append((x, loss.at(loss.margins(loss.whole, x))))

        if self._solved:
            earlier, last = self._solved[0], self._solved[-1]
            guesses.append((last.x, last.rows))
            stride, last_stride = last.alpha - alpha, earlier.alpha - last.alpha
            expected = last.gradient
            if 0 < stride <= 1.5 * last_stride:  # A Lasso's path is straight between breakpoints.
                ratio = stride / last_stride
                x, held = extrapolated(last.x, earlier.x, ratio, form)
                margins = last.rows.margins + ratio * (last.rows.margins - earlier.rows.margins)
                if held.any():
                    margins += loss.margins(loss.whole, held)
                guesses.append((x, loss.at(margins)))
                expected = None
                if last.gradient is not None and earlier.gradient is not None:
                    expected = last.gradient + ratio * (last.gradient - earlier.gradient)
        if given is not None and not (self._solved and np.array_equal(given, last.x)):
            guess(given)
        if not guesses or not np.isfinite(guesses[0][1].value):
            guess(self._fold.origin.T)
        objectives = [rows.value + penalty_value(form, x) for x, rows in guesses]
        x, rows = guesses[np.fmin(objectives, np.inf).argmin()]
        return x, rows, loss.gradient(loss.whole, rows) if expected is None else expected

    def _whole_gradient(self, newton: ColumnNewton, penalty: WithIntercept) -> Array:
        """On all cached columns. Those below `REPORTED_SCORE` may get a bound in its place."""
        loss, unknown = self._loss, np.ones(self._problem.n_columns, bool)
        gradient = np.zeros((self._problem.width, len(unknown) + 1))
        gradient[:, newton.at.places] = newton.gradient
        unknown[newton.at.subset.lines] = ~newton.at.moving[:, :-1].all(axis=0)
        rest = loss.subset(np.flatnonzero(unknown))
        if (rough := loss.rough_gradient(rest, newton.rows)) is not None:
            gradient[:, rest.lines] = rough[:, :-1]
            rest = loss.subset(
                np.flatnonzero(unknown & ~(self._scores(penalty, gradient) <= REPORTED_SCORE))
            )
        with self._turns.given_up():
            gradient[:, rest.lines] = loss.gradient(rest, newton.rows)[:, :-1]
        return gradient

    def _scores(self, penalty: WithIntercept, gradient: Array) -> Array:
        scores = penalty.entry_strength(-gradient.T)
        return np.full(self._problem.n_columns, np.inf) if scores is None else scores

    def _enough_violation(self, newton: ColumnNewton) -> float:
        """A guess. Shrinking the dual point by 1 - v adds v times the objective to the gap.

        The tighter bound for least squares and log losses leaves only the penalty's share of that.
        """
        objective = newton.objective()
        cost = max(
            objective - self._loss.tight_gap * newton.rows.value, 1e-3 * self._fold.null_objective
        )
        allowed = _GAP_SHARE * self._problem.allowed_gap(self._fold, objective)
        if self._polishes and np.count_nonzero(newton.at.moving) <= _POLISHED:
            allowed = min(allowed, _POLISHED_GAP * self._fold.null_objective)
        return min(allowed / cost, LOOSEST_VIOLATION) if cost > 0 else LOOSEST_VIOLATION


def active_columns(
    x: Array, scores: Array, bar: float, penalty: WithIntercept
) -> tuple[Array, bool]:
    """The support and the columns that score above the bar, and whether x is far from the solution.

    While it is, only the best of those columns are taken.
    """
    used = x[:, :-1].any(axis=0) | (scores == np.inf)
    if not (scores[~used] > _FAR_SCORE).any():
        return np.flatnonzero(used | (scores > bar)), False
    support = np.flatnonzero(used)
    return grow(support, scores, bar, 0, 2 * len(support) + _FIRST_COLUMNS, penalty), True


def _moving(x: Array, gradient: Array, form: Array, columns: Array) -> Array:
    """The margins of these columns and of the intercept. Most matter for only a few classes."""
    return moving_margins(x, gradient, form[0], columns, _ACTIVE_SCORE * (len(x) > 1))


def _left_out(newton: ColumnNewton, gradient: Array, form: Array, scores: Array) -> bool:
    """Whether a coordinate that the steps held at zero should move."""
    places, moving = newton.at.places, newton.at.moving
    violating = np.abs(gradient.take(places, 1)) > form[0, places]
    return bool(count_outside(scores, 1, places[:-1]) or (violating & ~moving).any())


def _verdict(proof: Certificate, exhausted: bool) -> Status | None:
    if proof.converged:
        return Status.CONVERGED
    if proof.imprecise:
        return Status.IMPRECISE
    if not np.isfinite(proof.objective):
        return Status.NON_FINITE
    return Status.MAX_ITER if exhausted else None
