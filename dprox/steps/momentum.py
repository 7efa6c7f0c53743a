"""How far FISTA extrapolates: by `(t - 1) / t_next` times its last move."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import sqrt

from dprox.parts import require_number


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


@dataclass(frozen=True)
class BeckTeboulle(Momentum):
    """The largest t that the bound allows."""

    def advance(self, t: float, ratio: float) -> float:
        return (1 + sqrt(1 + 4 * ratio * t * t)) / 2


@dataclass(frozen=True)
class Nesterov(Momentum):
    """With equal steps, the weight `(k - 1) / (k + 2)`."""

    def advance(self, t: float, ratio: float) -> float:
        return max(sqrt(ratio) * t + 0.5, 1.0)


@dataclass(frozen=True)
class NoMomentum(Momentum):
    """ISTA."""

    def advance(self, t: float, ratio: float) -> float:
        return 1.0


@dataclass(frozen=True)
class OffNearOptimum(BeckTeboulle):
    """Momentum until an iteration gains less than `threshold` of all gains so far; then ISTA."""

    threshold: float = 1e-8

    def __post_init__(self) -> None:
        require_number("threshold", self.threshold)

    def ends(self, decrease: float, total: float) -> bool:
        return 0 <= decrease < self.threshold * total
