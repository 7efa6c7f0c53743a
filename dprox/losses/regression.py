"""Smooth losses for numeric targets."""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.losses.base import JointLoss, Loss
from dprox.parameters import require_number


@documented
@dataclass(frozen=True)
class Squared(JointLoss):
    """Least squares: `(m - y)^2 / 2`.

    $margin

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Squared()
    >>> dprox.GeneralizedLinearModel(0.1, loss=loss).fit(X, y).result_.converged
    True
    """

    quadratic = True

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        residual = margin - target
        return 0.5 * residual * residual, residual

    def derivative(self, target: Array, margin: Array) -> Array:
        return margin - target

    def curvature(self, target: Array, margin: Array) -> Array:
        return np.ones_like(margin)


@documented
@dataclass(frozen=True)
class Huber(JointLoss):
    """`r^2 / 2` where `|r| <= delta`, and `delta * (|r| - delta / 2)` beyond, for `r = m - y`.

    $margin

    Parameters
    ----------
    delta : float, default 1.0
        Where the loss turns linear, in the units of y. One near the size of the noise is best.

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Huber(delta=50)
    >>> dprox.GeneralizedLinearModel(0.1, loss=loss).fit(X, y).result_.converged
    True
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        require_number("delta", self.delta)

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        residual = margin - target
        slope = np.clip(residual, -self.delta, self.delta)
        return slope * (residual - 0.5 * slope), slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return (np.abs(margin - target) <= self.delta).astype(np.float64)

    def smoothed(self, width: float) -> Loss | None:
        return _StretchedHuber(self, 1 + width) if type(self) is Huber else None


@dataclass(frozen=True)
class _StretchedHuber(JointLoss):
    """The same slopes, reached over a longer way."""

    base: Huber
    factor: float

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        residual = margin - target
        slope = np.clip(residual / self.factor, -self.base.delta, self.base.delta)
        return slope * (residual - (0.5 * self.factor) * slope), slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return (np.abs(margin - target) <= self.factor * self.base.delta) / self.factor
