"""Step sizes for proximal gradient methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from dprox.docstrings import documented
from dprox.parameters import require_number


class StepRule(ABC):
    """A rule that keeps no state and evaluates nothing."""

    @abstractmethod
    def first(self, curvature: Callable[[], float]) -> float:
        """The first step to try. `curvature()` estimates L at the start, at the cost of passes."""

    def retry(self, step: float, limit: float) -> float | None:
        """A smaller step to try instead of this one, or None to accept it.

        `limit` is the largest step for which the move just tried gives a sufficient decrease: one
        over the curvature along it, or zero if the function was not finite there.
        """
        return None

    def propose(self, step: float, rejections: int) -> float:
        """The step to try next if this one is accepted, after so many rejections in all."""
        return step


@documented
@dataclass(frozen=True)
class Fixed(StepRule):
    """The given step, never checked. It converges if it is at most 1/L.

    Parameters
    ----------
    size : float
        The step.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(step=dprox.steps.Fixed(0.5))
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    size: float

    def __post_init__(self) -> None:
        require_number("step", self.size)

    def first(self, curvature: Callable[[], float]) -> float:
        return self.size


@documented
@dataclass(frozen=True)
class PowerIteration(StepRule):
    """The fixed step `safety / L`, for functions whose curvature is nowhere above the start's.

    Parameters
    ----------
    safety : float, default 0.95
        Allows for the error in L, the largest curvature, which power iteration estimates.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(step=dprox.steps.PowerIteration())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    safety: float = 0.95

    def __post_init__(self) -> None:
        require_number("safety", self.safety)

    def first(self, curvature: Callable[[], float]) -> float:
        return self.safety / curvature()


@documented
@dataclass(frozen=True)
class Backtracking(StepRule):
    """Shrink the step until the decrease is sufficient, and let it grow back.

    Parameters
    ----------
    initial : float, default 1.0
        The first step to try. Growth starts faster, to forget a poor one.
    shrink : float, default 0.5
        The factor after a step is refused.
    growth : float, default 1.05
        The factor after a step is accepted. With 1 the step never grows.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(step=dprox.steps.Backtracking(shrink=0.8))
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    initial: float = 1.0
    shrink: float = 0.5
    growth: float = 1.05

    def __post_init__(self) -> None:
        require_number("initial", self.initial)
        require_number("shrink", self.shrink, 0, 1)
        require_number("growth", self.growth, 1, closed=True)

    def first(self, curvature: Callable[[], float]) -> float:
        return self.initial

    def retry(self, step: float, limit: float) -> float | None:
        if step <= limit:
            return None
        # Far away the curvature can be vast, as with an exponential, and says little about here.
        return min(self.shrink * step, max(limit, step / 10))

    def propose(self, step: float, rejections: int) -> float:
        return step if self.growth == 1 else step * max(self.growth, 1 + 0.1**rejections)
