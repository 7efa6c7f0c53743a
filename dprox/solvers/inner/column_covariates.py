"""Exact Newton steps on a few unpenalised columns, such as covariates.

A point whose gradient vanishes along them needs no anchors. Its gap is then so much tighter that
descent may stop several digits sooner.
"""

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.screening import is_level

_MOST_COLUMNS = 64
_STEPS = 4
_DEPENDENT = 1e-14  # of the largest eigenvalue: as of a full set of indicators and the intercept


class Covariates:
    """`places` are the columns and then the intercept, which is numbered after the last column."""

    def __init__(self, loss: ColumnLoss, fold: Fold, places: Array) -> None:
        self.places, self._loss, self._fold = places, loss, fold
        self._values = loss.written_out(places, np.empty((len(places), loss.n_rows)))
        variances = np.append(fold.standardization.variance[places[:-1]], 1.0)
        self._deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
        self._values /= self._deviations[:, None]

    @classmethod
    def of(cls, loss: ColumnLoss, fold: Fold, form: Array, room: int) -> "Covariates | None":
        """If there are any, and few. A fold without anchors has no minimum along them."""
        free = ~form[:2, :-1].any(axis=0) & np.isinf(form[2:, :-1]).all(axis=0)
        count, one_margin = np.count_nonzero(free), fold.origin.shape[1] == 1
        affordable = count <= _MOST_COLUMNS and 2 * count * loss.n_rows <= max(room, 2**20)
        if not (count and one_margin and affordable and fold.anchors):
            return None
        return cls(loss, fold, np.flatnonzero(np.append(free, True)))

    def level(self, rows: RowLosses) -> tuple[Array, RowLosses] | None:
        """The move after which their gradient is zero but for rounding, and the loss there."""
        whitening, move, last = self._whitening(rows), np.zeros(len(self.places)), np.inf
        for _ in range(_STEPS):
            gradient = self._values @ rows.derivative[0]
            whitened = whitening @ gradient
            if is_level(self._fold, np.append(gradient, whitened * np.sqrt(self._fold.curvature))):
                return move / self._deviations, rows
            if not np.abs(whitened).max(initial=0) < last / 2:
                break
            step, last = -whitened @ whitening, np.abs(whitened).max(initial=0)
            move, rows = move + step, self._loss.at(rows.margins + step @ self._values)
        return None

    def _whitening(self, rows: RowLosses) -> Array:
        """An inverse root of their Hessian."""
        rooted = self._values.copy()
        self._loss.apply_root(self._loss.curvature(rows, 0.0, np.float64), rooted)
        sizes, axes = np.linalg.eigh(np.nan_to_num(rooted @ rooted.T))
        kept = sizes > _DEPENDENT * sizes[-1]
        return (axes[:, kept] / np.sqrt(sizes[kept])).T
