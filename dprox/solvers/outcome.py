"""How a fit went."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class Status(Enum):
    """Why a solver stopped."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    STALLED = "stalled"
    NON_FINITE = "non_finite"
    UNBOUNDED = "unbounded"
    STOPPED = "stopped"
    IMPRECISE = "imprecise"

    @property
    def message(self) -> str:
        """The likely cause, and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The tolerance was met.",
    Status.MAX_ITER: "The iteration limit was reached first. Raise max_iter or tol.",
    Status.STALLED: "No step makes progress. Raise tol, or check the gradient and the prox.",
    Status.NON_FINITE: "The objective is not finite. Use a smaller step, or rescale the data.",
    Status.UNBOUNDED: "The coefficients grow without end, as when classes are separable. "
    "Use alpha > 0 and penalise every column.",
    Status.STOPPED: "The callback stopped the run.",
    Status.IMPRECISE: "Rounding in float64 is too large to prove an answer. Replace any codes for "
    "missing values, and bring very large or small columns to an ordinary scale.",
}


class Certificate(NamedTuple):
    """What is proved of a point: a duality gap or, where none exists, a stationarity residual."""

    objective: float
    gap: float | None
    stationarity: float | None
    converged: bool
    rounding: float = 0.0  # the part of the gap that allows for rounding errors
    imprecise: bool = False  # those errors leave nothing to gain from further steps


@dataclass(frozen=True)
class Record:
    """One line of a run's history. On a path, `gap` is the largest one."""

    iteration: int
    passes: float
    seconds: float
    objective: float
    gap: float | None
    stationarity: float | None = None
    step: float | None = None
    restarted: bool = False
    bytes_read: int = 0
