"""Pictures along a sequence of alphas, which falls from left to right."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.models.results import Curve, Path, dense_row
from dprox.plots.canvas import add_legend, prepare

_NAMED = 10  # as many as there are default colours
_DRAWN = 500
_ROUNDING = 1e-16  # the log axis turns linear below this, so that a gap of zero has a place


@documented
def coefficient_path(
    path: Path, ax: Axes | None = None, *, effects: bool = False, alpha: float | None = None
) -> Axes:
    """Each coefficient against alpha. The ten largest are named, and the 500 largest drawn.

    Parameters
    ----------
    path : dprox.models.results.Path
        From `dprox.path`, or a cross-validated model's `path_`.
    $axes
    effects : bool, default False
        Whether to multiply each coefficient by its column's standard deviation.
    alpha : float, optional
        An alpha to mark. The coefficients are then ranked by their sizes there.

    $returns_axes

    Examples
    --------
    $diabetes
    >>> ax = dprox.plots.coefficient_path(dprox.path(X, y, alphas=20), effects=True)
    """
    _require(path, Path, "path_")
    coefs = path.coefs
    if effects:
        if path.deviations is None:
            raise InputError("A path of release 0.1 has no standard deviations, so no effects.")
        coefs = coefs.copy()
        coefs.data *= path.deviations[coefs.indices // path.intercepts[0].size]
    ax = _along(path.alphas, ax, "effect per standard deviation" if effects else "coefficient")
    sizes = [abs(coefs).max(axis=0).toarray().ravel()]
    if alpha is not None:
        sizes.append(np.abs(dense_row(coefs, int(np.abs(path.alphas - alpha).argmin()))))
    used = np.flatnonzero(sizes[0])
    order = used[np.lexsort([-size[used] for size in sizes])[:_DRAWN]]
    lines = coefs[:, order].toarray().T
    rest = [np.column_stack([path.alphas, line]) for line in lines[_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="0.75", linewidths=0.6))
    marker = "o" if len(path.alphas) == 1 else None
    entries = [
        (ax.plot(path.alphas, line, marker=marker)[0], _name(path, index))
        for index, line in zip(order[:_NAMED], lines, strict=False)
    ]
    if alpha is not None:
        entries.append((_mark(ax, alpha), "chosen alpha"))
    add_legend(ax, entries, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


@documented
def validation_curve(curve: Curve, ax: Axes | None = None) -> Axes:
    """The mean validation error against alpha, with its standard error and the two choices.

    Parameters
    ----------
    curve : dprox.models.results.Curve
        A cross-validated model's `curve_`.
    $axes

    $returns_axes

    Examples
    --------
    $diabetes
    >>> ax = dprox.plots.validation_curve(dprox.LassoCV(alphas=20).fit(X, y).curve_)
    """
    _require(curve, Curve, "curve_")
    ax = _along(curve.alphas, ax, curve.metric)
    mean, error = curve.mean, curve.standard_error
    ax.fill_between(curve.alphas, mean - error, mean + error, alpha=0.2, linewidth=0)
    entries = [(ax.plot(curve.alphas, mean, ".-", markersize=4)[0], "mean over folds")]
    for index, style, label in (
        (curve.best, "--", "lowest"),
        (curve.sparsest, ":", "within one s.e."),
    ):
        line = ax.axvline(curve.alphas[index], color="0.3", linestyle=style)
        entries.append((line, f"{label}: alpha = {curve.alphas[index]:.3g}"))
    add_legend(ax, entries)
    return ax


@documented
def path_convergence(path: Path, ax: Axes | None = None, *, alpha: float | None = None) -> Axes:
    """Each alpha's duality gap, or else its stationarity, against the tolerance.

    Parameters
    ----------
    path : dprox.models.results.Path
        From `dprox.path`, or a cross-validated model's `path_`.
    $axes
    alpha : float, optional
        An alpha to mark.

    $returns_axes

    Examples
    --------
    $diabetes
    >>> ax = dprox.plots.path_convergence(dprox.path(X, y, alphas=20))
    """
    _require(path, Path, "path_")
    label, errors = "duality gap / null objective", path.gaps / (path.result.null_objective or 1)
    if np.isnan(errors).all() and path.stationarities is not None:
        label, errors = "stationarity", path.stationarities
    ax = _along(path.alphas, ax, label)
    ax.set_yscale("symlog", linthresh=_ROUNDING)
    entries = [(ax.plot(path.alphas, errors, ".-", linewidth=0.8)[0], "the fit on all rows")]
    if (tol := path.result.tol) is not None:
        entries.append((ax.axhline(tol, color="C3", linestyle="--"), f"tolerance, {tol:.3g}"))
    if alpha is not None:
        entries.append((_mark(ax, alpha), "chosen alpha"))
    highest = np.max(errors, initial=tol or _ROUNDING, where=np.isfinite(errors))
    ax.set_ylim(-_ROUNDING / 2, 100 * highest)
    add_legend(ax, entries, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _require(given: object, kind: type, attribute: str) -> None:
    if not isinstance(given, kind):
        raise InputError(
            f"This plot takes a {kind.__name__}, such as a cross-validated model's {attribute}, "
            f"but was given a {type(given).__name__}."
        )


def _mark(ax: Axes, alpha: float) -> Line2D:
    return ax.axvline(alpha, color="0.3", linewidth=0.8)


def _along(alphas: Array, ax: Axes | None, ylabel: str) -> Axes:
    ax = prepare(ax, xlabel="alpha", ylabel=ylabel)
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.xaxis.set_inverted(True)
    return ax


def _name(path: Path, index: int) -> str:
    width = path.intercepts[0].size
    column, output = divmod(index, width)
    name = f"x{column}" if path.feature_names is None else str(path.feature_names[column])
    if width == 1:
        return name
    return f"{name} ({output if path.classes is None else path.classes[output]})"
