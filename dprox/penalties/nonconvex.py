"""Penalties that start like the Lasso and level off, so that large coefficients are not shrunk."""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.parameters import require_number
from dprox.penalties.base import BlockForm, Penalty
from dprox.penalties.common import WithStrength, column_maxima, ratio_or_inf, soft_threshold, store


class _Tapered(WithStrength):
    """Slope `strength` at zero, and flat from `gamma * strength` on. There is no duality gap."""

    convex = False
    gamma: float

    def allowed_steps(self, steps: Array) -> Array:
        return steps

    def entry_strength(self, v: Array) -> Array:
        return ratio_or_inf(column_maxima(np.abs(v)), self.strength)

    def restrict(self, columns: Array) -> Penalty:
        return self

    def _sizes(self, x: Array) -> Array:
        return np.minimum(np.abs(x), self.gamma * self.strength)


@documented
@dataclass(frozen=True)
class MCP(_Tapered):
    """The minimax concave penalty: its slope is `max(strength - |x| / gamma, 0)`.

    Parameters
    ----------
    $strength
    gamma : float, default 3.0
        Coefficients beyond `gamma * strength` are not shrunk. The penalty is not convex, so a fit
        finds a stationary point and has no duality gap.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.MCP()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([4.0, 0.5]), step=1.0)
    array([4., 0.])
    """

    strength: float = 1.0
    gamma: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("gamma", self.gamma)
        store(self, "max_step", self.gamma)

    def value(self, x: Array) -> float:
        sizes = self._sizes(x)
        return float(self.strength * sizes.sum() - np.vdot(sizes, sizes) / (2 * self.gamma))

    def prox(self, v: Array, step: Array | float) -> Array:
        firm = soft_threshold(v, step * self.strength) / (1 - step / self.gamma)
        return np.where(np.abs(v) > self.gamma * self.strength, v, firm)

    def block_form(self, n_columns: int) -> BlockForm:
        return BlockForm(None, np.full(n_columns, self.strength), 0.0, 1 / self.gamma)


@documented
@dataclass(frozen=True)
class SCAD(_Tapered):
    """Smoothly clipped absolute deviation: slope `strength` up to there, then falling linearly.

    Parameters
    ----------
    $strength
    gamma : float, default 3.7
        The slope reaches zero at `gamma * strength`. As with `MCP`, a fit has no duality gap.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.SCAD()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([4.0, 0.5]), step=1.0)
    array([4., 0.])
    """

    strength: float = 1.0
    gamma: float = 3.7

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("gamma", self.gamma, 1)
        store(self, "max_step", self.gamma - 1)

    def value(self, x: Array) -> float:
        sizes = self._sizes(x)
        bend = np.maximum(sizes - self.strength, 0)
        return float(self.strength * sizes.sum() - np.vdot(bend, bend) / (2 * (self.gamma - 1)))

    def prox(self, v: Array, step: Array | float) -> Array:
        share = step / (self.gamma - 1)
        firm = soft_threshold(v, share * self.gamma * self.strength) / (1 - share)
        soft = soft_threshold(v, step * self.strength)
        shrunk = np.where(np.abs(soft) <= self.strength, soft, firm)
        return np.where(np.abs(v) > self.gamma * self.strength, v, shrunk)

    def block_form(self, n_columns: int) -> BlockForm:
        slopes = np.full(n_columns, self.strength)
        return BlockForm(None, slopes, self.strength, 1 / (self.gamma - 1))
