"""What is to be fitted, before anything is known of the data."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses.base import Loss
from dprox.penalties import ElasticNet
from dprox.penalties.base import Penalty, Scaled
from dprox.solvers.problem.ending import Ending


class Grid(NamedTuple):
    """`count` alphas, evenly spaced in log from the largest useful one down to `eps` times it."""

    count: int  # type: ignore[assignment]
    eps: float
    headroom: float = 1.0  # multiplies them all


@dataclass(frozen=True)
class Task:
    loss: Loss
    penalty: Penalty
    width: int
    fit_intercept: bool
    standardize: bool
    tol: float
    max_iter: int
    excess: tuple[float, ...] = ()  # for a `ClippedTargets` loss: each fold's `Fold.excess`
    ending: Ending | None = None  # if the path may end before its last alpha
    precise = False

    def entries_per_row(self, columns: Array) -> float:
        """See `Problem`. Before the first pass, they may all be full."""
        return len(columns)

    def free(self, n_columns: int) -> Array:
        """The unpenalised columns, if they are to be fitted before the others."""
        free = self.penalty.free(n_columns)
        unpenalised = len(free) == n_columns and getattr(self.penalty, "strength", None) == 0
        return NO_COLUMNS if unpenalised else free

    def n_anchors(self, n_columns: int) -> int:
        """For each fold."""
        intercept = self.fit_intercept and not self.loss.quadratic
        return (len(self.free(n_columns)) + intercept) * self.width * (2 - self.loss.coupled)

    def restrict(self, columns: Array) -> "Task":
        return replace(self, penalty=self.penalty.restrict(columns))


class Objective(Protocol):
    """A task, or the problem that it has become."""

    @property
    def loss(self) -> Loss: ...

    @property
    def penalty(self) -> Penalty: ...

    @property
    def width(self) -> int: ...

    @property
    def precise(self) -> bool: ...

    def entries_per_row(self, columns: Array) -> float: ...


def has_coordinate_form(objective: Objective) -> bool:
    """Whether the penalty is convex, and a sum over the coefficients."""
    penalty = objective.penalty
    while isinstance(penalty, Scaled):
        penalty = penalty.base
    return penalty.convex and type(penalty).coordinate_form is not Penalty.coordinate_form


def has_block_form(objective: Objective) -> bool:
    """Whether the penalty is a sum over groups of coefficients, or is MCP or SCAD."""
    return type(objective.penalty).block_form is not Penalty.block_form


def is_ridge(objective: Objective) -> bool:
    """Whether the penalty is a squared one alone, perhaps with factors and bounds."""
    penalty = objective.penalty
    return isinstance(penalty, ElasticNet) and penalty.l1_ratio == 0 < penalty.strength


def has_precise_solver(objective: Objective) -> bool:
    """Whether `inner.precise` takes this loss and penalty."""
    by_groups = objective.penalty.convex and has_block_form(objective)
    return objective.loss.rowwise and (by_groups or has_coordinate_form(objective))


def selects(objective: Objective, alphas: Array | Grid, n_columns: int) -> bool:
    """Whether the penalty holds columns at zero, at all these alphas."""
    slope = np.zeros(n_columns if objective.width == 1 else (n_columns, objective.width))
    positive = isinstance(alphas, Grid) or alphas[-1] > 0
    return positive and objective.penalty.entry_strength(slope) is not None
