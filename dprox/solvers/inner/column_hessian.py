"""The Newton model of cached columns as a matrix, for where coordinate descent on them crawls.

Columns that nearly repeat each other take descent hundreds of epochs, and a Cholesky step one.
"""

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner import coordinate
from dprox.solvers.inner.cholesky import Cholesky, copy_submatrix
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation
from dprox.tiles.quadratic_model import RowCurvature

_EPOCHS = 600  # a singular model needs several Cholesky steps, each with its own damping
_DAMPING = 1e-12
_SPARE = 0.25  # of its coordinates: the rows that a new matrix has for more


class ColumnHessian:
    """With the rows' curvature at one point.

    A coordinate's number is `margin * (n_columns + 1) + column`, and the intercept comes last. The
    matrix has spare rows for coordinates that enter, so that its factor serves many alphas.
    """

    def __init__(self, loss: ColumnLoss, curvature: RowCurvature) -> None:
        self._loss, self._curvature = loss, curvature
        self._stride = len(loss.whole.lines) + 1
        self._positions = np.full(len(curvature.weight) * self._stride, -1)
        self._margins = np.empty(0, np.intp)  # of each position that is in use
        self._columns = np.empty((0, loss.n_rows))
        self._factor = Cholesky(np.empty((0, 0)))

    def minimiser(
        self,
        coordinates: Array,
        x: Array,
        gradient: Array,
        form: Array,
        accuracy: coordinate.Accuracy,
    ) -> Array:
        """Of the model about x, plus the penalty. All have an entry for each coordinate."""
        if len(new := coordinates[self._positions[coordinates] < 0]):
            if len(self._margins) + len(new) > len(self._columns):
                self._make_room(coordinates)
            self._extend(new)
        # All other positions get bounds of zero.
        own, padded = self._positions[coordinates], np.zeros((6, len(self._columns)))
        padded[0, own], padded[1, own], padded[2:, own] = x, gradient, form
        centre = Evaluation(padded[0, :, None], 0.0, padded[1, :, None])
        model = Quadratic(centre, self._factor)
        found, _ = coordinate.descend(model, CoordinateForm(*padded[2:]), centre, accuracy, _EPOCHS)
        return found.x[own, 0]

    def _make_room(self, coordinates: Array) -> None:
        """For these and a few more. All others are forgotten."""
        known = coordinates[self._positions[coordinates] >= 0]
        kept, size = self._positions[known], int((1 + _SPARE) * len(coordinates))
        matrix, columns = np.zeros((size, size)), np.empty((size, self._loss.n_rows))
        if len(kept):
            copy_submatrix(self._factor.hessian, kept, kept, matrix)
            self._columns.take(kept, 0, columns[: len(kept)], "clip")
            self._positions[:] = -1
            self._positions[known] = np.arange(len(kept))
        self._margins, self._columns, self._factor = self._margins[kept], columns, Cholesky(matrix)

    def _extend(self, new: Array) -> None:
        known, size = len(self._margins), len(self._margins) + len(new)
        margins, columns = np.divmod(new, self._stride)
        self._positions[new] = np.arange(known, size)
        self._margins = np.concatenate((self._margins, margins))
        added = self._loss.written_out(columns, self._columns[known:size])
        (weight, coupling), matrix = self._curvature[:2], self._factor.hessian
        if len(weight) == 1:
            self._loss.apply_root(self._curvature, added)
            border = added @ self._columns[:size].T
        else:
            border = np.zeros((len(new), size))
            if len(coupling):
                coupled = self._columns[:size] * coupling[self._margins]
                border -= coupled[known:] @ coupled.T
            for k in np.unique(margins):
                rows, others = np.flatnonzero(margins == k), np.flatnonzero(self._margins == k)
                border[np.ix_(rows, others)] = (added[rows] * weight[k]) @ self._columns[others].T
        matrix[known:size, :size], matrix[:known, known:size] = border, border[:, :known].T
        np.einsum("ii->i", matrix)[known:size] *= 1 + _DAMPING
