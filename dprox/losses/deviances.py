"""Half the deviances of counts, amounts and proportions.

They work in place where they can: a temporary array costs a pass as much as an exponential does.
An overflow gives an infinite value, which a line search rejects.
"""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.losses.base import JointLoss
from dprox.losses.classification import Logistic
from dprox.parameters import require_number


class _LogLink(JointLoss):
    @np.errstate(over="ignore")
    def mean(self, margin: Array) -> Array:
        return np.exp(margin)


@documented
@dataclass(frozen=True)
class Poisson(_LogLink):
    """Half the deviance of counts with mean `exp(m)`: `exp(m) - y - y * (m - log y)`.

    $margin

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Poisson()
    >>> dprox.GeneralizedLinearModel(0.1, loss=loss).fit(X, y).result_.converged
    True
    """

    valid_targets = "non-negative numbers"

    def derivative(self, target: Array, margin: Array) -> Array:
        return self.mean(margin) - target

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        slope, value = self.derivative(target, margin), _log_or_zero(target) - margin
        value *= target
        value += slope
        return value, slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return self.mean(margin)

    def accepts(self, target: Array) -> Array:
        return target >= 0


@documented
@dataclass(frozen=True)
class Gamma(_LogLink):
    """Half the deviance of positive amounts with mean `exp(m)`: `y / exp(m) - 1 + m - log y`.

    $margin

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Gamma()
    >>> dprox.GeneralizedLinearModel(0.001, loss=loss).fit(X, y).result_.converged
    True
    """

    valid_targets = "positive numbers"

    @np.errstate(over="ignore")
    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        error = _log_or_zero(target) - margin
        excess = np.expm1(error)
        return excess - error, -excess

    @np.errstate(over="ignore")
    def curvature(self, target: Array, margin: Array) -> Array:
        return np.exp(_log_or_zero(target) - margin)

    def accepts(self, target: Array) -> Array:
        return target > 0


@documented
@dataclass(frozen=True)
class Tweedie(_LogLink):
    """Half the deviance of amounts with mean `mu = exp(m)` and a variance that grows as `mu^power`.

    With `t = m - log y`, `a = 2 - power` and `b = 1 - power`, it is
    `y^a * (expm1(a * t) / a - expm1(b * t) / b)`, or `mu^a / a` where y is zero.

    $margin

    Parameters
    ----------
    power : float, default 1.5
        From 1 (`Poisson`) to 2 (`Gamma`); outside that range the loss is not convex.

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Tweedie(1.2)
    >>> dprox.GeneralizedLinearModel(0.1, loss=loss).fit(X, y).result_.converged
    True
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        require_number("power", self.power, 1, 2, closed=True)
        object.__setattr__(self, "valid_targets", (self._limit or Poisson).valid_targets)

    @property
    def _limit(self) -> Poisson | Gamma | None:
        return Poisson() if self.power == 1 else Gamma() if self.power == 2 else None

    @np.errstate(over="ignore")
    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        if self._limit:
            return self._limit.value_and_derivative(target, margin)
        a, b, log_target = 2 - self.power, 1 - self.power, _log_or_zero(target)
        error, size = margin - log_target, np.exp(a * log_target)
        rising, falling = np.expm1(a * error), np.expm1(b * (target > 0) * error)
        rising += target == 0
        slope = rising - falling
        slope *= size
        rising *= 1 / a
        falling *= 1 / b
        rising -= falling
        rising *= size
        return rising, slope

    @np.errstate(over="ignore")
    def curvature(self, target: Array, margin: Array) -> Array:
        if self._limit:
            return self._limit.curvature(target, margin)
        a, b = 2 - self.power, 1 - self.power
        return a * np.exp(a * margin) - b * target * np.exp(b * (target > 0) * margin)

    def accepts(self, target: Array) -> Array:
        return (self._limit or Poisson()).accepts(target)


@documented
@dataclass(frozen=True)
class Binomial(JointLoss):
    """Half the deviance of a proportion y, whose number of trials is the row's weight.

    That is `log(1 + exp(m)) - y * m`, less its least value.

    $margin

    Examples
    --------
    $diabetes
    >>> loss = dprox.losses.Binomial()
    >>> dprox.GeneralizedLinearModel(0.001, loss=loss).fit(X, y / 400).result_.converged
    True
    """

    valid_targets = "proportions from 0 to 1"

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        # Starting from the nearer class keeps the digits of proportions near 0 and near 1.
        nearer = np.rint(target, dtype=np.float64)
        value, slope = Logistic().value_and_derivative(nearer, margin)
        shift = nearer - target
        rarer = np.abs(shift)
        value += shift * margin
        value += rarer * _log_or_zero(rarer) + (1 - rarer) * np.log1p(-rarer)
        slope += shift
        return value, slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return Logistic().curvature(target, margin)

    def accepts(self, target: Array) -> Array:
        return (target >= 0) & (target <= 1)

    def mean(self, margin: Array) -> Array:
        return Logistic().mean(margin)


def _log_or_zero(target: Array) -> Array:
    """Zero where the target is. `np.where` would take several times as long."""
    return np.log(target + (target == 0), dtype=np.float64)
