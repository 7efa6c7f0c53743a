"""Riders that take losses and gradients: directly, or for squared loss from shared products."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.engine.sweeps import kernels
from dprox.engine.sweeps.products import (
    KERNEL_VECTORS,
    Multiplier,
    add_transposed,
    each_sum,
    zero_sums,
)
from dprox.engine.sweeps.rows import Rows
from dprox.engine.sweeps.squares import centred
from dprox.engine.sweeps.sweep import Rider, Totals
from dprox.engine.sweeps.tiles import Columns
from dprox.losses.base import Loss
from dprox.solvers.fitting.design import Points, Sums

Result = TypeVar("Result")
BLAS_ROWS = 512
SINGLE_ROUNDING = 2.0**-24
_CACHED_SUMS = 2**21  # entries; beyond this, adding to float64 sums costs more than the product


class Margins:
    """Each point's margins on a tile, as points x width x rows."""

    def __init__(self, points: Points, n_columns: int) -> None:
        points = points.trimmed()
        self.shape = points.intercepts.shape
        self.columns = Columns(points.columns, n_columns)
        self.vectors = points.coefs.transpose(0, 2, 1).reshape(points.intercepts.size, -1)
        self.multiply = Multiplier(self.columns, self.vectors)
        self.intercepts = points.intercepts[:, :, None]

    def __call__(self, tile: Tile, rows: Rows) -> Array:
        return self.complete(self.multiply(tile), rows)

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
    """The rows' derivatives, weighted for each point's fold; `sums` gains what `weigh` returns."""
    values, slopes = map(by_point, by_row(loss.value_and_derivative, rows, margins))
    sums += kernels.weigh(values, slopes, rows.weight, rows.part, shares)
    return slopes.reshape(-1, slopes.shape[2])


def point_sums(sums: Array, gradients: Array, shares: Array, rounding: float) -> Iterator[Sums]:
    """Split the totals of `weigh`, and the gradients of every point's margins, by point."""
    n_parts, vectors = shares.shape[1], each_sum(gradients)
    width = sums.shape[1] - n_parts - 2
    for k, (totals, share) in enumerate(zip(sums, shares, strict=True)):
        part_losses, spread, tail = totals[:n_parts], totals[-2] ** 0.5, totals[-1] ** (1 / 16)
        value = float(part_losses[share > 0] @ share[share > 0])
        gradient = vectors[k][:, None] if width == 1 else np.transpose(vectors[k * width :][:width])
        yield Sums(
            part_losses, value, gradient, totals[n_parts:-2], spread, rounding * spread, tail
        )


class Gradients(Rider):
    """The loss and its gradient on these columns, within which the points are numbered.

    With `single`, the last product is in float32.
    """

    def __init__(
        self,
        loss: Loss,
        points: Points,
        shares: Array,
        columns: Columns,
        sparse: bool,
        single: bool,
    ) -> None:
        n_columns = len(columns)
        self._loss = loss
        self._columns = columns
        self._margins = Margins(points, n_columns)
        self._shares = shares[points.folds]
        self._n_vectors = points.intercepts.size
        self._n_columns = n_columns
        self._sparse = sparse
        self._single = single
        one_dense_vector = self._n_vectors == 1 and not (sparse or self._margins.multiply.scattered)
        self._fused = loss.quadratic and one_dense_vector and n_columns > 0
        self.tile_rows = BLAS_ROWS if single or self._n_vectors > KERNEL_VECTORS else 0
        self.row_bytes = 8 * (5 * self._n_vectors + len(self._margins.columns) * (not sparse))

    def start(self) -> Totals:
        narrow = self._single and self._n_vectors * self._n_columns > _CACHED_SUMS
        n_points, width = self._margins.shape
        sums = np.zeros((n_points, self._shares.shape[1] + width + 2))
        return sums, zero_sums(self._n_vectors, self._n_columns, self._sparse, narrow), []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        sums, gradients, tile_sizes = totals
        if not self._columns.whole:
            tile = self._columns.gather(tile)
        if self._fused:
            self._add_fused(sums, gradients, tile, rows)
            return
        slopes = weighted_slopes(self._loss, self._margins(tile, rows), rows, self._shares, sums)
        add_transposed(tile, slopes, gradients, self._single)
        if self._single:
            tile_sizes.append(tile.shape[0])

    def finish(self, totals: Totals) -> Iterator[Sums]:
        sums, gradients, tile_sizes = totals
        rounding = 0.0
        if self._single:  # the worst case: every addition on the way to a sum rounds the same way
            additions = max(tile_sizes) + len(tile_sizes) * (gradients.dtype == np.float32)
            rounding = (additions + 4) * SINGLE_ROUNDING
        return point_sums(sums, gradients, self._shares, rounding)

    def _add_fused(self, sums: Array, gradients: Array, tile: Array, rows: Rows) -> None:
        x, intercept = self._margins.multiply.padded[0], self._margins.intercepts.item()
        by_row = rows.net_target().ravel(), rows.weight, rows.part
        sums += kernels.add_least_squares(tile, x, intercept, *by_row, self._shares, gradients[0])


class SharedGradients(Rider):
    """Rough least-squares gradients at more points than they use columns.

    Every residual is a combination of `z = [1, target, columns - shift]`, so the products of the
    data with z, taken for each part, serve all alphas and folds.
    """

    tile_rows = 4 * BLAS_ROWS

    def __init__(self, points: Points, shares: Array, shift: Array, target_shift: Array) -> None:
        self._points = points
        self._shares = shares
        self._columns = Columns(points.columns, len(shift))
        self._shift = shift[points.columns]
        self._target_shift = target_shift
        self._size = 1 + len(target_shift) + len(points.columns)
        self.row_bytes = 4 * (self._size + len(shift))

    def start(self) -> Totals:
        shape = (self._shares.shape[1], self._size)
        return np.zeros((*shape, self._columns.width)), np.zeros((*shape, 1)), np.zeros((*shape, 1))

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        products, sums, squares = totals
        lead, weight = leading_columns(rows, self._target_shift), rows.weight * self._shares[0, 0]
        for part in range(len(products)):
            members = np.flatnonzero((rows.part == part) & (weight > 0))
            z = centred(tile, members, weight**2, lead, self._columns, self._shift, np.float64)
            whole = len(members) == len(weight)
            add_transposed(tile if whole else tile[members], z.T, products[part], single=True)
            sums[part, :, 0] += z.sum(axis=0)
            squares[part, :, 0] += (1 / weight[members]) @ (z * z)

    def finish(self, totals: Totals) -> Iterator[Sums]:
        points, fold = self._points, None
        for coef, intercept, own_fold in zip(
            points.coefs, points.intercepts, points.folds, strict=True
        ):
            if own_fold != fold:
                fold, shares = own_fold, self._shares[own_fold] / self._shares[0, 0]
                products, sums, squares = (np.tensordot(shares, total, 1) for total in totals)
            level = intercept + self._shift @ coef - self._target_shift
            mix = np.vstack([level, -np.eye(len(level)), coef])
            size = float((np.sqrt(squares) * np.abs(mix)).sum(axis=0).max())
            rounding = (self.tile_rows + 4) * SINGLE_ROUNDING * size
            yield Sums(np.empty(0), np.nan, products.T @ mix, sums[:, 0] @ mix, np.nan, rounding)


def leading_columns(rows: Rows, target_shift: Array) -> Array:
    """`[1, target - offset - target_shift]`."""
    lead = np.ones((len(rows.weight), 1 + len(target_shift)))
    lead[:, 1:] = rows.net_target() - target_shift
    return lead
