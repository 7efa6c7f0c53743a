"""Reductions that take losses and gradients: directly, or for squared loss from shared products."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.engine.reductions.weighing import start_residuals, weigh, weigh_residuals
from dprox.losses.base import Loss
from dprox.solvers.problem.design import Sums
from dprox.solvers.problem.points import Points
from dprox.tiles.base import Tile, each_sum, float32_rounding
from dprox.tiles.dense import KERNEL_VECTORS
from dprox.tiles.operands import Columns, Vectors

Result = TypeVar("Result")
BLAS_ROWS = 512
# A loss takes this many margins at a time. Larger temporary arrays get fresh pages from the system
# for every tile, which takes longer than all the arithmetic (benchmarks/tall.py, huber, CV).
_LOSS_ENTRIES, _FEWEST_POINTS = 2**15, 16
_CACHED_SUMS = 2**21  # entries; beyond this, adding to float64 sums costs more than the product


class Margins:
    """Each point's margins on a tile, as points x width x rows."""

    def __init__(self, points: Points, n_columns: int) -> None:
        points = points.trimmed()
        self.shape = points.intercepts.shape
        self.columns = Columns(points.columns, n_columns)
        coefs = points.coefs.transpose(0, 2, 1).reshape(points.intercepts.size, -1)
        self.vectors = Vectors(coefs, self.columns)
        self.intercepts = points.intercepts[:, :, None]

    def __call__(self, tile: Tile, rows: Rows) -> Array:
        return self.complete(tile.matmul(self.vectors), rows)

    def complete(self, products: Array, rows: Rows) -> Array:
        margins = products.reshape(*self.shape, -1)
        margins += self.intercepts
        if rows.offset is not None:
            margins += rows.offset.T
        return margins


def by_row(function: Callable[[Array, Array], Result], rows: Rows, margins: Array) -> Result:
    """Call a loss's method with the axes that it expects: rows x points x width."""
    return function(rows.target[:, None, :], margins.transpose(2, 0, 1))


def by_point(values: Array) -> Array:
    return np.ascontiguousarray(values.transpose(1, 2, 0), dtype=np.float64)


