"""What a fit reports: its outcome, a path of solutions, a validation curve."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.messages import listing
from dprox.solvers.outcome import Record, Status
from dprox.solvers.path.route import Route
from dprox.solvers.problem.ending import standard_error

_CLEAR_GAIN = 0.01  # of the validation error, by halving alpha
_EXACT = 1e-10  # of the first validation error: a model this good leaves nothing to gain
_NAMED = 20  # columns in a message


@dataclass(frozen=True)
class Result:
    """How a fit went. The status and the costs cover every alpha and fold that it took.

    Attributes
    ----------
    status : dprox.solvers.outcome.Status
        Why the fit stopped: CONVERGED, MAX_ITER, STALLED, NON_FINITE, UNBOUNDED or IMPRECISE.
        `converged` and `message` explain it.
    objective, gap, stationarity : float or None
        At the chosen alpha, or a path's last. `stationarity` is set where no gap exists.
    tol, null_objective : float
        The tolerance, and the objective that it is relative to.
    n_samples, n_iter : int
        The rows, and the iterations of the slowest alpha and fold.
    n_passes, bytes_read : int
        The full reads of X, cached or not, and their size.
    seconds : float
        The time taken.
    history : list of dprox.solvers.outcome.Record
        The progress of the fit, which `dprox.plots.convergence` draws.
    route : dprox.solvers.path.route.Route or None
        How the fit found its columns.
    failed_alpha, failed_fold : float, int or None
        Where it first failed to converge. Folds count from 1; 0 is the fit on all rows.
    doubtful_columns : list of str
        The likely cause of that failure.
    """

    status: Status
    objective: float
    gap: float | None
    stationarity: float | None
    null_objective: float
    n_samples: int
    n_iter: int
    n_passes: int  # full reads of X; `history` counts partial ones too
    bytes_read: int
    seconds: float
    history: list[Record] = field(repr=False)
    route: Route | None = None  # None in a file of release 0.1
    doubtful_columns: list[str] = field(default_factory=list, repr=False)
    tol: float | None = field(default=None, repr=False)  # None in a file of release 0.1
    failed_alpha: float | None = field(default=None, repr=False)
    failed_fold: int | None = field(default=None, repr=False)

    @property
    def message(self) -> str:
        """The likely cause of the status, its remedy, and its alpha, fold and columns."""
        place = ""
        if self.failed_alpha is not None:
            rows = f"in fold {self.failed_fold}" if self.failed_fold else "on all rows"
            place = f" It first happened at alpha {self.failed_alpha:.6g}, {rows}."
        names = self.doubtful_columns
        columns = f" Look at columns {listing(names, _NAMED, str)}." if names else ""
        return self.status.message + place + columns

    @property
    def converged(self) -> bool:
        """Whether every alpha and fold met the tolerance."""
        return self.status is Status.CONVERGED


@dataclass(frozen=True, eq=False)
class Path:
    """Solutions at decreasing alphas.

    Attributes
    ----------
    alphas : ndarray
        In decreasing order.
    coefs : scipy.sparse.csr_array
        A row for each alpha. With several classes or tasks it holds, for each column of the data
        in turn, one coefficient per class or task. `coef(k)` gives one solution, dense.
    intercepts, objectives, gaps, stationarities : ndarray
        One for each alpha. A gap is NaN where none exists, and a stationarity where one does.
    result : Result
        How the fit went.
    feature_names, classes : ndarray or None
        The names of the columns, and a classifier's sorted labels.
    deviations, means : ndarray or None
        Those of the `selected` columns; NaN for the others.
    """

    alphas: Array
    coefs: csr_array
    intercepts: Array  # one per alpha, or alphas x classes or tasks
    gaps: Array
    result: Result
    feature_names: Array | None = None
    classes: Array | None = None
    # A file of release 0.1 has none of these.
    objectives: Array | None = None
    stationarities: Array | None = None
    deviations: Array | None = None
    means: Array | None = None  # a fit without an intercept has none

    def __post_init__(self) -> None:
        for name in "deviations", "means":  # those of millions of unused columns would swell a file
            if (values := getattr(self, name)) is not None:
                kept = np.full(len(values), np.nan)
                kept[self.selected] = values[self.selected]
                object.__setattr__(self, name, kept)

    @cached_property
    def selected(self) -> Array:
        """The columns that have a coefficient at any alpha."""
        return np.flatnonzero(np.bincount(self.coefs.indices // self.intercepts[0].size))

    @property
    def n_passes(self) -> int:
        """The full reads of X."""
        return self.result.n_passes

    def coef(self, index: int) -> Array:
        """The solution at `alphas[index]`, dense: a vector, or one row per class or task."""
        return dense_row(self.coefs, index).reshape(-1, *self.intercepts.shape[1:]).T


@dataclass(frozen=True, eq=False)
class Curve:
    """Validation errors along a path. Lower is better.

    Attributes
    ----------
    alphas : ndarray
        In decreasing order.
    errors : ndarray
        Alphas by folds.
    metric : str
        The name of the error, such as "1 - ROC AUC".
    """

    alphas: Array
    errors: Array
    metric: str

    @property
    def mean(self) -> Array:
        """The mean error over the folds, for each alpha."""
        return self.errors.mean(axis=1)

    @property
    def standard_error(self) -> Array:
        """The standard error of each `mean`; zero with a single fold."""
        return standard_error(self.errors)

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
    def exact(self) -> bool:
        """Whether next to nothing is left of the first error."""
        return bool(self.mean[-1] <= _EXACT * self.mean[0])

    @property
    def still_falling(self) -> bool:
        """Whether a smaller alpha promises a clearly lower error.

        Halving alpha leaves about a third of its gain still to come. Under a ridge term the first
        gains are tiny, but they grow.
        """
        later, earlier = (int(np.argmax(self.alphas < k * self.alphas[-1])) - 1 for k in (2, 4))
        if later < 0 or self.best < len(self.alphas) - 1:
            return False
        first, middle, last = self.mean[[max(earlier, 0), later, -1]]
        speeding_up = 0 <= earlier < later and middle - last > 1.5 * (first - middle) > 0
        return bool(not self.exact and (middle - last > _CLEAR_GAIN * last or speeding_up))


def dense_row(matrix: csr_array, index: int) -> Array:
    """SciPy's own indexing would take a tenth of a small fit."""
    entries = slice(matrix.indptr[:-1][index], matrix.indptr[1:][index])
    row = np.zeros(matrix.shape[1])
    row[matrix.indices[entries]] = matrix.data[entries]
    return row
