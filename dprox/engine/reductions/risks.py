"""The gradients and Hessians of a Cox fit, once the driver has found the baseline hazard."""

from collections.abc import Iterator

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins, point_sums
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.engine.reductions.weighing import weigh
from dprox.losses.cox import Hazards
from dprox.solvers.problem.design import Sums
from dprox.tiles.base import Tile, float32_rounding
from dprox.tiles.dense import KERNEL_VECTORS
from dprox.tiles.operands import Columns, Vectors


class Products:
    """`vectors @ A[:, columns]`, for a source that is read by columns. It may be in float32."""

    def __init__(self, vectors: Array, columns: Array | None, single: bool) -> None:
        self.vectors, self.columns, self.single = Vectors(vectors, single=single), columns, single

    def of_panel(self, tile: Tile) -> Array:
        return tile.matmul(self.vectors)


class CoxGradients(Reduction):
    """Each point's `Sums`, but for its losses. Given the baseline, a row's slope is a Poisson one.

    The points are numbered within the columns. `log_baselines` is points x periods, and `period`
    has an entry for every row. With `single`, the last product is in float32.
    """

    def __init__(
        self,
        margins: Margins,
        log_baselines: Array,
        period: Array,
        shares: Array,
        columns: Columns,
        tile_type: type[Tile],
        single: bool,
    ) -> None:
        self._margins, self._log_baselines, self._period = margins, log_baselines, period
        self._shares, self._columns = shares, columns
        self._tile_type, self._single = tile_type, single
        self.tile_rows = BLAS_ROWS if single or len(shares) > KERNEL_VECTORS else 0
        self.row_bytes = 8 * (3 * len(shares) + len(margins.columns) * (not tile_type.sparse))

    def start(self) -> Totals:
        n_points, n_parts = self._shares.shape
        gradients = self._tile_type.zero_sums(n_points, len(self._columns))
        return np.zeros((n_points, n_parts + 3)), gradients, []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        sums, gradients, tile_sizes = totals
        tile = tile if self._columns.whole else tile.columns(self._columns)
        slopes = self._log_baselines.take(self._period[rows.start :][: tile.shape[0]], axis=1)
        slopes += self._margins(tile, rows)[:, 0]
        np.exp(slopes, out=slopes)
        slopes -= np.ascontiguousarray(rows.target[:, 1])
        no_values = np.empty((len(slopes), 0, tile.shape[0]))
        sums += weigh(no_values, slopes[:, None], rows.weight, rows.part, self._shares)
        tile.rmatmul(slopes, gradients, self._single)
        tile_sizes.append(tile.shape[0])

    def finish(self, totals: Totals) -> Iterator[Sums]:
        sums, gradients, tile_sizes = totals
        rounding = float32_rounding(max(tile_sizes)) * self._single
        return point_sums(sums, gradients, self._shares, rounding)


class CoxHessian(Reduction):
    """A bound from above on the Hessian, laid out as `requests.Hessian` says.

    The partial likelihood is a Poisson likelihood that has been maximised over the baseline hazard.
    Its Hessian is thus the Schur complement of the baseline's block. Here the baseline may change
    by one factor in each span of periods, which is exact if each period is a span of its own.
    The subtraction cancels, so the products are in float64.
    """

    def __init__(
        self,
        margins: Margins,
        hazards: Hazards,
        period: Array,
        shares: Array,
        columns: Columns,
        shift: Array,
        stride: int,
        tile_type: type[Tile],
    ) -> None:
        self._margins, self._hazards, self._period, self._shares = margins, hazards, period, shares
        self._columns, self._shift = columns, shift
        self._stride, self._tile_type = stride, tile_type
        self._n_spans = max(len(hazards.span_ends) - 1, 1)
        self._size = self._n_spans + 1 + len(columns)
        self.tile_rows = 2 * BLAS_ROWS * stride
        copied = self._size * (not tile_type.sparse) + 3 * self._n_spans
        self.row_bytes = 8 * (copied // stride + 1)

    def start(self) -> Totals:
        return (np.zeros((1, len(self._columns) + 1, self._size)),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        picked = np.arange(-rows.start % self._stride, tile.shape[0], self._stride)
        if not len(picked):
            return
        if self._stride > 1:
            offset = None if rows.offset is None else rows.offset[picked]
            tile, rows = tile.take(picked), rows._replace(offset=offset)
        log_baseline = self._hazards.log_baseline[self._period[rows.start + picked]]
        weight = self._stride * rows.weight[picked] * self._shares[rows.part[picked]]
        expected = weight * np.exp(self._margins(tile, rows)[0, 0] + log_baseline)
        if not len(chosen := np.flatnonzero(expected > 0)):
            return
        # The share of each row's cumulative hazard that falls in each span, and their total.
        lead = np.ones((tile.shape[0], self._n_spans + 1))
        reached = np.minimum(self._hazards.span_ends - log_baseline[chosen, None], 0)
        lead[chosen, :-1] = np.diff(np.exp(reached))
        tile.add_gram(lead, self._columns, self._shift, [(chosen, expected)], totals[0])

    def finish(self, totals: Totals) -> Array:
        gram, first = self._tile_type.complete_gram(totals[0])[0], self._n_spans
        used = np.flatnonzero(gram[0, :first] > 0)  # the spans' events
        crossed = gram[1:, used] / np.sqrt(gram[0, used])
        hessian = np.zeros((1, 1, len(self._columns) + 1, len(self._columns) + 1))
        np.subtract(gram[1:, first + 1 :], crossed @ crossed.T, out=hessian[0, 0, 1:, 1:])
        return hessian
