"""Fetched rows of a loss with a kink, and a separable penalty, posed for the interior method."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.solvers.kinked import interior
from dprox.solvers.problem.design import Sums
from dprox.solvers.problem.fold import Fold
from dprox.solvers.smooth import Evaluation

_CANCELLING = 1e4  # how much further columns may move that can cancel each other, as two times can


class Fetched(NamedTuple):
    """Some rows. Their share of a plane is `weights @ (slopes * past)`."""

    tile: Any  # dense or sparse
    weights: Array
    left: Array
    right: Array
    past: Array  # each margin's distance past its kink, at the plane's point
    slopes: Array


def tilted(fold: Fold, plane: Evaluation, rows: Fetched, slopes: Array) -> Evaluation:
    """The plane, plus the rows' lines of these slopes."""
    weighted = rows.weights * slopes
    sums = Sums(np.empty(0), 0.0, (weighted @ rows.tile)[:, None], weighted.sum()[None], 0.0)
    height = plane.value + float(weighted @ rows.past)
    return Evaluation(plane.x, height, plane.gradient + fold.standardization.gradient(sums))


class KinkProgram:
    """The plane, with the fetched rows' kinks in place of their lines. `solve` moves `x`, and turns
    `plane` to the `slopes` that those rows have there."""

    def __init__(
        self, fold: Fold, penalty: Penalty, plane: Evaluation, fetched: Fetched, start: Array
    ) -> None:
        self.penalty, self.fetched = penalty, fetched
        self.x, self.plane, self.slopes = start, plane, fetched.slopes
        self._fold, self._start = fold, start
        self._far = tilted(fold, plane, fetched, -fetched.slopes)
        self._scale = max(fold.null_objective, plane.value - self._far.value)

    def solve(self, columns: Array, tol: float, most: int) -> int:
        """On these columns, which include those of the start and the plane. Counts its steps."""
        standard, form = self._fold.standardization, self.penalty.coordinate_form(len(self.x))
        assert form is not None
        live = np.append(standard.variance > 0, standard.intercept_varies) & (
            form.lower < form.upper
        )
        moving = np.append(columns, len(live) - 1)
        moving = moving[live[moving]]
        if not len(moving):
            return 1
        program = self._program(moving, CoordinateForm(*(values[moving] for values in form)))
        x = self._start.copy()
        x[moving, 0], shares, steps = interior.solve(program, x[moving, 0], self._scale, tol, most)
        left, right = self.fetched.left, self.fetched.right
        self.slopes = left + (right - left) * shares[: len(left)]
        self.plane = tilted(self._fold, self._far, self.fetched, self.slopes)
        # The program's columns are centred, so their sums round less.
        weighted = self.fetched.weights * self.slopes
        self.plane.gradient[moving, 0] = program.linear + weighted @ program.matrix
        self.x = self._snapped(x, form)
        return max(steps, 1)

    def _program(self, moving: Array, form: CoordinateForm) -> interior.Program:
        fold, rows, matrix = self._fold, self.fetched, self._matrix(moving)
        axes, *own = _axis_kinks(
            form, np.sqrt(np.append(fold.standardization.variance, 1.0))[moving]
        )
        at = matrix @ self._far.x[moving, 0] - rows.past
        of_rows = at, rows.weights * rows.left, rows.weights * rows.right
        at, left, right = map(np.concatenate, zip(of_rows, own, strict=True))
        sizes = np.sqrt(fold.scaling[moving] / fold.null_objective) * self._scale
        if fold.dominant is not None and fold.may_cancel:
            sizes[np.append(fold.dominant, False)[moving]] *= _CANCELLING
        linear = self._far.gradient[moving, 0]
        return interior.Program(matrix, axes, at, left, right, linear, form.l2, sizes)

    def _matrix(self, moving: Array) -> Array:
        """The margins' derivatives along these rows of x."""
        standard, tile = self._fold.standardization, self.fetched.tile
        columns, matrix = moving[moving < tile.shape[1]], np.empty((tile.shape[0], len(moving)))
        chosen = tile if len(columns) == tile.shape[1] else tile[:, columns]
        own, matrix[:, len(columns) :] = matrix[:, : len(columns)], 1.0
        np.subtract(chosen.toarray() if issparse(chosen) else chosen, standard.mean[columns], own)
        own /= standard.scale[columns]
        return matrix

    def _snapped(self, x: Array, form: CoordinateForm) -> Array:
        """An interior point is never quite at zero or on a bound. A proximal step finds out which
        coordinates should be: a second one leaves them where they are."""
        steps = self._fold.scaling[:, None]
        once = self.penalty.prox(x - steps * self.plane.gradient, steps)
        twice = self.penalty.prox(once - steps * self.plane.gradient, steps)
        return np.clip(np.where(once == twice, once, x), *(bound[:, None] for bound in form[2:]))


def _axis_kinks(form: CoordinateForm, deviations: Array) -> list[Array]:
    """The penalty's kinks: coordinate, place and slopes. A bound is one too steep to be passed."""
    zeros, axes = np.zeros_like(deviations), np.arange(len(deviations))
    lower, upper = (np.where(np.isfinite(bound), bound, 0.0) for bound in (form.lower, form.upper))
    steep = 2 * (deviations + form.l1 + form.l2 * np.maximum(np.abs(lower), np.abs(upper)))
    present = np.concatenate([form.l1 > 0, np.isfinite(form.lower), np.isfinite(form.upper)])
    at_zero = axes, zeros, -form.l1, form.l1
    kinds = at_zero, (axes, lower, -steep, zeros), (axes, upper, zeros, steep)
    return [np.concatenate(field)[present] for field in zip(*kinds, strict=True)]
