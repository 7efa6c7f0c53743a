"""Proximal Newton steps on some of the cached columns, with coordinate descent on each model."""

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner import line_search
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.problem.fold import Fold
from dprox.tiles import descent
from dprox.tiles.quadratic_model import worst_violation

# How far a model is solved, relative to its first violation. On logistic paths over text and dense
# columns, times differ by under 5% from 0.005 to 0.06. A quadratic loss is its own model, so only
# rounding sets a limit: with 3e-5 in float32, half the alphas on genotypes took a second step.
_FORCING = 0.02
_SINGLE_FORCING, _DOUBLE_FORCING = 3e-6, 1e-9
_PATIENCE = 8  # steps or rounds without progress
_MODEL_EPOCHS = 200  # after which the exact gradient is taken again
_LEAST_DAMPING = 1e-9  # A row without curvature would hide its margin from `descend`.


class ColumnNewton:
    """A point that is zero outside `columns`, with its exact loss, and the steps that improve it.

    `form` holds the fields of the penalty's `CoordinateForm` for all columns and the intercept.
    """

    def __init__(
        self, loss: ColumnLoss, fold: Fold, form: Array, x: Array, rows: RowLosses
    ) -> None:
        self._loss, self._fold, self._whole_form = loss, fold, form
        self._whole_x = x.copy()
        self._damping = _LEAST_DAMPING
        self._real: type = np.float32 if loss.single_is_safe else np.float64
        self.rows, self.steps = rows, 0

    def work_on(self, columns: Array) -> None:
        """Choose the columns, which must include the support."""
        self.columns, self._subset = columns, self._loss.subset(columns)
        self._places = places = np.append(columns, -1)
        self._x, self._form = self._whole_x.take(places, 1), self._whole_form.take(places, 1)
        self._diagonal = 1 / self._fold.scaling[places]
        # A violation counts against the L1 weight or, if that is zero or larger, against the
        # gradient that would take away about the whole objective.
        l1, l2 = self._form[:2]
        natural = np.sqrt((self._diagonal + l2) * (self._fold.null_objective or 1.0))
        self._unit = np.where(l1 > 0, np.minimum(l1, natural), natural)
        self._measure()

    def point(self) -> Array:
        """x on all columns."""
        return self._whole_x

    def objective(self) -> float:
        return self.rows.value + self._penalty_rise(np.zeros(1), self._x)

    def run(self, wanted: float, limit: int) -> None:
        """Step until the violation is as small as wanted, or they stall or reach the limit."""
        progress = StallWatch()
        while self.violation > wanted and self.steps < limit and self._step(wanted):
            self.steps += 1
            if self.violation > wanted and progress.has_stalled(self.violation, self.objective()):
                break
        self._whole_x[:, self._places] = self._x

    def _step(self, wanted: float) -> bool:
        """Move towards a violation of `wanted`. False if nothing lowers the objective."""
        while not self._try_step(wanted):
            if self._real is np.float32:
                self._real = np.float64
            elif self._loss.quadratic or self._damping >= 1:
                return False
            else:
                self._damping = max(100 * self._damping, 1e-4)
        return True

    def _try_step(self, wanted: float) -> bool:
        loss, forcing = self._loss, _SINGLE_FORCING if self._real is np.float32 else _DOUBLE_FORCING
        if not loss.quadratic:
            forcing = _FORCING
        threshold = max(wanted, forcing * self.violation)
        curvature = loss.curvature(self.rows, self._damping, self._real)
        model, lift = loss.model(self._subset, self.gradient, curvature, self._form, self._unit)
        proposal = self._x.copy()
        descent.descend(loss.arrays, model, curvature, proposal, threshold, _MODEL_EPOCHS)
        proposal[:, -1] += (lift * (proposal - self._x)[:, :-1]).sum(axis=1)
        length = self._search(proposal)
        if length == 0:
            return False
        damping = self._damping / 4 if length > line_search.SHORT else max(10 * self._damping, 1e-4)
        self._damping = max(damping, _LEAST_DAMPING)
        if model.diagonal[0, -1] > 0 and length == 1 and threshold <= wanted:
            self._level_intercept(model.diagonal[:, -1])
        self._measure()
        return True

    def _search(self, proposal: Array) -> float:
        """Go to the first point towards the proposal that is enough of a descent; say how far."""
        x, rows, move = self._x, self.rows, proposal - self._x
        if not (move.any() and np.isfinite(move).all()):
            return 0.0
        slope = min(float((self.gradient * move).sum()) + self._penalty_rise(x, proposal), 0.0)
        noise = line_search.ROUNDING * max(abs(rows.value), self._fold.null_objective)
        trial, reached, length = proposal, self._loss.margins(self._subset, proposal), 1.0
        margins = reached
        while length > line_search.SHORTEST:
            found = self._loss.at(margins)
            rise = found.value - rows.value
            if abs(rise) < line_search.LONG_SUM * noise:
                # Too small to trust, so the derivatives measure it.
                rise = ((rows.derivative + found.derivative) * (margins - rows.margins)).sum() / 2
            rise += self._penalty_rise(x, trial)
            if line_search.descends_enough(rise, length, slope, noise):
                self._x, self.rows = trial, found
                return length
            length = line_search.shortened(rise, length, slope)
            trial = np.clip(x + length * move, *self._form[2:])
            margins = rows.margins + length * (reached - rows.margins)
        return 0.0

    def _penalty_rise(self, old: Array, new: Array) -> float:
        l1, l2 = self._form[:2]
        return float((l1 * (np.abs(new) - np.abs(old)) + l2 / 2 * (new - old) * (new + old)).sum())

    def _level_intercept(self, curvature: Array) -> None:
        """A Newton step on the intercept alone, as the gap is very sensitive to its gradient."""
        if self._loss.coupled:
            return
        totals = self.rows.derivative.sum(axis=1)
        move = -totals / curvature
        found = self._loss.at(self.rows.margins + move[:, None])
        if (np.abs(found.derivative.sum(axis=1)) <= np.abs(totals) / 2).all():
            self._x[:, -1] += move
            self.rows = found

    def _measure(self) -> None:
        self.gradient = self._loss.gradient(self._subset, self.rows)
        self.violation: float = worst_violation(
            self._x, self.gradient, self._diagonal, self._form, self._unit
        )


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
