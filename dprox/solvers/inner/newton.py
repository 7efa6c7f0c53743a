"""Proximal Newton steps: exact gradients from the data, on a model that the driver solves.

Each step minimises the loss's second-order model plus the penalty, and then searches along the way
to that point. It is written as a generator that yields a `Question` wherever it needs a pass, so
that `lockstep` can serve many folds and alphas with one.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

from collections.abc import Generator, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers.certificate import stationarity
from dprox.solvers.fista import fista
from dprox.solvers.inner import line_search
from dprox.solvers.inner.blocks import downhill_minimiser
from dprox.solvers.inner.continuation import by_fista, feasible, safe_start
from dprox.solvers.inner.coordinate import Accuracy, descend
from dprox.solvers.inner.curvature import USUAL_STEPS, Curvature
from dprox.solvers.inner.lockstep import Answer
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.loop import Watch
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients, Hessian
from dprox.solvers.problem.scores import grow
from dprox.solvers.problem.task import Objective, has_block_form, has_coordinate_form
from dprox.solvers.smooth import Evaluation

_FORCING = 0.01  # how far each model is solved, relative to its start
_SMALL_MODEL = 400  # coefficients, up to which it costs little to go much further
_MODEL_EPOCHS = 60
_SMALL_MODEL_EPOCHS = 1000  # enough for a descent that crawls to turn to Newton steps
_MODEL_ITERATIONS = 1000
_MANY_STEPS = 20
_HOPELESS_STEPS = 200  # a hard fit takes 25


class Question(NamedTuple):
    point: Points | None
    hessian: Hessian | None


Steps = Generator[Question, tuple[Sums | None, Array | None], Answer]


def reply(
    design: Design, loss: Loss, questions: Sequence[Question]
) -> list[tuple[Sums | None, Array | None]]:
    """The sums and the Hessian that each question asks for, from one pass."""
    points = [question.point for question in questions if question.point]
    requests = [question.hessian for question in questions if question.hessian]
    sums: Iterator[Sums] = iter(())
    if points:
        sums, answers = design.evaluate_with(Gradients(loss, Points.joined(*points)), requests)
    else:
        answers = design.sweep(*requests)
    hessians = iter(answers)
    return [
        (next(sums) if point else None, next(hessians) if hessian else None)
        for point, hessian in questions
    ]


def largest_model(n_rows: int, objective: Objective) -> float:
    """The coefficients from which FISTA is quicker on the columns than on a matrix made of them."""
    by_blocks = objective.loss.quadratic and has_block_form(objective)
    return np.inf if has_coordinate_form(objective) or by_blocks else max(n_rows / 2, 1024)


def is_hopeless(problem: Problem, fold: Fold, penalty: Penalty, steps: int) -> bool:
    """Whether columns that may cancel hold up a Cox fit, which has no precise solver to turn to."""
    crawls = steps >= _HOPELESS_STEPS and not problem.loss.rowwise
    return crawls and len(problem.stiff_columns(fold, penalty)) > 1


class Newton:
    """Solves goals of one fold, carrying the Hessian from one to the next."""

    def __init__(self, problem: Problem, fold: int, smooth: DataSmooth) -> None:
        design = smooth.design
        self.before = problem.folds[fold].origin  # the point before the last one
        self._limits = design.limits
        self._largest = min(design.limits.gram_columns(), largest_model(design.shape[0], problem))
        self._problem, self._fold = problem, problem.folds[fold]
        self._smooth = smooth
        self._curvature = Curvature(design, problem, fold)
        self._last_two: list[Evaluation] = []  # where the last solves ended
        self._spare: tuple[Hessian, Array] | None = None  # taken in the pass at the present point
        self._renewals = 0

    def solve(self, goal: Goal, x: Array, max_iter: int, patience: int = 200) -> Steps[Estimate]:
        """Continues as FISTA once more columns are in play than a Hessian can hold.

        So it does at once for a penalty that is not convex, unless that has a block form.
        """
        problem, columns, watch = self._problem, np.arange(len(x) - 1), Watch(patience)
        penalty, self._renewals = problem.penalty_at(goal.alpha, goal.fold), 0
        point = yield from self._start(goal, penalty, x)
        self._last_two, self.before = [*self._last_two[-1:], point], point.x
        has_model = penalty.convex or penalty.block_form(len(x)) is not None
        for steps in count():
            proof = problem.certify(goal, penalty, point)
            problem.note(goal, Estimate(columns, point.x, certificate=proof, iterations=steps))
            if status := watch.verdict(proof, Status.MAX_ITER if steps >= max_iter else None):
                break
            if steps == _MANY_STEPS:
                problem.suspect_rounding(self._fold, penalty)
            if is_hopeless(problem, self._fold, penalty, steps):
                status = Status.IMPRECISE
                break
            needed, scores = self._needed(penalty, point)
            if len(needed) * x.shape[1] > self._largest or not has_model:
                found = by_fista(problem, goal.fold, self._smooth)(goal, point.x, max_iter - steps)
                return found._replace(iterations=steps + found.iterations)
            if (reached := (yield from self._step(penalty, point, needed, scores))) is None:
                status = Status.STALLED
                break
            self._curvature.wasted += steps >= USUAL_STEPS
            self.before, point, self._last_two[-1] = point.x, reached, reached
        losses = self._smooth.sums(point.x).part_losses
        return Estimate(columns, *point, losses, proof, status, steps)

    def _start(self, goal: Goal, penalty: Penalty, x: Array) -> Steps[Evaluation]:
        """Near x, unless an extrapolation has made that far worse than a known point."""
        safe, ceiling = safe_start(
            self._fold, penalty, self._last_two[-1] if self._last_two else None
        )
        guess = self._predicted(penalty, feasible(self._problem, goal, penalty, x))
        point = yield from self._at(guess, self._curvature.anticipate(guess, None))
        if point.value + penalty.value(guess) <= ceiling or x is safe:
            return point
        return (yield from self._at(feasible(self._problem, goal, penalty, safe), None))

    def _at(self, x: Array, hessian: Hessian | None) -> Steps[Evaluation]:
        """The evaluation at x. A Hessian that the same pass takes is kept as the spare one."""
        self._spare = None
        if known := self._smooth.known(x):
            return known
        sums, raw = yield Question(self._smooth.models([x]), hessian)
        assert sums
        self._spare = None if hessian is None or raw is None else (hessian, raw)
        return self._smooth.record([x], [sums])[0]

    def _step(
        self, penalty: Penalty, point: Evaluation, needed: Array, scores: Array | None
    ) -> Steps[Evaluation | None]:
        """The next point, or None if even a Hessian from this very point finds no lower one."""
        curvature = self._curvature
        while True:
            if fresh := self._spare is not None and curvature.accepts(self._spare[0]):
                curvature.install(*self._spare)
            if not curvature.serves(needed):
                fresh, self._renewals, curvature.factor = True, self._renewals + 1, None
                curvature.thoroughness *= 1 + (self._renewals > USUAL_STEPS)
                columns = self._with_spare(penalty, needed, scores, point.x.shape[1])
                _, raw = yield Question(None, request := curvature.request(point.x, columns))
                curvature.install(request, raw)
                del raw
            proposal = self._propose(penalty, point)
            reached, length = yield from self._search(penalty, point, proposal)
            curvature.damping = (
                curvature.damping / 2
                if length > line_search.SHORT
                else max(4 * curvature.damping, 1e-4)
            )
            if length < 1:
                self._spare = curvature.factor = None
            if reached is not None:
                curvature.learn(point, reached)
            if reached is not None or fresh:
                return reached

    def _predicted(self, penalty: Penalty, x: Array) -> Array:
        """A start that extends the last two solutions gets its first step without a pass."""
        factor, rows = self._curvature.factor, self._curvature.rows
        if factor is None or len(self._last_two) < 2:
            return x
        earlier, last = self._last_two
        stride, move = last.x - earlier.x, x - last.x
        length = np.vdot(stride, move) / (np.vdot(stride, stride) or 1.0)
        aside = move - length * stride
        if not (0 < length < 2 and np.vdot(aside, aside) < np.vdot(move, move) / 4):
            return x
        gradient = last.gradient + length * (last.gradient - earlier.gradient)
        centre = Evaluation(np.zeros_like(x[rows]), 0.0, gradient[rows])
        gradient[rows] = Quadratic(centre, factor).gradient(aside[rows])
        return self._propose(penalty, Evaluation(x, np.nan, gradient))

    def _needed(self, penalty: Penalty, point: Evaluation) -> tuple[Array, Array | None]:
        """The columns that the next step should move, and every column's KKT score."""
        scores = penalty.entry_strength(-point.gradient)
        if scores is None:
            return np.arange(len(point.x) - 1), None
        used = np.flatnonzero(point.x[:-1].any(axis=1))
        most = max(2 * len(used), self._limits.first_set)
        return grow(used, scores, 1, 0, most, penalty), scores

    def _with_spare(
        self, penalty: Penalty, needed: Array, scores: Array | None, width: int
    ) -> Array:
        """Also the columns that are next to enter, so that the Hessian lasts."""
        if scores is None:
            return needed
        spare = min(len(needed) // 2 + 64, len(needed) // 4 + 200)
        spare = min(spare, self._limits.gram_columns() // width - len(needed))
        return grow(needed, scores, 1, spare, spare, penalty)

    def _propose(self, penalty: Penalty, point: Evaluation) -> Array:
        """The minimiser of the model, roughly."""
        factor, rows = self._curvature.factor, self._curvature.rows
        assert factor is not None
        model = Quadratic(Evaluation(point.x[rows], 0.0, point.gradient[rows]), factor)
        if len(rows) < len(point.x):
            penalty = penalty.restrict(rows[:-1])
        x = point.x.copy()
        small = model.centre.x.size <= _SMALL_MODEL
        accuracy = Accuracy(self._fold.null_objective or 1.0, 1e-14, _FORCING ** (1 + 2 * small))
        effort = accuracy, _SMALL_MODEL_EPOCHS if small else _MODEL_EPOCHS, self._fold.may_cancel
        with self._smooth.design.workers.factoring(int(np.count_nonzero(model.centre.x))):
            if form := penalty.coordinate_form(len(rows)):
                x[rows] = descend(model, form, model.centre, *effort)[0].x
            elif blocks := penalty.block_form(len(rows)):
                x[rows] = downhill_minimiser(model, blocks, *effort)
            else:
                x[rows] = _fista_on(model, penalty, self._fold.scaling[rows])
        return x

    def _search(
        self, penalty: Penalty, point: Evaluation, proposal: Array
    ) -> Steps[tuple[Evaluation | None, float]]:
        """The first point towards the proposal that lowers the objective enough, and how far."""
        move, held = proposal - point.x, penalty.value(point.x)
        slope = min(float(np.vdot(point.gradient, move)) + penalty.value(proposal) - held, 0.0)
        objective, length = point.value + held, 1.0
        noise = self._noise(point.x, objective)
        while length > line_search.SHORTEST and move.any():
            hessian = self._curvature.anticipate(proposal, move) if length == 1 else None
            trial = yield from self._at(
                proposal if length == 1 else point.x + length * move, hessian
            )
            rise = trial.value + penalty.value(trial.x) - objective
            if abs(rise) < line_search.LONG_SUM * noise:
                # Too small to trust, so the gradients measure it.
                climb = np.vdot(point.gradient + trial.gradient, trial.x - point.x) / 2
                rise = float(climb) + penalty.value(trial.x) - held
            if line_search.descends_enough(rise, length, slope, noise):
                return trial, length
            length = line_search.shortened(rise, length, slope)
        return None, 0.0

    def _noise(self, x: Array, objective: float) -> float:
        """The objective's rounding error. Columns far from zero bring that of the margins."""
        fold = self._fold
        cancelled = float(
            (np.abs(fold.standardization.mean / fold.standardization.scale) @ np.abs(x[:-1])).max()
        )
        return line_search.ROUNDING * (
            max(objective, fold.null_objective) + 0.01 * fold.residual_rms * cancelled
        )


def _fista_on(model: Quadratic, penalty: Penalty, scaling: Array) -> Array:
    steps = Metric(penalty, model.centre.x, scaling).scaling
    enough = _FORCING * stationarity(model.centre, penalty, steps)
    states = islice(fista(model, penalty, model.centre.x, scaling=scaling), _MODEL_ITERATIONS)
    for number, state in enumerate(states):
        if number % 5 == 4 and stationarity(state.point, penalty, steps) < enough:
            break
    return state.point.x
