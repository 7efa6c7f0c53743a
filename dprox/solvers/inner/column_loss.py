"""One fold's loss on cached columns: its exact value and gradient, and its quadratic model.

Here x and gradients are transposed, with a row for each margin, so that kernels read them in order.
Their last entries are the intercept's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.losses.classification import Logistic, Multinomial
from dprox.solvers.inner import column_kernels
from dprox.solvers.problem.fold import Fold
from dprox.solvers.smooth import Evaluation
from dprox.tiles import dense_kernels, lines
from dprox.tiles.base import Tile
from dprox.tiles.dense import STRIP, DenseArrays
from dprox.tiles.quadratic_model import Model, RowCurvature
from dprox.tiles.sparse_kernels import SparseArrays
from dprox.tiles.sparse_products import line_products

# Within these ranges, float32 keeps four digits of a centred column, and no product underflows.
_SINGLE_CANCELLATION = 1e3
_SINGLE_SCALE = 1e6
# Nanoseconds that an epoch of descent takes for an entry, and for a row's margin.
_DENSE_ENTRY, _SPARSE_ENTRY, _MARGIN = 0.15, 1.5, 2.5
_LANE_MARGINS = 4  # from so many, a sparse column is read once for all (benchmarks/single_cells.py)
_MOST_LINES = 0.6  # of a dense tile, from which multiplying all is quicker (cells, default CV)


class RowLosses(NamedTuple):
    """The loss at some margins."""

    margins: Array  # margins x rows, without the offset
    losses: Any  # of each row, unweighted; or, where rows have none, the Cox model's `Risks`
    value: float
    slopes: Array  # like `margins`; only log losses need them
    derivative: Array  # the slopes times the rows' weights in the fold
    totals: Array  # of the derivative: the intercept's gradient


class Subset(NamedTuple):
    """Some columns. A centred, scaled one is `(tile[line] - shift - centre) * factor`."""

    lines: Array
    shift: Array
    centre: Array
    factor: Array  # zero for a column that is constant
    variance: Array


class ColumnLoss:
    """`target` and `offset` are rows x margins, and `weight` sums to one over the fold's rows."""

    couples_rows = False  # as the Cox loss does

    def __init__(
        self, tile: Tile, loss: Loss, fold: Fold, target: Array, weight: Array, offset: Array | None
    ) -> None:
        self.quadratic, self.coupled, self.arrays = loss.quadratic, loss.coupled, tile.arrays
        self._tile, self._loss, self._fold, self._weight = tile, loss, fold, weight
        self._target = np.asfortranarray(target, np.float64)
        self._offset = None if offset is None else np.asfortranarray(offset)
        self._log_loss, self.n_rows = type(loss) in (Logistic, Multinomial), len(weight)
        self.tight_gap = loss.quadratic or self._log_loss  # see `chi_square`
        standard = fold.standardization
        # A float32 shift is the same number in either working type. A sparse column cannot take
        # one, but unless it is full its mean is not far beyond its deviation.
        shift = (
            np.where(np.abs(standard.mean) < 1e38, standard.mean, 0)
            .astype(np.float32)
            .astype(float)
        )
        self._line_times = np.full(len(shift), _DENSE_ENTRY * self.n_rows)
        if tile.sparse:
            stored = np.diff(tile.as_matrix().indptr)
            shift[stored < self.n_rows], self._line_times = 0.0, _SPARSE_ENTRY * stored
        numbers, factor = np.arange(len(shift)), (standard.variance > 0) / standard.scale
        self._statistics = np.array([shift, standard.mean - shift, factor, standard.variance])
        self.whole = Subset(numbers, *self._statistics)
        self.single_is_safe = self._single_is_safe()

    def _single_is_safe(self) -> bool:
        fold, standard = self._fold, self._fold.standardization
        varies = standard.variance > 0
        deviation = np.sqrt(standard.variance[varies])
        scales = np.append(
            deviation * standard.scale[varies], [fold.margin_scale, fold.residual_rms]
        )
        return bool(
            (standard.magnitude[varies] <= _SINGLE_CANCELLATION * deviation).all()
            and 1 / _SINGLE_SCALE <= scales.min() <= scales.max() <= _SINGLE_SCALE
        )

    def subset(self, columns: Array) -> Subset:
        return Subset(columns, *self._statistics.take(columns, 1))

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        """As a `Smooth`, whose points are not transposed."""
        rows = [self.at(self.margins(self.whole, x.T)) for x in points]
        return [
            Evaluation(x, own.value, self.gradient(self.whole, own).T)
            for x, own in zip(points, rows, strict=True)
        ]

    def margins(self, subset: Subset, x: Array) -> Array:
        factors = np.ascontiguousarray(x[:, :-1] * subset.factor)
        out = np.empty((len(x), self.n_rows))
        out[:] = (x[:, -1] - factors @ subset.centre)[:, None]
        lines.add_combinations(self.arrays, subset.lines, subset.shift, factors, out)
        return out

    def written_out(self, columns: Array, out: Array) -> Array:
        """These columns, centred and scaled. The number after the last is the intercept's."""
        intercept = columns == len(self.whole.lines)
        lines.write_out(self.arrays, *self.subset(columns * ~intercept)[:4], out)
        out[intercept] = self._fold.standardization.intercept_varies
        return out

    def epoch_time(self, subset: Subset, moving: Array) -> float:
        """In nanoseconds, for descent on these coordinates."""
        entries = moving[:, :-1].sum(axis=0) @ self._line_times[subset.lines]
        return float(entries) + _MARGIN * len(moving) * self.n_rows

    def at(self, margins: Array) -> RowLosses:
        values, slopes = self._loss.value_and_derivative(self._target, self._whole(margins))
        losses = values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)
        losses, slopes = np.ascontiguousarray(losses, float), np.ascontiguousarray(slopes.T, float)
        value, derivative, totals = column_kernels.weigh(losses, slopes, self._weight)
        return RowLosses(margins, losses, value, slopes, derivative, totals)

    def part_losses(self, losses: Any, weight: Array, part: Array, n_parts: int) -> Array:
        """The weighted sum over each part of the rows, whether the fold trains on it or not."""
        return column_kernels.sum_by_part(losses, weight, part, n_parts)

    def chi_square(self, rows: RowLosses) -> float | None:
        """See `duality_gap`."""
        return (
            column_kernels.log_loss_chi_square(rows.slopes, self._weight)
            if self._log_loss
            else None
        )

    def rough_gradient(self, subset: Subset, rows: RowLosses) -> Array | None:
        """The gradient in float32, moved away from zero by its largest error, where that pays."""
        rounding = self._tile.single_rounding
        if not (self._tile.packed and self.single_is_safe):  # others wait for memory either way
            return None
        # By Cauchy-Schwarz, the terms' sizes add up to at most the product of these two norms.
        squares = rows.derivative**2 / np.where(self._weight > 0, self._weight, 1.0)
        norms = np.sqrt(subset.variance + (subset.centre * subset.factor) ** 2)
        gradient = self.gradient(subset, rows, np.float32)
        errors = rounding * np.outer(np.sqrt(squares.sum(axis=1)), norms * (subset.variance > 0))
        gradient[:, :-1] += np.copysign(errors, gradient[:, :-1])
        return gradient

    def gradient(
        self, subset: Subset, rows: RowLosses, real: type = np.float64, moving: Array = lines.ALL
    ) -> Array:
        derivative: Array = rows.derivative.astype(real, copy=False)
        arrays, every_margin = self.arrays, not len(moving)
        most = every_margin and len(subset.lines) > _MOST_LINES * len(self.whole.lines)
        if isinstance(arrays, SparseArrays) and every_margin and len(derivative) >= _LANE_MARGINS:
            raw = line_products(arrays, subset.lines, subset.shift, derivative)
        elif isinstance(arrays, DenseArrays) and most and self.single_is_safe:
            # This reads four lines at a time. Their shifts are too small to cancel much.
            raw = np.zeros((len(derivative), len(arrays.values)))
            dense_kernels.multiply(arrays.values, derivative, STRIP, raw)
            raw = raw.take(subset.lines, 1) - rows.totals[:, None] * subset.shift
        else:
            raw = lines.products(arrays, subset.lines, subset.shift, derivative, moving)
        varies = self._fold.standardization.intercept_varies
        return column_kernels.centred_gradient(
            raw, rows.totals, subset.centre, subset.factor, moving, varies
        )

    def curvature(self, rows: RowLosses, damping: float, real: type) -> RowCurvature:
        """`damping` is added to the diagonal, in units of the null model's curvature."""
        shape, floor = rows.margins.shape, damping / self._fold.scaling[-1]
        coupled = self._log_loss and self.coupled
        found = RowCurvature(np.empty(shape, real), np.empty(shape if coupled else (0, 0), real))
        if self.quadratic:
            found.weight[:] = self._weight
        elif self._log_loss:
            column_kernels.log_loss_curvature(
                rows.slopes, self._target[:, 0], self._weight, floor, *found[:2]
            )
        else:
            diagonal = self._loss.curvature(self._target, self._whole(rows.margins))
            diagonal = np.einsum("ikk->ik", diagonal) if self.coupled else diagonal
            weighted = (np.maximum(diagonal.T, 0) + floor) * self._weight
            found.weight[:] = np.where(self._weight > 0, weighted, 0.0)
        return found

    def apply_root(self, curvature: RowCurvature, columns: Array) -> None:
        """For one margin: change these columns so that their inner products are the Hessian."""
        columns *= np.sqrt(curvature.weight[0])

    def model(
        self,
        subset: Subset,
        gradient: Array,
        curvature: RowCurvature,
        form: Array,
        unit: Array,
        moving: Array = lines.ALL,
    ) -> tuple[Model, Array]:
        """The model, and what a unit move of each of its columns adds to the intercept.

        Its columns are centred by the curvature, which makes them independent of the intercept.
        """
        weight, varies = curvature.weight, self._fold.standardization.intercept_varies
        if self.quadratic:
            centre, diagonal = subset.centre[None].repeat(len(weight), 0), np.zeros(gradient.shape)
            diagonal[:, :-1] = subset.variance * (moving[:, :-1] if len(moving) else 1.0)
        else:
            moments = lines.weighted_moments(
                self.arrays, subset.lines, subset.shift, weight, moving
            )
            # No constant changes a loss that couples the rows, so there any centre will do.
            mass = weight.sum(axis=1, dtype=float) if varies or self.couples_rows else np.empty(0)
            epsilon = float(np.finfo(weight.dtype).eps)
            centre, diagonal = column_kernels.centred_model(
                moments, mass, subset.centre, subset.factor, moving, epsilon
            )
            diagonal[:, -1] = mass if varies else 0.0
        to_intercept = (subset.centre - centre) * (subset.factor * varies)
        gradient = gradient.copy()
        gradient[:, :-1] += to_intercept * gradient[:, -1:]
        columns = subset.lines, subset.shift, subset.factor, centre
        return Model(*columns, diagonal, gradient, form, unit), to_intercept

    def _whole(self, margins: Array) -> Array:
        """The margins as a loss takes them."""
        return margins.T if self._offset is None else margins.T + self._offset
