"""Per-coordinate steps for stochastic gradients, from the gradients seen so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.parameters import require_number


class Direction(NamedTuple):
    """Each coordinate moves against `gradient`, by the step over the root of `square`."""

    gradient: Array
    square: Array


Tracker: TypeAlias = Callable[[Array], Direction]


class Adaptive(ABC):
    """A rule for per-coordinate steps."""

    @abstractmethod
    def tracker(self) -> Tracker:
        """A function with a fresh memory, to be called with each gradient in turn."""


@documented
@dataclass(frozen=True)
class AdaGrad(Adaptive):
    """Divides by the root of the sum of squared gradients.

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SGD(adaptive=dprox.steps.AdaGrad())
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    def tracker(self) -> Tracker:
        total: Array | float = 0.0

        def track(gradient: Array) -> Direction:
            nonlocal total
            total = total + np.square(gradient)
            return Direction(gradient, total)

        return track


@documented
@dataclass(frozen=True)
class RMSProp(Adaptive):
    """Divides by the root of a moving average of squared gradients.

    Parameters
    ----------
    decay : float, default 0.99
        The share of the average of squares that each step keeps.

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SGD(adaptive=dprox.steps.RMSProp())
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    decay: float = 0.99

    def __post_init__(self) -> None:
        require_number("decay", self.decay, 0, 1)

    def tracker(self) -> Tracker:
        square = _moving_average(self.decay)
        return lambda gradient: Direction(gradient, square(np.square(gradient)))


@documented
@dataclass(frozen=True)
class Adam(RMSProp):
    """RMSProp along a moving average of the gradients.

    Parameters
    ----------
    $adam_options

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SGD(adaptive=dprox.steps.Adam())
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    decay: float = 0.999
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum, 0, 1)

    def tracker(self) -> Tracker:
        mean, scale = _moving_average(self.momentum), super().tracker()
        return lambda gradient: scale(gradient)._replace(gradient=mean(gradient))


@documented
@dataclass(frozen=True)
class AMSGrad(Adam):
    """Adam with the largest average of squares so far, so that no coordinate's step grows.

    Parameters
    ----------
    $adam_options

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SGD(adaptive=dprox.steps.AMSGrad())
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    def tracker(self) -> Tracker:
        adam = super().tracker()
        peak: Array | float = 0.0

        def track(gradient: Array) -> Direction:
            nonlocal peak
            mean, square = adam(gradient)
            peak = np.maximum(peak, square)
            return Direction(mean, peak)

        return track


def _moving_average(decay: float) -> Callable[[Array], Array]:
    """An exponential average, without the bias of having started from zero."""
    total: Array | float = 0.0
    weight = 0.0

    def update(value: Array) -> Array:
        nonlocal total, weight
        total, weight = decay * total + value, decay * weight + 1
        return total / weight

    return update
