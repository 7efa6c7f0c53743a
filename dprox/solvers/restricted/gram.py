"""Least squares on a working set, from its Gram matrix alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.continuation import Starts
from dprox.solvers.fitting.design import Design, Moments, Points, Sums
from dprox.solvers.fitting.problem import Goal, Problem, by_fold
from dprox.solvers.restricted.factor import Factor, copy_submatrix
from dprox.solvers.restricted.least_squares import LeastSquares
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
            losses = np.einsum("pkm,km->p", products, mix) / 2
            sums, value = np.tensordot(shares, products, 1), float(shares @ losses)
            gradient = sums[self.lead :] + self.shift[:, None] * sums[0]
            yield Sums(losses, value, gradient, sums[0], np.sqrt(2 * abs(value)))

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solved: Starts = {}
        for fold, path in by_fold(goals).items():
            solver = LeastSquares(self._model(problem, fold), problem, path, self.design.shape[0])
            own = solver.solve(starts, self._n_rows(fold), self.design.limits.driver_threads)
            del solver  # the next fold's matrices take its place
            if self.fold is None:
                xs = np.stack([estimate.x for estimate in own.values()])
                losses = self._part_losses(problem.folds[fold].frame.decode(xs, fold))
                own = {
                    g: e._replace(part_losses=v)
                    for (g, e), v in zip(own.items(), losses, strict=True)
                }
            solved |= own
        return solved

    def _n_rows(self, fold: int) -> float:
        """About how many the fold trains on."""
        return self.design.shape[0] * float(np.mean(self.design.shares[fold] > 0))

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
        # A loss can come out below zero by as much as rounding, which the gap allows for.
        return np.abs(np.reshape(squares, (-1, *mixes.shape[:2])).sum(axis=2).T / 2)

    def _model(self, problem: Problem, index: int) -> Quadratic:
        fold = problem.folds[index]
        hessian = np.empty((len(fold.origin), len(fold.origin)))
        fold.frame.products(self.scatter, self._shares(index), self.shift, hessian)
        (sums,) = self.evaluate(fold.frame.decode(fold.origin[None], index))
        centre = Evaluation(fold.origin, sums.value, fold.frame.gradient(sums))
        return Quadratic(centre, Factor(hessian))


def _bordered(scatter: Array, rows: Array, border: Array) -> Array:
    """These rows and columns of each matrix, extended by the border's rows and their mirror."""
    known, size = len(rows), border.shape[2]
    grown = np.empty((len(scatter), size, size))
    for whole, old, new in zip(grown, scatter, border, strict=True):
        copy_submatrix(old, rows, rows, whole)
        whole[known:], whole[:known, known:] = new, new[:, :known].T
    return grown
