"""Solving a Newton model on cached columns: by descent on them, or from their matrix."""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_hessian import ColumnHessian
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses, Subset
from dprox.solvers.inner.coordinate import Accuracy
from dprox.solvers.inner.turns import Turns
from dprox.tiles import descent
from dprox.tiles.neighbours import Neighbours, neighbours_for

_MODEL_EPOCHS = 200  # after which the exact gradient is taken again
# Times in nanoseconds, from default cross-validation on churn, cells and mice.
_PRODUCT = 0.035  # for each row and pair of coordinates, in a matrix
_ENTRY = 1.0  # to write out one entry of a column
_SOLVE = 2.0  # for each entry of the matrix
_STEP = 2e5  # for the Python code of a Newton step
_USUAL_EPOCHS = 6
_UNFINISHED = 4  # times the epochs after which descent was cut off: a guess at what it needed
# A matrix is kept until its steps have cost so many times its products. From 1 to 3, times differ
# by under a tenth (benchmarks/survival.py, wide; digits, default CV).
_KEEP = 2.0


class Coordinates(NamedTuple):
    """Those that Newton steps move. The arrays have an entry for each column and the intercept."""

    subset: Subset
    places: Array  # among the cached columns
    moving: Array  # margins x entries: a column may be in play for some of its margins only
    form: Array  # the fields of the penalty's `CoordinateForm`
    unit: Array  # what a violation is measured against
    epoch_time: float  # of descent on them


class ModelSolver:
    """For one fold. `room` is the number of float64 values that a matrix may take in all."""

    def __init__(self, loss: ColumnLoss, room: int, null_objective: float, turns: Turns) -> None:
        self._loss, self._room, self._null = loss, room, null_objective or 1.0
        self._turns = turns
        self._hessian: ColumnHessian | None = None
        self._blocks: Neighbours | None = None
        self._epochs: float = _USUAL_EPOCHS  # that descent needed last time
        self._time_left = 0.0  # until a new matrix is due
        self.stale = False  # whether the last model had the curvature of an earlier point

    def renew(self) -> None:
        """The curvature has changed too much to be used again."""
        if not self._loss.quadratic:
            self._hessian = None

    def renew_if_due(self) -> None:
        """The curvature has changed a little, so steps with an old matrix gain less."""
        if self._time_left <= 0:
            self.renew()

    def propose(
        self,
        at: Coordinates,
        x: Array,
        gradient: Array,
        rows: RowLosses,
        threshold: float,
        damping: float,
        real: type,
    ) -> Array:
        """The model's minimiser, to a violation of `threshold`. Descent works in type `real`."""
        budget, self.stale = self._epochs_worth_a_matrix(at), False
        if self._epochs < budget:
            loss, limit = self._loss, int(min(budget + 1, _MODEL_EPOCHS))
            curvature, proposal = loss.curvature(rows, damping, real), x.copy()
            model, to_intercept = loss.model(
                at.subset, gradient, curvature, at.form, at.unit, at.moving
            )
            with self._turns.given_up():
                self._blocks = neighbours_for(
                    loss.arrays, model, curvature.weight, 16 * self._room, self._blocks
                )
                epochs = descent.descend(
                    loss.arrays, model, curvature, proposal, threshold, limit, self._blocks
                )
            self._epochs = epochs if epochs < limit else _UNFINISHED * epochs
            if epochs < budget:
                proposal[:, -1] += (to_intercept * (proposal - x)[:, :-1]).sum(axis=1)
                return proposal
        with self._turns.given_up():
            return self._from_matrix(at, x, gradient, rows, threshold, damping)

    def _epochs_worth_a_matrix(self, at: Coordinates) -> float:
        """Those that cost as much as a step with a matrix does; infinity if it has no room."""
        size, n_rows = int(np.count_nonzero(at.moving)), self._loss.n_rows
        if 2 * size * (n_rows + 2 * size) * (1 + self._loss.coupled) > self._room:
            self._hessian = None
            return np.inf
        # For least squares a matrix serves all steps. Otherwise its age costs about what it saves.
        share = 0.1 if self._loss.quadratic else 1.0
        return (share * self._matrix_time(size) + _SOLVE * size**2 + _STEP) / at.epoch_time

    def _matrix_time(self, size: int) -> float:
        return self._loss.n_rows * size * (_ENTRY + _PRODUCT * size * (1 + self._loss.coupled))

    def _from_matrix(
        self,
        at: Coordinates,
        x: Array,
        gradient: Array,
        rows: RowLosses,
        threshold: float,
        damping: float,
    ) -> Array:
        margins, entries = np.nonzero(at.moving)
        stride = len(self._loss.whole.lines) + 1
        numbers = margins * stride + at.places[entries] % stride
        self.stale = self._hessian is not None and not self._loss.quadratic
        if self._hessian is None:
            self._hessian = ColumnHessian(
                self._loss, self._loss.curvature(rows, damping, np.float64)
            )
            self._time_left = _KEEP * self._matrix_time(len(numbers))
        self._time_left -= _STEP + 2 * at.epoch_time + _SOLVE * len(numbers) ** 2
        given = x[at.moving], gradient[at.moving], at.form.take(entries, 1)
        proposal = x.copy()
        proposal[at.moving] = self._hessian.minimiser(
            numbers, *given, Accuracy(self._null, threshold / 4)
        )
        return proposal
