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
    n_passes: int  # full reads of X; `history` counts partial ones too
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
    def n_passes(self) -> int:
        return self.result.n_passes

    def coef(self, index: int) -> Array:
        """One solution, dense: a vector, or one row per class or task."""
        return dense_row(self.coefs, index).reshape(-1, *self.intercepts.shape[1:]).T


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
        return _standard_error(self.errors)

    @property
    def best(self) -> int:
        """The index of the lowest mean error; of the largest alpha in a tie."""
        return int(np.where(np.isnan(self.mean), np.inf, self.mean).argmin())

    @property
    def sparsest(self) -> int:
        """The index of the largest alpha within one standard error of the best."""
        ceiling = (self.mean + self.standard_error)[self.best]
        return int(np.argmax(self.mean <= ceiling))

    @property
    def turned_up(self) -> bool:
        """Whether the curve ends above its best by 1%, and by two standard errors of that rise."""
        # Taken fold by fold, the rise is free of how hard each fold happens to be.
        rises = self.errors[-1] - self.errors[self.best]
        return bool(rises.mean() > max(2 * _standard_error(rises), 0.01 * self.mean[self.best]))


def dense_row(matrix: csr_array, index: int) -> Array:
    """SciPy's own indexing would take a tenth of a small fit."""
    entries = slice(matrix.indptr[:-1][index], matrix.indptr[1:][index])
    row = np.zeros(matrix.shape[1])
    row[matrix.indices[entries]] = matrix.data[entries]
    return row


def _standard_error(values: Array) -> Array:
    return values.std(axis=-1) / np.sqrt(max(values.shape[-1] - 1, 1))
