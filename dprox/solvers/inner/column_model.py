"""Solving a Newton model on cached columns: by descent, from their matrix, or by the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_hessian import ColumnHessian
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses, Subset
from dprox.solvers.inner.coordinate import Accuracy
from dprox.solvers.inner.row_kernel import RowKernel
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
_EXACT_EPOCHS = 4  # what a Newton step's exact margins and gradient cost
_LONE_RIDGE_EPOCHS = 300  # that descent is likely to take from zero (benchmarks/ridge.py)
_LONE_STEPS = 6  # Newton steps from zero, each of which factors the rows' system again (the same)


class Coordinates(NamedTuple):
    """Those that Newton steps move. The arrays have an entry for each column and the intercept."""

    subset: Subset
    places: Array  # among the cached columns
    moving: Array  # margins x entries: a column may be in play for some of its margins only
    form: Array  # the fields of the penalty's `CoordinateForm`
    unit: Array  # what a violation is measured against
    epoch_time: float  # of descent on them


class KernelOffer(NamedTuple):
    """A `RowKernel`, which takes over once descent has lost as much time as making it takes."""

    make: Callable[[], RowKernel]
    in_use: bool  # at an earlier stage of the path
    lone_goal: bool


class ModelSolver:
    """For one fold. `room` is the number of float64 values that a matrix may take in all."""

    def __init__(
        self,
        loss: ColumnLoss,
        room: int,
        null_objective: float,
        turns: Turns,
        offer: KernelOffer | None = None,
    ) -> None:
        self._offer = offer
        self._kernel: RowKernel | None = None
        self._time_lost = np.inf if offer and offer.in_use else 0.0  # by descent, beside a kernel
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

    def begin_goal(self, width: int) -> None:
        """Charge the kernel for the goal's factorisations, which descent does not need."""
        loss = self._loss
        side = loss.n_rows * (width if loss.coupled else 1)
        count = 1 if loss.quadratic or loss.coupled else width
        if self._offer and self._offer.lone_goal and not loss.quadratic:
            count *= _LONE_STEPS
        factoring = count * side**2 * (_SOLVE + _PRODUCT * side / 3)
        self._time_lost = max(self._time_lost, 0.0) - factoring
        self.renew_if_due()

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
        if kernel := self._kernel_if_due(at, budget):
            with self._turns.given_up():
                step = kernel.step(self._loss, rows, damping, at.form[1], gradient + at.form[1] * x)
            if step is not None:
                return x + step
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
            self._time_lost += (epochs + _EXACT_EPOCHS) * at.epoch_time + _STEP
            if epochs < budget or (self._offer and not kernel):
                proposal[:, -1] += (to_intercept * (proposal - x)[:, :-1]).sum(axis=1)
                return proposal
        with self._turns.given_up():
            return self._from_matrix(at, x, gradient, rows, threshold, damping)

    def _kernel_if_due(self, at: Coordinates, budget: float) -> RowKernel | None:
        """It is always due in place of the columns' matrix, which is the larger."""
        n_rows, n_columns = self._loss.n_rows, len(self._loss.whole.lines)
        if self._offer is None or len(at.subset.lines) < n_columns:
            return None
        ahead = _LONE_RIDGE_EPOCHS if self._offer.lone_goal else _USUAL_EPOCHS
        making = n_rows * n_columns * (_ENTRY + _PRODUCT * n_rows / 2)
        due = self._time_lost + ahead * at.epoch_time > making or self._epochs >= budget
        if due and self._kernel is None:
            with self._turns.given_up():
                self._kernel = self._offer.make()
        return self._kernel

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
