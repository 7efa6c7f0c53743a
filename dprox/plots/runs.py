"""Pictures of how runs went. A run is a result, a path, a fitted estimator or a list of records."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.plots.canvas import add_legend, prepare
from dprox.solvers.outcome import Record

if TYPE_CHECKING:
    from dprox.models.fitted import Fitted
    from dprox.models.results import Path, Result
    from dprox.solvers.minimization import Minimum

Runs: TypeAlias = "Fitted | Path | Result | Minimum | Sequence[Record] | Mapping[str, Runs]"
_FIELDS = {"iterations": "iteration", "passes": "passes", "seconds": "seconds"}


@documented
def convergence(
    runs: Runs, against: str = "iterations", ax: Axes | None = None, *, optimum: float | None = None
) -> Axes:
    """The gap on log-log axes, with its fitted slope. A run without a gap shows its stationarity.

    Parameters
    ----------
    runs : run or dict
        A fitted estimator, a path, a result or a list of records; or several, as `{label: run}`.
    against : {"iterations", "passes", "seconds"}, default "iterations"
        The horizontal axis.
    $axes
    optimum : float, optional
        The least objective, if it is known. The true error is then shown.

    $returns_axes

    Examples
    --------
    $diabetes
    >>> runs = {name: dprox.Lasso(0.5, solver=name).fit(X, y) for name in ("fista", "ista")}
    >>> ax = dprox.plots.convergence(runs, against="passes")
    """
    if against not in _FIELDS:
        raise InputError(f"against must be one of {', '.join(_FIELDS)}; got {against!r}")
    ax = prepare(ax, xlabel=against, xscale="log", yscale="log")
    entries, measures = [], {}
    for label, history in _histories(runs).items():
        measure, errors = _errors(history, optimum)
        measures[measure] = True
        times = _column(history, _FIELDS[against])
        shown = (times > 0) & (errors > 0) & np.isfinite(errors)
        (line,) = ax.plot(times[shown], errors[shown], marker="o" if shown.sum() < 20 else None)
        if len(np.unique(times[shown])) > 2:
            slope = fitted_slope(times[shown], errors[shown])
            label = f"{label}, slope {slope:.2f}".removeprefix(", ")
        entries.append((line, label))
    ax.set_ylabel(" or ".join(measures))
    add_legend(ax, [entry for entry in entries if entry[1]])
    return ax


def fitted_slope(times: Array, errors: Array) -> float:
    """The log-log slope over the later half of the time axis, where a rate has set in."""
    log_times, log_errors = np.log(times), np.log(errors)
    even = np.linspace((log_times[0] + log_times[-1]) / 2, log_times[-1], 200)
    return float(np.polyfit(even, np.interp(even, log_times, log_errors), 1)[0])


@documented
def step_sizes(runs: Runs, ax: Axes | None = None) -> Axes:
    """The step at each iteration, with restarts marked.

    Parameters
    ----------
    runs : run or dict
        A fitted estimator, a path, a result or a list of records; or several, as `{label: run}`.
    $axes

    $returns_axes

    Examples
    --------
    $diabetes
    >>> ax = dprox.plots.step_sizes(dprox.Lasso(0.5, solver="fista").fit(X, y))
    """
    ax = prepare(ax, xlabel="iterations", ylabel="step", yscale="log")
    entries, marks = [], []
    for label, history in _histories(runs).items():
        iterations, steps = _column(history, "iteration"), _column(history, "step")
        entries.append((ax.plot(iterations, steps)[0], label or "step"))
        if (restarted := _column(history, "restarted") > 0).any():
            marks = [(ax.plot(iterations[restarted], steps[restarted], "kv")[0], "restart")]
    add_legend(ax, entries + marks)
    return ax


@documented
def iterates(
    objective: Callable[[Array], float],
    tracks: ArrayLike | Mapping[str, ArrayLike],
    ax: Axes | None = None,
) -> Axes:
    """Points in the plane, on the contours of a function.

    Parameters
    ----------
    objective : callable
        The value at a point with two coordinates.
    tracks : list or dict
        A list of points, or several as `{label: list}`.
    $axes

    $returns_axes

    Examples
    --------
    $bowl
    >>> points = []
    >>> found = dprox.minimize(bowl, [0, 0], step=0.3, callback=lambda x, record: points.append(x))
    >>> ax = dprox.plots.iterates(lambda x: bowl(x)[0], points)
    """
    arrays = {label: np.asarray(points, dtype=float) for label, points in _labelled(tracks).items()}
    if any(points.shape[1:] != (2,) for points in arrays.values()):
        raise InputError("iterates must be lists of points with two coordinates")
    ax = prepare(ax, xlabel="x[0]", ylabel="x[1]")
    _draw_contours(ax, objective, np.concatenate(list(arrays.values())))
    lines = {label: ax.plot(*points.T, ".-", linewidth=1)[0] for label, points in arrays.items()}
    add_legend(ax, [(line, label) for label, line in lines.items() if label])
    return ax


def _draw_contours(ax: Axes, objective: Callable[[Array], float], points: Array) -> None:
    room = 0.15 * (np.ptp(points, axis=0).max() or 1.0)
    across, up = np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, 100).T
    heights = np.array([[objective(np.array([a, b])) for a in across] for b in up])
    levels = np.quantile(heights[np.isfinite(heights)], np.linspace(0.04, 0.98, 14) ** 2)
    ax.contour(across, up, heights, np.unique(levels), colors="0.7", linewidths=0.7)
    ax.grid(False)


def _labelled(items: Any) -> dict[str, Any]:
    return (
        {str(key): item for key, item in items.items()}
        if isinstance(items, Mapping)
        else {"": items}
    )


def _histories(runs: Any) -> dict[str, list[Record]]:
    return {label: _history(run) for label, run in _labelled(runs).items()}


def _history(run: Any) -> list[Record]:
    result = getattr(run, "result_", getattr(run, "result", run))
    history = getattr(result, "history", result)
    if not (isinstance(history, Sequence) and all(isinstance(one, Record) for one in history)):
        raise InputError(
            "This plot takes a fitted model, a path, a result, a list of records, or a dict of "
            f"those, but was given a {type(run).__name__} without a history."
        )
    return list(history)


def _column(history: list[Record], name: str) -> Array:
    """One field of every record, with NaN for None."""
    return np.array([getattr(record, name) for record in history], dtype=float)


def _errors(history: list[Record], optimum: float | None) -> tuple[str, Array]:
    if optimum is not None:
        return "objective - optimum", _column(history, "objective") - optimum
    if any(record.gap is not None for record in history):
        return "duality gap", _column(history, "gap")
    return "stationarity", _column(history, "stationarity")
