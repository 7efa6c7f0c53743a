"""Newton's method for columns that nearly cancel, such as a start and an end time.

A Gram matrix loses their difference, and so does a float64 margin. Here margins are summed in twice
the precision, and the curvature is a QR factor of the weighted columns.

Even so the gradient at the best float64 point can exceed alpha, since the last bit of a coefficient
moves it that much. The certificate therefore takes the gradient after one more Newton step. That
is the slope of a plane below the loss if the loss is quadratic, and otherwise if the step hardly
moves any margin. The plane lies half the step's squared length below the point.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.losses import Squared
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.solvers.inner.active_groups import minimise_groups
from dprox.solvers.inner.active_set import DEPENDENT, minimise
from dprox.solvers.inner.lockstep import Answer, together
from dprox.solvers.outcome import Status
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import SMALLEST_TOL, Problem
from dprox.solvers.problem.requests import PreciseGradients
from dprox.solvers.problem.rounding import EPSILON, over_thresholds
from dprox.solvers.smooth import Evaluation

_MOST_STEPS = 150  # a row at 1e9 can take thirty to leave the curved part of a logistic loss
_SMALL_MOVE = 0.01  # of a typical residual: no margin moves further in the certificate's step
_WEAK = 1e-5  # a singular value of unit columns, whose square a Gram matrix hardly resolves
_VAST = 1e12  # beside values this large, unpenalised columns may only seem to be dependent

# A solver yields a fold and a point, and is sent the sums there and the curvature's factor.
_PreciseSteps = Generator[tuple[int, Array], tuple[Sums, Array], Answer]


class Cancellation(Enum):
    BY_DESIGN = auto()  # exactly, as all levels of a category do, which is harmless
    NEAR = auto()
    UNKNOWN = auto()  # to the last digits of vast values, which may yet differ


@dataclass(frozen=True)
class PreciseColumns:
    """A subproblem on a view of some columns, for a convex penalty on coordinates or on groups."""

    design: Design

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        paths, problem = by_fold(goals), _with_free_intercept(problem)
        origins = [(fold, problem.folds[fold].origin) for fold in paths]
        at_origins = self._evaluate(replace(problem, loss=Squared()), origins, factored=True)
        solvers = {
            fold: _PreciseNewton(problem, fold, self.design.shape[0], *answer)
            for fold, answer in zip(paths, at_origins, strict=True)
        }
        if problem.loss.quadratic:  # the model is the loss itself, so all goals step at once
            steps = [s for fold, path in paths.items() for s in solvers[fold].from_model(path)]
        else:
            steps = [solvers[fold].along(path, starts) for fold, path in paths.items()]
        factored = not problem.loss.quadratic
        solved = together(steps, lambda asked: self._evaluate(problem, asked, factored))
        return {goal: estimate for own in solved for goal, estimate in own.items()}

    def cancellation(self, problem: Problem) -> Cancellation:
        """Of columns whose Gram matrix is singular, in fold 0. Takes a pass."""
        fold, width = problem.folds[0], problem.width
        standard, squared = fold.standardization, replace(problem, loss=Squared())
        ((_, factor),) = self._evaluate(squared, [(0, fold.origin)], factored=True)
        live = np.append(standard.variance > 0, standard.centred)
        factor = factor[:, ::width][:, live]
        norms = np.linalg.norm(factor, axis=0)
        _, sizes, axes = np.linalg.svd(factor / norms, full_matrices=False)
        magnitudes = np.append(standard.magnitude * standard.scale, 1.0)[live]
        weak = sizes < _WEAK
        if (sizes > DEPENDENT * (np.abs(axes) @ (magnitudes / norms)))[weak].any():
            return Cancellation.NEAR
        vast = (np.abs(axes[weak]) @ (magnitudes >= _VAST) > _WEAK).any()
        return Cancellation.UNKNOWN if vast else Cancellation.BY_DESIGN

    def _evaluate(
        self, problem: Problem, asked: Sequence[tuple[int, Array]], factored: bool
    ) -> Iterator[tuple[Sums, Array]]:
        standards = [problem.folds[fold].standardization for fold, _ in asked]
        points = [
            standard.decode(x[None], k) for standard, (k, x) in zip(standards, asked, strict=True)
        ]
        centres = np.array([standard.mean for standard in standards]) if factored else None
        limits, size = self.design.limits, problem.folds[0].origin.size
        most = max(limits.hessian_entries // size**2, 1) if factored else limits.points
        for first in range(0, len(points), most):
            batch = Points.joined(*points[first : first + most])
            own = None if centres is None else centres[first : first + most]
            yield from self.design.sweep(PreciseGradients(problem.loss, batch, own))[0]


def _with_free_intercept(problem: Problem) -> Problem:
    """Where columns nearly cancel, centring them is not exact enough to fix the intercept."""
    folds = []
    for fold in problem.folds:
        standard = replace(fold.standardization, intercept_varies=fold.standardization.centred)
        folds.append(replace(fold, standardization=standard, dominant=None))
    return replace(problem, folds=folds)


class _PreciseNewton:
    """For one fold, given the least-squares sums at its origin and their factor."""

    def __init__(self, problem: Problem, number: int, n_rows: int, sums: Sums, factor: Array):
        self._problem, self._number, self._fold = problem, number, problem.folds[number]
        self._n_rows, self._origin_sums = n_rows, sums
        standard = self._fold.standardization
        self._scales = self._per_entry(standard.scale, 1.0)
        self._live = self._per_entry(standard.variance > 0, standard.intercept_varies)
        self._magnitudes = self._per_entry(standard.magnitude, 1.0)
        self._unweighted = factor / self._scales
        self._minimise: Callable[..., tuple[Array, Array]] = minimise
        blocks = problem.penalty_at(1.0, number).block_form(len(self._fold.origin))
        self._centring = np.empty((0, self._fold.origin.size))
        if blocks and blocks.groups is not None:
            self._minimise = partial(minimise_groups, np.repeat(blocks.groups, problem.width))
            if problem.loss.coupled:
                # A group's norm is least if a column's coefficients sum to zero over the classes.
                # The loss is flat along that sum, so these rows keep rounding from moving it.
                sizes = np.sqrt(np.append(standard.variance, 0.0))
                self._centring = np.kron(np.diag(sizes), np.ones(problem.width))

    def from_model(self, path: Sequence[Goal]) -> Iterator[_PreciseSteps[Starts]]:
        """A solver for each goal, from the minimiser of the model at the origin."""
        x = origin = self._fold.origin
        for goal in path:
            x = self._moved(goal, origin, self._step(goal, origin, self._origin_sums, None, x)[0])
            yield self.along([goal], {goal: Estimate(np.arange(len(x) - 1), x)})

    def along(self, path: Sequence[Goal], starts: Starts) -> _PreciseSteps[Starts]:
        solved, x = {}, self._fold.origin
        for goal in path:
            x = starts[goal].padded(len(x) - 1) if goal in starts else x
            solved[goal] = yield from self._solve(goal, x)
            self._problem.note(goal, solved[goal])
            x = solved[goal].x
        return solved

    def _solve(self, goal: Goal, x: Array) -> _PreciseSteps[Estimate]:
        problem, fold = self._problem, self._fold
        penalty, damping, last_gain = problem.penalty_at(goal.alpha, goal.fold), 0.0, np.inf
        sums, factor = yield self._number, x
        if not sums.value + penalty.value(x) <= 2 * fold.null_objective + fold.gap_floor:
            sums, factor = yield self._number, (x := fold.origin)
        most, count = min(_MOST_STEPS, problem.max_iter), 0
        while True:
            count += 1
            weighted = self._unweighted if problem.loss.quadratic else factor / self._scales
            weighted = np.vstack([weighted, self._centring])
            step, slope = self._step(goal, x, sums, weighted, x)
            objective, gain = sums.value + penalty.value(x), _square(weighted @ step)
            noise = SMALLEST_TOL / 10 * fold.null_objective + problem.coefficient_rounding(fold, x)
            local = problem.loss.quadratic or self._move(step) <= _SMALL_MOVE * fold.margin_scale
            settled = gain <= 100 * noise or last_gain / 4 < gain <= 1e4 * noise
            if (local and settled) or count >= most or not np.isfinite(gain):
                break
            if damping:
                damped = np.vstack([weighted, np.sqrt(damping * fold.curvature) * self._unweighted])
                step = self._step(goal, x, sums, damped, x)[0]
            length, last_gain = 1.0, gain
            while length > 1e-40:
                trial = self._moved(goal, x, length * step)
                answer = yield self._number, trial
                rise = answer[0].value + penalty.value(trial) - objective
                if rise <= 100 * noise or problem.loss.quadratic:
                    x, (sums, factor) = trial, answer
                    break
                length *= 0.3 if rise < objective else 0.01
            # Where few rows have curvature, as with the Huber loss, undamped steps go too far.
            damping = damping / 100 if length > 0.01 else max(100 * damping, 1e-4)
        rounding = gain + noise + self._hidden_gain(goal, x, sums, weighted)
        point = Evaluation(x, sums.value, slope if local else fold.standardization.gradient(sums))
        if local:  # anchors, which are sums in float64, serve only a solve that was cut short
            problem = replace(problem, folds=[replace(fold, anchors=())] * len(problem.folds))
        proof = problem.certify(goal, penalty, point, rounding=rounding)
        failure = Status.MAX_ITER if count >= problem.max_iter else Status.IMPRECISE
        status = Status.CONVERGED if proof.converged else failure
        return Estimate(np.arange(len(x) - 1), *point, sums.part_losses, proof, status, count)

    def _step(
        self, goal: Goal, x: Array, sums: Sums, factor: Array | None, start: Array
    ) -> tuple[Array, Array]:
        """The step to the model's minimiser, as a vector, and the model's gradient there."""
        factor = self._unweighted if factor is None else factor
        gradient, noise = (
            self._fold.standardization.gradient(sums).ravel(),
            self._gradient_noise(sums),
        )
        if not (np.isfinite(factor).all() and np.isfinite(gradient).all()):
            return np.full(x.size, np.nan), gradient.reshape(x.shape)
        form = self._form(goal)
        step, slope = self._minimise(factor, x.ravel(), gradient, noise, form, start.ravel())
        return step, (slope * self._live).reshape(x.shape)

    def _move(self, step: Array) -> float:
        """No row's margins move further than the root of the sum of all their squares."""
        by_class = step.reshape(-1, self._problem.width)
        if self._problem.loss.coupled:  # a step in all classes at once changes nothing
            by_class = by_class - by_class.mean(axis=1, keepdims=True)
        return float(np.sqrt(_square(self._unweighted @ by_class.ravel()) * self._n_rows))

    def _moved(self, goal: Goal, x: Array, step: Array) -> Array:
        form = self._form(goal)
        return np.clip(x.ravel() + step, form.lower, form.upper).reshape(x.shape)

    def _form(self, goal: Goal) -> CoordinateForm:
        """For each entry of x. Those that change no margin stay where the origin has them."""
        origin = self._fold.origin
        form = _coordinate_form(self._problem.penalty_at(goal.alpha, goal.fold), len(origin))
        l1, l2, *bounds = (np.repeat(values, origin.shape[1]) for values in form)
        return CoordinateForm(l1, l2, *(np.where(self._live, b, origin.ravel()) for b in bounds))

    def _gradient_noise(self, sums: Sums) -> Array:
        return 4 * EPSILON * self._magnitudes * sums.residual_rms

    def _hidden_gain(self, goal: Goal, x: Array, sums: Sums, factor: Array) -> float:
        """What a step could gain from the gradient's rounding error.

        For each entry the penalty limits that (see `rounding`), and so does the curvature that
        the entries with larger errors leave it.
        """
        fold, form, errors = self._fold, self._form(goal), self._gradient_noise(sums)
        penalty, width = self._problem.penalty_at(goal.alpha, goal.fold), x.shape[1]
        ratios = over_thresholds(penalty, errors[:-width:width], width, fold.null_objective)
        ratios = self._per_entry(ratios, np.inf)
        order = np.flatnonzero((form.lower < form.upper) & (errors > 0))
        order = order[np.argsort(-ratios[order], kind="stable")]
        pivots = np.diagonal(np.linalg.qr(factor[:, order], mode="r")) ** 2 + form.l2[order]
        by_curvature = errors[order] ** 2 / pivots
        by_penalty = ratios[order] ** 2 * sums.value + errors[order] * np.abs(x.ravel()[order])
        # Unpenalised columns are often dependent by design, as are all levels of a category.
        dependent = pivots <= (DEPENDENT * self._magnitudes[order]) ** 2
        modest = (self._magnitudes * self._scales)[order] < _VAST
        by_design = np.isinf(ratios[order]) & dependent & modest
        return float(np.fmin(by_curvature, by_penalty)[~by_design].sum())

    def _per_entry(self, of_columns: Array, of_intercept: float) -> Array:
        return np.repeat(np.append(of_columns, of_intercept), self._problem.width)


def _coordinate_form(penalty: Penalty, size: int) -> CoordinateForm:
    """Under a group penalty, each coordinate's L1 weight is that of its group."""
    if form := penalty.coordinate_form(size):
        return form
    blocks = penalty.block_form(size)
    assert blocks is not None
    excluded = np.isinf(blocks.slopes)
    bound = np.where(excluded, 0.0, np.inf)
    return CoordinateForm(np.where(excluded, 0.0, blocks.slopes), np.zeros(size), -bound, bound)


def _square(vector: Array) -> float:
    return float(vector @ vector)
