"""Proximal Newton steps on some of the cached columns, with a line search."""

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner import line_search
from dprox.solvers.inner.column_kernels import (
    loss_rise,
    penalty_rise,
    penalty_value,
    violation_units,
)
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.inner.column_model import Coordinates, ModelSolver
from dprox.solvers.inner.column_unpenalised import Unpenalised
from dprox.solvers.problem.fold import Fold
from dprox.tiles.quadratic_model import worst_violation

# How far a model is solved, relative to its first violation: this, or that violation if it is less,
# which keeps Newton's quadratic convergence. On logistic paths over text and dense columns, times
# differ by under 5% from 0.005 to 0.06. A quadratic loss is its own model, so only rounding sets a
# limit: with 3e-5 in float32, half the alphas on genotypes took a second step.
_FORCING = 0.02
_SINGLE_FORCING, _DOUBLE_FORCING = 3e-6, 1e-9
# On so little data float32 saves no time, and in float64 a weight equals repeated rows to 1e-7, as
# scikit-learn's estimator checks ask.
_TINY_ENTRIES = 4096
_PATIENCE = 8  # steps or rounds without progress
# A step that leaves more of the violation calls for a new Hessian: once that pays, or at once.
_SLOW, _TOO_SLOW = 0.1, 0.7
LOOSEST_VIOLATION = 0.01  # that a solution is ever asked for
_LEAST_DAMPING = 1e-9  # A row without curvature would hide its margin from `descend`.
_FIRST_DAMPING = 1e-4  # after a step that was too long


class ColumnNewton:
    """A point that is zero outside `columns`, with its exact loss, and the steps that improve it.

    `form` holds the fields of the penalty's `CoordinateForm` for all columns and the intercept.
    """

    def __init__(
        self,
        loss: ColumnLoss,
        models: ModelSolver,
        unpenalised: Unpenalised,
        fold: Fold,
        form: Array,
        x: Array,
        rows: RowLosses,
    ) -> None:
        self._unpenalised, self._is_level = unpenalised, False
        self._loss, self._fold, self._whole_form = loss, fold, form
        self._models, self._whole_x = models, x.copy()
        self._damping = _LEAST_DAMPING
        tiny = loss.n_rows * len(loss.whole.lines) <= _TINY_ENTRIES
        self._real: type = np.float32 if loss.single_is_safe and not tiny else np.float64
        self.rows, self.steps = rows, 0

    def work_on(self, columns: Array, moving: Array) -> None:
        """Choose what the steps move, which must include the support. See `Coordinates`."""
        places = np.concatenate((columns, [-1]))
        self._x, form = self._whole_x.take(places, 1), self._whole_form.take(places, 1)
        self._diagonal = 1 / self._fold.scaling[places]
        free, null = self._unpenalised.columns, self._fold.null_objective or 1.0
        self._free = np.concatenate((columns.searchsorted(free), [-1]))
        unit = violation_units(form, self._diagonal, null, len(free) > 0)
        subset = self._loss.subset(columns)
        epoch_time = self._loss.epoch_time(subset, moving)
        self.at = Coordinates(subset, places, moving, form, unit, epoch_time)
        self._measure()

    def point(self) -> Array:
        """x on all columns."""
        return self._whole_x

    def objective(self) -> float:
        return self.rows.value + penalty_value(self.at.form, self._x)

    def run(self, wanted: float, limit: int) -> None:
        """Step until the violation is as small as wanted, or they stall or reach the limit."""
        progress = StallWatch()
        while self.violation > wanted and self.steps < limit and self._step(wanted):
            self.steps += 1
            if self.violation > wanted and progress.has_stalled(self.violation, self.objective()):
                break
        if not self._is_level and self.violation <= LOOSEST_VIOLATION:
            self._level()
            self._measure()
        self._whole_x[:, self.at.places] = self._x

    def _step(self, wanted: float) -> bool:
        """Move towards a violation of `wanted`. False if nothing lowers the objective."""
        while not self._try_step(wanted):
            self._models.renew()
            if self._models.stale:
                continue
            if self._real is np.float32:
                self._real = np.float64
            elif self._loss.quadratic or self._damping >= 1:
                return False
            else:
                self._damping = max(100 * self._damping, _FIRST_DAMPING)
        return True

    def _try_step(self, wanted: float) -> bool:
        loss, forcing = self._loss, _SINGLE_FORCING if self._real is np.float32 else _DOUBLE_FORCING
        if not loss.quadratic:
            forcing = min(_FORCING, self.violation)
        threshold = max(wanted, forcing * self.violation)
        state = self.at, self._x, self.gradient, self.rows
        length = self._search(self._models.propose(*state, threshold, self._damping, self._real))
        if length == 0:
            return False
        if length > line_search.SHORT:
            self._damping = max(self._damping / 4, _LEAST_DAMPING)
        else:
            self._damping = max(10 * self._damping, _FIRST_DAMPING)
        before = self.violation
        if length == 1 and threshold <= wanted:
            self._level()
        self._measure()
        if length < 1 or self.violation > max(wanted, _TOO_SLOW * before):
            self._models.renew()
        elif self.violation > max(wanted, _SLOW * before):
            self._models.renew_if_due()
        return True

    def _search(self, proposal: Array) -> float:
        """Go to the first point towards the proposal that is enough of a descent; say how far."""
        x, rows, move, form = self._x, self.rows, proposal - self._x, self.at.form
        if not (move.any() and np.isfinite(move).all()):
            return 0.0
        slope = min(float(np.vdot(self.gradient, move)) + penalty_rise(form, x, proposal), 0.0)
        noise = line_search.ROUNDING * max(abs(rows.value), self._fold.null_objective)
        trial, reached, length = proposal, self._loss.margins(self.at.subset, proposal), 1.0
        margins = reached
        while length > line_search.SHORTEST:
            found = self._loss.at(margins)
            rise = found.value - rows.value
            if abs(rise) < line_search.LONG_SUM * noise:
                # Too small to trust, so the derivatives measure it.
                rise = loss_rise(rows.derivative, found.derivative, rows.margins, margins)
            rise += penalty_rise(form, x, trial)
            if line_search.descends_enough(rise, length, slope, noise):
                self._x, self.rows, self._is_level = trial, found, False
                return length
            length = line_search.shortened(rise, length, slope)
            trial = np.clip(x + length * move, *form[2:])
            margins = rows.margins + length * (reached - rows.margins)
        return 0.0

    def _level(self) -> None:
        """Make the gradient vanish along the unpenalised coordinates, for the sake of the gap."""
        move, self.rows, self._is_level = self._unpenalised.level(self.rows)
        self._x[:, self._free] += move

    def _measure(self) -> None:
        subset, _, moving, form, unit, _ = self.at
        self.gradient = self._loss.gradient(subset, self.rows, moving=moving)
        if self._is_level:  # which tells the certificate that it needs no anchors
            self.gradient[:, self._free[:-1]] = 0.0
        self.violation: float = worst_violation(self._x, self.gradient, self._diagonal, form, unit)


class StallWatch:
    """Tells when neither an error nor the objective has fallen for a while."""

    def __init__(self) -> None:
        self._error = self._objective = np.inf
        self._idle = 0

    def has_stalled(self, error: float, objective: float) -> bool:
        fell = error < 0.9 * self._error or objective + 1e-13 * abs(objective) < self._objective
        self._error, self._objective = min(error, self._error), min(objective, self._objective)
        self._idle = 0 if fell else self._idle + 1
        return self._idle >= _PATIENCE
