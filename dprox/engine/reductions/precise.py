"""The reduction behind `requests.PreciseGradients`.

Its margins are the compensated dot product of Ogita, Rump and Oishi (2005), "Accurate sum and dot
product".
"""

from collections.abc import Iterator

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.engine.reductions.gradients import BLAS_ROWS, by_row, point_sums, weighted_slopes
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.losses.base import Loss
from dprox.solvers.problem.design import Sums
from dprox.solvers.problem.points import Points
from dprox.tiles.base import Tile

_SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact


class PreciseSums(Reduction):
    """The points list every column. Each thread keeps one triangular factor for each centre."""

    def __init__(self, loss: Loss, points: Points, shares: Array, centres: Array | None) -> None:
        self._loss = loss
        self._shares = shares[points.folds]
        self._centres = () if centres is None else centres
        self._shape = n_points, width = points.intercepts.shape
        self._vectors = points.coefs.transpose(0, 2, 1).reshape(n_points * width, -1)
        self._intercepts = points.intercepts.ravel()
        size = len(points.columns) + 1
        self.tile_rows = max(BLAS_ROWS, 4 * size)
        self.row_bytes = 8 * (5 * len(self._vectors) + size * (2 + 3 * width**2))

    def start(self) -> Totals:
        sums = np.zeros((self._shape[0], self._shares.shape[1] + self._shape[1] + 2))
        return sums, np.zeros(self._vectors.shape), []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        sums, gradients, factors = totals
        values = np.asarray(tile.dense().values, np.float64)
        margins = _margins(np.ascontiguousarray(values.T), self._vectors, self._intercepts)
        margins = margins.reshape(*self._shape, -1)
        if rows.offset is not None:
            margins += rows.offset.T
        if len(self._centres):
            bends = np.asarray(by_row(self._loss.curvature, rows, margins), np.float64)
            new = [self._weighted(k, values, rows, bends[:, k]) for k in range(len(self._centres))]
            factors[:] = [[_factor(blocks) for blocks in zip(*factors, new, strict=True)]]
        gradients += weighted_slopes(self._loss, margins, rows, self._shares, sums) @ values

    def finish(self, totals: Totals) -> Iterator[tuple[Sums, Array]]:
        sums, gradients, factors = totals
        merged = [_factor(blocks) for blocks in zip(*factors, strict=True)]
        merged = merged or [np.empty(0)] * len(sums)
        return zip(point_sums(sums, gradients, self._shares, 0.0), merged, strict=True)

    def _weighted(self, k: int, values: Array, rows: Rows, bends: Array) -> Array:
        """Rows whose Gram matrix is this tile's share of point k's Hessian."""
        weight = rows.weight * self._shares[k, rows.part]
        used = weight > 0
        if self._loss.coupled:
            sizes, axes = np.linalg.eigh(np.nan_to_num(bends[used]))
            roots = np.sqrt(np.abs(sizes))[:, :, None] * axes.transpose(0, 2, 1)
        else:
            roots = np.sqrt(np.abs(bends[used]))[:, :, None] * np.eye(self._shape[1])
        columns = np.column_stack([values[used] - self._centres[k], np.ones(len(roots))])
        columns *= np.sqrt(weight[used, None])
        size = columns.shape[1] * self._shape[1]
        return (columns[:, None, :, None] * roots[:, :, None, :]).reshape(-1, size)


def _factor(blocks: tuple[Array, ...]) -> Array:
    """The square triangular factor of these blocks of rows together."""
    size = blocks[0].shape[1]
    missing = max(size - sum(map(len, blocks)), 0)
    return np.asarray(np.linalg.qr(np.vstack([*blocks, np.zeros((missing, size))]), mode="r"))


@njit(cache=True, nogil=True)  # without fastmath, which would simplify the errors to zero
def _margins(columns: Array, vectors: Array, intercepts: Array) -> Array:
    """`vectors @ columns + intercepts`, with the error of each product and each sum added back."""
    margins, errors = np.empty((len(vectors), columns.shape[1])), np.empty(columns.shape[1])
    for k in range(len(vectors)):
        totals = margins[k]
        totals[:], errors[:] = intercepts[k], 0.0
        for j in np.flatnonzero(vectors[k]):
            column, x = columns[j], vectors[k, j]
            x_high = _SPLITTER * x - (_SPLITTER * x - x)
            x_low = x - x_high
            for i in range(len(totals)):
                a = column[i]
                high = _SPLITTER * a - (_SPLITTER * a - a)
                low, product = a - high, a * x
                total = totals[i] + product
                taken = total - totals[i]
                of_sum = (totals[i] - (total - taken)) + (product - taken)
                of_product = ((high * x_high - product) + high * x_low + low * x_high) + low * x_low
                totals[i], errors[i] = total, errors[i] + (of_sum + of_product)
        totals += errors
    return margins
