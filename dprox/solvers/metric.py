"""Proximal steps with a step size of their own for each row of x."""

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.penalties.common import per_column
from dprox.solvers.smooth import Evaluation, Smooth


class Metric:
    """A penalty with its diagonal scaling: row j of x moves by `step * scaling[j]`."""

    def __init__(self, penalty: Penalty, x: Array, scaling: Array | None = None) -> None:
        largest = 0.9 * penalty.max_step
        self.penalty = penalty
        self.scaling: Array | float = 1.0
        if scaling is not None:
            allowed = penalty.allowed_steps(np.minimum(np.ravel(scaling), largest))
            self.scaling = per_column(allowed, x)
        self.max_step = largest / float(np.max(self.scaling, initial=1e-300))

    def descend(self, x: Array, gradient: Array, step: float) -> Array:
        """The proximal gradient step from x."""
        steps = min(step, self.max_step) * self.scaling
        return self.penalty.prox(x - steps * gradient, steps)

    def feasible(self, x: Array) -> Array:
        """x, moved into the penalty's domain if it lies outside."""
        if np.isfinite(self.penalty.value(x)):
            return x
        return self.penalty.prox(x, min(1.0, self.max_step) * self.scaling)

    def dot(self, a: Array, b: Array) -> float:
        """The inner product in which a step of 1 is the same for all rows."""
        return float(np.vdot(a / self.scaling, b))

    def objective(self, point: Evaluation) -> float:
        """The smooth term and the penalty together."""
        return point.value + self.penalty.value(point.x)

    def curvature(self, smooth: Smooth, point: Evaluation, tol: float = 1e-3) -> float:
        """L at this point, by power iteration on differences of gradients; 1 if it is flat."""
        root = np.sqrt(self.scaling)
        length, slope = (float(np.linalg.norm(v)) for v in (point.x / root, point.gradient * root))
        distance = 1e-3 * min(length + slope, 1.0) + 1e-6 * length or 1e-3
        direction, estimate = np.random.default_rng(0).normal(size=point.x.shape), 0.0
        for _ in range(100):
            (probe,) = smooth([point.x + root * direction * (distance / np.linalg.norm(direction))])
            direction = root * (probe.gradient - point.gradient) / distance
            last, estimate = estimate, float(np.linalg.norm(direction))
            if not abs(estimate - last) > tol * estimate:
                break
        return estimate if 0 < estimate < np.inf else 1.0
