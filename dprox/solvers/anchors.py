"""Tangent planes that level a certificate's plane along coordinates which no penalty holds.

Any average of tangents lies below a convex function. Anchors are tangents whose slopes along those
coordinates surround zero, so a little of them cancels what is left of a gradient there.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.solvers.smooth import Evaluation

_ROUNDING = 1e-10  # what may remain of a slope that must vanish, relative to the anchors'
_PROJECTIONS = 100


class Anchors(Sequence[Evaluation]):
    """Planes, each given by its height at zero and its slope."""

    def __init__(self, heights: Array, slopes: Array) -> None:
        self.heights, self._slopes = heights, slopes
        # Restrictions share their factorisations, which go by the rows' first numbers.
        self._tilts: dict[bytes, _Tilts] = {}
        self._numbers: Array | None = None

    @classmethod
    def of(cls, tangents: Sequence[Evaluation]) -> "Anchors":
        if isinstance(tangents, Anchors):
            return tangents
        heights = [value - np.vdot(gradient, x) for x, value, gradient in tangents]
        return cls(np.array(heights), np.array([tangent.gradient for tangent in tangents]))

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, index: Any) -> Any:
        slope = self._slope(index)
        return Evaluation(np.broadcast_to(0.0, slope.shape), self.heights[index], slope)

    def __iter__(self) -> Iterator[Evaluation]:
        return map(self.__getitem__, range(len(self)))

    def restrict(self, rows: Array) -> "Anchors":
        if not len(self):
            return self
        restricted = self._on(rows)
        restricted._tilts, restricted._numbers = self._tilts, self._first_numbers(rows)
        return restricted

    def average(self, point: Evaluation, rows: Array, tilt: Array) -> tuple[float, Array, float]:
        """With the point's tangent, such that the anchors cancel `tilt` on these rows.

        Returns the height at zero, the slope and the tangent's share. Near the optimum that share
        is almost 1. If no average will do, it is 0, and the plane is zero.
        """
        if (key := self._first_numbers(rows).tobytes()) not in self._tilts:
            self._tilts[key] = _Tilts(self._slopes_on(rows).reshape(len(self), -1).T)
        x, value, gradient = point
        if (weights := self._tilts[key].cancelling(tilt.ravel())) is None:
            return 0.0, np.zeros_like(gradient), 0.0
        share = 1 / (1 + weights.sum())
        height = value - np.vdot(gradient, x) + weights @ self.heights
        slope = gradient + self._mixed(weights)
        return share * height, share * slope, share

    def _first_numbers(self, rows: Array) -> Array:
        return rows % self._slopes.shape[1] if self._numbers is None else self._numbers[rows]

    def _on(self, rows: Array) -> "Anchors":
        return Anchors(self.heights, self._slopes[:, rows])

    def _slope(self, index: int) -> Array:
        return self._slopes[index]

    def _slopes_on(self, rows: Array) -> Array:
        return self._slopes[:, rows]

    def _mixed(self, weights: Array) -> Array:
        return (weights @ self._slopes.reshape(len(self), -1)).reshape(self._slopes.shape[1:])


class InterceptAnchors(Anchors):
    """Planes that share one slope, but for its last row, the intercept's: those are the `tilts`.

    With an anchor for each class, a slope for each would take classes^2 values for every column.
    """

    def __init__(self, heights: Array, slope: Array, tilts: Array) -> None:
        super().__init__(heights, slope[None])
        self._intercepts = tilts

    def _on(self, rows: Array) -> Anchors:
        return InterceptAnchors(self.heights, self._slopes[0, rows], self._intercepts)

    def _slope(self, index: int) -> Array:
        return np.vstack([self._slopes[0, :-1], self._intercepts[index]])

    def _slopes_on(self, rows: Array) -> Array:
        is_intercept = rows % self._slopes.shape[1] == self._slopes.shape[1] - 1
        return np.where(is_intercept[:, None], self._intercepts[:, None], self._slopes[:, rows])

    def _mixed(self, weights: Array) -> Array:
        return np.vstack([weights.sum() * self._slopes[0, :-1], weights @ self._intercepts])


class _Tilts:
    """The anchors' slopes along some coordinates, with a column for each anchor."""

    def __init__(self, tilts: Array) -> None:
        self._units = np.abs(tilts).max(axis=1)
        self._units[self._units == 0] = 1.0
        self._usable = bool(np.isfinite(self._units).all())
        self._tilts = tilts / self._units[:, None] if self._usable else tilts

    def cancelling(self, tilt: Array) -> Array | None:
        """Non-negative weights with `tilts @ weights + tilt == 0`, if there are any."""
        if not (self._usable and np.isfinite(tilt).all()):
            return None
        wanted = -tilt / self._units
        for solve in (self._by_inverse, self._by_least_squares):
            weights = solve(wanted)
            if weights is not None and np.abs(self._tilts @ weights - wanted).max() <= _ROUNDING:
                return weights
        return None

    def _by_inverse(self, wanted: Array) -> Array | None:
        """Any solution, plus enough of a level average to make it non-negative: two products."""
        if (level := self._level) is None:
            return None
        weights = self._inverse @ wanted
        return np.maximum(weights - (weights / level).min() * level, 0.0)

    def _by_least_squares(self, wanted: Array) -> Array:
        """For anchors that do not surround zero, as where a bound holds a coefficient back."""
        from scipy.optimize import nnls

        # Without the ridge, anchors that cancel each other get large weights to fit rounding.
        ridge = 100 * _ROUNDING * np.eye(self._tilts.shape[1])
        return nnls(np.vstack([self._tilts, ridge]), np.append(wanted, np.zeros(len(ridge))))[0]

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.pinv(self._tilts, _ROUNDING / 100)

    @cached_property
    def _level(self) -> Array | None:
        """Positive weights under which the slopes cancel each other, by alternating projections."""
        weights = np.ones(self._tilts.shape[1])
        for _ in range(_PROJECTIONS):
            weights = np.maximum(weights, 1.0)
            weights -= self._inverse @ (self._tilts @ weights)
            if weights.min() > 0.25:
                return weights
        return None
