"""Exact Newton steps on the intercept and on a few unpenalised columns, such as covariates.

A point whose gradient vanishes along them is *level*, and needs no anchors. Its gap is then so much
tighter that descent may stop several digits sooner.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.screening import is_level

# An eigenvalue of some columns' correlations that is taken for zero, as a share of the largest.
# A full set of indicators beside the intercept has one.
ZERO_EIGENVALUE = 1e-14
_MOST_COLUMNS = 64
_STEPS = 4


class Levelled(NamedTuple):
    move: Array  # margins x (the columns and the intercept)
    rows: RowLosses  # the loss after it
    level: bool  # whether the gradient there is zero but for rounding


class Unpenalised:
    """The intercept and these columns. With several margins, there may be no columns."""

    def __init__(self, loss: ColumnLoss, fold: Fold, columns: Array = NO_COLUMNS) -> None:
        self.columns, self._loss, self._fold = columns, loss, fold
        variances = fold.standardization.variance[columns]
        self._deviations = np.sqrt(np.append(np.where(variances > 0, variances, 1.0), 1.0))
        if len(columns):
            places = np.append(columns, len(loss.whole.lines))
            self._values = loss.written_out(places, np.empty((len(places), loss.n_rows)))
            self._values /= self._deviations[:, None]

    @classmethod
    def of(cls, loss: ColumnLoss, fold: Fold, form: Array, room: int) -> "Unpenalised":
        """With the columns if they are few. A fold without anchors has no minimum along them."""
        free = np.flatnonzero(~form[:2, :-1].any(axis=0) & np.isinf(form[2:, :-1]).all(axis=0))
        few = len(free) <= _MOST_COLUMNS and 2 * len(free) * loss.n_rows <= max(room, 2**20)
        one_margin = fold.origin.shape[1] == 1
        return cls(loss, fold, free if few and one_margin and fold.anchors else NO_COLUMNS)

    def level(self, rows: RowLosses) -> Levelled:
        """Step for as long as each step halves the gradient."""
        gradient, move = self._gradient(rows), np.zeros((len(rows.margins), len(self.columns) + 1))
        if not len(self.columns) and is_level(self._fold, gradient):
            return Levelled(move, rows, True)
        whitening = self._whitening(rows)
        whitened = whitening @ gradient
        for _ in range(_STEPS):
            if self._is_level(gradient, whitened):
                break
            step = (-whitened @ whitening).reshape(move.shape)
            found = self._loss.at(rows.margins + self._margins(step))
            new = self._gradient(found)
            if not (after := whitening @ new) @ after < whitened @ whitened / 4:
                break
            move, rows, gradient, whitened = move + step, found, new, after
        return Levelled(move / self._deviations, rows, self._is_level(gradient, whitened))

    def _margins(self, step: Array) -> Array:
        return step @ self._values if len(self.columns) else step

    def _gradient(self, rows: RowLosses) -> Array:
        if len(self.columns):
            return self._values @ rows.derivative[0]
        return rows.totals * self._fold.standardization.intercept_varies

    def _is_level(self, gradient: Array, whitened: Array) -> bool:
        """Along the difference of two similar columns, a small gradient may yet gain much."""
        if len(self.columns):
            gradient = np.append(gradient, whitened * np.sqrt(self._fold.curvature))
        return is_level(self._fold, gradient)

    def _whitening(self, rows: RowLosses) -> Array:
        """An inverse root of the Hessian."""
        curvature = self._loss.curvature(rows, 0.0, np.float64)
        if len(self.columns):
            rooted = self._values.copy()
            self._loss.apply_root(curvature, rooted)
            sizes, axes = np.linalg.eigh(np.nan_to_num(rooted @ rooted.T))
            kept = sizes > ZERO_EIGENVALUE * sizes[-1]
            return (axes[:, kept] / np.sqrt(sizes[kept])).T
        diagonal, coupling = curvature.weight.sum(axis=1), curvature.coupling
        if not len(coupling):
            return np.diag(diagonal**-0.5)
        hessian = -(coupling @ coupling.T)
        np.fill_diagonal(hessian, diagonal)
        # A step in all classes at once changes nothing, and this constant rules it out.
        root, failed = dpotrf(hessian + diagonal.sum() / hessian.size, lower=True)
        return dtrtri(root, lower=True)[0] * (not failed)
