"""What a fit is asked for, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.engine.reductions.rows import Labels
from dprox.fit.activity import Activity
from dprox.fit.failure import Failure
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.path.route import Route
from dprox.solvers.problem.task import Grid

__all__ = ["Fit", "Folds", "Grid", "Labels", "LookAhead", "Settings"]


@dataclass(frozen=True)
class Settings:
    """Everything about a fit but its data, loss, penalty and alphas."""

    fit_intercept: bool = True
    standardize: bool = False
    tol: float | None = None  # None: the solver's own default
    max_iter: int = 10_000
    max_features: int | None = None  # a path ends before it selects more columns
    solver: Any = "auto"  # a name or a method object
    memory: int | str | None = None
    checkpoint: str | PathLike[str] | None = None
    seed: int = 0
    on_progress: Callable[[Record], None] | None = None
    activity: Activity = field(default_factory=Activity)


@dataclass(frozen=True)
class Folds:
    """Which parts of the rows each fit trains on. Fold 0 is the fit on all rows.

    A row's part is the dataset's "part" vector or, without one, a seeded hash of its number.
    """

    training: Array = field(default_factory=lambda: np.ones((1, 1)))  # folds x parts, 0 or 1
    first_split: int = 1  # the number that messages give fold 1, if earlier fits took other splits


@dataclass(frozen=True)
class Fit:
    """Solutions for every fold and alpha, on the data's own scale.

    `width` is the number of classes or tasks; 1 for a single margin per row.
    """

    alphas: Array  # decreasing
    coefs: list[csr_array]  # per fold: alphas x (columns * width), column-major in blocks of width
    intercepts: Array  # folds x alphas x width
    certificates: list[list[Certificate]]  # per fold and alpha
    part_losses: Array  # folds x alphas x parts: the weighted sum of the loss over each part
    part_weights: Array  # the sum of the weights in each part
    null_objective: float  # of fold 0: what `tol` is relative to
    tol: float
    status: Status
    n_iter: int
    passes: int  # full reads in this session; samples and single columns count in `bytes_read`
    bytes_read: int
    history: list[Record]
    route: Route
    failure: Failure | None  # where it first did not converge
    deviations: Array  # the standard deviation of each column, on all rows
    means: Array | None  # likewise, if there is an intercept


class LookAhead(NamedTuple):
    """How cross-validation keeps a path from ending too soon. See `path.stages.Outlook`."""

    improves: Callable[[Fit, bool], bool]  # whether the chosen score calls for smaller alphas
    extends: bool
    not_above: float = np.inf
