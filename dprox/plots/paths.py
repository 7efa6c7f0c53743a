"""Pictures along a sequence of alphas, which falls from left to right."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dprox.arrays import Array
from dprox.models.results import Curve, Path
from dprox.plots.canvas import add_legend, prepare

_NAMED = 10  # as many as there are default colours
_DRAWN = 500


def coefficient_path(path: Path, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha. The ten largest are named, and the 500 largest drawn."""
    ax = _along(path.alphas, ax, "coefficient")
    peaks = abs(path.coefs).max(axis=0).toarray().ravel()
    used = np.flatnonzero(peaks)
    order = used[np.argsort(-peaks[used], kind="stable")[:_DRAWN]]
    lines = path.coefs[:, order].toarray().T
    rest = [np.column_stack([path.alphas, line]) for line in lines[_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="0.75", linewidths=0.6))
    marker = "o" if len(path.alphas) == 1 else None
    entries = [
        (ax.plot(path.alphas, line, marker=marker)[0], _name(path, index))
        for index, line in zip(order[:_NAMED], lines, strict=False)
    ]
    add_legend(ax, entries, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def validation_curve(curve: Curve, ax: Axes | None = None) -> Axes:
    """The mean validation error against alpha, with its standard error and the two choices."""
    ax = _along(curve.alphas, ax, curve.metric)
    mean, spread = curve.mean, curve.standard_error
    ax.fill_between(curve.alphas, mean - spread, mean + spread, alpha=0.2, linewidth=0)
    entries = [(ax.plot(curve.alphas, mean, ".-", markersize=4)[0], "mean over folds")]
    for index, style, label in (
        (curve.best, "--", "lowest"),
        (curve.sparsest, ":", "within one s.e."),
    ):
        line = ax.axvline(curve.alphas[index], color="0.3", linestyle=style)
        entries.append((line, f"{label}: alpha = {curve.alphas[index]:.3g}"))
    add_legend(ax, entries)
    return ax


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
