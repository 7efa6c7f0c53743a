"""The validation errors of all a fit's alphas and splits, in one pass if the budget allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.engine.by_columns import ColumnDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.tallies import Tallies, Tally
from dprox.fit.request import Fit
from dprox.solvers.problem.points import Points

_COEFFICIENT_BYTES = 32  # a pass makes several copies of each


def validation_errors(
    design: RowDesign | ColumnDesign, fit: Fit, new: Callable[[], Tally], validation: Array
) -> Array:
    """Alphas x splits. `validation` tells which parts of the rows each split is scored on."""
    n_folds, n_alphas, width = fit.intercepts.shape
    coefs, intercepts = vstack(fit.coefs[1:], format="csr"), fit.intercepts[1:].reshape(-1, width)
    folds, errors = np.arange(1, n_folds).repeat(n_alphas), []
    size = _points_per_pass(design, new(), len(np.unique(coefs.indices // width)) * width)
    for first, last in spans(0, len(folds), size):
        own = slice(first, last)
        points = _points(coefs[own], intercepts[own], folds[own])
        errors.append(_errors(design, points, new, validation))
    return np.concatenate(errors).reshape(-1, n_alphas).T


def _errors(
    design: RowDesign | ColumnDesign, points: Points, new: Callable[[], Tally], validation: Array
) -> Array:
    counts = np.unique(points.folds, return_counts=True)[1].tolist()
    sizes = [count * _point_bytes(design, new()) for count in counts]

    def tallies_of(makers: list[Callable[[], Tally]]) -> Tallies:
        sized = [partial(_sized, *pair) for pair in zip(makers, sizes, strict=True)]
        return Tallies(sized, points, validation, design.shape[1])

    errors = design.tally(tallies := tallies_of([new] * len(sizes)), points)
    again = [tally.again() for tally in tallies.finished]
    if not any(again):
        return errors
    return design.tally(tallies_of([make or new for make in again]), points)


def _sized(make: Callable[[], Any], nbytes: int) -> Any:
    """A tally starts empty. Its final size tells the executor how many threads can have one."""
    tally = make()
    tally.nbytes = nbytes
    return tally


def _planned_threads(design: RowDesign | ColumnDesign) -> int:
    return design.plan.summing_threads if isinstance(design, RowDesign) else 1


def _point_bytes(design: RowDesign | ColumnDesign, tally: Tally) -> int:
    return tally.point_bytes(design.shape[0] // _planned_threads(design))


def _points_per_pass(design: RowDesign | ColumnDesign, tally: Tally, entries: int) -> int:
    plan, by_rows = design.plan, isinstance(design, RowDesign)
    # One for each thread, and one for their sum
    tally_bytes = (_planned_threads(design) + 1) * _point_bytes(design, tally)
    size = plan.capacity.memory // 2 // (tally_bytes + _COEFFICIENT_BYTES * (entries + 1))
    return max(1, size if by_rows else min(size, plan.points_per_pass(0)))


def _points(coefs: csr_array, intercepts: Array, folds: Array) -> Points:
    width = intercepts.shape[1]
    columns = np.unique(coefs.indices // width)
    dense = coefs[:, (columns[:, None] * width + np.arange(width)).ravel()].toarray()
    return Points(columns, dense.reshape(len(folds), len(columns), width), intercepts, folds)
