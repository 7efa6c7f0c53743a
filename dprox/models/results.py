"""What a fit reports: its outcome, a path of solutions, a validation curve."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.solvers.outcome import Record, Status


@dataclass(frozen=True)
class Result:
    """How a fit went. The status and the costs cover every alpha and fold that it took."""

    status: Status
    objective: float
    gap: float | None
    stationarity: float | None  # set where no gap exists
    null_objective: float  # what `tol` is relative to
    n_samples: int
    n_iter: int
    n_passes: float
    bytes_read: int
    seconds: float
    history: list[Record] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED


@dataclass(frozen=True, eq=False)
class Path:
    """Solutions at decreasing alphas.

    Row k of `coefs` belongs to `alphas[k]`. With several classes or tasks it holds, for each column
    of the data in turn, one coefficient per class or task.
    """

    alphas: Array
    coefs: csr_array
    intercepts: Array  # one per alpha, or alphas x classes or tasks
    gaps: Array  # NaN where no gap exists
    result: Result
    feature_names: Array | None = None
    classes: Array | None = None

    @property
    def n_passes(self) -> float:
        return self.result.n_passes

    def coef(self, index: int) -> Array:
        """One solution, dense: a vector, or one row per class or task."""
        return self.coefs[[index]].toarray().reshape(-1, *self.intercepts.shape[1:]).T


@dataclass(frozen=True, eq=False)
class Curve:
    """Validation errors along a path. Lower is better."""

    alphas: Array
    errors: Array  # alphas x folds
    metric: str

    @property
    def mean(self) -> Array:
        return self.errors.mean(axis=1)

    @property
    def standard_error(self) -> Array:
        """Of the mean over folds; zero with a single fold."""
        return self.errors.std(axis=1) / np.sqrt(max(self.errors.shape[1] - 1, 1))

    @property
    def best(self) -> int:
        """The index of the lowest mean error; of the largest alpha in a tie."""
        return int(np.where(np.isnan(self.mean), np.inf, self.mean).argmin())

    @property
    def sparsest(self) -> int:
        """The index of the largest alpha within one standard error of the best."""
        return int(np.argmax(self.mean <= self._ceiling))

    @property
    def turned_up(self) -> bool:
        """Whether the curve ends more than one standard error above its best."""
        return bool(self.mean[-1] > self._ceiling)

    @property
    def _ceiling(self) -> float:
        return float(self.mean[self.best] + self.standard_error[self.best])
