"""What is known about one fold before any alpha is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dprox.arrays import Array
from dprox.solvers.anchors import Anchors
from dprox.solvers.problem.rounding import Exposure
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.smooth import Evaluation


@dataclass(frozen=True)
class Fold:
    """A fold's coordinates, and its model without any penalised column."""

    standardization: Standardization
    origin: Array  # that model, as a point
    null_objective: float  # of the intercept alone, which `tol` is relative to
    residual_rms: float  # the root mean square of the rows' derivatives there
    gap_floor: float = 0.0  # for a constant target, whose objective is all rounding error
    residual_norm16: float = np.inf  # the largest `Sums.residual_norm16` there and at the anchors
    anchors: Sequence[Evaluation] = ()  # see `duality_gap`
    excess: float = 0.0  # the constant that a `ClippedTargets` loss leaves out of every value
    whole_null: float = 0.0  # the null objective with it
    exposure: Exposure = field(default_factory=Exposure)
    dominant: Array | None = None  # a mask of the penalised columns that have anchors too

    def __post_init__(self) -> None:
        if self.anchors:  # so that all certificates share one factorisation
            object.__setattr__(self, "anchors", Anchors.of(self.anchors))

    @property
    def margin_scale(self) -> float:
        """A typical distance between a margin and its best value."""
        usable = self.null_objective > self.gap_floor and self.residual_rms > 0
        return 2 * self.null_objective / self.residual_rms if usable else 1.0

    @property
    def curvature(self) -> float:
        """A typical second derivative of the loss."""
        return (
            self.residual_rms / self.margin_scale if self.null_objective > self.gap_floor else 0.0
        ) or 1.0

    @property
    def may_cancel(self) -> bool:
        """Whether two columns are dominant. Sweeps cannot see what their difference would gain."""
        return self.dominant is not None and int(self.dominant.sum()) > 1

    @cached_property
    def scaling(self) -> Array:
        """A guess at 1/curvature for each row of x."""
        variance = self.standardization.variance
        fallback = variance.max(initial=0.0) or 1.0
        return 1 / (self.curvature * np.append(np.where(variance > 0, variance, fallback), 1.0))

    def restrict(self, columns: Array) -> "Fold":
        rows = np.append(columns, -1)
        return replace(
            self,
            standardization=self.standardization.restrict(columns),
            origin=self.origin[rows],
            anchors=Anchors.of(self.anchors).restrict(rows),
            dominant=None if self.dominant is None else self.dominant[columns],
        )
