"""Least squares from the Gram matrices of the rows' parts alone, in any process."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.cholesky import Cholesky, submatrix
from dprox.solvers.inner.least_squares import LeastSquares
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.goals import Goal, Starts
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.smooth import Evaluation


@dataclass(frozen=True)
class GramParts:
    """For each group of parts, the products of `[1, target, columns - shift]` with themselves."""

    matrices: Array
    groups: Array  # groups x parts, 0 or 1
    shift: Array
    target_shift: Array
    shares: Array  # see `Design`
    n_rows: int

    @classmethod
    def of(cls, design: Design, columns: Array, groups: Array, matrices: Array) -> "GramParts":
        shifts = design.shift[columns], design.target_shift
        return cls(matrices, groups, *shifts, design.shares, design.shape[0])

    @property
    def lead(self) -> int:
        return self.matrices.shape[1] - len(self.shift)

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
        out = np.empty((len(self.shift) + 1,) * 2)
        standard.products(self.matrices, self._shares(fold), self.shift, out)
        return out

    def solve_fold(
        self, problem: Problem, task: tuple[Sequence[Goal], Starts], threads: int
    ) -> Generator[Starts, None, None]:
        """The solutions of one fold's path, from its starts."""
        path, starts = task
        fold = path[0].fold
        solver = LeastSquares(self._model(problem, fold), problem, path, self.n_rows)
        solved = solver.solve(starts, self._n_rows(fold), threads)
        del solver  # its matrices take memory
        if len(self.groups) == self.groups.shape[1]:  # each part has its own matrix
            xs = np.stack([estimate.x for estimate in solved.values()])
            losses = self._part_losses(problem.folds[fold].standardization.decode(xs, fold))
            pairs = zip(solved.items(), losses, strict=True)
            solved = {goal: found._replace(part_losses=own) for (goal, found), own in pairs}
        yield solved

    def _n_rows(self, fold: int) -> float:
        """About how many the fold trains on."""
        return self.n_rows * float(np.mean(self.shares[fold] > 0))

    def _shares(self, fold: int) -> Array:
        return self.shares[fold, self.groups.argmax(axis=1)]

    def _mixes(self, points: Points) -> Array:
        """For each point, the combination of the matrices' columns that gives its residuals."""
        width = self.lead - 1
        mixes = np.zeros((len(points), self.matrices.shape[1], width))
        shifted = self.shift[points.columns] @ points.coefs
        mixes[:, 0] = points.intercepts + shifted - self.target_shift
        mixes[:, 1 : self.lead] = -np.eye(width)
        mixes[:, self.lead + points.columns] = points.coefs
        return mixes

    def _part_losses(self, points: Points) -> Array:
        mixes = self._mixes(points).transpose(0, 2, 1)
        vectors = mixes.reshape(-1, mixes.shape[2])
        used = np.flatnonzero(vectors.any(axis=0))  # a fold uses few of the columns that all share
        vectors, parts = vectors[:, used], (submatrix(part, used, used) for part in self.matrices)
        squares = [np.einsum("vk,vk->v", vectors @ part, vectors) for part in parts]
        # A loss can come out below zero by as much as rounding, which the gap allows for.
        return np.abs(np.reshape(squares, (-1, *mixes.shape[:2])).sum(axis=2).T / 2)

    def _model(self, problem: Problem, index: int) -> Quadratic:
        fold = problem.folds[index]
        hessian = self.products(fold.standardization, index)
        (sums,) = self.evaluate(fold.standardization.decode(fold.origin[None], index))
        centre = Evaluation(fold.origin, sums.value, fold.standardization.gradient(sums))
        return Quadratic(centre, Cholesky(hessian))
