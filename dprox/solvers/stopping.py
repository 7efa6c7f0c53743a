"""When `minimize` has converged. Each test is relative, so the function's units do not matter."""

from dataclasses import dataclass, field

import numpy as np
from numpy.linalg import norm

from dprox.errors import InputError
from dprox.penalties import Penalty, Zero
from dprox.solvers.certificate import duality_gap, stationarity
from dprox.solvers.function import Function
from dprox.solvers.loop import State
from dprox.solvers.outcome import Certificate
from dprox.solvers.smooth import Evaluation

STOPS = ("gap", "stationarity", "x", "objective")


@dataclass
class Stopping:
    """Certifies the states of one run, in order."""

    penalty: Penalty
    stop: str | None  # None: the gap if there is one, else stationarity
    tol: float
    lower_bound: float | None
    start: Evaluation = field(init=False)
    last: Evaluation | None = None

    def __call__(self, state: State) -> Certificate:
        point = state.point
        if self.last is None:
            self.start = point
        objective, gap = self._objective(point), self._gap(state)
        residual = self._residual(state) if gap is None or self.stop == "stationarity" else None
        converged = self._converged(state, gap, residual)
        self.last = point
        return Certificate(objective, gap, residual, bool(converged))

    def at_rounding_level(self, function: Function, state: State) -> bool:
        """Whether the residual is no more than rounding in x could cause, as at a warm start."""
        if self.stop == "gap" or self.tol == 0 or state.slack:
            return False
        x, _, gradient = state.point
        noise = 1e-5 * norm(function.at(x * (1 + 1e-8)).gradient - gradient)
        return bool(self._residual(state) <= noise < np.inf)

    def _converged(self, state: State, gap: float | None, residual: float | None) -> bool:
        point, last = state.point, self.last
        size = max(norm(point.x), norm(self.start.x))
        if self.stop in ("x", "objective"):
            # The best iterate of the subgradient method often stays as it is.
            if last is None or last.x is point.x:
                return False
            if self.stop == "x":
                return bool(norm(point.x - last.x) <= self.tol * size)
            before = self._objective(last)
            return abs(self._objective(point) - before) <= self.tol * abs(before)
        if residual is None:
            assert gap is not None and self.lower_bound is not None
            first, now = (self._objective(p) - self.lower_bound for p in (self.start, point))
            return gap <= self.tol * max(now, min(first, 1.0))
        if state.step is None:  # no step has yet been found to suit the function's scale
            return False
        # The last test guards against a start so far out that its gradient dwarfs all others.
        fallen = residual <= self.tol * norm(self.start.gradient)
        touching = state.slack <= self.tol * abs(
            self._objective(self.start) - self._objective(point)
        )
        return bool(fallen and touching and residual * state.step <= self.tol * size)

    def _objective(self, point: Evaluation) -> float:
        return point.value + self.penalty.value(point.x)

    def _gap(self, state: State) -> float | None:
        if self.lower_bound is None:
            return None
        point = state.point
        if point.value < self.lower_bound - 1e-9 * (abs(self.lower_bound) + abs(self.start.value)):
            raise InputError(f"fun returned {point.value:g}, which is below lower_bound")
        if self.stop == "gap" and isinstance(self.penalty, Zero):
            return max(point.value - self.lower_bound, 0.0)
        plane = point._replace(value=point.value - state.slack - self.lower_bound)
        if (gap := duality_gap(plane, self.penalty)) is not None:
            return gap + state.slack
        if self.stop == "gap":
            raise InputError('this penalty has no duality gap here: use stop="stationarity"')
        return None

    def _residual(self, state: State) -> float:
        """The length of a proximal gradient step over its size."""
        step = state.step or min(1.0, self.penalty.max_step / 2)
        x, _, gradient = state.point
        lost = np.where(x - step * gradient == x, gradient, 0)  # to rounding, in a tiny step
        return stationarity(state.point, self.penalty, step) / step**0.5 + float(norm(lost))
