"""Proximal Newton steps: exact gradients from the data, on a model that the driver solves."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.certificate import stationarity
from dprox.solvers.fista import fista
from dprox.solvers.fitting.data_smooth import DataSmooth
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Objective, Problem
from dprox.solvers.loop import State
from dprox.solvers.metric import Metric
from dprox.solvers.restricted.coordinate import Accuracy, descend
from dprox.solvers.restricted.curvature import USUAL_STEPS, Curvature
from dprox.solvers.restricted.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation
from dprox.solvers.working_sets import selection

_FORCING = 0.01  # how far each model is solved, relative to its start
_SMALL_MODEL = 400  # coefficients, up to which it costs little to go much further
_MODEL_EPOCHS = 60
_MODEL_ITERATIONS = 1000
_MANY_STEPS = 20
_SHORT = 0.2  # of the step that the model proposed
_ROUNDING = 1e-14
_LONG_SUM = 1e4  # how much worse a sum over millions of rows may round


def largest_model(design: Design, objective: Objective) -> float:
    """The coefficients from which FISTA is quicker on the columns than on a matrix made of them."""
    by_coordinates = type(objective.penalty).coordinate_form is not Penalty.coordinate_form
    return np.inf if by_coordinates else max(design.shape[0] / 2, 1024)


class Newton:
    """Solves goals of one fold, carrying the Hessian from one to the next."""

    def __init__(self, design: Design, problem: Problem, fold: int, smooth: DataSmooth) -> None:
        self._limits = design.limits
        self._largest = min(design.limits.hessian, largest_model(design, problem))
        self._problem, self._fold = problem, problem.folds[fold]
        self._smooth = smooth
        self._curvature = Curvature(design, problem, fold)
        self._trail: list[Evaluation] = []  # where the last solves ended

    def __call__(self, penalty: Penalty, x: Array) -> Iterator[State]:
        """Continues as FISTA once more columns are in play than a Hessian can hold."""
        curvature, steps, renewals = self._curvature, 0, 0
        x = self._predicted(penalty, x)
        install = curvature.anticipate(x, None)
        (point,) = self._smooth([x])
        self._trail = [*self._trail[-1:], point]
        yield State(point)
        while True:
            needed, pulls = self._needed(penalty, point)
            if len(needed) * x.shape[1] > self._largest:
                states = fista(self._smooth, penalty, point.x, scaling=self._fold.scaling)
                yield from islice(states, 1, None)
                return
            if fresh := install is not None:
                install()
            if not curvature.serves(needed):
                fresh, renewals, curvature.factor = True, renewals + 1, None
                curvature.thoroughness *= 1 + (renewals > USUAL_STEPS)
                curvature.request(point.x, self._with_spare(penalty, needed, pulls, x.shape[1]))()
            proposal = self._propose(penalty, point)
            install = curvature.anticipate(proposal, proposal - point.x)
            reached, length = self._search(penalty, point, proposal)
            curvature.damping = (
                curvature.damping / 2 if length > _SHORT else max(4 * curvature.damping, 1e-4)
            )
            if length < 1:
                install = curvature.factor = None
            if reached is not None:
                curvature.learn(point, reached)
                point = self._trail[-1] = reached
                steps += 1
                curvature.wasted += steps > USUAL_STEPS
                if steps == _MANY_STEPS:
                    self._problem.suspect_rounding(self._fold, penalty)
                yield State(point, length)
            elif fresh:
                return

    def _predicted(self, penalty: Penalty, x: Array) -> Array:
        """A start that extends the last two solutions gets its first step without a pass."""
        factor, rows = self._curvature.factor, self._curvature.rows
        if factor is None or len(self._trail) < 2:
            return x
        earlier, last = self._trail
        stride, move = last.x - earlier.x, x - last.x
        length = np.vdot(stride, move) / (np.vdot(stride, stride) or 1.0)
        aside = move - length * stride
        if not (0 < length < 2 and np.vdot(aside, aside) < np.vdot(move, move) / 4):
            return x
        gradient = last.gradient + length * (last.gradient - earlier.gradient)
        centre = Evaluation(np.zeros_like(x[rows]), 0.0, gradient[rows])
        gradient[rows] = Quadratic(centre, factor).gradient(aside[rows])
        return self._propose(penalty, Evaluation(x, np.nan, gradient))

    def _needed(self, penalty: Penalty, point: Evaluation) -> tuple[Array, Array | None]:
        """The columns that the next step should move, and the pull on every column."""
        pulls = penalty.entry_strength(-point.gradient)
        if pulls is None:
            return np.arange(len(point.x) - 1), None
        used = np.flatnonzero(point.x[:-1].any(axis=1))
        count = min(
            selection.count_outside(pulls, 1, used), max(2 * len(used), self._limits.first_set)
        )
        return penalty.closure(np.append(used, selection.best(pulls, count, used))), pulls

    def _with_spare(
        self, penalty: Penalty, needed: Array, pulls: Array | None, width: int
    ) -> Array:
        """Also the columns that are next to enter, so that the Hessian lasts."""
        if pulls is None:
            return needed
        count = min(len(needed) // 2 + 64, len(needed) // 4 + 200)
        count = min(count, self._limits.hessian // width - len(needed))
        return penalty.closure(np.append(needed, selection.best(pulls, count, needed)))

    def _propose(self, penalty: Penalty, point: Evaluation) -> Array:
        """The minimiser of the model, roughly."""
        factor, rows = self._curvature.factor, self._curvature.rows
        assert factor is not None
        model = Quadratic(Evaluation(point.x[rows], 0.0, point.gradient[rows]), factor)
        if len(rows) < len(point.x):
            penalty = penalty.restrict(rows[:-1])
        x = point.x.copy()
        if form := penalty.coordinate_form(len(rows)):
            forcing = _FORCING**3 if model.centre.x.size <= _SMALL_MODEL else _FORCING
            accuracy = Accuracy(self._fold.null_objective or 1.0, 1e-14, forcing)
            x[rows] = descend(model, form, model.centre, accuracy, _MODEL_EPOCHS)[0].x
        else:
            x[rows] = _fista_on(model, penalty, self._fold.scaling[rows])
        return x

    def _search(
        self, penalty: Penalty, point: Evaluation, proposal: Array
    ) -> tuple[Evaluation | None, float]:
        """The first point towards the proposal that lowers the objective enough, and how far."""
        move, held = proposal - point.x, penalty.value(point.x)
        slope = min(float(np.vdot(point.gradient, move)) + penalty.value(proposal) - held, 0.0)
        objective, length = point.value + held, 1.0
        noise = self._noise(point.x, objective)
        while length > 1e-30 and move.any():
            (trial,) = self._smooth([proposal if length == 1 else point.x + length * move])
            rise = trial.value + penalty.value(trial.x) - objective
            if abs(rise) < _LONG_SUM * noise:  # too small to trust: the gradients measure it
                climb = np.vdot(point.gradient + trial.gradient, trial.x - point.x) / 2
                rise = float(climb) + penalty.value(trial.x) - held
            if rise <= 1e-4 * length * slope + noise:
                return trial, length
            best = -slope * length / (2 * (rise - slope * length))  # of the parabola through both
            length *= min(best, 0.5) if best > 0.05 else 0.05
        return None, 0.0

    def _noise(self, x: Array, objective: float) -> float:
        """The objective's rounding error. Columns far from zero bring that of the margins."""
        fold = self._fold
        cancelled = float((np.abs(fold.frame.mean / fold.frame.scale) @ np.abs(x[:-1])).max())
        return _ROUNDING * (max(objective, fold.null_objective) + 0.01 * fold.spread * cancelled)


def _fista_on(model: Quadratic, penalty: Penalty, scaling: Array) -> Array:
    steps = Metric(penalty, model.centre.x, scaling).scaling
    enough = _FORCING * stationarity(model.centre, penalty, steps)
    states = islice(fista(model, penalty, model.centre.x, scaling=scaling), _MODEL_ITERATIONS)
    for count, state in enumerate(states):
        if count % 5 == 4 and stationarity(state.point, penalty, steps) < enough:
            break
    return state.point.x
