"""When `minimize` has converged. Each test is relative, so the function's units do not matter."""

from dataclasses import dataclass, field

import numpy as np
from numpy.linalg import norm

from dprox.errors import InputError
from dprox.penalties import Penalty, Zero
from dprox.solvers.certificate import duality_gap, stationarity
from dprox.solvers.function import CountedFunction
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

    def at_rounding_level(self, function: CountedFunction, state: State) -> bool:
        """Whether the residual is no more than rounding in x could cause, as at a warm start."""
        if self.stop == "gap" or self.tol == 0 or state.slack:
            return False
        x, _, gradient = state.point
        noise = 1e-5 * norm(function.at(x * (1 + 1e-8)).gradient - gradient)
        return bool(self._residual(state) <= noise < np.inf)

    def _converged(self, state: State, gap: float | None, residual: float | None) -> bool:
        if self.stop in ("x", "objective"):
            return self._barely_changed(state.point)
        if residual is not None:
            return self._is_stationary(state, residual)
        assert gap is not None and self.lower_bound is not None
        first, now = self._objective(self.start), self._objective(state.point)
        # A lower bound far below zero must not loosen the test.
        scale = min(now - self.lower_bound, abs(now))
        return gap <= self.tol * max(scale, min(first - now + scale, 1.0))

    def _barely_changed(self, point: Evaluation) -> bool:
        last = self.last
        if last is None or last.x is point.x:  # the best subgradient iterate often stays as it is
            return False
        if self.stop == "x":
            return bool(norm(point.x - last.x) <= self.tol * self._size(point))
        before = self._objective(last)
        return abs(self._objective(point) - before) <= self.tol * abs(before)

    def _is_stationary(self, state: State, residual: float) -> bool:
        """A far or steep start dwarfs all later gradients, so their fall alone proves little."""
        if state.step is None:  # no step has yet been found to suit the function's scale
            return False
        now = self._objective(state.point)
        decrease = abs(self._objective(self.start) - now)
        move = residual * state.step
        return bool(
            residual <= self.tol * norm(self.start.gradient)
            and move <= self.tol * self._size(state.point)
            and move * residual <= self.tol**2 * max(abs(now), self.tol**2 * decrease)
            and state.slack <= self.tol * decrease
        )

    def _size(self, point: Evaluation) -> float:
        return float(max(norm(point.x), norm(self.start.x)))

    def _objective(self, point: Evaluation) -> float:
        return point.value + self.penalty.value(point.x)

    def _gap(self, state: State) -> float | None:
        if self.lower_bound is None:
            return None
        point = state.point
        rounding = 1e-9 * (abs(self.lower_bound) + abs(self.start.value))
        if point.value < self.lower_bound - rounding:
            raise InputError(f"fun returned {point.value:g}, which is below lower_bound")
        if self.stop == "gap" and isinstance(self.penalty, Zero):
            return max(point.value - self.lower_bound, 0.0)
        plane = point._replace(value=point.value - state.slack - self.lower_bound)
        if (gap := duality_gap(plane, self.penalty)) is not None:
            if gap + state.slack < -rounding:
                raise InputError(
                    f"the duality gap is {gap + state.slack:g}, which is below zero: "
                    "check the penalty's conjugate"
                )
            return abs(gap + state.slack)
        if self.stop == "gap":
            raise InputError('this penalty has no duality gap here: use stop="stationarity"')
        return None

    def _residual(self, state: State) -> float:
        """The length of a proximal gradient step over its size."""
        step = state.step or min(1.0, self.penalty.max_step / 2)
        x, _, gradient = state.point
        lost = np.where(x - step * gradient == x, gradient, 0)  # to rounding, in a tiny step
        return stationarity(state.point, self.penalty, step, natural=1.0) + float(norm(lost))
