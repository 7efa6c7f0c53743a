"""The validation errors of all a fit's alphas and splits, in one pass if the budget allows."""

from collections.abc import Callable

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
    tallies = Tallies([new] * len(np.unique(points.folds)), points, validation, design.shape[1])
    errors = design.tally(tallies, points)
    again = [tally.again() for tally in tallies.finished]
    if not any(again):
        return errors
    tallies = Tallies([make or new for make in again], points, validation, design.shape[1])
    return design.tally(tallies, points)


def _points_per_pass(design: RowDesign | ColumnDesign, tally: Tally, entries: int) -> int:
    plan, n_rows = design.plan, design.shape[0]
    by_rows = isinstance(design, RowDesign)
    threads = plan.capacity.threads if by_rows else 1
    # One for each thread, and one for their sum
    tally_bytes = (threads + 1) * tally.point_bytes(n_rows // threads)
    size = plan.capacity.memory // 2 // (tally_bytes + _COEFFICIENT_BYTES * (entries + 1))
    return max(1, size if by_rows else min(size, plan.points_per_pass(0)))


def _points(coefs: csr_array, intercepts: Array, folds: Array) -> Points:
    width = intercepts.shape[1]
    columns = np.unique(coefs.indices // width)
    dense = coefs[:, (columns[:, None] * width + np.arange(width)).ravel()].toarray()
    return Points(columns, dense.reshape(len(folds), len(columns), width), intercepts, folds)
