"""The sums of a Cox fit. The driver has made their vectors, which have an entry for every row."""

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.gradients import BLAS_ROWS, SINGLE_ROUNDING
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.losses.cox import Hazards
from dprox.tiles.base import Tile
from dprox.tiles.dense import KERNEL_VECTORS
from dprox.tiles.operands import Columns, Vectors


class Products(Reduction):
    """`vectors @ A[:, columns]`, and the rounding error as a share of the terms' total size.

    With `single`, the products within a tile may be in float32.
    """

    def __init__(
        self, vectors: Array, columns: Array | None, width: int, tile_type: type[Tile], single: bool
    ) -> None:
        self._single = single and tile_type.single_products
        self.vectors, self.columns = Vectors(vectors, single=self._single), columns
        self._chosen, self._tile_type = Columns(columns, width), tile_type
        self.tile_rows = BLAS_ROWS if self._single or len(vectors) > KERNEL_VECTORS else 0
        self.row_bytes = 12 * len(vectors)

    def start(self) -> Totals:
        return self._tile_type.zero_sums(len(self.vectors), len(self._chosen)), []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        own = np.ascontiguousarray(self.vectors.values[:, rows.start : rows.start + tile.shape[0]])
        tile = tile if self._chosen.whole else tile.columns(self._chosen)
        tile.rmatmul(own, totals[0], self._single)
        totals[1].append(tile.shape[0])

    def finish(self, totals: Totals) -> tuple[Array, float]:
        return totals[0], self.rounding(max(totals[1]))

    def of_panel(self, tile: Tile) -> Array:
        """For a tile whose lines are columns."""
        return tile.matmul(self.vectors)

    def rounding(self, n_terms: int) -> float:
        return (n_terms + 4) * SINGLE_ROUNDING * self._single


class CoxHessian(Reduction):
    """A bound from above on the Hessian, laid out as `requests.Hessian` says.

    The partial likelihood is a Poisson likelihood that has been maximised over the baseline hazard.
    Its Hessian is thus the Schur complement of the baseline's block. Here the baseline may change
    by one factor in each period, which is exact if each time of an event is a period of its own.
    The subtraction cancels, so the products are in float64.
    """

    def __init__(
        self,
        hazards: Hazards,
        columns: Columns,
        shift: Array,
        stride: int,
        tile_type: type[Tile],
    ) -> None:
        self._hazards, self._columns, self._shift = hazards, columns, shift
        self._stride, self._tile_type = stride, tile_type
        self._n_periods = max(len(hazards.period_ends) - 1, 1)
        self._size = self._n_periods + 1 + len(columns)
        self.tile_rows = 2 * BLAS_ROWS * stride
        copied = self._size * (not tile_type.sparse) + 2 * self._n_periods
        self.row_bytes = 8 * (copied // stride + self._n_periods)

    def start(self) -> Totals:
        return (np.zeros((1, len(self._columns) + 1, self._size)),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        own = slice(rows.start, rows.start + tile.shape[0])
        expected, log_baseline, ends = self._hazards
        chosen = np.arange(-rows.start % self._stride, tile.shape[0], self._stride)
        chosen = chosen[expected[own][chosen] > 0]
        if not len(chosen):
            return
        # The share of each row's cumulative hazard that falls in each period, and their total.
        lead = np.empty((tile.shape[0], self._n_periods + 1))
        lead[chosen, -1] = 1
        lead[chosen, :-1] = np.diff(np.exp(np.minimum(ends - log_baseline[own][chosen, None], 0)))
        groups = [(chosen, self._stride * expected[own])]
        tile.add_gram(lead, self._columns, self._shift, groups, totals[0])

    def finish(self, totals: Totals) -> Array:
        gram, first = self._tile_type.complete_gram(totals[0])[0], self._n_periods
        used = np.flatnonzero(gram[0, :first] > 0)  # the periods' events
        crossed = gram[1:, used] / np.sqrt(gram[0, used])
        hessian = np.zeros((1, 1, len(self._columns) + 1, len(self._columns) + 1))
        np.subtract(gram[1:, first + 1 :], crossed @ crossed.T, out=hessian[0, 0, 1:, 1:])
        return hessian
