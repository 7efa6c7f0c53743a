"""When FISTA drops its momentum."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dprox.docstrings import documented
from dprox.parameters import choose, require_count, require_number


class Progress(NamedTuple):
    """The numbers of the step just taken."""

    objectives: Sequence[float]  # from the last restart to the new point; at least two
    uphill: float  # the move from the previous point, projected on the generalised gradient


class Restart(ABC):
    """A rule that keeps no state and evaluates nothing."""

    @abstractmethod
    def due(self, progress: Progress) -> bool:
        """Whether to restart from the new point."""


@documented
@dataclass(frozen=True)
class Gradient(Restart):
    """Restart when the momentum points uphill.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(restart=dprox.restarts.Gradient())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def due(self, progress: Progress) -> bool:
        return progress.uphill > 0


@documented
@dataclass(frozen=True)
class Function(Restart):
    """Restart when the objective rises.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(restart=dprox.restarts.Function())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def due(self, progress: Progress) -> bool:
        return progress.objectives[-1] > progress.objectives[-2]


@documented
@dataclass(frozen=True)
class Stall(Restart):
    """Restart after `patience` iterations in a row with a relative change under `threshold`.

    Parameters
    ----------
    patience : int, default 5
        The iterations in a row.
    threshold : float, default 1e-4
        The relative change in the objective that counts as progress.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(restart=dprox.restarts.Stall())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    patience: int = 5
    threshold: float = 1e-4

    def __post_init__(self) -> None:
        require_count("patience", self.patience)
        require_number("threshold", self.threshold)

    def due(self, progress: Progress) -> bool:
        recent = progress.objectives[-self.patience - 1 :]
        return len(recent) > self.patience and all(
            abs(new - old) < self.threshold * abs(old) for old, new in pairwise(recent)
        )


@documented
@dataclass(frozen=True)
class Never(Restart):
    """Keep the momentum, and with it the worst-case bound O(1/k^2).

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(restart=dprox.restarts.Never())
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    def due(self, progress: Progress) -> bool:
        return False


def resolve(restart: str | Restart) -> Restart:
    """The rule itself, or the one of this name."""
    rules = {"gradient": Gradient, "function": Function, "stall": Stall, "none": Never}
    return choose("restart", restart, Restart, rules)
