"""Which columns are nearly multiples of another, as far as a few rows can tell."""

from contextlib import closing

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.requests import DrawRows, FetchColumns

_ROWS = 256  # a correlation then has a standard error of at most 0.06
_CLOSE = 0.9
_FEWEST = 3  # entries in those rows; rarer columns would match by chance


def collinear_columns(design: Design, most: int) -> Array:
    """At most so many columns whose correlation with another is above 0.9, the closest first."""
    n_rows = min(design.limits.sample_rows, _ROWS)
    if not n_rows or (sample := _sample(design, n_rows)) is None:
        return NO_COLUMNS
    with closing(sample):
        (tile,) = sample.sweep(FetchColumns(np.arange(design.shape[1])))
        weight = sample.vectors["weight"]
        columns = np.flatnonzero((tile.as_matrix() != 0) @ (weight > 0).astype(int) >= _FEWEST)
        if len(columns) < 2:
            return NO_COLUMNS
        lines = tile.take(columns).dense().values
    closest = _closest(lines, weight / weight.sum(dtype=np.float64), design.limits.matrix_entries)
    chosen = np.argsort(-closest)[:most]
    return columns[chosen[closest[chosen] > _CLOSE]]


def _sample(design: Design, n_rows: int) -> Design | None:
    """It takes a pass if the data is stored by columns, or in a few large chunks."""
    drawn = design.sample(n_rows) or design.sweep(DrawRows(n_rows / design.shape[0]))[0]
    return drawn[0] if drawn else None


def _closest(lines: Array, weight: Array, entries: int) -> Array:
    """Each line's largest absolute correlation with another, `entries` of them at a time."""
    centred = lines - lines[:, weight.argmax(), None].astype(np.float64)  # so constants give zeros
    centred -= (centred @ weight)[:, None]
    centred *= np.sqrt(weight)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    units = (centred / np.where(norms > 0, norms, np.inf)).astype(np.float32)
    closest, step = np.zeros(len(units)), min(max(entries // len(units), 1), _ROWS)
    for first in range(0, len(units), step):
        sizes = np.abs(units[first : first + step] @ units[first:].T)
        np.fill_diagonal(sizes, 0)
        closest[first : first + step] = np.maximum(closest[first : first + step], sizes.max(axis=1))
        closest[first:] = np.maximum(closest[first:], sizes.max(axis=0))
    return closest
