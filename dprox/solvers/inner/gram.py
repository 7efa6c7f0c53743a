"""Least squares on a working set, from its Gram matrix alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.cholesky import Cholesky, copy_submatrix
from dprox.solvers.inner.least_squares import LeastSquares
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.goals import Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import GramMatrices
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.smooth import Evaluation


@dataclass(frozen=True)
class Gram:
    """For each group of parts, the products of `[1, target, columns - shift]` with themselves."""

    design: Design
    columns: Array
    groups: Array  # groups x parts, 0 or 1
    matrices: Array

    @classmethod
    def extending(
        cls, old: "Gram | None", design: Design, columns: Array, groups: Array
    ) -> tuple[GramMatrices, Callable[[Array], "Gram"]]:
        """The request for these columns, and what makes a `Gram` of its answer.

        What `old` holds for the same groups is not computed again.
        """
        if old is None:
            return GramMatrices(columns, 0, groups), partial(cls, design, columns, groups)
        staying = np.flatnonzero(np.isin(old.columns, columns))
        ordered = np.append(old.columns[staying], np.setdiff1d(columns, old.columns))
        rows = np.append(np.arange(old.lead), old.lead + staying)

        def extended(border: Array) -> "Gram":
            return cls(design, ordered, groups, _bordered(old.matrices, rows, border))

        return GramMatrices(ordered, len(rows), groups), extended

    @property
    def lead(self) -> int:
        return self.matrices.shape[1] - len(self.columns)

    @property
    def shift(self) -> Array:
        return self.design.shift[self.columns]

    def moments(self) -> Moments:
        squares = np.diagonal(self.matrices, axis1=1, axis2=2)
        return Moments(self.shift, self.matrices[:, 0, self.lead :], squares[:, self.lead :])

    def evaluate(self, points: Points) -> Iterator[Sums]:
        """Like the design's, for points numbered within these columns."""
        for fold, mix in zip(points.folds, self._mixes(points), strict=True):
            products, shares = self.matrices @ mix, self._shares(fold)
            losses = np.einsum("pkm,km->p", products, mix) / 2
            sums, value = np.tensordot(shares, products, 1), float(shares @ losses)
            gradient = sums[self.lead :] + self.shift[:, None] * sums[0]
            yield Sums(losses, value, gradient, sums[0], np.sqrt(2 * abs(value)))

    def products(self, standard: Standardization, fold: int) -> Array:
        """The fold's Gram matrix of these columns and the intercept, in its own coordinates."""
        out = np.empty((len(self.columns) + 1,) * 2)
        standard.products(self.matrices, self._shares(fold), self.shift, out)
        return out

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solved: Starts = {}
        for fold, path in by_fold(goals).items():
            solver = LeastSquares(self._model(problem, fold), problem, path, self.design.shape[0])
            own = solver.solve(starts, self._n_rows(fold), self.design.limits.driver_threads)
            del solver  # the next fold's matrices take its place
            if len(self.groups) == self.groups.shape[1]:  # each part has its own matrix
                xs = np.stack([estimate.x for estimate in own.values()])
                losses = self._part_losses(problem.folds[fold].standardization.decode(xs, fold))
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
        return self.design.shares[fold, self.groups.argmax(axis=1)]

    def _mixes(self, points: Points) -> Array:
        """For each point, the combination of the matrices' columns that gives its residuals."""
        width = self.lead - 1
        mixes = np.zeros((len(points), self.matrices.shape[1], width))
        shifted = self.shift[points.columns] @ points.coefs
        mixes[:, 0] = points.intercepts + shifted - self.design.target_shift
        mixes[:, 1 : self.lead] = -np.eye(width)
        mixes[:, self.lead + points.columns] = points.coefs
        return mixes

    def _part_losses(self, points: Points) -> Array:
        mixes = self._mixes(points).transpose(0, 2, 1)
        vectors = mixes.reshape(-1, mixes.shape[2])
        squares = [np.einsum("vk,vk->v", vectors @ part, vectors) for part in self.matrices]
        # A loss can come out below zero by as much as rounding, which the gap allows for.
        return np.abs(np.reshape(squares, (-1, *mixes.shape[:2])).sum(axis=2).T / 2)

    def _model(self, problem: Problem, index: int) -> Quadratic:
        fold = problem.folds[index]
        hessian = self.products(fold.standardization, index)
        (sums,) = self.evaluate(fold.standardization.decode(fold.origin[None], index))
        centre = Evaluation(fold.origin, sums.value, fold.standardization.gradient(sums))
        return Quadratic(centre, Cholesky(hessian))


@dataclass(frozen=True)
class GramByFolds:
    """Where not all folds' matrices fit at once, each pass takes those of as many as do."""

    design: Design
    columns: Array

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solved: Starts = {}
        paths, limits, size = by_fold(goals), self.design.limits, len(self.columns)
        while paths:
            folds = list(paths)
            while len(folds) > 1 and size > limits.gram_columns(
                len(part_groups(self.design, folds))
            ):
                folds.pop()
            request, make = Gram.extending(
                None, self.design, self.columns, part_groups(self.design, folds)
            )
            own = [goal for fold in folds for goal in paths.pop(fold)]
            solved |= make(*self.design.sweep(request)).solve(problem, own, starts)
        return solved


def part_groups(design: Design, folds: list[int]) -> Array:
    """The parts that these folds train on, joined where each fold takes both or neither."""
    trains = design.shares[folds].T > 0
    patterns, firsts = np.unique(trains, axis=0, return_index=True)
    patterns = patterns[np.argsort(firsts)]
    return (patterns[patterns.any(axis=1), None] == trains).all(axis=2).astype(np.float64)


def _bordered(matrices: Array, rows: Array, border: Array) -> Array:
    """These rows and columns of each matrix, extended by the border's rows and their mirror."""
    known, size = len(rows), border.shape[2]
    grown = np.empty((len(matrices), size, size))
    for whole, old, new in zip(grown, matrices, border, strict=True):
        copy_submatrix(old, rows, rows, whole)
        whole[known:], whole[:known, known:] = new, new[:, :known].T
    return grown
