"""How far FISTA extrapolates: by `(t - 1) / t_next` times its last move."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import sqrt

from dprox.docstrings import documented
from dprox.parameters import require_number


class Momentum(ABC):
    """A sequence t that starts at 1."""

    @abstractmethod
    def advance(self, t: float, ratio: float) -> float:
        """The next t, at least 1, given this step over the next one.

        O(1/k^2) needs `t_next * (t_next - 1) <= ratio * t^2` (Scheinberg, Goldfarb and Bai).
        """

    def ends(self, decrease: float, total: float) -> bool:
        """Whether to go on without momentum, given the objective's last and total decrease."""
        return False


@documented
@dataclass(frozen=True)
class BeckTeboulle(Momentum):
    """FISTA's usual momentum: the largest t that the bound allows.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(momentum=dprox.steps.BeckTeboulle())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def advance(self, t: float, ratio: float) -> float:
        return (1 + sqrt(1 + 4 * ratio * t * t)) / 2


@documented
@dataclass(frozen=True)
class Nesterov(Momentum):
    """With equal steps, the weight `(k - 1) / (k + 2)`.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(momentum=dprox.steps.Nesterov())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def advance(self, t: float, ratio: float) -> float:
        return max(sqrt(ratio) * t + 0.5, 1.0)


@documented
@dataclass(frozen=True)
class NoMomentum(Momentum):
    """No momentum, which makes FISTA into ISTA.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(momentum=dprox.steps.NoMomentum())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def advance(self, t: float, ratio: float) -> float:
        return 1.0


@documented
@dataclass(frozen=True)
class OffNearOptimum(BeckTeboulle):
    """Momentum until an iteration gains less than `threshold` of all gains so far; then ISTA.

    Parameters
    ----------
    threshold : float, default 1e-8
        That share.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(momentum=dprox.steps.OffNearOptimum())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    threshold: float = 1e-8

    def __post_init__(self) -> None:
        require_number("threshold", self.threshold)

    def ends(self, decrease: float, total: float) -> bool:
        return 0 <= decrease < self.threshold * total