def weighted_slopes(loss: Loss, margins: Array, rows: Rows, shares: Array, sums: Array) -> Array:
    """The rows' derivatives, weighted for each point's fold; `sums` gains what `weigh` returns.

    The margins may be overwritten.
    """
    size = max(_LOSS_ENTRIES // margins[0].size, _FEWEST_POINTS)
    if len(margins) > size:
        for first in range(0, len(margins), size):
            own = slice(first, first + size)
            slopes = weighted_slopes(loss, margins[own], rows, shares[own], sums[own])
            margins[own] = slopes.reshape(-1, *margins.shape[1:])
        return margins.reshape(-1, margins.shape[2])
    values, slopes = map(by_point, by_row(loss.value_and_derivative, rows, margins))
    sums += weigh(values, slopes, rows.weight, rows.part, shares)
    return slopes.reshape(-1, slopes.shape[2])


def point_sums(sums: Array, gradients: Array, shares: Array, rounding: float) -> Iterator[Sums]:
    """Split the totals of `weigh`, and the gradients of every point's margins, by point."""
    n_parts, vectors = shares.shape[1], each_sum(gradients)
    width = sums.shape[1] - n_parts - 2
    for k, (totals, share) in enumerate(zip(sums, shares, strict=True)):
        part_losses, rms, norm16 = totals[:n_parts], totals[-2] ** 0.5, totals[-1] ** (1 / 16)
        value = float(part_losses[share > 0] @ share[share > 0])
        gradient = vectors[k][:, None] if width == 1 else np.transpose(vectors[k * width :][:width])
        yield Sums(part_losses, value, gradient, totals[n_parts:-2], rms, rounding * rms, norm16)


class GradientSums(Reduction):
    """The loss and its gradient on these columns, within which the points are numbered.

    With `single`, the last product is in float32.
    """

    def __init__(
        self,
        loss: Loss,
        points: Points,
        shares: Array,
        columns: Columns,
        tile_type: type[Tile],
        single: bool,
    ) -> None:
        n_columns = len(columns)
        self._loss = loss
        self._columns = columns
        self._margins = Margins(points, n_columns)
        self._shares = shares[points.folds]
        self._n_vectors = points.intercepts.size
        self._n_columns = n_columns
        self._tile_type = tile_type
        self._single = single
        self._fused = loss.quadratic and self._n_vectors == 1 and n_columns > 0
        self.tile_rows = BLAS_ROWS if single or self._n_vectors > KERNEL_VECTORS else 0
        if self._n_vectors > 8 * n_columns:  # the margins then outweigh the tile
            self.tile_rows //= 4
        self.row_bytes = 8 * (
            5 * self._n_vectors + len(self._margins.columns) * (not tile_type.sparse)
        )

    def start(self) -> Totals:
        narrow = self._single and self._n_vectors * self._n_columns > _CACHED_SUMS
        n_points, width = self._margins.shape
        sums = np.zeros((n_points, self._shares.shape[1] + width + 2))
        return sums, self._tile_type.zero_sums(self._n_vectors, self._n_columns, narrow), []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        sums, gradients, tile_sizes = totals
        if not self._columns.whole:
            tile = tile.columns(self._columns)
        if self._fused:
            self._add_fused(sums, gradients, tile, rows)
            return
        slopes = weighted_slopes(self._loss, self._margins(tile, rows), rows, self._shares, sums)
        tile.rmatmul(slopes, gradients, self._single)
        if self._single:
            tile_sizes.append(tile.shape[0])

    def finish(self, totals: Totals) -> Iterator[Sums]:
        sums, gradients, tile_sizes = totals
        rounding = 0.0
        if self._single:  # the worst case: every addition on the way to a sum rounds the same way
            additions = max(tile_sizes) + len(tile_sizes) * (gradients.dtype == np.float32)
            rounding = float32_rounding(additions)
        return point_sums(sums, gradients, self._shares, rounding)

    def _add_fused(self, sums: Array, gradients: Array, tile: Tile, rows: Rows) -> None:
        """For least squares at one point, a dense tile takes both products in one read."""
        intercept, by_row = self._margins.intercepts.item(), (rows.weight, rows.part, self._shares)
        residual, weight = start_residuals(intercept, rows.net_target().ravel(), *by_row)
        tile.add_least_squares(self._margins.vectors, residual, weight, gradients)
        sums += weigh_residuals(residual, *by_row)


class SharedGradients(Reduction):
    """Rough least-squares gradients at more points than they use columns.

    Every residual is a combination of `z = [1, last point's residual, columns - shift]`, so the
    products of the data with z, taken for each part, serve all alphas and folds. The rounding error
    of a gradient grows with its distance from the last point, where alpha is smallest.
    """

    tile_rows = 4 * BLAS_ROWS

    def __init__(self, points: Points, shares: Array, shift: Array, target_shift: Array) -> None:
        self._folds = points.folds
        self._shares = shares
        self._columns = Columns(points.columns, len(shift))
        self._shift = shift[points.columns]
        self._target_shift = target_shift
        levels = points.intercepts + self._shift @ points.coefs - target_shift
        unit = np.broadcast_to(np.eye(len(target_shift)), (len(points), *target_shift.shape * 2))
        self._mixes = np.concatenate([levels[:, None], -unit, points.coefs], axis=1)
        self._last = self._mixes[-1].copy()  # of `[1, target, columns - shift]`
        self._residual = np.s_[1 : 1 + len(target_shift)]
        self._mixes -= self._last
        self._mixes[:, self._residual] = unit
        self.row_bytes = 4 * (len(self._last) + len(shift))

    def start(self) -> Totals:
        shape = (self._shares.shape[1], len(self._last))
        products = np.zeros((*shape, self._columns.width))
        return products, np.zeros((*shape, 1)), np.zeros((*shape, 1)), []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        products, sums, squares, lengths = totals
        tile = tile.dense()
        lead, weight = leading_columns(rows, self._target_shift), rows.weight * self._shares[0, 0]
        for part in range(len(products)):
            members = np.flatnonzero((rows.part == part) & (weight > 0))
            z = tile.centred(members, weight**2, lead, self._columns, self._shift, np.float64)
            z[:, self._residual] = z @ self._last
            own = tile if len(members) == len(weight) else tile.take(members)
            own.rmatmul(z.T, products[part], single=True)
            sums[part, :, 0] += z.sum(axis=0)
            squares[part, :, 0] += (1 / weight[members]) @ (z * z)
            lengths.append(len(members))

    def finish(self, totals: Totals) -> Iterator[Sums]:
        fold, unit = None, float32_rounding(max(totals[3]))
        for mix, own_fold in zip(self._mixes, self._folds, strict=True):
            if own_fold != fold:
                fold, shares = own_fold, self._shares[own_fold] / self._shares[0, 0]
                products, sums, squares = (np.tensordot(shares, total, 1) for total in totals[:3])
            rounding = unit * float((np.sqrt(squares) * np.abs(mix)).sum(axis=0).max())
            yield Sums(np.empty(0), np.nan, products.T @ mix, sums[:, 0] @ mix, np.nan, rounding)


def leading_columns(rows: Rows, target_shift: Array) -> Array:
    """`[1, target - offset - target_shift]`."""
    lead = np.ones((len(rows.weight), 1 + len(target_shift)))
    lead[:, 1:] = rows.net_target() - target_shift
    return lead
