"""Which columns are nearly multiples of another, as far as a few rows can tell."""

from contextlib import closing

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.requests import FetchColumns

_ROWS = 256  # a correlation then has a standard error of at most 0.06
_CLOSE = 0.9


def collinear_columns(design: Design, most: int) -> Array:
    """At most so many columns whose correlation with another is above 0.9, the closest first."""
    if not (drawn := design.sample(min(design.limits.pilot_rows, _ROWS))):
        return NO_COLUMNS
    sample, common = drawn
    with closing(sample):
        if len(common) < 2:
            return NO_COLUMNS
        (tile,) = sample.sweep(FetchColumns(common))
        closest = _closest(tile.dense().values, design.limits.matrix_entries)
    chosen = np.argsort(-closest)[:most]
    return common[chosen[closest[chosen] > _CLOSE]]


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
