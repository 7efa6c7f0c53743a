"""`minimize`: the methods on a function of the user's own."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dprox import restarts, solvers, steps
from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.parameters import require_count, require_number
from dprox.penalties.base import Penalty
from dprox.solvers.function import CountedFunction, Fun, Prox, ProxOnly, as_penalty, as_point
from dprox.solvers.loop import State, run
from dprox.solvers.method import Method
from dprox.solvers.outcome import Record, Status
from dprox.solvers.stopping import STOPS, Stopping


@dataclass(frozen=True, eq=False)
class Minimum:
    """What `minimize` found.

    Attributes
    ----------
    x : ndarray
        The solution, shaped like the start.
    status : dprox.solvers.outcome.Status
        Why the run stopped; `converged` tells whether the tolerance was met.
    objective : float
        The value at x. With a plain prox function, that of `fun` alone.
    gap, stationarity : float or None
        The duality gap or, where none exists, the stationarity residual.
    n_iter, n_evaluations : int
        The iterations, and the calls of `fun`.
    history : list of dprox.solvers.outcome.Record
        One record for each iteration, which `dprox.plots.convergence` draws.
    """

    x: Array = field(repr=False)
    status: Status
    objective: float
    gap: float | None
    stationarity: float | None
    n_iter: int
    n_evaluations: int
    history: list[Record] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED


class MethodKeywords(TypedDict, total=False):
    """The arguments of `Fista` and `Subgradient`, which `minimize` passes on."""

    step: steps.StepRule | steps.Schedule | str | float
    momentum: steps.Momentum | str
    restart: restarts.Restart | str | None
    average: bool


@documented
def minimize(
    fun: Fun,
    x0: ArrayLike,
    penalty: Penalty | Prox | str | None = None,
    method: str | Method = "fista",
    *,
    stop: str | None = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    lower_bound: float | None = None,
    callback: Callable[[Array, Record], object] | None = None,
    **options: Unpack[MethodKeywords],
) -> Minimum:
    """Minimise `fun(x) + penalty(x)`, and warn if that does not converge.

    Parameters
    ----------
    fun : callable
        Returns the value and the gradient (or a subgradient) at x.
    x0 : array-like
        The start, of any shape.
    penalty : dprox.penalties.Penalty, str or callable, optional
        A penalty, its name, or a function `prox(v, step)`.
    method : str or dprox.solvers.Method, default "fista"
        "fista", "ista", "subgradient", or an object from `dprox.solvers`.
    stop : {"gap", "stationarity", "x", "objective"}, optional
        What `tol` applies to; the last two are relative changes. By default the gap if there is
        one, else stationarity.
    tol : float, optional
        Relative; 1e-6 by default, and 1e-2 for the subgradient method. With 0 the run goes on to
        `max_iter`, without a warning.
    max_iter : int, default 10000
        The most iterations.
    lower_bound : float, optional
        Promises that `fun` is convex and never below this, which the duality gap needs.
    callback : callable, optional
        Called with x and its `Record` at each iteration; returning true stops the run.
    **options
        They replace those of the method: `step`, `momentum` and `restart` as in
        `dprox.solvers.Fista`, or `step` and `average` as in `dprox.solvers.Subgradient`.

    Returns
    -------
    Minimum
        With `x`, `status`, `converged`, `objective`, `gap`, `stationarity`, `n_iter`,
        `n_evaluations` and `history`.

    Examples
    --------
    $bowl
    >>> found = dprox.minimize(bowl, [0, 0], "l1", lower_bound=0)
    >>> found.x.round(3), found.converged
    (array([2., 0.]), True)
    """
    start, function = as_point("x0", x0), CountedFunction(fun)
    chosen, term = _configured(solvers.resolve(method), options), as_penalty(penalty, start)
    stopping = Stopping(term, stop, chosen.default_tol if tol is None else tol, lower_bound)
    _validate(stopping, chosen)
    require_count("max_iter", max_iter, 0)

    def report(record: Record, state: State) -> object:
        return callback and callback(state.point.x.copy(), record)

    outcome = run(
        chosen.iterate(function, term, start),
        stopping,
        max_iter=max_iter,
        patience=chosen.patience,
        passes=lambda: function.calls,
        callback=report,
    )
    status = outcome.status
    if status is Status.STALLED and stopping.at_rounding_level(function, outcome.state):
        status = Status.CONVERGED
    if status not in (Status.CONVERGED, Status.STOPPED) and (
        tol != 0 or status is Status.NON_FINITE
    ):
        warnings.warn(f"minimize did not converge. {status.message}", RuntimeWarning, stacklevel=2)
    return Minimum(
        outcome.x, status, *outcome.certificate[:3], outcome.n_iter, function.calls, outcome.history
    )


def _configured(method: Any, options: Mapping[str, Any]) -> Method:
    if not options:
        return method
    known = [option.name for option in fields(method)]
    if unknown := sorted(options.keys() - known):
        name = type(method).__name__
        raise InputError(f"{name} has no option {unknown[0]!r}; it takes {', '.join(known)}")
    return replace(method, **options)


def _validate(stopping: Stopping, method: Method) -> None:
    require_number("tol", stopping.tol, closed=True)
    if stopping.stop not in (None, *STOPS):
        raise InputError(f"stop must be one of {', '.join(STOPS)}; got {stopping.stop!r}")
    if stopping.lower_bound is not None:
        require_number("lower_bound", stopping.lower_bound, -np.inf)
    elif stopping.stop == "gap":
        raise InputError('stop="gap" needs lower_bound, a number that fun never goes below')
    if isinstance(stopping.penalty, ProxOnly) and _reads_objective(method, stopping.stop):
        raise InputError(
            "these options compare objectives, which a prox alone does not give: "
            "pass a subclass of dprox.penalties.Penalty with value and prox"
        )


def _reads_objective(method: Method, stop: str | None) -> bool:
    return (
        stop == "objective"
        or not isinstance(method, solvers.Fista)
        or isinstance(method.restart, restarts.Function | restarts.Stall)
        or isinstance(method.momentum, steps.OffNearOptimum)
    )
