"""Which columns are nearly multiples of another, as far as a few rows can tell."""

from contextlib import closing

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.requests import DrawRows, FetchColumns

_ROWS = 256  # a correlation then has a standard error of at most 0.06
_CLOSE = 0.9
_FEWEST_ENTRIES = 3  # rarer columns would match by chance
_NOTHING = NO_COLUMNS, np.empty((0, 0))


def collinear_columns(design: Design, most: int) -> Array:
    """At most so many columns whose correlation with another is above 0.9, the closest first."""
    if not (n_rows := min(design.limits.pilot_rows, _ROWS)):
        return NO_COLUMNS
    columns, lines = _read_directly(design, n_rows) or _drawn_in_a_pass(design, n_rows)
    if len(columns) < 2:
        return NO_COLUMNS
    closest = _closest(lines, design.limits.matrix_entries)
    chosen = np.argsort(-closest)[:most]
    return columns[chosen[closest[chosen] > _CLOSE]]


def _read_directly(design: Design, n_rows: int) -> tuple[Array, Array] | None:
    """The columns that some rows hold enough of, and a line of values for each."""
    if not (drawn := design.sample(n_rows)):
        return None
    sample, common = drawn
    with closing(sample):
        if len(common) < 2:
            return _NOTHING
        return common, sample.sweep(FetchColumns(common))[0].dense().values


def _drawn_in_a_pass(design: Design, n_rows: int) -> tuple[Array, Array]:
    """The same, for data in a few large chunks, from which rows cannot be read cheaply."""
    if (sample := design.sweep(DrawRows(n_rows / design.shape[0]))[0]) is None:
        return _NOTHING
    with closing(sample.design):
        (tile,) = sample.design.sweep(FetchColumns(np.arange(design.shape[1])))
        common = np.flatnonzero((tile.as_matrix() != 0).sum(axis=1) >= _FEWEST_ENTRIES)
        return common, tile.take(common).dense().values


def _closest(lines: Array, entries: int) -> Array:
    """Each line's largest absolute correlation with another, `entries` of them at a time."""
    centred = lines - lines.mean(axis=1, keepdims=True, dtype=np.float64)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    units = (centred / np.where(norms > 0, norms, np.inf)).astype(np.float32)
    closest, step = np.zeros(len(units)), min(max(entries // len(units), 1), _ROWS)
    for first in range(0, len(units), step):
        sizes = np.abs(units[first : first + step] @ units[first:].T)
        np.fill_diagonal(sizes, 0)
        closest[first : first + step] = np.maximum(closest[first : first + step], sizes.max(axis=1))
        closest[first:] = np.maximum(closest[first:], sizes.max(axis=0))
    return closest
