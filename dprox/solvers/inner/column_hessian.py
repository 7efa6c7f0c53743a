"""The Newton model of cached columns as a matrix, for where coordinate descent on them crawls.

Columns that nearly repeat each other take descent hundreds of epochs, and a Cholesky step one.
"""

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner import coordinate
from dprox.solvers.inner.cholesky import Cholesky, submatrix
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation
from dprox.tiles.quadratic_model import RowCurvature

_EPOCHS = 600  # a singular model needs several Cholesky steps, each with its own damping
_DAMPING = 1e-12


class ColumnHessian:
    """With the rows' curvature at one point. It grows as coordinates enter.

    A coordinate's number is `margin * (n_columns + 1) + column`, and the intercept comes last.
    """

    def __init__(self, loss: ColumnLoss, curvature: RowCurvature) -> None:
        self._loss, self._curvature = loss, curvature
        self._stride = len(loss.whole.lines) + 1
        self._positions = np.full(len(curvature.weight) * self._stride, -1)
        self._margins = np.empty(0, np.intp)
        self._columns = np.empty((0, curvature.weight.shape[1]))
        self._matrix = np.empty((0, 0))
        self._factor, self._factored = Cholesky(self._matrix), self._margins

    def size_with(self, coordinates: Array) -> int:
        return len(self._matrix) + int(np.count_nonzero(self._positions[coordinates] < 0))

    def minimiser(
        self,
        coordinates: Array,
        x: Array,
        gradient: Array,
        form: Array,
        accuracy: coordinate.Accuracy,
    ) -> Array:
        """Of the model about x, plus the penalty. All have an entry for each coordinate."""
        if not np.array_equal(coordinates, self._factored):  # else the last step's factor serves
            del self._factor
            if len(new := coordinates[self._positions[coordinates] < 0]):
                self._extend(new)
            own, self._factored = self._positions[coordinates], coordinates
            self._factor = Cholesky(submatrix(self._matrix, own, own))
        centre = Evaluation(x[:, None], 0.0, gradient[:, None])
        model = Quadratic(centre, self._factor)
        found, _ = coordinate.descend(model, CoordinateForm(*form), centre, accuracy, _EPOCHS)
        return found.x[:, 0]

    def _extend(self, new: Array) -> None:
        known, size = len(self._matrix), len(self._matrix) + len(new)
        margins, columns = np.divmod(new, self._stride)
        self._positions[new] = np.arange(known, size)
        self._margins = np.append(self._margins, margins)
        if size > len(self._columns):
            spacious = np.empty((size + size // 4, self._columns.shape[1]))
            spacious[:known], self._columns = self._columns[:known], spacious
        added = self._loss.written_out(columns, self._columns[known:size])
        (weight, coupling), grown = self._curvature[:2], np.empty((size, size))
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
        grown[:known, :known], grown[known:], grown[:known, known:] = (
            self._matrix,
            border,
            border[:, :known].T,
        )
        np.einsum("ii->i", grown)[known:] *= 1 + _DAMPING
        self._matrix = grown
