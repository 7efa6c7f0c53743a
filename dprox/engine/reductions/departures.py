"""The reduction behind `requests.Departures`."""

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.gradients import Margins, by_row
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.solvers.problem.requests import Departures
from dprox.tiles.base import Tile


class DepartureSums(Reduction):
    """Its totals have one vector for each margin, however many the points are."""

    def __init__(self, request: Departures, shares: Array, n_columns: int) -> None:
        self._loss, self._factors = request.loss, request.factors[:, None]
        self._margins = Margins(request.points, n_columns)
        self._shares = shares[request.points.folds[0]]
        self._n_columns = n_columns
        self.row_bytes = 8 * 4 * len(self._margins.vectors)

    def start(self) -> Totals:
        return np.zeros((self._n_columns, self._margins.shape[1])), np.zeros(self._margins.shape)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        bounds, sums = totals
        weight = (rows.weight * self._shares[rows.part])[:, None, None]
        slopes = np.asarray(by_row(self._loss.derivative, rows, self._margins(tile, rows)))
        # A row without weight may have overflowed.
        changes = np.where(weight > 0, (slopes - slopes[:, -1:]) * self._factors * weight, 0.0)
        bounds += abs(tile.as_matrix().astype(np.float64)).T @ np.abs(changes).max(axis=1)
        sums += changes.sum(axis=0)

    def finish(self, totals: Totals) -> tuple[Array, Array]:
        return totals[0], np.abs(totals[1]).max(axis=0)
