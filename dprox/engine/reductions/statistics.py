"""Reductions that take statistics of the columns: moments, Gram matrices and Hessians."""

from itertools import combinations_with_replacement

import numpy as np

from dprox.arrays import Array
from dprox.engine.execution.jobs import Block
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins, by_row, leading_columns
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.losses.base import Loss
from dprox.solvers.problem.design import Moments
from dprox.solvers.problem.points import Points
from dprox.tiles.base import Tile
from dprox.tiles.operands import Columns, Vectors


class NotFinite(Exception):
    """A sum over the data is NaN or infinite. The session looks for the entry, to name it."""


def require_finite(sums: Array) -> None:
    if not np.isfinite(sums.sum()):
        raise NotFinite


class MomentSums(Reduction):
    def __init__(self, shift: Array, n_parts: int, tile_type: type[Tile]) -> None:
        self._shift = shift
        self._n_parts = n_parts
        self._tile_type = tile_type
        self._shift_vector = Vectors(shift[None])

    def start(self) -> Totals:
        return (self._tile_type.zero_moments(self._n_parts, len(self._shift)),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        tile.add_moments(rows.weight, rows.part, self._shift_vector, totals[0])

    def end_block(self, totals: Totals, block: Block) -> None:
        if not self._tile_type.sparse:  # sparse sums can be far longer than a block
            require_finite(totals[0])

    def finish(self, totals: Totals) -> Moments:
        require_finite(totals[0])
        return Moments(self._shift, *totals[0])


class GramSums(Reduction):
    """Gram matrices of `[1, target, columns]`, each less its shift. See `requests.GramMatrices`."""

    def __init__(
        self,
        columns: Columns,
        shift: Array,
        target_shift: Array,
        known: int,
        shares: Array,
        tile_type: type[Tile],
    ) -> None:
        """Each row of `shares` gives one matrix: what each part of the rows counts in it."""
        n_parts = len(shares)
        self._shares = shares
        self._columns = columns
        self._shift = shift
        self._target_shift = target_shift
        self._tile_type = tile_type
        size = 1 + len(target_shift) + len(columns)
        self._shape = (n_parts, size - known, size)
        self.tile_rows = _product_rows(size) * min(n_parts, 4)
        self.row_bytes = 0 if tile_type.sparse else 8 * size // n_parts

    def start(self) -> Totals:
        return (np.zeros(self._shape),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        weights = (rows.weight * share[rows.part] for share in self._shares)
        groups = [(np.flatnonzero(weight), weight) for weight in weights]
        lead = leading_columns(rows, self._target_shift)
        tile.add_gram(lead, self._columns, self._shift, groups, totals[0])

    def end_block(self, totals: Totals, block: Block) -> None:
        require_finite(totals[0][:, :, 0])

    def finish(self, totals: Totals) -> Array:
        require_finite(totals[0])
        return self._tile_type.complete_gram(totals[0])


class HessianSums(Reduction):
    """See `requests.Hessian`. It only steers the search, so float32 products will do."""

    def __init__(
        self,
        loss: Loss,
        point: Points,
        shares: Array,
        columns: Columns,
        shift: Array,
        stride: int,
        tile_type: type[Tile],
        single: bool,
    ) -> None:
        self._loss = loss
        self._margins = Margins(point, columns.width)
        self._share = shares[point.folds[0]] * stride
        self._columns = columns
        self._shift = shift
        self._single = single
        self._stride = stride
        self._tile_type = tile_type
        self._width = point.intercepts.shape[1]
        pairs = combinations_with_replacement(range(self._width), 2)
        self._pairs = [(c, d) for c, d in pairs if c == d or loss.coupled]
        self._size = 1 + len(columns)
        self.tile_rows = _product_rows(self._size) * stride
        self.row_bytes = 8 * (self._size * (not tile_type.sparse) // stride + 4 * self._width**2)

    def start(self) -> Totals:
        return (np.zeros((len(self._pairs), self._size, self._size)),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        weight = rows.weight * self._share[rows.part]
        chosen = np.arange(-rows.start % self._stride, len(weight), self._stride)
        bends = np.asarray(by_row(self._loss.curvature, rows, self._margins(tile, rows)))[:, 0]
        chosen, groups = chosen[weight[chosen] > 0], []
        for c, d in self._pairs:
            bend = weight * np.abs(bends[:, c, d] if self._loss.coupled else bends[:, c])
            groups.append((chosen[bend[chosen] != 0], bend))
        lead = np.ones((len(weight), 1))
        tile.add_gram(lead, self._columns, self._shift, groups, totals[0], self._single)

    def finish(self, totals: Totals) -> Array:
        hessian = np.zeros((self._width, self._width, self._size, self._size))
        products = self._tile_type.complete_gram(totals[0])
        for (c, d), product in zip(self._pairs, products, strict=True):
            hessian[c, d] = hessian[d, c] = product if c == d else -product  # classes compete
        return hessian


def _product_rows(size: int) -> int:
    """Rows for which multiplying outweighs adding the product to its total."""
    return min(max(2 * BLAS_ROWS, 2 * size), 8 * BLAS_ROWS)
