"""Losses made of two straight lines, and their smoothed forms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.losses.base import JointLoss, Loss, is_binary
from dprox.parameters import require_number


class Kink(NamedTuple):
    """The margin at which the loss is zero, and its slopes on either side."""

    margin: Array
    left: Array | float
    right: Array | float


class Kinked(JointLoss):
    """`max(left * r, right * r)`, where r is the margin's distance past the kink."""

    smooth = False

    @abstractmethod
    def kink(self, target: Array) -> Kink:
        """The two lines for these targets."""

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        kink = self.kink(target)
        past = margin - kink.margin
        slope = np.clip(np.sign(past), kink.left, kink.right)  # no slope is steeper than 1
        return slope * past, slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return np.zeros_like(margin)

    def smoothed(self, width: float) -> Loss:
        return Smoothed(self, width)


@documented
@dataclass(frozen=True)
class Absolute(Kinked):
    """`|m - y|`, which fits the median.

    $margin

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Absolute()
    >>> dprox.GeneralizedLinearModel(0.001, loss=loss).fit(X, y).result_.converged
    True
    """

    def kink(self, target: Array) -> Kink:
        return Kink(target, -1.0, 1.0)


@documented
@dataclass(frozen=True)
class Quantile(Kinked):
    """The pinball loss `max(q * (y - m), (1 - q) * (m - y))`, for the quantile q.

    $margin

    Parameters
    ----------
    quantile : float, default 0.5
        The quantile of y to fit, between 0 and 1.

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Quantile(0.9)
    >>> dprox.GeneralizedLinearModel(0.001, loss=loss).fit(X, y).result_.converged
    True
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        require_number("quantile", self.quantile, 0, 1)

    def kink(self, target: Array) -> Kink:
        return Kink(target, -self.quantile, 1 - self.quantile)


@documented
@dataclass(frozen=True)
class Hinge(Kinked):
    """`max(0, 1 - (2 y - 1) * m)`, for y in {0, 1}: the linear support vector machine.

    $margin

    Examples
    --------
    $iris
    >>> loss = dprox.losses.Hinge()
    >>> dprox.GeneralizedLinearModel(0.01, loss=loss).fit(X, y == 2).result_.converged
    True
    """

    classifies = True
    valid_targets = "two classes, 0 and 1"

    def kink(self, target: Array) -> Kink:
        return Kink(2.0 * target - 1.0, 0.0 - target, 1.0 - target)

    def accepts(self, target: Array) -> Array:
        return is_binary(target)


@dataclass(frozen=True)
class Smoothed(JointLoss):
    """The Moreau envelope of a kinked loss: a parabola of curvature `1 / width` joins its lines."""

    base: Kinked
    width: float

    def __post_init__(self) -> None:
        require_number("width", self.width)
        object.__setattr__(self, "classifies", self.base.classifies)
        object.__setattr__(self, "valid_targets", self.base.valid_targets)

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        kink = self.base.kink(target)
        past = margin - kink.margin
        slope = np.clip(past / self.width, kink.left, kink.right)
        return slope * (past - (0.5 * self.width) * slope), slope

    def curvature(self, target: Array, margin: Array) -> Array:
        kink = self.base.kink(target)
        slope = (margin - kink.margin) / self.width
        return ((kink.left <= slope) & (slope <= kink.right)) / self.width

    def accepts(self, target: Array) -> Array:
        return self.base.accepts(target)

    def smoothed(self, width: float) -> Loss:
        return Smoothed(self.base, self.width + width)
