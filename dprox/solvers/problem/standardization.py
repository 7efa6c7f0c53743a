"""The solvers' coordinates for one fold. Centring and scaling happen here, never in the data.

A point x has a row for each column and a last row for the intercept. The margins are
`(A - mean) / scale @ x[:-1] + x[-1]`, so the penalty applies to `x[:-1]` as it stands.
"""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.penalties.base import BlockForm, CoordinateForm, Penalty
from dprox.solvers.problem.design import Moments, Sums
from dprox.solvers.problem.points import Points

CANCELLED = 1e-13  # a variance this far below the sum that it came from is rounding error
UNDERFLOW = 1e-290  # a mean square below this has lost digits, or all of them


@dataclass(frozen=True)
class Standardization:
    mean: Array
    scale: Array
    variance: Array  # of the centred and scaled columns; 0 for one that can change no margin
    magnitude: Array  # the root mean square of the stored columns, over `scale`
    extent: Array  # the same about the shift, from which their Gram matrix is centred
    deviation: Array  # the standard deviation of the stored columns
    centred: bool  # whether there is an intercept
    intercept_varies: bool
    column_norm: Array | None = None  # for sparse data: see `_column_norm`

    @classmethod
    def of(
        cls,
        moments: Moments,
        shares: Array,
        centre: bool,
        standardize: bool,
        intercept_varies: bool,
    ) -> "Standardization":
        """From the moments of the parts that a fold trains on."""
        mean, scale, variance, magnitude, extent, deviation = _statistics(
            *moments[:3], shares, centre, standardize
        )
        norm = None
        if moments.absolute is not None:
            norm = _column_norm(moments.shift, moments.absolute, shares, scale, magnitude)
        sizes = magnitude, extent, deviation
        return cls(mean, scale, variance, *sizes, centre, intercept_varies, norm)

    def restrict(self, columns: Array) -> "Standardization":
        mean, scale, variance = self.mean[columns], self.scale[columns], self.variance[columns]
        norm = None if self.column_norm is None else self.column_norm[columns]
        sizes = self.magnitude[columns], self.extent[columns], self.deviation[columns]
        intercept = self.centred, self.intercept_varies
        return Standardization(mean, scale, variance, *sizes, *intercept, norm)

    def densities(self) -> Array:
        """About the share of each column that is not zero: (mean size)^2 / (mean square)."""
        if self.column_norm is None:
            return np.ones(len(self.mean))
        return (self.column_norm / np.where(self.magnitude > 0, self.magnitude, 1.0)) ** (16 / 7)

    def encode(self, points: Points, index: int) -> Array:
        """The point with the margins of one of these models."""
        columns, coef = points.columns, points.coefs[index]
        x = np.zeros((len(self.mean) + 1, coef.shape[1]))
        x[columns] = coef * self.scale[columns, None]
        x[-1] = points.intercepts[index] + self.mean[columns] @ coef
        return x

    def decode(self, xs: Array, fold: int, columns: Array | None = None) -> Points:
        """Stacked points, whose rows are all columns or the given ones, on the data's scale."""
        columns = np.arange(len(self.mean)) if columns is None else columns
        coefs = xs[:, :-1] / self.scale[columns, None]
        intercepts = xs[:, -1] - self.mean[columns] @ coefs
        return Points(columns, coefs, intercepts, np.full(len(xs), fold))

    def gradient(self, sums: Sums) -> Array:
        gradient = np.empty((len(self.mean) + 1, len(sums.intercept_gradient)))
        arrays = (self.mean, self.scale, self.variance, self.magnitude)
        _centre_gradient(sums.gradient, sums.intercept_gradient, *arrays, sums.rounding, gradient)
        gradient[-1] = sums.intercept_gradient if self.intercept_varies else 0.0
        return gradient

    def products(self, gram: Array, shares: Array, shift: Array, out: Array) -> None:
        """Turn the parts' Gram matrices of `[1, ..., A - shift]` into that of x's own columns."""
        factors = (self.variance > 0) / self.scale
        _centre_products(gram, shares, self.mean - shift, factors, self.intercept_varies, out)


@njit(cache=True, nogil=True)
def _statistics(
    shift: Array, first: Array, second: Array, shares: Array, centre: bool, standardize: bool
) -> Array:
    """The first six fields of a `Standardization`."""
    out = np.empty((6, len(shift)))
    for j in range(len(shift)):
        drift = square = 0.0
        for part, share in enumerate(shares):
            drift += share * first[part, j]
            square += share * second[part, j]
        mean, variance = shift[j] + drift, square - drift * drift
        if square < UNDERFLOW and (square or drift):
            square, variance = UNDERFLOW, 0.0
        if variance <= CANCELLED * square:
            variance = 0.0
        scale = np.sqrt(variance) if standardize and variance > 0 else 1.0
        about_zero = variance + mean * mean
        out[0, j], out[1, j] = mean * centre, scale
        out[2, j] = (variance if centre else about_zero) / scale**2
        out[3, j] = np.sqrt(about_zero) / scale
        out[4, j] = np.sqrt(square if centre else max(square, about_zero)) / scale
        out[5, j] = np.sqrt(variance)
    return out


