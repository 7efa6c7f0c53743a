"""Least squares on a working set, from its Gram matrix alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.solvers.fista import fista
from dprox.solvers.fitting.continuation import Solver, Starts, along_paths, feasible
from dprox.solvers.fitting.design import Design, Moments, Points, Sums
from dprox.solvers.fitting.problem import Estimate, Goal, Problem
from dprox.solvers.loop import State, run
from dprox.solvers.outcome import Status
from dprox.solvers.restricted.coordinate import Accuracy, descend
from dprox.solvers.restricted.factor import Factor
from dprox.solvers.restricted.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation


@dataclass(frozen=True)
class Gram:
    """Per part of the rows, the products of `[1, target, columns - shift]` with themselves."""

    design: Design
    columns: Array
    scatter: Array
    fold: int | None = None  # if given, the only part is this fold's mean

    @classmethod
    def request(
        cls, design: Design, columns: Array, old: "Gram | None", fold: int | None = None
    ) -> Callable[[], "Gram"]:
        """Ask for the Gram matrix of these columns; what `old` holds is not computed again."""
        if old is None:
            answer = design.scatter(columns, 0, fold)
            return lambda: cls(design, columns, answer(), fold)
        staying = np.flatnonzero(np.isin(old.columns, columns))
        ordered = np.append(old.columns[staying], np.setdiff1d(columns, old.columns))
        rows = np.append(np.arange(old.lead), old.lead + staying)
        answer = design.scatter(ordered, len(rows), fold)
        return lambda: cls(design, ordered, _bordered(old.scatter, rows, answer()), fold)

    @property
    def lead(self) -> int:
        return self.scatter.shape[1] - len(self.columns)

    @property
    def shift(self) -> Array:
        return self.design.shift[self.columns]

    def moments(self) -> Moments:
        squares = np.diagonal(self.scatter, axis1=1, axis2=2)
        return Moments(self.shift, self.scatter[:, 0, self.lead :], squares[:, self.lead :])

    def evaluate(self, points: Points) -> Iterator[Sums]:
        """Like the design's, for points numbered within these columns."""
        for fold, mix in zip(points.folds, self._mixes(points), strict=True):
            products, shares = self.scatter @ mix, self._shares(fold)
            losses = np.maximum(np.einsum("pkm,km->p", products, mix) / 2, 0)
            sums, value = np.tensordot(shares, products, 1), float(shares @ losses)
            gradient = sums[self.lead :] + self.shift[:, None] * sums[0]
            yield Sums(losses, value, gradient, sums[0], np.sqrt(2 * value))

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        polish = len(goals) <= 8
        pairs = along_paths(problem, goals, starts, lambda f: self._solver(problem, f, polish))
        if self.fold is not None:
            return dict(pairs)
        solved = {}
        for fold, own in groupby(pairs, lambda pair: pair[0].fold):
            own_goals, estimates = zip(*own, strict=True)
            xs = np.stack([estimate.x for estimate in estimates])
            losses = self._part_losses(problem.folds[fold].frame.decode(xs, fold))
            for goal, estimate, part_losses in zip(own_goals, estimates, losses, strict=True):
                solved[goal] = estimate._replace(part_losses=part_losses)
        return solved

    def _shares(self, fold: int) -> Array:
        return self.design.shares[fold] if self.fold is None else np.ones(1)

    def _mixes(self, points: Points) -> Array:
        """For each point, the combination of the scatter's columns that gives its residuals."""
        width = self.lead - 1
        mixes = np.zeros((len(points), self.scatter.shape[1], width))
        shifted = self.shift[points.columns] @ points.coefs
        mixes[:, 0] = points.intercepts + shifted - self.design.target_shift
        mixes[:, 1 : self.lead] = -np.eye(width)
        mixes[:, self.lead + points.columns] = points.coefs
        return mixes

    def _part_losses(self, points: Points) -> Array:
        mixes = self._mixes(points).transpose(0, 2, 1)
        vectors = mixes.reshape(-1, mixes.shape[2])
        squares = [np.einsum("vk,vk->v", vectors @ part, vectors) for part in self.scatter]
        return np.maximum(np.reshape(squares, (-1, *mixes.shape[:2])).sum(axis=2).T / 2, 0)

    def _model(self, problem: Problem, index: int) -> Quadratic:
        fold = problem.folds[index]
        hessian = np.empty((len(fold.origin), len(fold.origin)))
        fold.frame.products(self.scatter, self._shares(index), self.shift, hessian)
        (sums,) = self.evaluate(fold.frame.decode(fold.origin[None], index))
        centre = Evaluation(fold.origin, sums.value, fold.frame.gradient(sums))
        return Quadratic(centre, Factor(hessian))

    def _solver(self, problem: Problem, fold: int, polish: bool) -> Solver:
        model, columns = self._model(problem, fold), np.arange(problem.n_columns)
        unit = problem.penalty_at(1.0).coordinate_form(problem.n_columns + 1)

        def solve(goal: Goal, x: Array, max_iter: int) -> Estimate:
            penalty, epochs = problem.penalty_at(goal.alpha), [0]
            x = feasible(problem, goal, penalty, x)
            form = unit and CoordinateForm(goal.alpha * unit.l1, goal.alpha * unit.l2, *unit[2:])
            if form is None:
                states = fista(model, penalty, x, scaling=problem.folds[fold].scaling)
            else:
                states = _descents(model, problem, goal, penalty, form, x, max_iter, epochs, polish)
            outcome = run(
                states,
                lambda state: problem.certify(goal, penalty, state.point),
                max_iter=max_iter,
                check_every=1 if form else 5,
            )
            iterations = epochs[0] or outcome.n_iter
            point = outcome.state.point
            return Estimate(columns, *point, None, outcome.certificate, outcome.status, iterations)

        return solve


def _descents(
    model: Quadratic,
    problem: Problem,
    goal: Goal,
    penalty: Penalty,
    form: CoordinateForm,
    x: Array,
    max_epochs: int,
    epochs: list[int],
    polish: bool,
) -> Iterator[State]:
    """Ever more accurate points. A Lasso's gap is about its violation times twice its penalty."""
    fold, threshold = problem.folds[goal.fold], np.inf
    allowed, null = problem.allowed_gap(fold), fold.null_objective + fold.gap_floor
    (point,) = model([x])
    while threshold > 1e-17:
        mass = null if fold.anchors or not goal.alpha else np.sqrt(allowed * null)
        threshold = min(threshold / 10, 0.5 * allowed / (2 * penalty.value(point.x) + mass))
        accuracy = Accuracy(null, threshold)
        point, taken = descend(model, form, point, accuracy, max_epochs - epochs[0], polish)
        epochs[0] += taken
        yield State(point)
        if epochs[0] >= max_epochs:
            return Status.MAX_ITER  # type: ignore[return-value]


def _bordered(scatter: Array, rows: Array, border: Array) -> Array:
    """These rows and columns of each matrix, extended by the border's rows and their mirror."""
    known, size = len(rows), border.shape[2]
    grown = np.empty((len(scatter), size, size))
    for whole, old, new in zip(grown, scatter, border, strict=True):
        whole[:known, :known] = old if known == len(old) else old[np.ix_(rows, rows)]
        whole[known:], whole[:known, known:] = new, new[:, :known].T
    return grown
