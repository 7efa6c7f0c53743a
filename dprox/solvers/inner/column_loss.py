"""One fold's loss on cached columns: its exact value and gradient, and its quadratic model.

Here x and gradients are transposed, with a row for each margin, so that kernels read them in order.
Their last entries are the intercept's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.losses.classification import Multinomial
from dprox.solvers.problem.fold import Fold
from dprox.solvers.smooth import Evaluation
from dprox.tiles import lines
from dprox.tiles.base import Tile
from dprox.tiles.quadratic_model import Model, RowCurvature

# Within these ranges, float32 keeps four digits of a centred column, and no product underflows.
_SINGLE_CANCELLATION = 1e3
_SINGLE_SCALE = 1e6


class RowLosses(NamedTuple):
    """The loss at some margins."""

    margins: Array  # margins x rows, without the offset
    losses: Array  # of each row, unweighted
    value: float
    derivative: Array  # like `margins`, times the rows' weights in the fold


class Subset(NamedTuple):
    """Some columns. A centred, scaled one is `(tile[line] - shift - centre) * factor`."""

    lines: Array
    shift: Array
    centre: Array
    factor: Array
    variance: Array


class ColumnLoss:
    """`target` and `offset` are rows x margins, and `weight` sums to one over the fold's rows."""

    def __init__(
        self, tile: Tile, loss: Loss, fold: Fold, target: Array, weight: Array, offset: Array | None
    ) -> None:
        self.quadratic, self.coupled, self.arrays = loss.quadratic, loss.coupled, tile.arrays
        self._loss, self._fold, self._weight = loss, fold, weight
        self._target = np.asfortranarray(target, np.float64)
        self._offset = None if offset is None else np.asfortranarray(offset)
        self._idle = np.flatnonzero(weight == 0)
        self._rank_one = isinstance(loss, Multinomial)
        standard = fold.standardization
        # A float32 shift is the same number in either working type. A sparse column cannot take
        # one, but unless it is full its mean is not far beyond its spread.
        shift = (
            np.where(np.abs(standard.mean) < 1e38, standard.mean, 0)
            .astype(np.float32)
            .astype(float)
        )
        if tile.sparse:
            shift[np.diff(tile.as_matrix().indptr) < tile.shape[1]] = 0.0
        numbers = np.arange(len(shift))
        self.whole = Subset(
            numbers, shift, standard.mean - shift, 1 / standard.scale, standard.variance
        )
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
        return Subset(*(values[columns] for values in self.whole))

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        """As a `Smooth`, whose points are not transposed."""
        rows = [self.at(self.margins(self.whole, x.T)) for x in points]
        return [
            Evaluation(x, own.value, self.gradient(self.whole, own).T)
            for x, own in zip(points, rows, strict=True)
        ]

    def margins(self, subset: Subset, x: Array) -> Array:
        factors = np.ascontiguousarray(x[:, :-1] * subset.factor)
        out = np.zeros((len(x), len(self._weight)))
        lines.add_combinations(self.arrays, subset.lines, subset.shift, factors, out)
        out += (x[:, -1] - np.einsum("kj,j->k", factors, subset.centre))[:, None]
        return out

    def at(self, margins: Array) -> RowLosses:
        with np.errstate(over="ignore", invalid="ignore"):  # The line search rejects an overflow.
            values, slopes = self._loss.value_and_derivative(self._target, self._whole(margins))
            losses = values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)
            value = float(self._weighted(losses[:, None]).sum())
            return RowLosses(margins, losses, value, self._weighted(slopes))

    def rough_gradient(self, subset: Subset, rows: RowLosses) -> Array | None:
        """The gradient in float32, moved away from zero by its largest error, where that pays."""
        rounding = lines.single_rounding(self.arrays, len(self._weight))
        if rounding is None or not self.single_is_safe:
            return None
        # By Cauchy-Schwarz, the terms' sizes add up to at most the product of these two norms.
        squares = rows.derivative**2 / np.where(self._weight > 0, self._weight, 1.0)
        norms = np.sqrt(subset.variance + (subset.centre * subset.factor) ** 2)
        gradient = self.gradient(subset, rows, np.float32)
        errors = rounding * np.outer(np.sqrt(squares.sum(axis=1)), norms * (subset.variance > 0))
        gradient[:, :-1] += np.copysign(errors, gradient[:, :-1])
        return gradient

    def gradient(self, subset: Subset, rows: RowLosses, real: type = np.float64) -> Array:
        totals, out = (
            rows.derivative.sum(axis=1),
            np.empty((len(rows.margins), len(subset.lines) + 1)),
        )
        raw = lines.products(
            self.arrays, subset.lines, subset.shift, rows.derivative.astype(real, copy=False)
        )
        out[:, :-1] = (raw - totals[:, None] * subset.centre) * (
            subset.factor * (subset.variance > 0)
        )
        out[:, -1] = totals if self._fold.standardization.intercept_varies else 0.0
        return out

    def curvature(self, rows: RowLosses, damping: float, real: type) -> RowCurvature:
        """`damping` is added to the diagonal, in units of the null model's curvature."""
        margins, coupling = self._whole(rows.margins), np.empty((0, 0))
        if self.quadratic:
            return RowCurvature(
                np.tile(self._weight.astype(real), (margins.shape[1], 1)), coupling.astype(real)
            )
        with np.errstate(over="ignore", invalid="ignore"):
            if self._rank_one:
                chances = self._loss.mean(margins)
                diagonal = chances * (1 - chances)
                coupling = np.sqrt(self._weight) * np.where(chances > 1e-12, chances, 0).T
            else:
                diagonal = self._loss.curvature(self._target, margins)
                diagonal = np.einsum("ikk->ik", diagonal) if self._loss.coupled else diagonal
            weight = self._weighted(np.maximum(diagonal, 0) + damping / self._fold.scaling[-1])
        return RowCurvature(weight.astype(real, order="C"), coupling.astype(real, order="C"))

    def model(
        self, subset: Subset, gradient: Array, curvature: RowCurvature, form: Array, unit: Array
    ) -> tuple[Model, Array]:
        """The model, and what a unit move of each of its columns adds to the intercept.

        Its columns are centred by the curvature, which makes them independent of the intercept.
        """
        weight, varies = curvature.weight, self._fold.standardization.intercept_varies
        centre, diagonal = np.tile(subset.centre, (len(weight), 1)), np.zeros_like(gradient)
        if self.quadratic:
            diagonal[:, :-1] = subset.variance
        else:
            first, second = lines.weighted_moments(self.arrays, subset.lines, subset.shift, weight)
            if varies:
                diagonal[:, -1] = weight.sum(axis=1, dtype=np.float64)
                centre = first / diagonal[:, -1:]
            # The floor is above the rounding error of the difference.
            squares = np.maximum(second - centre * first, 100 * np.finfo(weight.dtype).eps * second)
            diagonal[:, :-1] = squares * subset.factor**2 * (subset.variance > 0)
        lift = (subset.centre - centre) * subset.factor * (subset.variance > 0)
        gradient = gradient.copy()
        gradient[:, :-1] += lift * gradient[:, -1:]
        columns = subset.lines, subset.shift, subset.factor, centre
        return Model(*columns, diagonal, gradient, form, unit), lift

    def _whole(self, margins: Array) -> Array:
        """The margins as a loss takes them."""
        return margins.T if self._offset is None else margins.T + self._offset

    def _weighted(self, values: Array) -> Array:
        """Transposed, too. A row without weight may hold an overflow."""
        weighted = np.multiply(values.T, self._weight, order="C")
        weighted[:, self._idle] = 0.0
        return weighted