@njit(cache=True, nogil=True)
def _column_norm(
    shift: Array, absolute: Array, shares: Array, scale: Array, magnitude: Array
) -> Array:
    """The norm that Hoelder's inequality pairs with `Sums.residual_norm16`.

    It lies between the mean size and the root mean square, seven eighths towards the first.
    """
    norm = np.zeros(len(shift))
    for j in range(len(shift)):
        size = abs(shift[j])
        for part, share in enumerate(shares):
            size += share * absolute[part, j]
        if size > 0:
            size /= scale[j]
            norm[j] = size * np.sqrt(np.sqrt(np.sqrt(magnitude[j] / size)))
    return norm


@njit(cache=True, nogil=True)
def _centre_gradient(
    raw: Array,
    total: Array,
    mean: Array,
    scale: Array,
    variance: Array,
    magnitude: Array,
    rounding: float,
    out: Array,
) -> None:
    """A gradient that may carry rounding error is moved away from zero by the most it can be."""
    for k in range(len(total)):
        for j in range(len(mean)):
            centred = (raw[j, k] - mean[j] * total[k]) / scale[j]
            worst = centred + np.copysign(rounding * magnitude[j], centred)
            out[j, k] = worst if variance[j] > 0 else 0.0


@njit(cache=True, nogil=True)
def _centre_products(
    gram: Array, shares: Array, drift: Array, factors: Array, intercept: bool, out: Array
) -> None:
    size = len(drift)
    lead = gram.shape[1] - size
    weight, sums, row = 0.0, np.zeros(size), np.empty(size)
    for part, share in enumerate(shares):
        weight += share * gram[part, 0, 0]
        for j in range(size):
            sums[j] += share * gram[part, 0, lead + j]
    for i in range(size):
        centred_sum = sums[i] - drift[i] * weight
        for j in range(size):
            row[j] = -drift[i] * sums[j] - centred_sum * drift[j]
        for part, share in enumerate(shares):
            if share:
                stored = gram[part, lead + i, lead:]
                for j in range(size):
                    row[j] += share * stored[j]
        for j in range(size):
            out[i, j] = factors[i] * factors[j] * row[j]
        out[i, size] = out[size, i] = factors[i] * centred_sum * intercept
    out[size, size] = weight * intercept


class WithIntercept(Penalty):
    """A penalty on all rows of x but the last. It gets a vector if x has one column."""

    def __init__(self, base: Penalty, width: int) -> None:
        self.base = base
        self.convex, self.max_step = base.convex, base.max_step
        self._width = width
        self._coefs = np.s_[:-1, 0] if width == 1 else np.s_[:-1]

    def value(self, x: Array) -> float:
        return self.base.value(x[self._coefs])

    def prox(self, v: Array, step: Array | float) -> Array:
        x = v.copy()
        steps = step[self._coefs] if isinstance(step, np.ndarray) else step
        x[self._coefs] = self.base.prox(v[self._coefs], steps)
        return x

    def allowed_steps(self, steps: Array) -> Array:
        return np.append(self.base.allowed_steps(steps[:-1]), steps[-1])

    def conjugate(self, v: Array) -> float | None:
        return self.base.conjugate(v[self._coefs])

    def dual_scale(self, v: Array) -> float:
        return self.base.dual_scale(v[self._coefs])

    def relaxed(self, x: Array) -> Penalty:
        return WithIntercept(self.base.relaxed(x[self._coefs]), self._width)

    def free(self, n_columns: int) -> Array:
        return np.concatenate((self.base.free(n_columns - 1), [n_columns - 1]))

    def entry_strength(self, v: Array) -> Array | None:
        """For the columns alone."""
        return self.base.entry_strength(v[self._coefs])

    def restrict(self, columns: Array) -> "WithIntercept":
        """On these columns, and the intercept."""
        return WithIntercept(self.base.restrict(columns), self._width)

    def closure(self, columns: Array) -> Array:
        return self.base.closure(columns)

    def coordinate_form(self, n_columns: int) -> CoordinateForm | None:
        form = self.base.coordinate_form(n_columns - 1)
        if form is None:
            return None
        padded = np.empty((4, n_columns))
        padded[:, :-1], padded[:, -1] = form, (0.0, 0.0, -np.inf, np.inf)
        return CoordinateForm(*padded)

    def block_form(self, n_columns: int) -> BlockForm | None:
        form = self.base.block_form(n_columns - 1)
        if form is None:
            return None
        groups = None if form.groups is None else np.append(form.groups, n_columns)
        return form._replace(groups=groups, slopes=np.append(form.slopes, 0.0))
