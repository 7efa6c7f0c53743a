"""Proximal Newton steps: exact gradients from the data, and a Hessian that is seldom renewed."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from scipy.linalg.blas import dger

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers import selection
from dprox.solvers.certificate import stationarity
from dprox.solvers.coordinate import Accuracy, descend
from dprox.solvers.design import Design
from dprox.solvers.factor import Factor
from dprox.solvers.fista import fista
from dprox.solvers.loop import State
from dprox.solvers.metric import Metric
from dprox.solvers.problem import DataSmooth, Problem
from dprox.solvers.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation

_FORCING = 0.01  # how far each model is solved, relative to its start
_USUAL_STEPS = 3  # that a solve takes with a good Hessian
_ROWS_PER_COLUMN = 32  # that estimate a Hessian well
_ROUNDING = 1e-14


class Newton:
    """Solves one fold's goals, carrying the Hessian from one to the next."""

    def __init__(self, design: Design, problem: Problem, fold: int, smooth: DataSmooth) -> None:
        self._design = design
        self._problem = problem
        self._fold = problem.folds[fold]
        self._smooth = smooth
        self._columns = np.empty(0, np.intp)  # of the Hessian
        self._factor: Factor | None = None  # with the Hessian
        self._wasted = 0  # steps that a newer Hessian might have saved
        self._thoroughness = 1

    def __call__(self, penalty: Penalty, x: Array) -> Iterator[State]:
        (point,) = self._smooth([x])
        yield State(point)
        steps = renewals = 0
        while True:
            needed, pulls = self._needed(penalty, point)
            if len(needed) * x.shape[1] > self._design.limits.hessian:
                yield from islice(
                    fista(self._smooth, penalty, point.x, scaling=self._scaling), 1, None
                )
                return
            if fresh := self._factor is None or self._outdated(needed):
                renewals += 1
                self._thoroughness *= 1 + (renewals > 3)
                self._renew(point, self._with_spare(penalty, needed, pulls))
            reached, length = self._search(penalty, point, self._propose(penalty, point))
            if length < 1:
                self._factor = None
            if reached is None:
                if fresh:
                    return
                continue
            self._learn(point, reached)
            steps += 1
            self._wasted += steps > _USUAL_STEPS
            point = reached
            yield State(point, length)

    @property
    def _scaling(self) -> Array:
        return self._fold.scaling

    @property
    def _rows(self) -> Array:
        return np.append(self._columns, -1)

    def _needed(self, penalty: Penalty, point: Evaluation) -> tuple[Array, Array]:
        """The columns that the next step should move, and the pull on every column."""
        pulls = penalty.entry_strength(-point.gradient)
        if pulls is None:
            return np.arange(len(point.x) - 1), np.empty(0)
        used = point.x[:-1].any(axis=1)
        most = max(2 * np.count_nonzero(used), self._design.limits.first_set)
        entering = np.flatnonzero((pulls > 1) & ~used)
        if len(entering) > most:
            entering = selection.best(pulls, most, np.flatnonzero(used))
        return penalty.closure(np.append(np.flatnonzero(used), entering)), pulls

    def _with_spare(self, penalty: Penalty, needed: Array, pulls: Array) -> Array:
        """Also the columns that are next to enter, so that the Hessian lasts."""
        room = self._design.limits.hessian // self._problem.width - len(needed)
        spare = (
            selection.best(pulls, min(len(needed) // 2 + 64, room), needed)
            if len(pulls)
            else needed
        )
        return penalty.closure(np.union1d(needed, spare))

    def _full_cost(self, size: int) -> float:
        """Of a Hessian from every row, in evaluations of the loss."""
        return size**2 / (60 * (self._design.shape[1] + 16))

    def _stride(self, size: int) -> int:
        """Rows are left out only to bring the cost down to that of a few steps."""
        enough = self._design.shape[0] // max(_ROWS_PER_COLUMN * size, 16384)
        return max(min(enough, int(self._full_cost(size) / _USUAL_STEPS)) // self._thoroughness, 1)

    def _outdated(self, needed: Array) -> bool:
        """Renew once the steps wasted have cost as much as a renewal does."""
        size = (len(self._columns) + 1) * self._problem.width
        worn = self._wasted >= 1 + self._full_cost(size) / self._stride(size)
        return worn or not np.isin(needed, self._columns, kind="table").all()

    def _renew(self, point: Evaluation, columns: Array) -> None:
        self._factor = None
        width, size = point.x.shape[1], len(columns) + 1
        stride, frame = self._stride(size * width), self._fold.frame.restrict(columns)
        model = self._smooth.models([point.x])
        raw = self._design.hessian(self._problem.loss, model, columns, stride)
        shift = self._design.shift[columns] if len(columns) else np.empty(0)
        hessian = np.empty((size, width, size, width))
        for c, d in product(range(width), repeat=2):
            frame.products(raw[c, d][None], np.ones(1), shift, hessian[:, c, :, d])
        self._columns, self._wasted = columns, 0
        self._factor = Factor(hessian.reshape(size * width, -1))
        live = np.append(frame.variance > 0, frame.intercept_varies)
        typical = np.repeat(live / self._scaling[self._rows], width)
        diagonal = np.einsum("ii->i", self._factor.hessian)
        # A sample can miss a rare column, and a loss can be flat where the margins are now.
        floor = 0.02 if stride > 1 else 1e-9
        diagonal[:] = np.maximum(diagonal * (1 + 1e-6), floor * typical)

    def _propose(self, penalty: Penalty, point: Evaluation) -> Array:
        """The minimiser of the model, roughly."""
        assert self._factor is not None
        rows = self._rows
        start = Evaluation(point.x[rows], 0.0, point.gradient[rows])
        model = Quadratic(start, self._factor)
        if len(rows) < len(point.x):
            penalty = penalty.restrict(self._columns)
        x = point.x.copy()
        if form := penalty.coordinate_form(len(rows)):
            accuracy = Accuracy(self._fold.null_objective or 1.0, 1e-16, _FORCING)
            x[rows] = descend(model, form, start, accuracy, 1000)[0].x
        else:
            x[rows] = self._fista_on(model, penalty)
        return x

    def _fista_on(self, model: Quadratic, penalty: Penalty) -> Array:
        scaling = self._scaling[self._rows]
        steps = Metric(penalty, model.centre.x, scaling).scaling
        enough = _FORCING * stationarity(model.centre, penalty, steps)
        for count, state in enumerate(fista(model, penalty, model.centre.x, scaling=scaling)):
            if count == 1000 or (
                count % 5 == 4 and stationarity(state.point, penalty, steps) < enough
            ):
                break
        return state.point.x

    def _search(
        self, penalty: Penalty, point: Evaluation, proposal: Array
    ) -> tuple[Evaluation | None, float]:
        """The first point towards the proposal that lowers the objective enough, and how far."""
        move, held = proposal - point.x, penalty.value(point.x)
        slope = min(float(np.vdot(point.gradient, move)) + penalty.value(proposal) - held, 0.0)
        objective, length = point.value + held, 1.0
        noise = _ROUNDING * max(objective, self._fold.null_objective)
        while length > 1e-30 and move.any():
            (trial,) = self._smooth([proposal if length == 1 else point.x + length * move])
            rise = trial.value + penalty.value(trial.x) - objective
            if rise <= 1e-4 * length * slope + noise:
                return trial, length
            best = -slope * length / (2 * (rise - slope * length))  # of the parabola through both
            length *= min(best, 0.5) if best > 0.05 else 0.05
        return None, 0.0

    def _learn(self, before: Evaluation, after: Evaluation) -> None:
        """The BFGS update, which makes the Hessian right along the step just taken."""
        if self._factor is None:
            return
        move = (after.x - before.x)[self._rows].ravel()
        seen = (after.gradient - before.gradient)[self._rows].ravel()
        expected = self._factor.hessian @ move
        bend, expected_bend = move @ seen, move @ expected
        if 0.05 * expected_bend < bend < 20 * expected_bend:
            for vector, weight in ((seen, 1 / bend), (expected, -1 / expected_bend)):
                dger(weight, vector, vector, a=self._factor.hessian.T, overwrite_a=True)
