"""A sketch of the rows, and proximal Newton steps with its Hessian."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.column_path import active_columns
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import SketchRows
from dprox.solvers.problem.standardization import WithIntercept
from dprox.solvers.problem.task import Objective, has_coordinate_form
from dprox.tiles import descent
from dprox.tiles.base import Tile
from dprox.tiles.quadratic_model import worst_violation
from dprox.tiles.squares import squared

# Set on `benchmarks/categorical.py` and on flights, where a goal takes 12, 10, 6 and 5 steps with
# 2, 4, 8 and 16 rows for each column.
_ROWS_PER_COLUMN = 8
# A sketch may be twice as large, or have so many rows, if that is no more than this share of them.
_CHEAP_ROWS, _SHARE = 2**15, 1 / 32
_UNIFORM = 0.2  # the part of a sketch that is drawn by weight alone
_RAKINGS = 3  # without them flights takes 13 steps for a goal
# From so many rows, and so many times the sketch's, this beats coordinate descent on all rows.
_FEWEST_ROWS, _TALL = 2**17, 6
_FORCING, _EPOCHS = 0.1, 30  # how far each model is solved; steps are as few from 0.005 to 0.2
_USUAL_STEPS, _MOST_EPOCHS = 8, 200
_LEAST_DAMPING = 1e-4  # of the usual curvature, for each row
_LEAST_CURVATURE = 0.01  # of the usual: a row that is flat when it is drawn may not stay so
_UNSEEN = 0.3  # of a row; steps are as few from 0 to 1
_MISSED = 0.2  # a column with less of its curvature than this in the sketch
_ACTIVE_SCORE = 0.95
_ROW_BYTES = 160  # of the vectors that the folds and a step hold for each row of a sketch


class Sketch(NamedTuple):
    tile: Tile  # whose lines are the columns
    vectors: dict[str, Array]  # with the "curvature" by which each row was drawn
    diagonal: Array  # of the Hessian there, over all rows: see `Sketching`


def sketch_suits(
    shape: tuple[int, int], limits: Limits, objective: Objective, nbytes: float, fetchable: bool
) -> bool:
    """For a set whose columns take `nbytes`, and which the driver could fetch or not."""
    (n_rows, size), fewest = shape, _ROWS_PER_COLUMN * shape[1]
    by_rows = limits.pilot_rows > 0 and limits.density < 1
    if not (by_rows and has_coordinate_form(objective)) or size < limits.first_set:
        return False
    side = size if objective.loss.quadratic else size * objective.width
    matrix_fits = side <= limits.gram_columns()
    room = _most_rows(limits, nbytes / 8 / n_rows, objective.width)
    if not (fetchable or matrix_fits):
        return room >= fewest / 4  # even a poor sketch beats FISTA
    quicker = n_rows >= max(_FEWEST_ROWS, _TALL * fewest) and room >= fewest
    return quicker and not (objective.loss.quadratic and matrix_fits)


def _most_rows(limits: Limits, entries_per_row: float, width: int) -> float:
    """That a sketch has room for, while it is turned from rows into columns."""
    return limits.cache_bytes / (16 * entries_per_row + _ROW_BYTES * width)


def draw_sketch(design: Design, problem: Problem, fold: int, x: Array) -> Sketch:
    """Every column brings the same number of rows, by their shares of its curvature at x.

    That takes two passes, of which the first draws nothing.
    """
    (n_rows, n_columns), own = design.shape, problem.folds[fold]
    room = _most_rows(design.limits, problem.entries_per_row(np.arange(n_columns)), problem.width)
    fewest = _ROWS_PER_COLUMN * n_columns
    size = min(np.clip(_SHARE * n_rows, fewest, max(2 * fewest, _CHEAP_ROWS)), room)
    at = problem.loss, own.standardization.decode(x[None], fold), _LEAST_CURVATURE * own.curvature
    request = SketchRows(0.0, np.zeros(n_columns), at, design.shares.shape[1])
    diagonal = design.sweep(request)[0][2].sum(axis=0)
    each = size / np.where(diagonal > 0, diagonal, np.inf)
    factors = each[:-1] * (1 - _UNIFORM) / n_columns
    return Sketch(*design.sweep(request._replace(base=each[-1] * _UNIFORM, factors=factors))[0])


def _calibrated(sketch: Sketch, shares: Array) -> tuple[Array, Array]:
    """A fold's row weights, which give about the true diagonal; and the diagonal that is missed.

    This is the raking of survey sampling. Columns that had bad luck would otherwise set the pace.
    """
    rows, squares, true = sketch.vectors, squared(sketch.tile), shares @ sketch.diagonal
    weight = rows["weight"] * shares[rows["part"]] * rows["curvature"]
    units = 1 / np.where(true > 0, true, 1.0)

    def by_column(weight: Array) -> Array:
        return np.asarray(units[:-1] * squares.matmul(weight[None])[0])

    def by_row(factors: Array) -> Array:
        sums = np.zeros((1, len(weight)))
        squares.rmatmul((units[:-1] * factors)[None], sums)
        return np.asarray(sums[0])

    totals = by_row(np.ones(len(true) - 1)) + units[-1]  # the intercept is one more column
    for _ in range(_RAKINGS):
        found = by_column(weight)
        wanting = 1 / np.where(found > 0, found, 1.0)
        weight = weight * (by_row(wanting) + 1 / (weight.sum() or 1.0)) / totals
    return weight / rows["curvature"], true[:-1] * (by_column(weight) < _MISSED)


class SketchModel:
    """One fold's loss on the sketch."""

    def __init__(self, sketch: Sketch, problem: Problem, fold: int, shares: Array) -> None:
        rows, self._fold = sketch.vectors, problem.folds[fold]
        weight, missed = _calibrated(sketch, shares)
        given = rows["target"], weight, rows.get("offset")
        self._loss = loss = ColumnLoss(sketch.tile, problem.loss, self._fold, *given)
        loss.quadratic = False  # which would take the columns' moments to be those of all rows
        self._lacking = np.append(missed / self._fold.standardization.scale**2, 0.0)
        # Columns that cancel in the sketch may differ in the other rows, by about a row's worth.
        counts = np.diff(sketch.tile.as_matrix().indptr)
        self._unseen = np.append(_UNSEEN / np.maximum(counts, 1), 0)

    def step(
        self,
        x: Array,
        gradient: Array,
        penalty: WithIntercept,
        aim: CoordinateForm,
        damping: float,
        steps: int,
    ) -> Array:
        """About the minimiser of `aim` plus the model that has this gradient at x.

        The penalty, which is close to `aim`, chooses the columns that may move.
        """
        loss, scores = self._loss, penalty.entry_strength(-gradient)
        columns = np.arange(len(x) - 1)
        if scores is not None:
            columns, _ = active_columns(x.T, scores, _ACTIVE_SCORE, penalty)
        places, subset = np.append(columns, -1), loss.subset(columns)
        own, slope = (np.ascontiguousarray(values[places].T) for values in (x, gradient))
        form = np.array([field[places] for field in aim])
        real = np.float32 if loss.single_is_safe else np.float64
        rows = loss.at(loss.margins(subset, own))
        curvature = loss.curvature(rows, _LEAST_DAMPING, real)
        typical = 1 / self._fold.scaling[places]
        model, lift = loss.model(subset, slope, curvature, form, np.sqrt(typical))
        # Damping is a ridge about x. A column that the sketch missed gets its true diagonal.
        ridge = damping * typical + self._lacking[places]
        ridge += self._unseen[places] * model.diagonal.max(axis=0)
        ridge[-1] = 0.0
        form[1] += ridge
        model.gradient[:] -= ridge * own
        first = worst_violation(own, model.gradient, typical, form, model.unit)
        proposal = own.copy()
        care = 1 + (steps / _USUAL_STEPS) ** 4  # a narrow valley looks solved long before it is
        threshold, epochs = _FORCING / care * first, int(min(_EPOCHS * care, _MOST_EPOCHS))
        descent.descend(loss.arrays, model, curvature, proposal, threshold, epochs)
        proposal[:, -1] += (lift * (proposal - own)[:, :-1]).sum(axis=1)
        stepped = np.zeros_like(x)
        stepped[places] = proposal.T
        return stepped
